"""OpenAI's and Anthropic's text routes, and the state that only they need."""
