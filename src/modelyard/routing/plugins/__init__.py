"""What a decision does besides choosing a model. A plugin gives edits or a stage, in no wire format."""
