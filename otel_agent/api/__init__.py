"""What `import otel_agent` offers."""
