"""A gradient that is a multiple of the right one, in words."""

from collections.abc import Mapping

_NEAR = 0.03


def explained(factor: float, counts: Mapping[str, int]) -> str:
    """`counts` has what the factor may be the number of, such as the ranks."""
    guesses = [
        f"{'' if power > 0 else '1 over '}the number of {what}"
        for what, count in counts.items()
        for power in (1, -1)
        if count > 1 and abs(factor / count**power - 1) < _NEAR
    ]
    if not guesses:
        return ""
    cause = "a sum in place of a mean" if factor > 1 else "a mean taken twice, or in place of a sum"
    return f"; that is {', or '.join(guesses)}: {cause}?"
