"""`Fit`, and one module for each method that makes one."""
