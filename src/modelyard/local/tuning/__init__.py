"""`modelyard tune`: finds the fastest settings for a model on this machine, and keeps them."""
