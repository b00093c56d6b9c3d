"""The same code without its rounding, as the oracle: without its casts, or without its quantisers too."""
