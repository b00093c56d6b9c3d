"""Whole training steps, judged weight by weight."""
