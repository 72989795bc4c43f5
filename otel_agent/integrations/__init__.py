"""The only code that touches other libraries."""
