"""Single operators with random attributes and open sizes, against onnxruntime.

HOPT_SEEDS, such as 100..200, chooses the nodes.
"""

import sys

import numpy as np
from harness import seeds
from shaped import Shaped, main

MODES = "half_pixel pytorch_half_pixel asymmetric align_corners half_pixel_symmetric"
ROUNDINGS = "round_prefer_floor round_prefer_ceil floor ceil"


class Generator(Shaped):
    def resize(self):
        pick, filter = self.pick, self.pick("nearest", "nearest", "linear", "cubic")
        leading, sides = [self.size(most=2), 3], self.sizes(2, 2, 17)
        attributes = {
            "mode": filter,
            "coordinate_transformation_mode": pick(*MODES.split()),
            "nearest_mode": pick(*ROUNDINGS.split()),
            **self.maybe(cubic_coeff_a=-0.5),
        }
        if filter == "cubic":
            attributes |= self.maybe(exclude_outside=1)
        x, region = self.real(*leading, *sides), ""
        # onnxruntime does not crop an axis that keeps its size, so only scales go with that.
        is_cropped = pick(*range(5)) == 0
        if is_cropped:
            attributes["coordinate_transformation_mode"] = "tf_crop_and_resize"
            attributes["extrapolation_value"] = 7.0
            region = np.float32([0, 0, pick(0, 0.23), 0.11, 1, 1, 0.83, pick(1, 1.37)])
        if is_cropped or pick(True, False):
            scales = [pick(0.5, 0.75, 1.5, 2, 2, 3, 2.25) for _ in sides]
            return self.Resize(x, region, np.float32([1, 1, *scales]), **attributes)
        wanted = pick(
            lambda: self.numbers(2, 1, 12),
            lambda: self.Shape(self.real(*self.sizes(2, 1, 17))),
        )()
        sizes = self.Concat(self.Shape(x, end=2), wanted, axis=0)
        return self.Resize(x, region, "", sizes, **attributes)

    def conv_transpose(self):
        count, group = self.pick(1, 2, 2, 3), self.pick(1, 1, 2, 4)
        taps, strides = self.numbers(count, 1, 4), self.numbers(count, 1, 3)
        filters = self.pick(1, 3, 16)
        attributes = self.maybe(
            dilations=self.numbers(count, 1, 2),
            output_padding=[self.pick(*range(stride)) for stride in strides],
        )
        if mode := self.pick("", "", "", "VALID", "SAME_UPPER", "SAME_LOWER"):
            attributes["auto_pad"] = mode
            taps = [max(pair) for pair in zip(taps, strides)]
        else:
            attributes["pads"] = [self.pick(*range(each)) for each in taps * 2]
        depth = self.pick(4, 16)
        x = self.real(self.size(most=2), depth, *self.sizes(count, 1))
        operands = [x, self.floats(depth, filters, *taps)]
        operands += [self.floats(filters * group)] * self.pick(0, 1)
        return self.ConvTranspose(*operands, group=group, strides=strides, **attributes)

    def grid_sample(self):
        count, batch = self.pick(2, 2, 3), self.size(most=3)
        return self.GridSample(
            self.real(batch, self.size(most=3), *self.sizes(count, 2)),
            self.real(batch, *self.sizes(count, most=5), count, scale=self.pick(1, 3)),
            mode=self.pick("nearest", "linear", *["cubic"] * (count == 2)),
            padding_mode=self.pick("zeros", "border", "reflection"),
            align_corners=self.pick(0, 1),
        )

    def data(self, *shape):
        dtype = self.pick(np.float32, np.float32, np.float64, np.int32, np.int64)
        return dtype, self.whole(-4, 5, *shape, dtype=dtype)

    def elements(self):
        shape = self.sizes(self.pick(1, 2, 3), 1)
        axis = self.pick(*range(-len(shape), len(shape)))
        own = [self.pick(size, size, 1) for size in shape]
        own[axis] = self.size()
        dtype, x = self.data(*shape)
        kind = self.pick(np.int32, np.int64)
        indices = self.whole(-shape[axis], shape[axis], *own, dtype=kind)
        scattered = self.ScatterElements(
            x,
            indices,
            self.whole(-2, 3, *own, dtype=dtype),
            axis=axis,
            reduction=self.pick("none", "add", "mul", "max", "min"),
        )
        return scattered, self.GatherElements(
            self.pick(x, scattered), indices, axis=axis
        )

    def slices(self):
        shape, batch = self.sizes(self.pick(1, 2, 3), 1), self.sizes(self.pick(0, 1), 1)
        depth, outer = self.pick(*range(len(shape))) + 1, self.sizes(self.pick(1, 2))
        dtype, x = self.data(*batch, *shape)
        ends = np.array(shape[:depth])
        indices = self.whole(-ends, ends, *batch, *outer, depth)
        if batch:
            return self.GatherND(x, indices, batch_dims=1)
        updates = self.whole(-2, 3, *outer, *shape[depth:], dtype=dtype)
        reduction = self.pick("none", "add", "mul", "max", "min")
        scattered = self.ScatterND(x, indices, updates, reduction=reduction)
        return scattered, self.GatherND(x, indices)

    def ordering(self):
        shape = self.sizes(self.pick(1, 2, 3), 1, 33)
        axis, (_, x) = self.pick(*range(-len(shape), len(shape))), self.data(*shape)
        half = self.Div(self.Add(self.Gather(self.Shape(x), [axis]), 1), 2)
        last = self.maybe(keepdims=0, select_last_index=1)
        count, flags = self.pick([1], half), self.maybe(largest=0)
        return [
            *self.TopK(x, count, axis=axis, outputs=2, **flags),
            getattr(self, self.pick("ArgMax", "ArgMin"))(x, axis=axis, **last),
            self.CumSum(x, axis, **self.maybe(exclusive=1, reverse=1)),
        ]

    def einsum(self):
        sizes = dict(zip("abcD", self.sizes(4)))
        dots = self.sizes(self.pick(0, 0, 1, 2), most=3)
        terms, operands = [], []
        for _ in range(self.pick(1, 2, 2, 3)):
            letters = "".join(self.random.choice([*sizes], self.pick(1, 2, 3)))
            terms.append("..." * bool(dots) + letters)
            operands.append(self.real(*dots, *(sizes[it] for it in letters)))
        used = [it for it in sizes if it in "".join(terms) and self.pick(True, False)]
        result = "->" + "..." * bool(dots) + "".join(self.random.permutation(used))
        equation = ",".join(terms) + self.pick(result, result, "")
        return self.Einsum(*operands, equation=equation)

    def recurrent(self):
        name, gates, functions = self.pick(("LSTM", 4, 3), ("GRU", 3, 2), ("RNN", 1, 1))
        direction = self.pick("forward", "reverse", "bidirectional")
        count, width, depth = 1 + (direction[0] == "b"), self.pick(1, 5, 16), 3
        steps, batch = self.size(1, 9), self.size(1, 5)
        optional = [
            lambda: self.floats(count, 2 * gates * width),
            lambda: self.whole(0, steps + 1, batch, dtype=np.int32),
            lambda: self.real(count, batch, width),
        ]
        attributes = self.maybe(clip=0.7)
        if name == "LSTM":
            optional += [optional[-1], lambda: self.floats(count, 3 * width)]
            attributes |= self.maybe(input_forget=1)
        if name == "GRU":
            attributes |= self.maybe(linear_before_reset=1)
        if self.pick(True, False):
            known = "Tanh Sigmoid Softsign HardSigmoid ScaledTanh LeakyRelu Elu Relu"
            total = functions * count
            attributes["activations"] = [
                self.pick(*known.split()) for _ in range(total)
            ]
            attributes["activation_alpha"] = [0.3] * total
            attributes["activation_beta"] = [0.4] * total
        return getattr(self, name)(
            self.real(steps, batch, depth),
            self.floats(count, gates * width, depth, scale=0.5),
            self.floats(count, gates * width, width, scale=0.3),
            *(self.pick(make, str)() for make in optional),
            outputs=2 + (name == "LSTM"),
            hidden_size=width,
            direction=direction,
            **attributes,
        )

    def attention(self):
        self.opset, pick = self.pick(23, 24), self.pick
        batch, queries, new = self.size(1, 3), self.size(1), self.size(1)
        shared, sharing, depth, width = pick(1, 2), pick(1, 3), pick(4, 16), pick(3, 16)
        attributes = self.maybe(is_causal=1, scale=0.3, softcap=0.8)
        if "is_causal" in attributes:
            # onnxruntime shows a single query all of the keys, even several new ones.
            new = queries
        shapes = [
            (shared * sharing, queries, depth),
            (shared, new, depth),
            (shared, new, width),
        ]
        if pick(True, False):
            attributes |= {"q_num_heads": shared * sharing, "kv_num_heads": shared}
            shapes = [(length, heads * size) for heads, length, size in shapes]
        operands = [self.real(batch, *shape, scale=2) for shape in shapes]
        past = pick(lambda: None, self.size)()
        keys = self.derived(new + (past or 0), new, past)
        outer = pick([], [batch, 1], [1, shared * sharing])
        operands.append(
            pick(
                str,
                lambda: self.real(*outer, queries, keys),
                lambda: self.whole(0, 9, *outer, queries, keys, dtype=bool),
            )()
        )
        if past is None:
            return self.Attention(*operands, **attributes)
        operands += [self.real(batch, shared, past, size) for size in (depth, width)]
        return self.Attention(*operands, outputs=3, **attributes)

    def rotary(self):
        self.opset, heads, width = 23, self.pick(1, 3), self.pick(4, 16)
        batch, length = self.size(1, 3), self.size(1)
        attributes = self.maybe(interleaved=1, rotary_embedding_dim=width // 2)
        half = attributes.get("rotary_embedding_dim", width) // 2
        x = self.real(
            batch, *self.pick([heads, length, width], [length, heads * width])
        )
        if self.pick(True, False):
            tables = [self.real(batch, length, half) for _ in "cs"]
        else:
            tables = [self.floats(50, half) for _ in "cs"]
            tables.append(self.whole(0, 50, batch, length))
        return self.RotaryEmbedding(x, *tables, num_heads=heads, **attributes)

    def rearrangement(self):
        pick, (rows, columns) = self.pick, self.sizes(2)
        x = self.real(self.size(most=2), 8, rows, columns)
        spread = self.DepthToSpace(x, blocksize=2, mode=pick("DCR", "CRD"))
        depth = pick(5, self.Add(self.Gather(self.Shape(x), 2), 1))
        indices = self.whole(-6, 7, columns, 2)
        return [
            self.SpaceToDepth(spread, blocksize=2),
            self.Trilu(x, self.whole(-3, 4), upper=pick(0, 1)),
            self.OneHot(indices, depth, self.floats(2), axis=pick(-1, 0, 1)),
            self.Tile(x, self.numbers(4, 1, 2)),
        ]

    def normalization(self):
        self.opset, shape = 23, [self.size(most=3), 6, *self.sizes(2, 2)]
        x, axis, pick = self.real(*shape), self.pick(1, 2, -1), self.pick
        scale, bias = self.floats(2, 6)
        return [
            self.GroupNormalization(x, scale, bias, num_groups=pick(1, 2, 6)),
            self.RMSNormalization(x, self.real(*shape[axis:]), axis=axis),
            self.LpNormalization(x, axis=axis, p=pick(1, 2)),
            self.Hardmax(x, axis=axis),
        ]

    def window(self):
        count = self.pick(1, 2, 2)
        taps, depth = self.numbers(count, 1, 3), self.pick(3, 16)
        x = self.real(self.size(most=2), depth, *self.sizes(count, 3, 17))
        attributes = {"strides": [self.pick(*range(each)) + 1 for each in taps]}
        if mode := self.pick("", "", "VALID", "SAME_UPPER", "SAME_LOWER"):
            attributes["auto_pad"] = mode
        else:
            attributes["pads"] = [self.pick(*range(each)) for each in taps * 2]
        pool = {
            **attributes,
            "kernel_shape": taps,
            "ceil_mode": self.pick(0, not mode) + 0,
        }
        return self.pick(
            lambda: self.Conv(x, self.floats(16, depth, *taps), **attributes),
            lambda: self.AveragePool(x, count_include_pad=self.pick(0, 1), **pool),
            lambda: self.MaxPool(x, outputs=2, **pool),
            lambda: self.LpPool(x, p=self.pick(1, 2, 3), **pool),
        )()

    def slicing(self):
        shape = self.sizes(2, most=17)
        x, other = self.real(*shape), self.Shape(self.real(self.size(most=9)))
        places = [-(2**63), -20, -3, -1, 0, 1, 2, 20, 2**63 - 2]

        def place():
            return self.pick(
                lambda: [self.pick(*places)],
                lambda: [self.pick(*places)],
                lambda: self.Sub(other, self.pick(0, 2, 5)),
                lambda: self.Neg(other),
            )()

        for axis in (0, 1):
            x = self.Slice(x, place(), place(), [axis], [self.pick(1, 1, 2, -1, -3)])
            x = self.pick(
                lambda: x,
                lambda: self.Pad(x, self.Concat(other, [1, 0, 2], axis=0)),
                lambda: self.Concat(x, self.Neg(x), axis=axis),
                lambda: self.Slice(self.Pad(x, [2] * 4), [0], [1], [axis]),
            )()
        count = self.Range(self.Size(x), self.Squeeze(other), self.pick(-2, 3))
        return x, count


KINDS = [name for name in vars(Generator) if name[0] != "_" and name != "data"]

if __name__ == "__main__":
    sys.exit(main(Generator, KINDS, seeds(3 * len(KINDS))))
