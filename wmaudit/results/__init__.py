"""From episodes to verdicts: reading anyone's results, counting them, and comparing conditions."""
