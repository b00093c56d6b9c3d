"""How a weight's gradients differ, in words. A is taken for the reference."""

import math

from gradaudit.steps import factors
from gradaudit.steps.comparing.distances import Distance
from gradaudit.steps.comparing.matching import Weight
from gradaudit.steps.comparing.record import Record

_FITS = 0.1  # of the error, which a pattern may leave


def of(weight: Weight, distance: Distance, records: tuple[Record, Record], tolerance: float) -> tuple[str | None, str]:
    """Its name, if it has one, and a sentence."""
    left = min(max(tolerance, _FITS * min(distance.worst, *distance.norms)), distance.worst / 2)
    for side, label, other in ((1, "B", "A"), (0, "A", "B")):
        copies = distance.copies[side]
        if not math.isfinite(distance.norms[side]):
            return "nan", f"its gradient in {label} is NaN or infinite"
        if not any(each.piece.gradient for each in weight.sides[side]):
            return "missing", f"it gets no gradient in {label}: look for a stop, or a reentrant checkpoint"
        if copies.spread > tolerance:
            fits = {"sum": copies.off_as_sum, "mean": copies.off_as_mean}
            how = next(
                (f", and their {name} is {other}'s: an all-reduce is missing" for name in fits if fits[name] <= left),
                "",
            )
            return "ranks-differ", f"its {copies.number:,} copies in {label} have different gradients{how}"
        if not distance.norms[side]:
            return "zero", f"its gradient in {label} is all zeros"
    if distance.off_as_multiple <= left * max(1, abs(distance.factor)):
        counts = {f"ranks of {label}": len(record.ranks) for label, record in zip("AB", records, strict=True)}
        counts |= {f"micro-batches of {label}": record.passes for label, record in zip("AB", records, strict=True)}
        return (
            "factor",
            f"its gradient in B is {distance.factor:.4g} times that in A{factors.explained(distance.factor, counts)}",
        )
    return None, f"its gradients in A and B differ by {distance.error / distance.norms[0]:.2%}"
