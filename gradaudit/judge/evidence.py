"""What was measured, and what was ruled about it. Neither changes once it is made."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from gradaudit.judge.fit import Fit
from gradaudit.judge.ladder import MARGIN, Array
from gradaudit.judge.status import Status, is_compared, leave_out, tally
from gradaudit.support.arrays import masked, peak, piecewise

# Where the true values come from. With "sides" they span a kink's two slopes, and "values" are of the forward pass.
Source = Literal["differences", "sides", "witness", "rule", "reference", "values"]


class _ReadOnly:
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                view = vars(self)[name] = value.view()
                view.flags.writeable = False


class Sample(NamedTuple):
    """A few entries of one product."""

    entries: Array  # in rising order
    product: Array

    def spread(self, values: Array, rest: Any) -> Array:
        """A row with a value for each entry, as a row for the whole product."""
        whole = np.full((1, self.product.size), rest, values.dtype)
        whole[:, self.entries] = values
        return whole


@dataclass(frozen=True, eq=False)
class Evidence(_ReadOnly):
    """Products for one input: a row for each vector, and a column for each entry, or for each one of a sample."""

    block: int
    vectors: Array
    theoretical: Array
    numerical: Array
    bar: Array
    status: Array  # RIGHT, unless the entry could not be measured
    scale: Array  # for each row, the size of a large entry
    source: Source = "differences"
    steepest: float = 0  # the Jacobian's largest entry, where the whole of it is known
    is_jacobian: bool = False  # the vectors are one-hot
    sample: Sample | None = None

    def entry(self, column: Any) -> Any:
        """Where in the input's part of a product one column is, or several."""
        return self.sample.entries[column] if self.sample else column


@dataclass(frozen=True, eq=False)
class Ruling(_ReadOnly):
    evidence: Evidence
    status: Array
    numerical: Array  # the evidence's, except where an entry was measured again with more care
    tolerance: Array
    decider: Array  # for each entry, the position in `deciders` of what had the last word on it
    deciders: tuple[str, ...] = ("",)  # names of principles; "" is the tolerance alone
    failure: tuple[int, int] | None = None  # the wrong entry that was confirmed
    at_kink: bool = False  # that entry is NaN or infinite, and a kink makes it so

    @property
    def known(self) -> Array:
        """The entries that were compared."""
        return is_compared(self.status)

    @property
    def wrong(self) -> Array:
        return self.status == Status.WRONG

    @property
    def compared(self) -> tuple[Array, Array, Array]:
        """The arguments of `errors`."""
        return self.evidence.theoretical, self.numerical, self.status

    @property
    def error(self) -> Array:
        return piecewise(errors, *self.compared)

    @property
    def coverage(self) -> float:
        """The share of the products' entries that were compared."""
        sample = self.evidence.sample
        return np.count_nonzero(self.known) / max(sample.product.size if sample else self.status.size, 1)

    @cached_property
    def fits(self) -> list[Fit]:
        """Of each row's compared entries."""
        return list(map(Fit.of, self.evidence.theoretical, self.numerical, self.known))

    @cached_property
    def worst(self) -> tuple[float, tuple[int, ...]]:
        """The largest error of a compared entry, and its place."""
        return peak(lambda *piece: masked(is_compared(piece[2]), errors(*piece), -1), *self.compared)

    def decided(self) -> dict[str, Counter[Status]]:
        """The statuses of the entries that each principle had the last word on."""
        return {name: tally(self.status[self.decider == place]) for place, name in enumerate(self.deciders) if name}

    def leaving_out(self, reasons: Array) -> "Ruling":
        return replace(self, status=leave_out(self.status, ~is_compared(reasons), reasons))

    def with_failure(self, row: int, spot: "Spot") -> "Ruling":
        """One row of this ruling, with what another one found of an entry."""
        other, rows, at = spot.ruling, slice(row, row + 1), (0, spot.entry)

        def patched(ours: Array, theirs: Array) -> Array:
            merged = ours[rows].astype(theirs.dtype)
            merged[at] = theirs[spot.at]
            return merged

        fields: Any = {
            name: value[rows] for name, value in vars(self.evidence).items() if hasattr(value, "shape") and value.ndim
        }
        pairs = (self.status, other.status), (self.numerical, other.numerical), (self.tolerance, other.tolerance)
        status, numerical, tolerance = (patched(*pair) for pair in pairs)
        decider = patched(np.zeros_like(self.decider), other.decider)
        evidence = replace(self.evidence, **fields)
        return Ruling(evidence, status, numerical, tolerance, decider, other.deciders, at, other.at_kink)

    def whole(self) -> "Ruling":
        """With a column for every entry, also for those outside its sample."""
        evidence, sample = self.evidence, self.evidence.sample
        if sample is None:
            return self
        spread = replace(
            evidence,
            theoretical=sample.product[None],
            numerical=sample.spread(evidence.numerical, np.nan),
            bar=sample.spread(evidence.bar, np.inf),
            status=sample.spread(evidence.status, Status.NOT_SAMPLED),
            sample=None,
        )
        return Ruling(
            spread,
            sample.spread(self.status, Status.NOT_SAMPLED),
            sample.spread(self.numerical, np.nan),
            sample.spread(self.tolerance, np.inf),
            sample.spread(self.decider, 0),
            self.deciders,
            self.failure and (0, int(sample.entries[self.failure[1]])),
            self.at_kink,
        )


class Spot(NamedTuple):
    """One entry of a ruling."""

    ruling: Ruling
    row: int
    column: int

    @property
    def at(self) -> tuple[int, int]:
        return self.row, self.column

    @property
    def evidence(self) -> Evidence:
        return self.ruling.evidence

    @property
    def entry(self) -> int:
        return int(self.evidence.entry(self.column))

    @property
    def error(self) -> float:
        return float(errors(*(array[self.at] for array in self.ruling.compared)))


class Pooled(NamedTuple):
    """A comparison of many entries at once. Errors are relative to the true gradient."""

    kind: Literal["bias", "sums", "ties", "rounding"]
    error: float
    allowed: float
    slope: float  # the factor on the true gradient that comes closest to the one under test
    theoretical: float  # this and `numerical` are one of the sums that were compared
    numerical: float
    part: str = ""  # in words, the entries that were summed, if not all
    entry: int | None = None  # one of them

    @property
    def is_wrong(self) -> bool:
        return self.error > self.allowed


@dataclass(frozen=True)
class InputReport:
    """All that a method found for one input."""

    block: int
    rulings: tuple[Ruling, ...]
    counts: Counter[Status]  # each of the input's entries once, however many rulings it is in
    has_slope: bool = False  # the true gradient is clearly not zero
    only_zeros: bool = False  # nothing was judged, or only scattered zeros, which any gradient of this shape has
    unexplained: bool = False  # a sum missed by far, and no entry was to blame
    pooled: tuple[Pooled, ...] = ()
    hidden: float = 0  # the share of the gradient's absolute sum that could be wrong, unseen by the oracle
    faint: Array | None = None  # the input's elements that have such entries
    kinks: Array | None = None  # and those that have no derivative
    accepted: Spot | Pooled | None = None  # a wrong slope at a kink, which the user allows

    @property
    def failure(self) -> Spot | None:
        """The last confirmed one, since a method goes on after a failure only to narrow it down."""
        return next((Spot(ruling, *ruling.failure) for ruling in reversed(self.rulings) if ruling.failure), None)

    @property
    def fault(self) -> Spot | Pooled | None:
        return self.failure or next((found for found in self.pooled if found.is_wrong), None)

    @property
    def judged(self) -> int:
        return self.counts[Status.RIGHT] + self.counts[Status.WRONG]


def errors(theoretical: Array, numerical: Array, status: Array) -> Array:
    """Zero where nothing was compared, infinite where the theoretical value is not finite."""
    error = abs(theoretical - numerical)
    return masked(is_compared(status), masked(~np.isnan(error), error, np.inf))


def hidden_share(status: Array, numerical: Array, bar: Array, scale: float) -> tuple[float, Array]:
    """How much of a gradient the bars of its unjudged entries could hide, and which entries those are."""
    is_unseen = (status == Status.FAINT) | (status == Status.NOISY)
    doubt = float(np.fmin(MARGIN * bar, scale or 1).sum(where=is_unseen))
    return doubt and doubt / (doubt + float(abs(numerical).sum(where=is_compared(status)))), is_unseen
