"""Answer model calls from a stored run."""
