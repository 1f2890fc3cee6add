"""Reading, writing, relaying and translating replies as they arrive."""
