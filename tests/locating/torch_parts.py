"""Small PyTorch models, and parts to put into them."""

import pytest

import gradaudit

torch = pytest.importorskip("torch")
nn = torch.nn


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, share):
        ctx.save_for_backward(x)
        ctx.share = share
        return x * x

    @staticmethod
    def backward(ctx, dy):
        return ctx.share * 2 * ctx.saved_tensors[0] * dy, None


square = Square.apply  # bound before any recording, as libraries do


class Own(nn.Module):
    """A module whose own code is `code(self, *arguments)`."""

    def __init__(self, code, **members):
        super().__init__()
        self.code = code
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.code(self, *args, **kwargs)


def around(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 3), *middle, nn.Linear(3, 2))


def batch():
    return torch.randn(2, 3, generator=torch.Generator().manual_seed(1))


def locate(model, autocast=False, **options):
    def step(x):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            return model(x).float().square().mean()

    return gradaudit.locate(step, batch(), **options)


def blamed(report):
    return [culprit.op for culprit in report.culprits]


def line_of(culprit):
    file, _, number = culprit.source.rpartition(":")
    with open(file, encoding="utf-8") as lines:
        return lines.readlines()[int(number) - 1]
