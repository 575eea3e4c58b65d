"""The run folder: how records are written, keyed and read back."""
