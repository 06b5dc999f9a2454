"""Random graphs, with shared values and several outputs, on tame numbers and on extreme ones.

HOPT_SEEDS, such as 100..200, chooses the graphs. HOPT_SHOW=1 prints those that fail.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
from harness import BFLOAT16, run, seeds
from onnx import TensorProto
from oracle import Oracle, Unjudgeable

MOODS = ["tame", "huge", "tiny", "equal", "tame", "infinite", "mixed"]


class Generator(Oracle):
    def numbers(self, mood, *shape):
        """Random cells of one of the moods."""
        cells = self.random.uniform(-1, 1, shape)
        least, most = (6e-8, 65504) if self.dtype == np.float16 else (1e-44, 3.38e38)
        if mood == "huge":
            cells *= min(most, self.pick(300, 1e4, 1e11, 1e20, most))
        elif mood == "tiny":
            cells *= max(least, self.pick(1e-4, 1e-20, 1e-38, least)) * 10
        elif mood == "equal":
            cells = np.ones(shape) * cells[..., :1] * self.pick(1, 255, -most)
        elif mood != "tame":
            special = [np.inf, -np.inf]
            if mood == "mixed":
                special += [0, 0, 1, -1, 2, 7, 100, -100, least, -least, most, -most]
            is_special = self.random.random(shape) < self.pick(0.01, 0.3)
            cells = np.where(is_special, self.random.choice(special, shape), cells)
        return cells.astype(self.dtype)

    def fed(self, array):
        """An array that is known only when the model runs."""
        return self.input(f"x{len(self.inputs)}", array)

    def layer(self, x, alike):
        """What networks are made of."""
        pick, shape = self.pick, self.runs[x].shape[1:]
        channels, side, axis = shape[1], min(shape[2:]), pick(1, 1, 2, 3)
        size = pick(*(size for size in (1, 2, 3, 3) if size <= side))
        window = {
            "kernel_shape": [size] * 2,
            "strides": [pick(1, 2)] * 2,
            "pads": [size // 2] * 4,
        }
        group = pick(1, 1, 1, channels, 2 - channels % 2)
        filters = pick(1, 2) * channels if group > 1 else pick(5, 8, 16, 32, 32)

        def conv():
            return self.conv(
                x, channels, filters, size, pick(1, 1, 2), group, pick(True, False)
            )

        return pick(
            conv,
            conv,
            lambda: self.batch_norm(conv(), filters),
            lambda: self.batch_norm(x, channels),
            lambda: self.MaxPool(x, **window),
            lambda: self.AveragePool(x, count_include_pad=pick(0, 1), **window),
            lambda: self.Mul(x, self.GlobalAveragePool(x)),
            lambda: getattr(self, pick("ReduceMean", "ReduceMax"))(x, axes=[axis]),
            lambda: self.ReduceSum(x, [axis]),
            lambda: self.Softmax(x, axis=axis),
            lambda: self.LayerNormalization(
                x, self.floats(*shape[axis:]), axis=axis, epsilon=0.1
            ),
            lambda: self.dense(x, shape[3], pick(1, 7, 16)),
            lambda: self.MatMul(
                self.Tanh(x), self.Transpose(self.Tanh(alike), perm=[0, 1, 3, 2])
            ),
        )()

    def movement(self, x, alike):
        pick, shape, axis = self.pick, self.runs[x].shape[1:], self.pick(1, 1, 2, 3)
        indices = self.random.integers(-shape[axis], shape[axis], pick(1, 8))
        return pick(
            lambda: self.Concat(x, alike, axis=axis),
            lambda: self.Slice(x, [shape[axis] // 2], [999], [axis], [pick(1, 2)]),
            lambda: self.Slice(x, [-1], [-999], [axis], [pick(-1, -2)]),
            lambda: pick(
                *self.Split(self.Concat(x, alike, axis=axis), axis=axis, outputs=2)
            ),
            lambda: self.Pad(
                x, [0, 0, 1, 0, 0, 0, 0, 2], mode=pick("constant", "edge")
            ),
            lambda: self.Transpose(
                x, perm=[0, *self.random.permutation([1, 2, 3]).tolist()]
            ),
            lambda: self.Reshape(x, [0, 0, shape[3], -1]),
            lambda: self.Gather(x, indices, axis=axis),
            lambda: self.Gather(
                x, self.fed(indices.astype(pick(np.int32, np.int64))), axis=axis
            ),
        )()

    def arithmetic(self, x, alike):
        pick = self.pick
        part = [1, *(pick(1, extent) for extent in self.runs[x].shape[2:])]
        other = pick(alike, alike, self.numbers(pick(*MOODS), *part))
        unary = "Relu LeakyRelu Neg Abs Sign Floor Ceil Sigmoid Tanh Erf Exp Sin Cos"
        return pick(
            lambda: getattr(self, pick("Add", "Mul", "Sub", "Max", "Min"))(x, other),
            lambda: getattr(self, pick("Add", "Mul", "Sub", "Max", "Min"))(x, other),
            lambda: getattr(self, pick(*unary.split()))(x),
            lambda: getattr(self, pick(*unary.split()))(x),
            lambda: getattr(self, pick("Sqrt", "Log", "Reciprocal"))(self.Abs(x)),
            lambda: self.Div(x, self.Abs(other)),
            lambda: self.Pow(
                x, pick(2.0, 3.0, 4.0, self.Floor(self.Clip(alike, 0.0, 9.0)))
            ),
            lambda: self.Pow(self.Abs(x), pick(0.5, -1.0, -0.75, 1.7)),
            lambda: self.Where(
                getattr(self, pick("Less", "Equal", "GreaterOrEqual"))(x, other),
                alike,
                self.floats(*part),
            ),
        )()

    def conversion(self, x, alike):
        """To another type and back, or to the indices of a lookup."""
        own = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        floats = {
            TensorProto.FLOAT16,
            TensorProto.BFLOAT16,
            TensorProto.FLOAT,
            TensorProto.DOUBLE,
        }

        def whole(low, high, to):
            return self.Cast(self.Clip(self.Mul(x, 20.0), low, high), to=to)

        return self.pick(
            lambda: self.Cast(
                self.Cast(x, to=self.pick(*sorted(floats - {own}))), to=own
            ),
            lambda: self.Cast(self.Cast(self.Relu(x), to=TensorProto.BOOL), to=own),
            lambda: self.Cast(
                whole(0.0, 255.0, self.pick(TensorProto.UINT8, TensorProto.UINT64)),
                to=own,
            ),
            lambda: self.Cast(
                whole(-3e4, 3e4, self.pick(TensorProto.INT16, TensorProto.INT64)),
                to=own,
            ),
            lambda: self.Gather(
                self.numbers(self.pick(*MOODS), 9), whole(-9.0, 8.0, TensorProto.INT64)
            ),
        )()

    def idiom(self, x, alike):
        """What goes wrong if a cell has one value for one reader, and another for the next."""
        pick, shape, axis = self.pick, self.runs[x].shape[1:], self.pick(1, 2, 3, 3)
        scaled = self.Mul(x, pick(0.17677669, 255.0, 1 / 3))
        lowest = -65504.0 if self.dtype == np.float16 else -3.38e38

        def masked():
            keep = self.random.random([shape[0], 1, *shape[2:]]) < 0.7
            keep[..., 0, :] = False
            low = pick(lowest, -1e4, -np.inf)
            if pick(True, False):
                return self.Mul(self.Where(self.fed(keep), x, low), 0.125)
            return self.Add(
                scaled, self.Mul(self.fed((~keep).astype(self.dtype)), max(low, lowest))
            )

        def min_max():
            low, high = (
                self.ReduceMin(scaled, axes=[axis]),
                self.ReduceMax(scaled, axes=[axis]),
            )
            return self.Div(self.Sub(scaled, low), self.Add(self.Sub(high, low), 1e-7))

        def root_mean_square():
            mean = self.ReduceMean(self.Mul(x, x), axes=[axis])
            return self.Div(x, self.Sqrt(self.Add(mean, 1e-6)))

        return pick(
            lambda: self.Softmax(scaled, axis=axis),
            lambda: self.Softmax(masked(), axis=axis),
            lambda: self.Sqrt(self.Sub(self.Mul(x, x), self.Mul(alike, alike))),
            lambda: self.Sub(scaled, self.Floor(scaled)),
            lambda: self.Floor(getattr(self, pick("Tanh", "Erf", "Sigmoid"))(scaled)),
            min_max,
            root_mean_square,
        )()

    def grow(self, values):
        """One more value of rank 4, mostly from the last."""
        x = values[-min(len(values), self.random.geometric(0.7))]
        alike = self.pick(
            *(y for y in values if self.runs[y].shape == self.runs[x].shape)
        )
        kinds = [self.layer] * 4 + [self.movement, self.arithmetic] * 2
        y = self.pick(*kinds, self.conversion, self.idiom, self.idiom)(x, alike)
        # A few shaken runs cannot bound what is made of mostly arbitrary cells.
        if self.expectation(y)[2].mean() < 0.5:
            raise Unjudgeable
        # onnxruntime drops a NaN in some maxima and not in others, so none goes further.
        if np.isnan(self.runs[y]).any():
            return self.Where(self.IsNaN(y), 0.25, y)
        return y


def generate(seed, mood):
    dtype = [np.float32, np.float16, np.float32, BFLOAT16, np.float32][seed % 5]
    net = Generator(seed, dtype, allows_winograd=mood == "tame")
    shape = [net.pick(*each) for each in ([1, 2], [3, 16, 32], [5, 14], [1, 7, 12])]
    cells = net.numbers(mood, *shape)
    values = [net.fed(cells) for _ in range(net.pick(1, 2))]
    first, last = len(values), net.random.integers(5, 14)
    while len(values) < last:
        try:
            values.append(net.grow(values))
        except Unjudgeable:
            pass
    outputs = [name for name in values[first:-1] if net.random.random() < 0.15]
    return net, [values[-1], *outputs]


def check(seed):
    """What is wrong, if anything, and the share of the cells that could be judged."""
    mood = MOODS[seed % len(MOODS)]
    with np.errstate(all="ignore"):
        net, outputs = generate(seed, mood)
        expected = {name: net.expectation(name) for name in outputs}
    flags = ["--no-cache", f"--threads={net.pick(1, 2)}"]
    if net.pick(*range(5)) == 0 and os.uname().machine == "x86_64":
        flags.append("--cpu=x86-64")
    if not net.allows_winograd:
        flags.append("--without=winograd")
    # Where rounding cannot matter, hopt's own reference has to agree too.
    if all(
        is_judged.all()
        and error.max() <= 1e-3 * abs(cells[np.isfinite(cells)]).max(initial=0)
        for cells, error, is_judged in expected.values()
    ):
        flags.append("--verify")
    model = net.model(*outputs)
    try:
        found = run(model, net.feed, *flags)
        for name, (cells, error, is_judged) in expected.items():
            own = found[name].view(net.dtype).astype(float)
            assert own.shape == cells.shape, f"{name} has the shape {own.shape}"
            is_wrong = is_judged & ~np.isclose(
                own, cells, 0, np.where(is_judged, error, 0), equal_nan=True
            )
            assert not is_wrong.any(), (
                f"{is_wrong.sum()} cells of {name} are wrong: {own[is_wrong][:3]}, not {cells[is_wrong][:3]}"
            )
    except Exception as fault:
        shown = (
            onnx.helper.printable_graph(model.graph)
            if os.environ.get("HOPT_SHOW")
            else ""
        )
        return (
            f"seed {seed}, {mood} {net.dtype.name}, {' '.join(flags)}: {fault}{shown}",
            0,
        )
    return None, np.mean([is_judged.mean() for _, _, is_judged in expected.values()])


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        faults, shares = zip(*pool.map(check, seeds(70)))
    assert not any(faults), "\n".join(filter(None, faults))
    print(f"{np.mean(shares):.0%} of the cells could be judged")
    assert len(shares) < 20 or np.mean(shares) > 0.8
