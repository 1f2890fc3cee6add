"""The sections that say how requests are routed."""
