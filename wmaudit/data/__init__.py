"""From episodes to training rows and their mismatched placebo."""
