"""A command's --help: examples first, and its options in groups."""

import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

from typer.core import TyperCommand

_LABELS = 26  # the width of their column

# Options by their parameters' names. What a group does not name comes last.
_GROUPS = {
    "What to check": "tags dtypes modes executions device cases case case_id step seed set large config only",
    "A function with no definition": "shapes inputs backend backward",
    "What passes": "tolerance rtol outputs baseline within method allow tf32 strict gate",
    "How it runs": "budget record jobs limit timeout in_process scheduler shard resume",
    "Output": "out save format verbose logs",
}
_FEW = 8  # options, which need no groups


class Command(TyperCommand):
    """Its `epilog` holds the examples."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        arguments = [each for each in self.params if each.param_type_name == "argument"]
        options = [each for each in self.get_params(ctx) if each not in arguments]
        lines = [" ".join(["Usage:", ctx.command_path, "[OPTIONS]", *(str(each.metavar) for each in arguments)]), ""]
        for paragraph in inspect.cleandoc(self.help or "").split("\n\n"):
            lines += [*_filled(" ".join(paragraph.split()), "  ", "  ", formatter.width), ""]
        lines += ["Examples:", textwrap.indent(inspect.cleandoc(self.epilog or ""), "  ")]
        sections = {"Arguments": arguments}
        for title, names in _GROUPS.items() if len(options) > _FEW else ():
            sections[title] = [each for each in options if each.name in names.split()]
        rest = [each for each in options if not any(each in taken for taken in sections.values())]
        for title, members in (sections | {"Other" if len(options) > _FEW else "Options": rest}).items():
            entries = [line for member in members for line in _entry(member, formatter.width)]
            lines += ["", f"{title}:", *entries] * bool(entries)
        formatter.write("\n".join(lines) + "\n")


def _entry(parameter: Any, width: int) -> Iterator[str]:
    is_option = parameter.param_type_name == "option"
    flags = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts]) if is_option else ""
    label = "  " + " ".join(filter(None, [flags, parameter.metavar]))
    if len(label) + 2 > _LABELS:
        yield label
        label = ""
    yield from _filled(parameter.help, label.ljust(_LABELS), " " * _LABELS, width)


def _filled(text: str, first: str, others: str, width: int) -> list[str]:
    return textwrap.wrap(
        text, width, initial_indent=first, subsequent_indent=others, break_long_words=False, break_on_hyphens=False
    )
