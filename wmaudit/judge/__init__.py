"""Whether a predicted observation is right."""
