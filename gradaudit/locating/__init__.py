"""From one real training step to the part of the model whose gradient is wrong."""
