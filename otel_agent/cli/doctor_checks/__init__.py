"""The checks that `otel-agent doctor` makes, one subject to a module."""
