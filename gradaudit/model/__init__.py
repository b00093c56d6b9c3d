"""The nouns that every layer shares: plain data, and its vocabulary."""
