"""Two launches that should give their optimisers the same gradients."""
