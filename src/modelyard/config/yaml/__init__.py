"""From YAML text to a tree whose entries know their lines."""
