"""A draw's value as text, for `--set`, and back."""

import ast
from typing import Any


def literal(pin: Any) -> Any:
    """A pin from the command line is text; one from a file already has its type."""
    if not isinstance(pin, str):
        return pin
    try:
        return ast.literal_eval(pin.strip())
    except (ValueError, SyntaxError):
        return pin.strip()


def text(value: Any) -> str:
    """What `literal` reads as this value. A word needs quotes only if it would be read as something else."""
    return value if isinstance(value, str) and value and literal(value) == value else repr(value)
