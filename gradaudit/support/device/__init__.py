"""Long vectors that stay in a framework's own tensors, and that numpy's functions work on where they are."""
