"""The live handles that integrations call, and the life of the process around them."""
