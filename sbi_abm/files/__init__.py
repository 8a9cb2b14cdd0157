"""The one home of files: sealed records, banks, and writing that never leaves half a file (docs/formats.md)."""
