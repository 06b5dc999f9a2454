"""Models whose answers are known at the extremes, with their nodes fused and apart."""

import unittest

import numpy as np
from harness import run
from networks import Builder
from onnx import TensorProto

LARGEST = np.finfo(np.float32).max


class Extremes(unittest.TestCase):
    def setUp(self):
        self.net = Builder(opset=20)

    def input(self, cells):
        return self.net.input(f"x{len(self.net.inputs)}", np.float32(cells))

    def gives(self, expected, tolerance=0.0):
        for flags in ([], ["--without=fuse"]):
            found = run(self.net.model(*expected), self.net.feed, "--verify", *flags)
            for name, cells in expected.items():
                np.testing.assert_allclose(found[name], cells, tolerance, err_msg=name)

    def test_a_scaled_softmax_of_a_masked_row(self):
        net, x = self.net, self.input([[-LARGEST] * 4, [1e11, 0, 0, 0]])
        self.gives({net.Softmax(net.Mul(x, 0.17677669)): [[0.25] * 4, [1, 0, 0, 0]]})

    def test_a_difference_of_equal_squares(self):
        net = self.net
        x, u = (self.input([0.1, 0.2, 0.3, 0.7]) for _ in range(2))
        self.gives({net.Sqrt(net.Sub(net.Mul(x, x), net.Mul(u, u))): 0})

    def test_min_max_scaling_of_equal_cells(self):
        net = self.net
        x = net.Mul(self.input([[0.1] * 8, [0.7] * 8, [0.123] * 8]), 255.0)
        low, high = net.ReduceMin(x, [1]), net.ReduceMax(x, [1])
        self.gives({net.Div(net.Sub(x, low), net.Add(net.Sub(high, low), 1e-12)): 0})

    def test_functions_saturate(self):
        net = self.net
        far = np.float32([200, 1e9, 3e38, np.inf])
        above, below = self.input(far), self.input(-far)
        expected = {
            net.Floor(net.Tanh(self.input([100]))): 1,
            net.Tanh(above): 1,
            net.Tanh(below): -1,
            net.Erf(above): 1,
            net.Erf(below): -1,
            net.Sigmoid(above): 1,
            net.Sigmoid(below): 0,
            net.HardSigmoid(above): 1,
            net.HardSigmoid(below): 0,
            net.HardSwish(above): far,
        }
        for approximate in ("none", "tanh"):
            expected[net.Gelu(above, approximate=approximate)] = far
            expected[net.Gelu(below, approximate=approximate)] = 0
        self.gives(expected)

    def test_powers_that_are_small_integers(self):
        net = self.net
        bases, powers = np.meshgrid(np.arange(-15, 16), np.arange(7))
        result = net.Pow(self.input(bases), self.input(powers))
        self.gives({net.Cast(result, to=TensorProto.INT64): bases**powers})

    def test_a_long_sum_after_a_convolution(self):
        net, cells = self.net, np.full((1, 16, 512, 512), 0.7, np.float32)
        cells[..., 100:110, 200:210] = 0
        x = net.Conv(self.input(cells), np.eye(16, dtype=np.float32)[..., None, None])
        y = net.InstanceNormalization(x, np.ones(16, "f"), np.zeros(16, "f"))
        image = cells[0, 0].astype(float)
        expected = (image - image.mean()) / np.sqrt(image.var() + 1e-5)
        error = abs(run(net.model(y), net.feed)[y] - expected).max()
        self.assertLess(error, 1e-5 * abs(expected).max())


unittest.main()
