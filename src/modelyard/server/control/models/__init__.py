"""Control routes for models: local ones, their files, cluster nodes and providers."""
