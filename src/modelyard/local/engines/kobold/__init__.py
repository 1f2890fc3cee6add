"""KoboldCpp."""
