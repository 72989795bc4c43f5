"""Keep the requests of a replay from the providers, and its clients from needing credentials."""
