"""Ways to gather evidence. Each yields an account for one input after another."""
