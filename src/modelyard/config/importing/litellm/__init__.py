"""LiteLLM's proxy config. A `model_name` there is a group of deployments, each of which is a model here."""
