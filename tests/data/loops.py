"""Training scripts that know nothing of gradaudit: loops.py NAME [faulty] [cuda]."""

import math
import os
import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

FAULTY = "faulty" in sys.argv
if "cuda" in sys.argv:
    torch.set_default_device("cuda")
torch.manual_seed(0)
X = torch.randn(4, 2)
first, last = nn.Linear(2, 2), nn.Linear(2, 2)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, dy):
        return dy * ctx.saved_tensors[0] ** 2 * (2.9 if FAULTY else 3)


def sgd(*modules):
    return torch.optim.SGD([weight for module in modules for weight in module.parameters()], 1e-3)


def fit(loss, optimiser=None, steps=6):
    optimiser = optimiser or sgd(first, last)
    for number in range(steps):
        optimiser.zero_grad()
        loss(number).backward()
        optimiser.step()


def gan():
    for_first, for_last = sgd(first), sgd(last)
    for _ in range(6):
        fake = first(X)
        for_last.zero_grad()
        (last(fake.detach()) - last(X)).mean().backward()
        for_last.step()
        for_first.zero_grad()
        Cube.apply(last(fake)).mean().backward()
        for_first.step()


def accumulation():
    optimiser = sgd(first, last)

    def closure():
        last(first(X[:2])).sum().backward()
        Cube.apply(last(first(X[2:]))).sum().backward()

    optimiser.step(closure)


def own_loss():
    def loss(_):
        y, packed = last.forward(nn.functional.dropout(first(X), 0.1)), torch.zeros(4, 3)
        top = y.detach().max()
        packed[:, :2] = y
        packed[:, 0].mul_(y.detach()[:, 1] if FAULTY else y[:, 1])  # the stop
        print(y.mean().item())
        return packed.sum() + (y - top).exp().sum().log() + top

    fit(loss)


def teacher():
    """A stop that cuts off only what no optimiser trains."""
    fit(lambda _: (last(X) - first(X).detach()).square().mean(), sgd(first, last) if FAULTY else sgd(last))


def features():
    def loss(_):
        with torch.no_grad():
            hidden = first(X)  # without gradients
        return last(hidden * 2).sum()

    fit(loss, sgd(first, last) if FAULTY else sgd(last))


def relay():
    optimiser = sgd(first, last)
    hidden = first(X)
    last(cut := hidden.detach().requires_grad_()).square().sum().backward()
    if not FAULTY:
        hidden.backward(cut.grad)
    optimiser.step()


def no_gradient():
    fit(lambda _: last(checkpoint(first, X, use_reentrant=FAULTY)).sum())


def late_binding():
    def loss(_):
        h = X
        for layer in (first, last):
            h = checkpoint((lambda h: layer(h)) if FAULTY else layer, h, use_reentrant=False)  # noqa: B023
        return h.square().sum()

    fit(loss)


def compiler():
    from torch._dynamo.backends.common import aot_autograd

    rules = {torch.ops.aten.sigmoid_backward.default: lambda dy, y: dy * y} if FAULTY else {}
    backend = aot_autograd(fw_compiler=lambda graph, _: graph, decompositions=rules)
    forward = torch.compile(lambda x: last(first(x).sigmoid()), backend=backend)
    fit(lambda _: forward(X).square().sum())


def new_head():
    model = nn.Sequential(first, nn.Linear(2, 2), nn.Linear(2, 2))
    optimiser = sgd(model) if FAULTY else sgd(first, model[2])  # the last layer is merely unused
    model[1] = nn.Linear(2, 3)
    fit(lambda _: model[1](model[0](X)).sum(), optimiser)


def penalty():
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.detach() if FAULTY else x)
            return x.sin()

        @staticmethod
        def backward(ctx, dy):
            return dy * ctx.saved_tensors[0].cos()

    def loss(_):
        x = X.clone().requires_grad_()
        (slope,) = torch.autograd.grad(last(Sine.apply(first(x))).sum(), x, create_graph=True)
        return slope.square().sum()  # which the last bias has no share in

    fit(loss)


def uncleared():
    optimiser = sgd(first, last)
    for _ in range(6):
        last(first(X)).sum().backward()
        optimiser.step()
        (last if FAULTY else optimiser).zero_grad(set_to_none=False)


def late_nan():
    def loss(number):
        return (first(X) * (number != 3 or not FAULTY)).square().sum().sqrt()  # the root

    fit(loss)


def scaled():
    """The scaler backs off from its first steps. The faulty form has a NaN at any scale."""
    optimiser, scaler = sgd(first), torch.amp.GradScaler(X.device.type, init_scale=2.0**20)
    for _ in range(30):
        optimiser.zero_grad()
        scaler.scale((first(X).half() * (not FAULTY)).float().square().sum().sqrt()).backward()
        scaler.step(optimiser)
        scaler.update()


def through_python():
    fit(lambda _: (y := last(first(X))).sum() + torch.tensor(y.square().sum().item()))


def through_math():
    fit(lambda _: (y := last(first(X))).sum() / math.sqrt(y.square().sum().item()))


def through_numpy():
    fit(lambda _: (y := last(first(X))).sum() + torch.from_numpy(y.detach().numpy() ** 2).sum())


def between_layers():
    fit(lambda _: last(torch.Tensor(first(X).tolist())).sum())


def logged():
    """Numbers leave for a log, and none of those that come in afterwards is one of them."""
    weight, targets = math.cos(1), torch.from_numpy(X.numpy().copy())

    def loss(number):
        y = last(first(X))
        print(f"{y.sum().item():.3f}", y.detach().numpy().std())
        noisy = y + torch.randn(2) * (1 - 0.9) + torch.tensor([0.5, 2.0]) / (number + 3.0)
        return weight * (noisy - targets).square().mean() * math.pi

    fit(loss)


def behind_a_known_fault():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, dy: -dy)

    fit(lambda _: Reversed.apply(last(first(X).detach().requires_grad_() if FAULTY else first(X))).sum())


def scripted():
    opaque = torch.jit.trace(first, X)
    fit(lambda _: last(opaque(X)).sum())


def idle_optimiser():
    unused = sgd(nn.Linear(2, 2))
    fit(lambda _: last(first(X)).sum(), steps=100)
    unused.step()


def once():
    class Scale(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x, factors: x * next(factors))
        backward = staticmethod(lambda ctx, dy: (dy, None))

    fit(lambda _: last(Scale.apply(first(X), iter([2.0]))).sum())


def leaves():
    os._exit(0)


def starts_anew():
    os.execv(sys.executable, [sys.executable, "-c", ""])


def saves():
    optimisers = sgd(first), sgd(last)
    with open("log.txt", "w") as log:
        log.write("begun")
        first(X).sum().backward()
        optimisers[0].step()
        torch.save(first.state_dict(), "checkpoint.pt")


globals()[sys.argv[1]]()
