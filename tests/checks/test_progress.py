"""The progress line of a long check, on a real terminal."""

import io
import os
import re
import select
import threading
from contextlib import redirect_stderr, suppress

import pytest

from gradaudit import Args, check, op
from gradaudit.checks import progress
from tests.helpers import audit, normal

pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
tf = pytest.importorskip("tensorflow")
X = normal(3).astype("float32")
COLUMNS = 100


class Terminal:
    def __init__(self):
        self.screen, device = pty.openpty()
        termios.tcsetwinsize(device, (24, COLUMNS))
        self.stream, self.seen = open(device, "w", encoding="utf-8"), b""  # noqa: SIM115

    def wait_for(self, text):
        while text.encode() not in self.seen:
            assert select.select([self.screen], [], [], 60)[0], self.seen
            self.seen += os.read(self.screen, 4096)

    def everything(self):
        print("the end", end="", file=self.stream, flush=True)
        self.wait_for("the end")
        return self.seen.decode().removesuffix("the end")


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    made = Terminal()
    yield made
    made.stream.close()
    os.close(made.screen)


def checked(fn, stream):
    with redirect_stderr(stream):
        return check(fn, X)


def test_a_long_check_says_what_it_does_and_then_clears_its_line(terminal):
    def slow(x):
        if x.dtype == "float64":
            terminal.wait_for("finding an oracle")
        return tf.sin(x)

    slow.__name__ = "[bold]a\x1b[2J\nb" + "宽" * COLUMNS
    assert checked(slow, terminal.stream).verdict == "pass"
    output = terminal.everything()
    *lines, last = filter(None, output.split("\r"))
    assert re.fullmatch(r"gradaudit: \d+ s, [1-9] calls, finding an oracle: \[bold\]a\?\[2J\?b宽+ ?", lines[0])
    assert {len(line) + line.count("宽") for line in lines} == {COLUMNS - 1}
    assert last == " " * (COLUMNS - 1) and output.endswith("\r")


def test_a_short_or_interrupted_check_leaves_no_text_and_no_thread(terminal):
    threads = set(threading.enumerate())
    with suppress(KeyboardInterrupt), redirect_stderr(terminal.stream), progress.shown("f"):
        assert set(threading.enumerate()) > threads
        raise KeyboardInterrupt
    assert terminal.everything() == "" and set(threading.enumerate()) == threads


def test_nothing_is_started_for_a_file_or_for_the_case_of_a_sweep(terminal):
    threads, seen = threading.active_count(), set()

    def fn(x):
        seen.add(threading.active_count())
        return tf.sin(x)

    assert checked(fn, io.StringIO()).verdict == "pass"
    with redirect_stderr(terminal.stream):
        audit(op(fn)(lambda d: Args(d.tensor("x", [2]))), "float32", cases=1)
    assert seen == {threads}
