"""The arithmetic of `check_step` on one weight."""

from typing import Any

import torch

from gradaudit.frameworks.interface.stepping import Along, Move, Slope

_BUCKETS = 64  # of a sketch
_FEWEST = 8  # entries that move in a weight whose dtype is too coarse for all to


def shift(start: Any, move: Move, gradient: Any) -> Any:
    """One that the weight's dtype holds exactly, forwards and backwards."""
    generator = torch.Generator(start.device).manual_seed(move.seed)
    signs = gradient.sign() if move.along is Along.GRADIENT else _signs(start, generator)
    sizes, wanted = start.abs(), abs(move.size) * (start.abs() if move.along is Along.ITSELF else 1)
    steps = (sizes + wanted) - sizes
    if start.element_size() < 4 and move.along is not Along.ITSELF:
        least = torch.nextafter(sizes, sizes.new_tensor(torch.inf)) - sizes
        chances = (wanted / least.float()).clamp(min=_FEWEST / max(start.numel(), 1))
        is_chosen = torch.rand(start.shape, generator=generator, device=start.device) < chances
        steps = torch.where(steps == 0, least * is_chosen, steps)
    return steps * signs * (1 if move.size > 0 else -1)


def slope(gradient: Any, is_missing: bool) -> Slope:
    flat = gradient.double().flatten()
    mixed = flat * _signs(flat, torch.Generator(flat.device).manual_seed(0))
    sketch = torch.nn.functional.pad(mixed, (0, -len(flat) % _BUCKETS)).view(-1, _BUCKETS).sum(0)
    return Slope(float(flat.norm()), float(flat.abs().sum()), sketch.tolist(), is_missing)


def _signs(like: Any, generator: Any) -> Any:
    return torch.randint(2, like.shape, generator=generator, device=like.device, dtype=like.dtype) * 2 - 1
