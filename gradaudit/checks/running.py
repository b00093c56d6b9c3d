"""One case from start to end, whoever asks for it: on its device, and with a verdict for whatever it raises."""

from collections.abc import Callable

from gradaudit.checks.judgement import Checked
from gradaudit.frameworks.interface.backend import Backend
from gradaudit.frameworks.interface.context import DeviceLost
from gradaudit.model.causes import Cause, cause_of
from gradaudit.model.result import Result
from gradaudit.support.errors import describe


def run(
    backend: Backend,
    device: str,
    tf32: bool,
    case: Callable[[], Checked],
    raising: tuple[type[BaseException], ...] = (),
) -> Checked:
    """The exceptions in `raising` are the caller's to see, and so is a device that cannot be had."""
    try:
        with backend.context.session(device, tf32):
            try:
                return case()
            except raising:
                raise
            except (Exception, SystemExit) as error:
                cause = cause_of(error)
                is_lacking = cause == Cause.BROKEN and isinstance(error, Exception) and backend.is_unsupported(error)
                return Checked(Result.of(Cause.UNSUPPORTED if is_lacking else cause, describe(error)))
    except DeviceLost as lost:
        return Checked(Result.of(Cause.CRASHED, str(lost)))
