"""Prompt templates and the one tag parser."""
