"""Says what a graph must give on any numbers, and which of its cells rounding leaves open.

Each node is computed as it is added, in f32, by onnxruntime or by NumPy. Four more runs are shaken
by more than any rounding wherever the standard allows one. A cell that this moves is allowed to
move as far, and all others have to be right to the last bits.
"""

import math

import numpy as np
import onnxruntime
from networks import Builder
from onnx import helper, numpy_helper

SHAKE = 4e-6
# Results under this may be flushed to zero.
UNDERFLOW = 1e-37
# Past this, whether a sum of products overflows depends on its order.
LARGEST_TERM = 1e15

erf = np.vectorize(math.erf, otypes=[float])


def softmax(x, axis):
    powers = np.exp((x - x.max(axis, keepdims=True)).astype(np.float32), dtype=float)
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x, scale, axis, epsilon):
    along = {"axis": tuple(range(axis, x.ndim)), "keepdims": True}
    return (x - x.mean(**along)) / np.sqrt(x.var(**along) + epsilon) * scale


def max_pool(x, kernel_shape, strides, pads):
    """onnxruntime's gives the lowest finite number for a window of minus infinity."""
    padded = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel_shape, (2, 3))
    return [windows[:, :, :: strides[0], :: strides[1]].max((4, 5))]


# onnxruntime's own are too rough at the extremes to judge by.
FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": erf,
    "Sin": np.sin,
    "Cos": np.cos,
    "Pow": np.power,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softmax": softmax,
    "LayerNormalization": layer_norm,
}
# Their terms may be taken in any order, which is as if each had been rounded.
SUMS = {
    "Conv",
    "MatMul",
    "BatchNormalization",
    "LayerNormalization",
    "AveragePool",
    "GlobalAveragePool",
    "ReduceSum",
    "ReduceMean",
}


class Unjudgeable(Exception):
    """The node would have no result that can be called right."""


def widened(array):
    is_narrow = array.dtype.name in ("float16", "bfloat16")
    return array.astype(np.float32) if is_narrow else array


def evaluator(node, operands, opset):
    """A function from the node's operands to its results."""
    attributes = {
        each.name: helper.get_attribute_value(each) for each in node.attribute
    }
    if node.op_type == "Cast":
        dtype = helper.tensor_dtype_to_np_dtype(attributes["to"])
        return lambda x: [widened(x.astype(dtype))]
    if node.op_type == "MaxPool":
        return lambda x: max_pool(x, **attributes)
    if function := FUNCTIONS.get(node.op_type):
        return lambda *arrays: [
            function(*(x.astype(float) for x in arrays), **attributes).astype(
                np.float32
            )
        ]
    alone = Builder(opset)
    names = [alone.input(f"x{at}", array) for at, array in enumerate(operands)]
    getattr(alone, node.op_type)(*names, outputs=len(node.output), **attributes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = alone.model(*alone.nodes[0].output).SerializeToString()
    session = onnxruntime.InferenceSession(model, options)
    return lambda *arrays: session.run(None, dict(zip(names, arrays)))


class Oracle(Builder):
    """`runs[name]` stacks a value's plain run, and then two pairs that are shaken opposite ways."""

    def __init__(self, seed, dtype, allows_winograd):
        super().__init__(seed=seed, dtype=dtype)
        self.runs, self.allows_winograd = {}, allows_winograd

    def remember(self, name, array):
        self.runs[name] = np.stack([widened(array)] * 5)
        return name

    def input(self, name, array):
        return self.remember(super().input(name, array), array)

    def name(self, operand):
        name = super().name(operand)
        if name not in self.runs:
            self.remember(name, numpy_helper.to_array(self.weights[-1]))
        return name

    def noise(self, shape):
        size = (2, *shape)
        pairs = self.random.uniform(0.5, 1, size) * self.random.choice([-1, 1], size)
        return np.concatenate([np.zeros((1, *shape)), pairs, -pairs])

    def shaken(self, runs):
        reach = np.nan_to_num(SHAKE * abs(runs) + UNDERFLOW, posinf=0)
        result = (runs + self.noise(runs.shape[1:]) * reach).astype(np.float32)
        result[-1] = np.where(abs(runs[-1]) < UNDERFLOW, 0, result[-1])
        return result

    def append(self, node):
        operands = [self.runs[name] for name in node.input]
        # Its error is relative to the largest cell of a tile, and it spreads infinities.
        may_be_winograd = self.allows_winograd and node.op_type == "Conv"
        if may_be_winograd and not np.isfinite(operands[0]).all():
            raise Unjudgeable
        if node.op_type in SUMS:
            if any((abs(x[np.isfinite(x)]) > LARGEST_TERM).any() for x in operands):
                raise Unjudgeable
            operands = [
                self.shaken(x) if x.dtype == np.float32 else x for x in operands
            ]
        compute = evaluator(node, [np.asarray(x[0]) for x in operands], self.opset)
        results = [compute(*map(np.asarray, run)) for run in zip(*operands)]
        for name, runs in zip(node.output, map(np.stack, zip(*results))):
            if may_be_winograd:
                runs += self.noise(runs.shape[1:]) * SHAKE * abs(runs).max()
            if node.op_type in SUMS:
                runs = self.shaken(runs)
            elif node.op_type in FUNCTIONS:
                # A function that is far into its saturation has to be exact.
                is_saturated = np.isin(runs, [-1, 0, 1]) & (abs(operands[0]) > 200)
                is_exact = is_saturated & (node.op_type in ("Tanh", "Erf", "Sigmoid"))
                runs = np.where(is_exact, runs, self.shaken(runs))
            self.runs[name] = runs
        super().append(node)

    def expectation(self, name):
        """An output's cells, the error that each may have, and which of them can be judged."""
        runs = self.runs[name].astype(self.dtype).astype(float)
        is_same = (runs == runs[0]) | np.isnan(runs) & np.isnan(runs[0])
        spread = np.where(is_same, 0, abs(runs - runs[0])).max(0)
        is_slight = np.isfinite(spread) & (
            spread <= 0.02 * abs(runs[0]) + 10 * UNDERFLOW
        )
        return (
            runs[0],
            4 * spread + 2**-22 * np.nan_to_num(abs(runs[0]), posinf=0),
            is_same.all(0) | is_slight,
        )
