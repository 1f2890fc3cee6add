"""Requests and answers in no dialect. Every translation passes through these."""
