"""The backward passes of a step, and what each says of the values before it."""

from dataclasses import dataclass, field

from gradaudit.frameworks.recording.flow import Flow
from gradaudit.frameworks.recording.values import Value, ancestors, closure


@dataclass
class Pass:
    losses: list[Value]
    asked: set[Value] | None  # the weights whose gradients it asks for, if it names them
    group: int  # those with no optimiser's turn between them share it
    reached: set[Value] = field(default_factory=set)  # those that got one
    others: list[Value] = field(default_factory=list)  # whatever else got its first gradient
    optimisers: list[set[Value]] = field(default_factory=list)  # the weights of each that had its turn next

    def trained(self, weights: set[Value]) -> set[Value]:
        own = [held for held in self.optimisers if held & self.reached] or self.optimisers
        return set().union(*own) if own else weights if self.asked is None else self.asked


def mark(flow: Flow, passes: list[Pass], weights: set[Value]) -> list[set[Value]]:
    """Sets `is_needed` and `is_live`. Returns the live values of each pass."""
    lives, descendants = [], dict[frozenset[Value], set[Value]]()
    for each in passes:
        behind, trained = ancestors([*each.losses, *each.reached, *each.others]), frozenset(each.trained(weights))
        if trained not in descendants:
            descendants[trained] = flow.descendants(trained, past_stops=True)
        lives.append(behind & descendants[trained])
        for value in behind:
            value.is_needed = True
        for value in lives[-1]:
            value.is_live = True
    return lives


def unreached(passes: list[Pass], weights: set[Value]) -> set[Value]:
    """The trained weights that got no gradient."""
    trained = {value for each in passes for held in [each.trained(weights), *each.optimisers] for value in held}
    return trained.difference(*(each.reached for each in passes))


def needed(passes: list[Pass]) -> set[Value]:
    """What a loss depends on for certain, and not just through a derivative."""
    losses = (loss for each in passes for loss in each.losses)
    return closure(losses, lambda value: () if value.is_derivative else value.parents)
