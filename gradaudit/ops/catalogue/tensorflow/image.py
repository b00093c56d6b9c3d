"""tf.image."""

from typing import Any

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue.blocks import WIDE, between, with_options
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import each, named
from gradaudit.ops.definition import Sampler
from gradaudit.ops.draw import Draw


def _image(channels: int | None = None, smallest: int = 1) -> Sampler:
    def sampler(draw: Draw) -> Args:
        sizes = [draw.int(name, smallest, 2 if channels == 3 else 3) for name in "hw"]
        return Args(draw.tensor("image", (1, *sizes, channels or draw.int("channels", 1, 2)), 0.05, 0.95))

    return sampler


def _resize(draw: Draw) -> Args:
    method = draw.choice("method", ["bilinear", "nearest", "bicubic", "lanczos3", "gaussian", "mitchellcubic", "area"])
    size = [draw.int("new_h", 1, 4), draw.int("new_w", 1, 4)]
    return Args(*_image()(draw).args, size, method, antialias=draw.choice("antialias", [False, True]))


def _crop(draw: Draw) -> Args:
    boxes = draw.tensor("boxes", (draw.int("crops", 1, 2), 4), -0.1, 1.1, dtype="float32")
    size, method = [draw.int("new_h", 1, 2), 2], draw.choice("method", ["bilinear", "nearest"])
    return Args(*_image(smallest=2)(draw).args, boxes, [0] * boxes.shape[0], size, method)


def _transform(image: Any, scale: float, shift: float, interpolation: str, fill_mode: str) -> Any:
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=image,
        transforms=[[scale, 0, shift, 0, 1, 0, 0, 0]],
        output_shape=tf.shape(image)[1:3],
        fill_value=0.0,
        interpolation=interpolation,
        fill_mode=fill_mode,
    )


def _patches(rank: int) -> Sampler:
    def sampler(draw: Draw) -> Args:
        x = draw.tensor("image", (1, *(draw.int(f"size{i}", 2, 5 - rank) for i in range(rank)), 1))
        strides = [1, *[draw.int("stride", 1, 2)] * rank, 1]
        rates = [[1, 1, 1, 1]] if rank == 2 else []
        return Args(x, [1, *[2] * rank, 1], strides, *rates, draw.choice("padding", ["VALID", "SAME"]))

    return sampler


def _two_images(draw: Draw) -> Args:
    shape = (1, draw.int("h", 2, 3), draw.int("w", 2, 3), 1)
    return Args(draw.tensor("a", shape, 0, 1), draw.tensor("b", shape, 0, 1), 1.0)


_ANY, _RGB = _image(), _image(3)

OPS = [
    *each("image.resize", _resize),
    *each("image.crop_and_resize", _crop, ("float16", *WIDE)),
    *named(
        "projective_transform",
        _transform,
        with_options(
            _ANY,
            scale=[1.0, 0.5, 2.0],
            shift=[0.0, 1.0, 0.25],
            interpolation=["BILINEAR", "NEAREST"],
            fill_mode=["CONSTANT", "NEAREST", "REFLECT", "WRAP"],
        ),
        WIDE,
    ),
    *each("image.rgb_to_hsv image.hsv_to_rgb", _RGB, WIDE),
    *each("image.rgb_to_grayscale image.rgb_to_yuv image.yuv_to_rgb image.rgb_to_yiq", _RGB),
    *each("image.adjust_contrast", with_options(_ANY, contrast_factor=between(0.2, 2)), WIDE),
    *each("image.adjust_brightness", with_options(_ANY, delta=between(-0.5, 0.5))),
    *each("image.adjust_gamma", with_options(_ANY, gamma=between(0.5, 2))),
    *each("image.adjust_hue", with_options(_RGB, delta=between(-0.4, 0.4)), ("float32",)),
    *each("image.adjust_saturation", with_options(_RGB, saturation_factor=between(0.2, 1.5)), ("float32",)),
    *each("image.per_image_standardization image.total_variation image.image_gradients", _image(smallest=2), WIDE),
    *each("image.sobel_edges image.flip_left_right", _image(smallest=2), WIDE),
    *each("image.rot90", with_options(_ANY, k=[1, 2, 3]), WIDE),
    *each("image.extract_patches", _patches(2), WIDE),
    *each("extract_volume_patches", _patches(3), WIDE),
    *each("image.psnr", _two_images, WIDE),
    *each("image.ssim", with_options(_two_images, filter_size=[2]), ("float32",)),
]
