"""A contrastive loss over the whole batch, on one rank or on several. Its gather has a fault; see docs/compare.md."""

import os

import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn


def gather(rows):
    parts = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, rows)
    parts[dist.get_rank()] = rows  # so that this rank's rows keep their gradient
    return torch.cat(parts)


class Pairs(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
        self.log_scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, pairs):
        codes = gather(self.encoder(pairs)) if dist.is_initialized() else self.encoder(pairs)
        scores = codes[:, 0] @ codes[:, 1].T * self.log_scale.exp()
        return nn.functional.cross_entropy(scores, torch.arange(len(scores)))


torch.manual_seed(0)
model, pairs = Pairs(), torch.randn(16, 1, 8) + 0.3 * torch.randn(16, 2, 8)
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    model, pairs = nn.parallel.DistributedDataParallel(model), pairs.chunk(dist.get_world_size())[dist.get_rank()]
optimiser = torch.optim.SGD(model.parameters(), 0.05)
for _ in range(30):
    optimiser.zero_grad()
    (loss := model(pairs)).backward()
    optimiser.step()
print(f"loss {loss.item():.3f}")
