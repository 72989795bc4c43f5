"""The numbers behind `otel-agent report`, with no command line and no SQL."""
