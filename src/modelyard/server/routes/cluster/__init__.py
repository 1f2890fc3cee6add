"""The routes that the machines of a cluster call on each other."""
