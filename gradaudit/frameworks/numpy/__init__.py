"""Plain numpy, with a backward pass that is written by hand."""
