"""Give a replay's answers to each client, and keep other requests from the providers."""
