"""Plain functions that run before a model request, and may edit, answer or refuse it."""
