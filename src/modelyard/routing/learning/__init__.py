"""Learns from graded answers which model is worth its cost for a prompt."""
