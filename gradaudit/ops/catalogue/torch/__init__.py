"""PyTorch's ops, whose names start with `torch.`."""
