"""Statistics, as pure functions on arrays.

These modules need only NumPy and SciPy, and import nothing from the package: the metric Spaces carry copies of them.
"""
