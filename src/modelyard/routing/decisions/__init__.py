"""From signals to the decision that wins."""
