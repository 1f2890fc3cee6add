"""Turns other gateways' config files into documents. `formats.py` lists those that are known."""
