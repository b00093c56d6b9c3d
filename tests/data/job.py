"""One training job that can be split in many ways, and knows nothing of gradaudit: job.py [WORD ...]."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


def collective(forward, backward):
    methods = {"forward": lambda ctx, x: forward(x), "backward": lambda ctx, dy: backward(dy)}
    return type("Collective", (torch.autograd.Function,), {k: staticmethod(f) for k, f in methods.items()}).apply


def summed(x):
    dist.all_reduce(x := x.clone())
    return x


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(6, 16), nn.Linear(8, 6, bias=False)
        self.enter = self.leave = torch.clone
        nn.init.zeros_(self.up.bias)

    def forward(self, x):
        gate, value = self.up(self.enter(x)).chunk(2, -1)
        return x + self.leave(self.down(gate.sigmoid() * value))

    def split(self, is_faulty):
        """Each rank has half of the gate's rows and half of the value's."""
        own = torch.arange(8).chunk(2)[dist.get_rank()]
        rows = torch.cat([own, own + 8])
        self.up.weight, self.up.bias = nn.Parameter(self.up.weight.data[rows]), nn.Parameter(self.up.bias.data[:8])
        self.down.weight = nn.Parameter(self.down.weight.data[:, own])
        self.enter = collective(torch.clone, torch.clone if is_faulty else summed)
        self.leave = collective(summed, torch.clone)


def build(*words):
    """The model, and a step that returns this rank's loss."""
    torch.manual_seed("other-seed" in words)
    model = nn.Sequential(nn.Linear(3, 6), nn.Dropout(0.2 * ("dropout" in words)), Gated(), nn.Linear(6, 2))
    x = torch.randn(8, 3, generator=torch.Generator().manual_seed(1 + ("other-data" in words)))
    run, is_faulty, pieces = model, "faulty" in words, 1 + ("accumulate" in words)
    if {"ddp", "fsdp"} & set(words):
        x = x.chunk(2)[dist.get_rank()]
    if "ddp" in words and not is_faulty:
        run = nn.parallel.DistributedDataParallel(model)
    if "fsdp" in words:
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        policy = MixedPrecisionPolicy(torch.bfloat16 if "half" in words else None)
        fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)), mp_policy=policy)
    if "dtensor" in words:
        from torch.distributed.tensor import parallel

        plan = {"0": parallel.ColwiseParallel(output_layouts=dist.tensor.Replicate())}
        parallel.parallelize_module(model, dist.init_device_mesh("cpu", (2,)), plan)
    if "tensor" in words:
        model[2].split(is_faulty)
    if "cuda" in words:
        model, x = model.cuda(), x.cuda()

    def step():
        model.zero_grad()
        total = 0
        for rows in x.chunk(pieces):
            with torch.autocast(x.device.type, torch.bfloat16, enabled="autocast" in words):
                loss = (run(rows).float() - 1).square().mean() / pieces
            (loss * (pieces if is_faulty else 1)).backward()
            total += loss.detach()
        return total

    return model, step


def pipeline():
    """Two stages, each of which numbers its layers from 0."""
    whole, _ = build()
    stage, hidden = nn.Sequential(*(whole[:2], whole[2:])[dist.get_rank()]), torch.empty(8, 6)

    def step():
        if dist.get_rank():
            dist.recv(hidden, 0)
            (stage(given := hidden.clone().requires_grad_()) - 1).square().mean().backward()
            dist.send(given.grad, 0)
        else:
            dist.send((y := stage(torch.randn(8, 3, generator=torch.Generator().manual_seed(1)))).detach(), 1)
            dist.recv(hidden, 1)
            y.backward(hidden)

    return stage, step


if __name__ == "__main__":
    Path(f"{os.getpid()}.pid").touch()
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    model, step = pipeline() if "pipeline" in sys.argv else build(*sys.argv)
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    if "raises" in sys.argv and os.getenv("RANK", "1") == "1":
        raise ValueError("no such shard")
    time.sleep(600 * ("hangs" in sys.argv))
    for number in range(4):
        if "closure" in sys.argv:
            optimiser.step(step)
        else:
            step()
            if "late" in sys.argv and number == 2:
                model[0].weight.grad *= 2
            optimiser.step()
    torch.save(model.state_dict(), "checkpoint.pt")
