"""Single nodes with odd attributes, of every type and on that type's extremes, under --verify.

onnxruntime lacks many of these, so hopt's two readings of the standard judge each other.
HOPT_SEEDS, such as 100..200, chooses the nodes.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import BFLOAT16, Refused, run, seeds
from networks import Builder
from onnx import helper

FLOATS = [np.float32, np.float64, np.float16, BFLOAT16]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32]
NUMBERS = [*FLOATS, *INTEGERS]
EVERY_TYPE = [*NUMBERS, np.uint64, np.bool_]


class Generator(Builder):
    def operand(self, dtype, shape, has_nan=True):
        dtype = np.dtype(dtype)
        if dtype.kind in "iu":
            least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
            extremes = np.array([least, most, most // 2 + 1, most - 1], dtype)
            cells = self.random.integers(-9, 10, shape).astype(dtype)
        else:
            extremes = np.array(
                [0, np.inf, -np.inf, 1, -1] + [np.nan] * has_nan
            ).astype(dtype)
            cells = self.random.uniform(-9, 9, shape).astype(dtype)
        is_chosen = self.random.random(shape) < self.pick(0, 0.05, 0.4)
        cells = np.where(is_chosen, self.random.choice(extremes, shape), cells)
        return self.input(f"x{len(self.inputs)}", cells)

    def sizes(self, count, least, most):
        return self.random.integers(least, most + 1, count).tolist()

    def shape(self):
        return [self.pick(1, 2, 3, 5, 19) for _ in range(self.pick(1, 2, 3))]

    def window(self):
        count = self.pick(1, 2, 2, 3)
        shape, taps = [2, 4, *self.sizes(count, 5, 8)], self.sizes(count, 1, 3)
        attributes = {
            "strides": self.sizes(count, 1, 3),
            "dilations": self.sizes(count, 1, 2),
        }
        if mode := self.pick("", "", "VALID", "SAME_UPPER", "SAME_LOWER"):
            attributes["auto_pad"] = mode
        else:
            attributes["pads"] = [self.pick(*range(each)) for each in taps * 2]
        pool = {**attributes, "kernel_shape": taps, "ceil_mode": self.pick(0, 1)}
        dtype, group = self.pick(*FLOATS), self.pick(1, 2, 4)
        return self.pick(
            lambda: self.Conv(
                self.operand(dtype, shape),
                self.operand(dtype, [8, 4 // group, *taps]),
                group=group,
                **attributes,
            ),
            lambda: self.AveragePool(
                self.operand(dtype, shape), count_include_pad=self.pick(0, 1), **pool
            ),
            lambda: self.MaxPool(self.operand(dtype, shape), **pool),
            # The standard does not say where the maximum of a window with a NaN is.
            lambda: self.MaxPool(
                self.operand(self.pick(dtype, np.int8, np.uint8), shape, has_nan=False),
                storage_order=self.pick(0, 1),
                outputs=2,
                **pool,
            ),
        )()

    def movement(self):
        shape = self.shape()
        x, rank = self.operand(self.pick(*EVERY_TYPE), shape), len(shape)
        places = [-(2**63), -20, -3, -1, 0, 1, 2, 20, 2**63 - 1]
        starts, ends = self.random.choice(places, (2, rank))
        steps = self.random.choice([each for each in places if each], rank)
        pads = [self.pick(-((size - 1) // 2), 0, 1, 7) for size in shape * 2]
        return self.pick(
            lambda: self.Slice(x, starts, ends, "", steps),
            lambda: self.Pad(
                x, pads, mode=self.pick("constant", "edge", "reflect", "wrap")
            ),
            lambda: self.Tile(x, self.sizes(rank, 0, 3)),
            lambda: self.Split(x, axis=-1, num_outputs=3, outputs=3),
        )()

    def reduction(self):
        shape = self.shape()
        axes = np.flatnonzero(self.random.random(len(shape)) < 0.5)
        names = self.pick("Sum Max Min Prod L1 SumSquare", "Mean L2 LogSumExp").split()
        dtype = self.pick(*(NUMBERS if "Sum" in names else FLOATS))
        flags = {name: self.pick(0, 1) for name in ("keepdims", "noop_with_empty_axes")}
        return getattr(self, f"Reduce{self.pick(*names)}")(
            self.operand(dtype, shape), axes, **flags
        )

    def arithmetic(self):
        shape, dtype = self.shape(), self.pick(*NUMBERS)
        x = self.operand(dtype, shape)
        names = "Add Sub Mul Div Max Min PRelu Equal Less GreaterOrEqual".split()
        real = self.operand(self.pick(*FLOATS), shape)
        functions = "Sigmoid HardSigmoid HardSwish Gelu Tanh Erf Exp Log Sqrt Reciprocal Sin Floor"
        part = [self.pick(1, size) for size in shape]
        return self.pick(
            lambda: getattr(self, self.pick(*names))(x, self.operand(dtype, part)),
            lambda: getattr(self, self.pick("Abs", "Neg", "Sign", "Relu"))(x),
            lambda: getattr(self, self.pick(*functions.split()))(real),
            lambda: self.Clip(
                x, *(self.pick("", self.operand(dtype, [])) for _ in "ab")
            ),
            lambda: self.Pow(real, self.operand(self.pick(*FLOATS, np.int8), part)),
            lambda: self.Mod(
                *(
                    self.operand(whole, each)
                    for whole in [self.pick(*INTEGERS)]
                    for each in (shape, part)
                ),
                fmod=self.pick(0, 1),
            ),
        )()

    def cast(self):
        target = np.dtype(self.pick(*EVERY_TYPE))
        # The standard does not say what a NaN becomes, and only here do the readings differ.
        x = self.operand(self.pick(*EVERY_TYPE), self.shape(), target != np.uint64)
        return self.Cast(x, to=helper.np_dtype_to_tensor_dtype(target))


def check(seed):
    net = Generator(opset=21, seed=seed)
    kinds = [net.window, net.movement, net.reduction, net.arithmetic, net.cast]
    with np.errstate(all="ignore"):
        net.pick(*kinds, net.arithmetic)()
    (node,) = net.nodes
    try:
        run(net.model(*node.output), net.feed, "--no-cache", "--verify")
    except (AssertionError, Refused) as fault:
        types = ", ".join(
            net.feed[name].dtype.name for name in node.input if name in net.feed
        )
        return f"seed {seed}, {helper.printable_node(node)} of {types}: {fault}"


with ThreadPoolExecutor(2) as pool:
    faults = [fault for fault in pool.map(check, seeds(150)) if fault]
assert not faults, "\n".join(faults)
