"""An attempt's timeouts, and what enforces them."""
