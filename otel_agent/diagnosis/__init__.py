"""Judge results, replies and errors, and find what went wrong in a run."""
