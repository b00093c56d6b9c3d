"""Helpers that know no framework and nothing of gradients."""
