"""One module for each format. Each escapes all text, so names and model output stay text."""
