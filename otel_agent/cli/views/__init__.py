"""How the commands show their results: in the terminal, as HTML, and as JSON or CSV."""
