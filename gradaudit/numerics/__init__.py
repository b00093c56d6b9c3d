"""Differences, tolerances and comparison, on flat float64 vectors. Nothing here knows a framework."""
