"""TensorFlow's checkers, under the pytest plugin. They give no verdict, so ours is raised before they return."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradaudit.checks import direct
from gradaudit.frameworks.interface.stock_call import LeftToStock, StockCall
from gradaudit.frameworks.tensorflow import stock
from gradaudit.stand_ins import decision, remarks


def compute_gradient(f: Callable[..., Any], x: Any, delta: float | None = None) -> Any:
    __tracebackhide__ = True
    try:
        return _jacobians(stock.call_of(f, x), delta)
    except LeftToStock as why:
        remarks.leave_to_stock(why)
    return stock.run(f, x, delta)


def compute_gradient_v1(
    x: Any,
    x_shape: Any,
    y: Any,
    y_shape: Any,
    x_init_value: Any = None,
    delta: float | None = None,
    init_targets: Any = None,
    extra_feed_dict: Any = None,
) -> Any:
    """Each tensor in a list is differentiated alone, while the others keep their values in the graph."""
    __tracebackhide__ = True
    for target in init_targets or ():
        target.run()

    def of_one(x: Any, shape: Any, value: Any) -> Any:
        __tracebackhide__ = True
        value = stock.starting_value(x, shape, value)
        try:
            (theoretical,), (numerical,) = _jacobians(stock.call_of_v1(x, value, y, extra_feed_dict or {}), delta)
            return theoretical.T, numerical.T
        except LeftToStock as why:
            remarks.leave_to_stock(why)
        return stock.run_v1(x, shape, y, y_shape, value, delta, extra_feed_dict)

    if not isinstance(x, list):
        return of_one(x, x_shape, x_init_value)
    return list(map(of_one, x, x_shape, [None] * len(x) if x_init_value is None else x_init_value))


def compute_gradient_error(*args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    found = compute_gradient_v1(*args, **kwargs)
    pairs = found if isinstance(found, list) else [found]
    return np.max([abs(theoretical - numerical).max(initial=0) for theoretical, numerical in pairs], initial=0)


def _jacobians(call: StockCall, delta: float | None) -> Any:
    __tracebackhide__ = True
    if failure := decision.verdict(call, ["reverse"]).failure:
        raise AssertionError(str(failure))
    return direct.jacobians(call.fn, call.inputs, delta, call.backend, call.options)
