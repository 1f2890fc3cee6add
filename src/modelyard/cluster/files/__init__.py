"""Model files among machines: who has one, and who still needs one."""
