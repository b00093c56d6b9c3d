"""Fourier transforms and the rest of tf.signal."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks
from gradaudit.ops.catalogue.blocks import COMPLEX, WIDE, unary
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import each, named
from gradaudit.ops.definition import Op, Sampler
from gradaudit.ops.draw import Draw


def _lengths(draw: Draw, rank: int, shortest: int = 1) -> list[int]:
    return [draw.int(f"length{axis}", shortest if axis == rank - 1 else 1, (7, 4, 3)[rank - 1]) for axis in range(rank)]


def _real_fft(name: str, rank: int, tags: list[str]) -> list[Op]:
    """A real transform or its inverse: the output itself, or the loss sum(|z|^2)."""
    inverse = name.startswith("i")

    def target(x: Any, lengths: list[int], loss: bool) -> Any:
        z = getattr(tf.signal, name)(x, lengths)
        return tf.reduce_sum(tf.math.real(z * tf.math.conj(z))) if loss else z

    def reference(x: np.ndarray, lengths: list[int], loss: bool) -> Any:
        transform: Callable[..., np.ndarray] = np.fft.irfftn if inverse else np.fft.rfftn
        z = transform(x, lengths, range(-rank, 0))
        return np.sum(abs(z) ** 2) if loss else z

    def sampler(draw: Draw) -> Args:
        lengths = _lengths(draw, rank, shortest=1 + inverse)
        shape = (*blocks.batch(draw), *lengths[:-1], lengths[-1] // 2 + 1 if inverse else lengths[-1])
        return Args(draw.tensor("x", shape), lengths, blocks.flag(draw, "loss"))

    return named(name, target, sampler, COMPLEX if inverse else WIDE, reference=reference, tags=tags)


def _resized(rank: int, inverse: bool = False) -> Sampler:
    """An fft_length that crops or pads the input."""

    def sampler(draw: Draw) -> Args:
        sizes = _lengths(draw, rank)
        fits = [draw.choice(f"fit{axis}", ["exact", "pad", "crop", "one"]) for axis in range(rank)]
        lengths = [
            {"exact": n, "pad": n + 2, "crop": max(n - 1, 1), "one": 1}[f] for n, f in zip(sizes, fits, strict=True)
        ]
        sizes[-1] = sizes[-1] // 2 + 1 if inverse else sizes[-1]
        return Args(draw.tensor("x", (*blocks.batch(draw), *sizes)), lengths)

    return sampler


def _complex_fft(rank: int) -> Sampler:
    return lambda draw: Args(draw.tensor("x", (*blocks.batch(draw), *_lengths(draw, rank))))


def _framed(draw: Draw) -> Args:
    length = draw.int("frame_length", 2, 4)
    x = draw.tensor("x", (*blocks.batch(draw), draw.int("samples", length, 8)))
    return Args(x, length, draw.int("frame_step", 1, 3), pad_end=blocks.flag(draw, "pad_end"))


def _frames(draw: Draw) -> Args:
    length = draw.int("frame_length", 1, 4)
    return Args(draw.tensor("x", (*blocks.batch(draw), draw.int("frames", 1, 3), length)), draw.int("step", 1, length))


def _spectra(draw: Draw) -> Args:
    return Args(draw.tensor("x", (draw.int("frames", 1, 3), 3)), 4, draw.int("frame_step", 1, 4))


def _cosine(draw: Draw) -> Args:
    kind = draw.choice("type", [2, 1, 3, 4])
    norm = None if kind == 1 else draw.choice("norm", [None, "ortho"])
    return Args(draw.tensor("x", (*blocks.batch(draw), draw.int("n", 2, 6))), type=kind, norm=norm)


OPS = [
    *(op for name in ("rfft", "irfft") for op in _real_fft(name, 1, ["core"])),
    *(op for name in ("rfft2d", "irfft2d") for op in _real_fft(name, 2, ["core"])),
    *_real_fft("rfft3d", 3, ["core"]),
    *named("rfft_resized", "signal.rfft", _resized(1), WIDE),
    *named("rfft2d_resized", "signal.rfft2d", _resized(2), WIDE),
    *named("irfft_resized", "signal.irfft", _resized(1, inverse=True), COMPLEX),
    *each("signal.fft signal.ifft", _complex_fft(1), COMPLEX),
    *each("signal.fft2d signal.ifft2d", _complex_fft(2), COMPLEX),
    *each("signal.fft3d signal.ifft3d", _complex_fft(3), COMPLEX),
    *each("signal.fftshift signal.ifftshift", unary(min_rank=1), blocks.ANY),
    *each("signal.frame", _framed),
    *each("signal.stft", _framed, WIDE),
    *each("signal.inverse_stft", _spectra, COMPLEX),
    *each("signal.overlap_and_add", _frames),
    *each("signal.dct signal.idct", _cosine, WIDE),
    *each("signal.mdct", lambda draw: Args(draw.tensor("x", (draw.int("samples", 4, 9),)), 4), WIDE),
    *each("signal.mfccs_from_log_mel_spectrograms", unary(min_rank=1), WIDE),
]
