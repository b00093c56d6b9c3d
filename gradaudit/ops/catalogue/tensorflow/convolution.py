"""Convolutions. Second-order modes reach the cross terms, such as the input gradient's dependence on the filter."""

from typing import Any

from gradaudit.model.arguments import Args, Tensor
from gradaudit.ops.catalogue import blocks
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import each, named
from gradaudit.ops.definition import Sampler
from gradaudit.ops.draw import Draw


def _operands(draw: Draw, axes: str, dilation: int = 1, groups: int = 1) -> tuple[Tensor, Tensor]:
    window = [draw.int(f"filter_{axis}", 1, 2) for axis in axes]
    reach = [(size - 1) * dilation + 1 for size in window]
    image = [draw.int(axis, size, size + (2 if len(axes) < 3 else 1)) for axis, size in zip(axes, reach, strict=True)]
    inputs, outputs = draw.int("channels", 1, 2), draw.int("filters", 1, 2)
    x = draw.tensor("x", (draw.int("batch", 1, 2), *image, inputs * groups))
    return x, draw.tensor("filter", (*window, inputs, outputs * groups))


def _padding(draw: Draw, explicit: bool = False) -> Any:
    padding = draw.choice("padding", ["VALID", "SAME", "explicit"][: 2 + explicit])
    return [[0, 0], [1, 0], [0, 1], [0, 0]] if padding == "explicit" else padding


def _conv2d(draw: Draw) -> Args:
    strides = [1, draw.int("stride_h", 1, 2), draw.int("stride_w", 1, 3), 1]
    return Args(*_operands(draw, "hw"), strides, _padding(draw, explicit=True))


def _depthwise(draw: Draw) -> Args:
    stride = draw.int("stride", 1, 3)  # the kernel takes only equal strides
    return Args(*_operands(draw, "hw"), [1, stride, stride, 1], _padding(draw, explicit=True))


def _strided(axes: str) -> Sampler:
    return lambda draw: Args(*_operands(draw, axes), [1, *[draw.int("stride", 1, 2)] * len(axes), 1], _padding(draw))


def _dilated(draw: Draw) -> Args:
    rate = draw.int("rate", 1, 2)
    return Args(*_operands(draw, "hw", rate), rate, _padding(draw))


def _unusual(draw: Draw) -> Args:
    rate = draw.int("rate", 1, 2)
    return Args(*_operands(draw, "hw", rate, draw.int("groups", 1, 2)), 1, _padding(draw), dilations=rate)


def _transposed(axes: str) -> Sampler:
    def sampler(draw: Draw) -> Args:
        stride, batch = draw.int("stride", 1, 2), draw.int("batch", 1, 2)
        sizes, inputs, outputs = (
            [draw.int(a, 1, 2) for a in axes],
            draw.int("channels", 1, 2),
            draw.int("filters", 1, 2),
        )
        x = draw.tensor("x", (batch, *sizes, inputs))
        kernel = draw.tensor("filter", (*[draw.int("window", 1, 2)] * len(axes), outputs, inputs))
        return Args(x, kernel, [batch, *(size * stride for size in sizes), outputs], stride, "SAME")

    return sampler


def _separable(draw: Draw) -> Args:
    x, depthwise = _operands(draw, "hw")
    pointwise = draw.tensor("pointwise", (1, 1, depthwise.shape[2] * depthwise.shape[3], 2))
    return Args(x, depthwise, pointwise, [1, 1, 1, 1], _padding(draw))


def _morphology(draw: Draw) -> Args:
    channels, stride = draw.int("channels", 1, 2), draw.int("stride", 1, 2)
    x = draw.tensor("x", (1, draw.int("h", 2, 4), draw.int("w", 2, 3), channels))
    kernel = draw.tensor("filter", (draw.int("filter_h", 1, 2), 2, channels))
    return Args(x, kernel, [1, stride, stride, 1], _padding(draw), "NHWC", [1, 1, 1, 1])


def _bias(draw: Draw) -> Args:
    shape, layout = blocks.shape(draw, 2, 4), draw.choice("layout", ["N...C", "NC..."])
    return Args(draw.tensor("x", shape), draw.tensor("bias", (shape[-1 if layout == "N...C" else 1],)), layout)


def _last_axis_bias(draw: Draw) -> Args:
    shape = blocks.shape(draw, 2)
    return Args(draw.tensor("x", shape), draw.tensor("bias", shape[-1:]))


OPS = [
    *each("nn.conv2d", _conv2d, tags=["core"]),
    *each("nn.depthwise_conv2d", _depthwise, tags=["core"]),
    *named("conv2d_dilated_grouped", "nn.conv2d", _unusual),
    *each("nn.conv1d", _strided("w")),
    *each("nn.conv3d", _strided("dhw")),
    *each("nn.atrous_conv2d", _dilated),
    *each("nn.conv2d_transpose", _transposed("hw")),
    *each("nn.conv3d_transpose", _transposed("dhw")),
    *each("nn.separable_conv2d", _separable),
    *each("nn.dilation2d nn.erosion2d", _morphology),
    *each("nn.bias_add", _bias),
    *named("bias_add_v1", lambda x, bias: tf.raw_ops.BiasAddV1(value=x, bias=bias), _last_axis_bias),
]
