"""Models of f16 and bf16 compute in f32, and round only where they cast or return."""

import unittest

import numpy as np
from harness import BFLOAT16, run
from networks import Builder
from onnx import TensorProto


class Halves(unittest.TestCase):
    def gives(self, net, expected, tolerance=0.0):
        for flags in ([], ["--without=fuse"]):
            found = run(net.model(*expected), net.feed, "--verify", *flags)
            for name, wanted in expected.items():
                self.assertEqual(found[name].itemsize, wanted.itemsize)
                cells = found[name].view(wanted.dtype).astype(float)
                np.testing.assert_allclose(cells, wanted.astype(float), tolerance)

    def test_a_layer_norm_of_separate_nodes(self):
        for dtype in (np.float16, BFLOAT16):
            net = Builder()
            x = net.input("x", np.array([300, 1, -2, 3, 0, 1, -1, 2], dtype))
            centred = net.Sub(x, net.ReduceMean(x))
            variance = net.ReduceMean(net.Pow(centred, np.array(2, dtype)))
            y = net.Div(centred, net.Sqrt(net.Add(variance, np.array(1e-5, dtype))))
            cells = net.feed[x].astype(float)
            self.gives(net, {y: ((cells - cells.mean()) / cells.std()).astype(dtype)})

    def test_no_operator_rounds_on_the_way(self):
        net = Builder()
        cells = np.float16([[300, 1.001], [45.28, 2000]])
        x = net.input("x", cells)
        square = net.Mul(x, x)
        ways = [
            square,
            net.Pow(x, net.input("two", np.float16(2))),
            net.Reshape(net.Flatten(square, axis=0), [2, 2]),
            net.Transpose(net.Transpose(square)),
            net.Slice(net.Concat(x, square, axis=0), [2], [4]),
            net.Gather(square, net.input("rows", np.array([0, 1]))),
            net.Where(net.Less(x, x), x, square),
            net.Clip(square, np.float16(0)),
            net.MatMul(square, np.eye(2, dtype=np.float16)),
            net.Cast(square, to=TensorProto.FLOAT16),
        ]
        self.gives(net, {net.Sqrt(way): cells for way in ways})

    def test_an_output_is_rounded_but_not_for_its_readers(self):
        net = Builder()
        x = net.input("x", np.float16([300, 3]))
        square = net.Mul(x, x)
        expected = {
            square: np.float16([np.inf, 9]),
            net.Sqrt(square): np.float16([300, 3]),
            net.Cast(square, to=TensorProto.FLOAT): np.float32([9e4, 9]),
            net.Cast(square, to=TensorProto.INT32): np.int32([9e4, 9]),
        }
        self.gives(net, expected)

    def test_a_cast_rounds(self):
        for narrow, expected in [
            (TensorProto.FLOAT16, [np.inf, -1, -2048]),
            (TensorProto.BFLOAT16, [90112, -1, -2048]),
        ]:
            net = Builder()
            x = net.Cast(net.input("x", np.float32([-9e4, 1.0001, 2049])), to=narrow)
            y = net.Cast(net.Neg(x), to=TensorProto.FLOAT)
            self.gives(net, {y: np.float32(expected)})

    def test_constants_are_folded_alike(self):
        net = Builder()
        x = net.input("x", np.float16([1, 2]))
        weights = np.float16([300, 400])
        root = net.Sqrt(net.Mul(weights, weights))
        self.gives(net, {root: weights, net.Add(x, root): np.float16([301, 402])})


unittest.main()
