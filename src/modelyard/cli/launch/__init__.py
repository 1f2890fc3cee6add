"""Starting a coding agent against the gateway."""
