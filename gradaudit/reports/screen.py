"""Lines for a terminal. They break at spaces alone, since a name or a path that is cut cannot be copied or searched."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, ConsoleRenderable, RenderHook
from rich.text import Text

_GAP = 2  # between columns
_NUMBERS = ("max error", "tolerance")


def console(file: TextIO) -> Console:
    """It reads no markup, and leaves a word that is wider than the screen to the terminal."""
    made = Console(file=file, highlight=False, markup=False, emoji=False, soft_wrap=True)
    made.push_render_hook(_Wrapping())
    return made


class Lines:
    """Paragraphs, each with the start of its first line and of its others."""

    def __init__(self, paragraphs: Iterable[tuple[Text, Text, Text]]) -> None:
        self._paragraphs = list(paragraphs)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        for first, others, words in self._paragraphs:
            for number, line in enumerate(_wrapped(words, options.max_width - first.cell_len)):
                yield _trimmed(Text.assemble(others if number else first, line))


class Unbroken(Lines):
    """A line that has to be pasted."""

    def __init__(self, line: Text) -> None:
        self._line = line

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        yield self._line


def hanging(rows: Iterable[tuple[Text, Text]]) -> Lines:
    return Lines((label, Text(" " * label.cell_len), words) for label, words in rows)


class Table:
    def __init__(self, *headers: str) -> None:
        self._headers, self._rows = headers, list[Sequence[Text]]()

    def add_row(self, *cells: Text | str) -> None:
        given = [Text(cell) if isinstance(cell, str) else cell for cell in cells]
        self._rows.append([*given, *[Text()] * (len(self._headers) - len(given))])

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        head = [Text(header, "bold") for header in self._headers]
        widths = self._widths([head, *self._rows], options.max_width)
        yield from self._lines(head, widths)
        yield Text(("-" if options.ascii_only else "─") * (sum(widths) + _GAP * (len(widths) - 1)))
        for row in self._rows:
            yield from self._lines(row, widths)

    def _widths(self, rows: list[Sequence[Text]], room: int) -> list[int]:
        """The widest columns give way, as far as their words allow. After that, the first column's names do."""
        columns = list(zip(*rows, strict=True))
        widths = [max(cell.cell_len for cell in column) for column in columns]
        least = [max(cell_len(word) for cell in column for word in ["", *cell.plain.split()]) for column in columns]
        least = [w if header in _NUMBERS else n for header, w, n in zip(self._headers, widths, least, strict=True)]
        room -= _GAP * (len(widths) - 1)
        if sum(least) > room:
            widths[0] = least[0] = max(room - sum(widths[1:]), len(self._headers[0]))
        while sum(widths) > room and (loose := [at for at, width in enumerate(widths) if width > least[at]]):
            widths[max(loose, key=widths.__getitem__)] -= 1
        return widths

    def _lines(self, row: Sequence[Text], widths: list[int]) -> Iterator[Text]:
        cells = [list(_wrapped(cell, width)) for cell, width in zip(row, widths, strict=True)]
        if any(line.cell_len > widths[0] for line in cells[0]):
            yield row[0]  # on a line of its own
            cells[0] = []
        for parts in zip_longest(*cells, fillvalue=Text()):
            line = Text()
            for header, part, width in zip(self._headers, parts, widths, strict=True):
                spare = " " * (width - part.cell_len)
                line += Text.assemble(*((spare, part) if header in _NUMBERS else (part, spare)), " " * _GAP)
            yield _trimmed(line)


class _Wrapping(RenderHook):
    def process_renderables(self, renderables: list[ConsoleRenderable]) -> list[ConsoleRenderable]:
        return [hanging([(Text(), each)]) if isinstance(each, Text) else each for each in renderables]


def _wrapped(text: Text, width: int) -> Iterator[Text]:
    for line in text.split("\n", allow_blank=True):
        breaks, start, plain = list[int](), 0, line.plain
        for word in list(re.finditer(r"[^ ]+", plain))[1:]:
            if cell_len(plain[start : word.end()]) > width:
                breaks.append(start := word.start())
        yield from map(_trimmed, line.divide(breaks))


def _trimmed(line: Text) -> Text:
    line.rstrip()
    return line
