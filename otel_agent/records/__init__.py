"""The frozen records that every other package shares, and helpers for their text."""
