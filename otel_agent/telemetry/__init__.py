"""Steps and runs as OpenTelemetry spans, metrics and content."""
