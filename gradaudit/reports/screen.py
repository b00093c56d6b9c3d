"""A console that reads no markup, and ends no line in spaces."""

from collections.abc import Iterator
from typing import TextIO

from rich.console import Console, ConsoleOptions, ConsoleRenderable, RenderHook
from rich.segment import Segment


def console(file: TextIO) -> Console:
    made = Console(file=file, highlight=False, markup=False, emoji=False)
    made.push_render_hook(_Trimming())
    return made


class _Trimming(RenderHook):
    def process_renderables(self, renderables: list[ConsoleRenderable]) -> list[ConsoleRenderable]:
        return [_Trimmed(renderable) for renderable in renderables]


class _Trimmed:
    """rich pads a table's cells, and keeps the space at which it wraps a line."""

    def __init__(self, content: ConsoleRenderable) -> None:
        self._content = content

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        spaces = 0  # held back until something follows them on their line
        for segment in console.render(self._content, options):
            for position, piece in enumerate(segment.text.split("\n")):
                if position:
                    spaces = 0
                    yield Segment.line()
                if words := piece.rstrip(" "):
                    yield segment._replace(text=" " * spaces + words)
                    spaces = 0
                spaces += len(piece) - len(words)
