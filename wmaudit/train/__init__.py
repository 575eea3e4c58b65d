"""The one training path that every condition takes."""
