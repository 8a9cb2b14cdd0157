"""What a fit has to say: `Fit`, its findings, and its tables."""
