"""Turn events into steps and runs, with no OpenTelemetry, clock, lock or context variable."""
