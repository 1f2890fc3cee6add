"""The `global` section."""
