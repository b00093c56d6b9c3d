"""The seven reasons why an entry may miss its tolerance and not be wrong. Each is a measurement of that entry."""

from gradaudit.judge.miss import Miss, Principle
from gradaudit.judge.principles.conditioning import ill_conditioned
from gradaudit.judge.principles.finite import not_finite
from gradaudit.judge.principles.forward import shared_forward
from gradaudit.judge.principles.kinks import no_derivative
from gradaudit.judge.principles.noise import kernel_noise
from gradaudit.judge.principles.oracle import blind_oracle
from gradaudit.judge.principles.terms import large_terms

# The commonest first.
PRINCIPLES: list[Principle] = [
    not_finite,
    kernel_noise,
    large_terms,
    ill_conditioned,
    no_derivative,
    shared_forward,
    blind_oracle,
]
_BY_SAMPLING = ("kernel-noise", "ill-conditioned", "large-terms")


def name_of(principle: Principle) -> str:
    """What users, and its random stream, know a principle by."""
    return principle.__name__.replace("_", "-")


def principles_for(miss: Miss, is_repeat: bool) -> list[Principle]:
    """`is_repeat`: the entry is alone now, and was sampled with its row before."""

    def applies(name: str) -> bool:
        if not miss.is_finite:
            return name == "not-finite" and miss.evidence.source != "values"
        if miss.stays:
            return name == "kernel-noise"
        if name in _BY_SAMPLING:
            return not is_repeat
        return name != "not-finite" and miss.evidence.source != "values"

    return [principle for principle in PRINCIPLES if applies(name_of(principle))]
