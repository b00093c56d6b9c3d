"""A tiny language model whose loss falls, but too slowly: gradaudit locate examples/train.py"""

import argparse

import torch
from torch import nn


class FusedGate(torch.autograd.Function):
    """silu(gate) * up, without keeping the intermediate."""

    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        return nn.functional.silu(gate) * up

    @staticmethod
    def backward(ctx, dy):
        gate, up = ctx.saved_tensors
        sigmoid = torch.sigmoid(gate)
        slope = sigmoid * (1 - gate * (1 - sigmoid))
        return dy * up * slope, dy * gate * sigmoid


class Block(nn.Module):
    def __init__(self, width, is_fused):
        super().__init__()
        self.is_fused = is_fused
        self.norm = nn.RMSNorm(width)
        self.gate = nn.Linear(width, width)
        self.up = nn.Linear(width, width)
        self.down = nn.Linear(width, width)

    def forward(self, x):
        normed = self.norm(x)
        gate, up = self.gate(normed), self.up(normed)
        return x + self.down(FusedGate.apply(gate, up) if self.is_fused else nn.functional.silu(gate) * up)


class Model(nn.Module):
    def __init__(self, words, width):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.blocks = nn.Sequential(Block(width, is_fused=False), Block(width, is_fused=True))
        self.head = nn.Linear(width, words)

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens)))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    model = Model(words=64, width=8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    tokens, following = torch.arange(64), torch.randperm(64)
    for _ in range(steps):
        loss = nn.functional.cross_entropy(model(tokens), following)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"loss after {steps} steps: {loss.item():.2f}")


if __name__ == "__main__":
    main()
