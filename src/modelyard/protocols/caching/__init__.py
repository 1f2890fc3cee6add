"""What a response cache must know of a client's wire format."""
