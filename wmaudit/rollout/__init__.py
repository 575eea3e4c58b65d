"""Playing episodes, for collection and for evaluation alike."""
