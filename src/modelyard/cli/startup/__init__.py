"""How a command starts, and how it describes itself."""
