"""What the checks need of a framework."""
