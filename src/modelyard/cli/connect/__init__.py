"""Reaching a gateway for `run` and `launch`, and getting whatever that still takes."""
