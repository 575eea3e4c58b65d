"""One module for each section. Its `section(findings)` returns None when the run has nothing to show."""
