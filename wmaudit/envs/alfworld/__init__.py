"""ALFWorld: its official games and freshly generated ones, on an engine that gives the official engine's text."""
