"""What a decision does besides choosing a model: one file for each plugin, and one line in `table`."""
