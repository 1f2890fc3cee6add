"""`route collect`: puts prompts to several models, and grades their answers into an outcomes file."""
