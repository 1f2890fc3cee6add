"""Forms that are read because other programs' documents use them."""
