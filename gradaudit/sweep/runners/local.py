"""No workers and no isolation, so that a debugger can stop in the user's code."""

from collections.abc import Callable, Iterable, Iterator

from gradaudit.model.causes import cause_of
from gradaudit.support.errors import UsageError, describe
from gradaudit.sweep.runners import processes, surroundings, worker
from gradaudit.sweep.runners.base import In, Lost, Out, Runner


class InProcess(Runner):
    def __init__(self, frameworks: Iterable[str], logs: bool) -> None:
        self._descendants = processes.Descendants()
        surroundings.stdout_to_stderr()
        worker.import_frameworks(frameworks, logs)

    def map(self, task: Callable[[In], Out], items: Iterable[In], timeout: float) -> Iterator[tuple[In, Out | Lost]]:
        for item in items:
            answer: Out | Lost
            try:
                with surroundings.restored():
                    answer = task(item)
            except UsageError:
                raise
            except (Exception, SystemExit, KeyboardInterrupt) as error:  # a real Ctrl-C comes as another exception
                answer = Lost(cause_of(error), describe(error))
            yield item, answer

    def close(self) -> None:
        self._descendants.kill()
