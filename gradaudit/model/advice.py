"""How to spell an option in a hint, so that the caller is told only of what they can use."""

from collections.abc import Sequence
from typing import Literal

# The arguments of `check`; those of `locate`; the flags of `run`; and a definition in Python or in TOML.
Way = Literal["keywords", "locate", "flags", "definition", "toml"]

_SPELLINGS: dict[str, dict[Way, str]] = {
    "rtol": {"keywords": "rtol=", "flags": "--rtol", "definition": "rtol= in its definition"},
    "outputs": {"keywords": "outputs=", "flags": "--outputs", "definition": "outputs= in its definition"},
    "wrt": {"keywords": "wrt=", "definition": "wrt=False in its draw", "toml": "wrt = false"},
    "gradient": {"keywords": "gradient=", "definition": "gradient= in its definition"},
    "reference": {"keywords": "reference=", "definition": "reference= in its definition", "toml": "the key reference"},
    "lost-digits": {
        "keywords": "allow='lost-digits'",
        "locate": "allow='lost-digits' or --allow lost-digits",
        "flags": "--allow lost-digits",
        "definition": "allow='lost-digits' in its definition",
    },
}


def offer(ways: Sequence[Way], option: str, words: str, otherwise: str = "") -> str:
    """`words` with the option in the place of `{}`, if the caller has a way to give it."""
    spelt = next((_SPELLINGS[option][way] for way in ways if way in _SPELLINGS[option]), None)
    return words.replace("{}", spelt) if spelt else otherwise
