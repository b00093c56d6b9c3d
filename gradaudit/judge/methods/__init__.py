"""Ways to gather evidence. Each yields a report for one input after another."""
