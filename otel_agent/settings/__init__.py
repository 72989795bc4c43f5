"""Every setting, and how it is read from the environment and the config file."""
