"""The report, built from a run's records alone."""
