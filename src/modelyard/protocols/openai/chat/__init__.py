"""OpenAI's Chat Completions, and the older text completions."""
