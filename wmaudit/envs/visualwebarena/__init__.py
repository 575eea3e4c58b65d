"""VisualWebArena, on its own runtime and evaluators."""
