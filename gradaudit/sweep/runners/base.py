"""What every runner offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self, TypeVar

from gradaudit.model.causes import Cause
from gradaudit.support.errors import UsageError

In = TypeVar("In")
Out = TypeVar("Out")

SETUP_SECONDS = 120  # loading users' files and shrinking get this much beyond the timeout


@dataclass
class Lost:
    """A task that gave no answer."""

    cause: Cause
    reason: str
    seconds: float = 0.0


class Runner(ABC):
    @abstractmethod
    def map(self, task: Callable[[In], Out], items: Iterable[In], timeout: float) -> Iterator[tuple[In, Out | Lost]]:
        """Each item with its answer, in any order. A UsageError in a task is raised here."""

    def call(self, task: Callable[[In], Out], item: In, timeout: float) -> Out | Lost:
        return next(self.map(task, [item], timeout))[1]

    def require(self, what: str, task: Callable[[In], Out], item: In, timeout: float) -> Out:
        """An answer that the command cannot do without."""
        answer = self.call(task, item, timeout)
        if isinstance(answer, Lost):
            raise UsageError(f"{what} failed: {answer.reason}")
        return answer

    @abstractmethod
    def close(self) -> None:
        """Stop at once, whatever is running."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
