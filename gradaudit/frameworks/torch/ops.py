"""The ops that a unit's own code runs while a PyTorch step is recorded."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import torch

from gradaudit.frameworks.recording import call_sites, nesting
from gradaudit.frameworks.recording.trace import Op
from gradaudit.frameworks.recording.units import Unit
from gradaudit.frameworks.recording.values import is_value
from gradaudit.frameworks.torch.interception import floats
from gradaudit.frameworks.torch.module_replay import Surroundings, opened
from gradaudit.frameworks.torch.private import is_under_functorch
from gradaudit.frameworks.torch.tensors import ASKING, are_finite, name_of
from gradaudit.support.errors import is_hand_written
from gradaudit.support.patching import setting

if TYPE_CHECKING:
    from gradaudit.frameworks.torch.recorder import TorchRecorder

_ESCAPES = {"item", "tolist", "numpy", "__float__", "__array__", "__dlpack__"}
_LIKE_ANOTHER = {"to", "type_as", "view_as", "expand_as", "reshape_as"}
_HANDLING = {"detach", "data", "requires_grad_", "register_hook", "__set__", "__deepcopy__", "__reduce_ex__", *_ESCAPES}


class Ops:
    def __init__(self, recorder: "TorchRecorder") -> None:
        self._recorder = recorder
        self.spoilers: list[tuple[Unit, str | None]] = []  # ops that made a finite gradient not so, in order

    def run(self, function: Any, args: Any, kwargs: Any) -> Any:
        if self._recorder.is_paused or is_under_functorch():
            return function(*args, **kwargs)
        with setting(self._recorder, "is_paused", True):
            name, tensors = name_of(function), floats([args, kwargs])
            # Some take only the shape or the dtype of a tensor.
            takes = 0 if name.endswith("_like") or name.partition("_")[0] == "new" else None
            tensors = tensors[: 1 if name in _LIKE_ANOTHER else takes]
            if name in ASKING or not (tensors or self._recorder.own_code.escapes) or self._is_setting_up(name, tensors):
                return function(*args, **kwargs)
            return self._noted(function, name, tensors, args, kwargs)

    def derivative(self, function: Any, args: Any, kwargs: Any) -> Any:
        with setting(self._recorder, "is_paused", True):
            results = function(*args, **kwargs)
            self._recorder.on_derivative(floats(args[0]), floats(args[1]), floats(results))
        return results

    def _is_setting_up(self, name: str, tensors: list[Any]) -> bool:
        """As when a script fills, copies or moves its weights."""
        recorder = self._recorder
        if not recorder.is_setting_up or (torch.is_grad_enabled() and name not in _HANDLING):
            return False
        return all(recorder.is_weight(x) or not recorder.flow.find(x)[0] for x in tensors)

    def _noted(self, function: Any, name: str, tensors: list[Any], args: Any, kwargs: Any) -> Any:
        recorder, trace = self._recorder, self._recorder.current.trace
        for tensor in tensors:
            recorder.require_whole(tensor)
        parents, had_gradient = recorder.read(tensors), any(tensor.requires_grad for tensor in tensors)
        if trace:
            parents += recorder.own_code.come_back([args, kwargs])
        arguments = recorder.with_values((args, kwargs)) if trace and parents else None
        before = recorder.random_state() if arguments else None
        result = function(*args, **kwargs)
        if name in _ESCAPES and tensors:
            recorder.on_escape(parents, args[0])
        made = _made(name, args, result, tensors)
        values = recorder.on_op(parents, made, lambda tensor: had_gradient and not tensor.requires_grad, _own_line)
        if trace and any(values):
            # A script may have no layers, and then its forward pass begins where data meets a weight.
            recorder.own_code.is_computing |= any(map(recorder.is_weight, tensors)) and len(parents) < len(tensors)
            again = _Again(recorder, function, before if recorder.random_state() is not before else None)
            given = list(nesting.leaves({"": arguments}, is_value).values())
            trace.ops.append(Op(again, arguments, given, values, call_sites.caller()))
        self._watch_for_nan(made)
        return result

    def _watch_for_nan(self, made: list[Any]) -> None:
        if node := next((tensor.grad_fn for tensor in made if tensor.grad_fn), None):
            place = self._recorder.current, call_sites.caller()

            def look(results: Any, upstream: Any) -> None:
                if are_finite(upstream) and not are_finite(results):
                    self.spoilers.append(place)

            self._recorder.changes.enter_context(node.register_hook(look))


class _Again:
    def __init__(self, recorder: "TorchRecorder", function: Any, random: Any) -> None:
        self._set_random_state, self._function, self._random = recorder.set_random_state, function, random
        self._surroundings, self._has_gradients = Surroundings.now(), torch.is_grad_enabled()

    def __call__(self, arguments: Any, precision: str | None, is_open: bool) -> list[Any]:
        function, (args, kwargs) = self._function, arguments
        with ExitStack() as undo:
            self._surroundings.enter(undo, bool(precision))
            if not self._has_gradients:
                undo.enter_context(torch.no_grad())
            if self._random:
                self._set_random_state(self._random)
            result = opened(function, args, kwargs) if is_open else function(*args, **kwargs)
        return _made(name_of(function), args, result, floats([args, kwargs]))


def _made(name: str, args: Any, result: Any, given: list[Any]) -> list[Any]:
    """With the tensor behind any view that was written into."""
    made = floats([result, args[0] if name == "__setitem__" else None])
    return made + [x._base for x in made if x._base is not None and any(x is each for each in given)]


def _own_line() -> str | None:
    """The running line, unless one of PyTorch's own modules is running, as in spectral normalisation."""
    for frame in call_sites.frames():
        if is_hand_written(frame.f_code.co_filename):
            return call_sites.line(frame.f_code.co_filename, frame.f_lineno)
        if frame.f_code.co_name in ("forward", "__call__"):
            break
    return None
