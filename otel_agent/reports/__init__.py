"""The numbers behind `otel-agent report` and `explain`, with no command line and no SQL."""
