"""Cases that run through every code, pair of codes or total, and so through every tie.

Zero points are given as for int8. For uint8 they move up by 128, with the codes.
"""

import numpy as np

from support.case import Case, indexes, spec, tensor

BYTES = ("int8", "uint8")
WEIGHTED_SUMS = ("Conv2D", "DepthwiseConv2D", "FullyConnected")
EVERY_VALUE = np.arange(-128, 128)
CURVE_OUTPUTS = {"Tanh": (1 / 128, 0), "Logistic": (1 / 256, -128)}


class Sweep:
    def __init__(self, dtype="int8"):
        self.dtype, self.middle = dtype, 0 if dtype == "int8" else 128

    def tensor(self, values, scale=1.0, zero_point=0):
        return tensor(values + self.middle, scale, zero_point + self.middle, self.dtype)

    def spec(self, scale=1.0, zero_point=0):
        return spec(scale, zero_point + self.middle, self.dtype)

    def totals(self, op, scales, bias=(0,), weight_zero_point=0, **attributes):
        """Each channel's totals are every code plus its bias. Scales: input, weights, output."""
        count = len(bias)
        shapes = [(count, 1, 1, 1), (1, 1, 1, count), (count, 1)]
        shape = shapes[WEIGHTED_SUMS.index(op)]
        inputs = [
            self.tensor(EVERY_VALUE.reshape((256, 1, 1, 1)[: len(shape)]), scales[0]),
            self.tensor(np.full(shape, weight_zero_point + 1), scales[1], weight_zero_point),
            tensor(bias, np.float32(scales[0]) * np.float32(scales[1]), dtype="int32"),
        ]
        return Case(op, inputs, self.spec(scales[2], 3), attributes)

    def large_accumulators(self, op, seed):
        """Totals so large and so close to ties that the last bit of the ratio decides them."""
        first, second, ratio = 2 ** np.random.default_rng(seed).uniform(
            [-6, -6, -21], [-3, -3, -18]
        )
        bias = np.round((np.arange(-120, 120, 6) + 0.5) / ratio)
        return self.totals(op, (first, second, first * second / ratio), bias)

    def pairs(self, op, scales, zero_points=(3, -7, 1), **attributes):
        operands = zip(np.meshgrid(EVERY_VALUE, EVERY_VALUE), scales, zero_points, strict=False)
        inputs = [self.tensor(*each) for each in operands]
        return Case(op, inputs, self.spec(scales[2], zero_points[2]), attributes)

    def means(self, count, scales=(1, 1), zero_points=(0, 0)):
        totals = np.arange(-120 * count, 120 * count)
        values = self.tensor(
            (totals[:, None] + np.arange(count)) // count, scales[0], zero_points[0]
        )
        return Case("Mean", [values, indexes([1])], self.spec(scales[1], zero_points[1]))

    def distances(self, scale, output=(1 / 256, -128)):
        """Softmax of rows of three: the largest code, and every pair of others."""
        rows = np.stack([np.full((256, 256), 127), *np.meshgrid(EVERY_VALUE, EVERY_VALUE)], -1)
        return Case("Softmax", [self.tensor(rows, scale)], self.spec(*output))

    def curve(self, op, scale, zero_point=0, output=None):
        codes = self.tensor(EVERY_VALUE, scale, zero_point)
        return Case(op, [codes], self.spec(*output or CURVE_OUTPUTS[op]))
