"""ONNX Runtime's float32 Fourier transform, rounding by rounding.

A phase that is taken of a bin with no energy is all rounding, so the order matters. A complex
array here has its real and imaginary parts along the first axis, since numpy's may use FMAs.
"""

from dataclasses import dataclass

import numpy as np

from bittrue.arithmetic.rules import Rule
from bittrue.tensor import Array

_PI = np.float32(np.pi)
_SINE, _COSINE = (
    [*map(float.fromhex, each.split()), 1.0]
    for each in (
        "-0x1.994eb3774cf24p-13 0x1.1107605230bc4p-7 -0x1.555545995a603p-3",
        "0x1.99343027bf8c3p-16 -0x1.6c087e89a359dp-10 0x1.55553e1068f19p-5 -0x1.ffffffd0c621cp-2",
    )
)


@dataclass(frozen=True)
class Butterflies(Rule):
    """Follows `transform` below."""


def transform(signal: Array, is_inverse: bool) -> Array:
    """Along the second of three axes."""
    length, turn = signal.shape[1], np.float32(1 if is_inverse else -1)
    if length & (length - 1):
        scale = np.float32(1) / np.float32(length) if is_inverse else np.float32(1)
        return _by_convolution(signal, turn) * scale
    return _by_halves(signal, turn) / np.float32(length if is_inverse else 1)


def _times(a: Array, b: Array) -> Array:
    return np.stack([a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]])


def _unit(angles: Array) -> Array:
    """As the GNU C library's cosf and sinf, which are not always the nearest float32."""
    wide = angles.astype(np.float64)[:, None]
    quarters = np.rint(wide * (2 / np.pi))
    rest = wide - quarters * (np.pi / 2)
    cos, sin = np.polyval(_COSINE, rest * rest), rest * np.polyval(_SINE, rest * rest)
    turned = (np.choose((quarters.astype(int) + n) % 4, [sin, cos, -sin, -cos]) for n in (1, 0))
    return np.array(list(turned), np.float32)


def _by_halves(signal: Array, turn: np.float32) -> Array:
    """Each pass joins the spectra of the even and the odd samples. The length is a power of 2."""
    _, length, rows = signal.shape
    roots = _unit(np.arange(length, dtype=np.float32) * (turn * 2 * _PI / np.float32(length)))
    spectra = signal[:, None]
    while (count := spectra.shape[2] // 2) > 0:
        even, odd = spectra[:, :, :count], spectra[:, :, count:]
        halves = np.split(roots[:, ::count, None], 2, axis=1)
        spectra = np.concatenate([even + _times(each, odd) for each in halves], axis=1)
    return spectra.reshape(2, length, rows)


def _by_convolution(signal: Array, turn: np.float32) -> Array:
    """Bluestein's way, for any length."""
    length, steps = signal.shape[1], np.arange(signal.shape[1], dtype=np.float32)
    size, forward = 1 << (2 * length - 2).bit_length(), np.float32(-1)
    chirp = _unit(turn * _PI * steps * steps / np.float32(length))
    taps = np.zeros((2, size, 1), np.float32)
    taps[:, :length] = taps[:, -np.arange(length)] = np.stack([chirp[0], -chirp[1]])
    padded = np.pad(_times(signal, chirp), ((0, 0), (0, size - length), (0, 0)))
    product = _times(_by_halves(padded, forward), _by_halves(taps, forward))
    # A forward transform read backward is an inverse one.
    convolved = _by_halves(product, forward)[:, -np.arange(length)] / np.float32(size)
    return _times(convolved, chirp)
