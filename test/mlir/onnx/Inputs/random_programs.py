"""Random graphs with open sizes, and with branches, loops and scans, against onnxruntime.

HOPT_SEEDS, such as 100..200, chooses the graphs.
"""

import sys

import numpy as np
from harness import seeds
from onnx import TensorProto
from shaped import Shaped, main

MATRIX, ROW = (np.float32, 2), (np.float32, 1)
COUNTER, TRUTH = (np.int64, 0), (np.bool_, 0)


class Generator(Shaped):
    def length(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def image_step(self, x, channels):
        """A value of rank 4 and its channels."""
        pick, axis = self.pick, self.pick(2, 3)
        filters, size = pick(5, 16, 32), pick(1, 3, 3)
        window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [pick(1, 2)] * 2}

        def flattened():
            rows = self.Transpose(self.Reshape(x, [0, channels, -1]), perm=[0, 2, 1])
            rows = self.LayerNormalization(rows, self.floats(channels), epsilon=0.1)
            rows = self.Transpose(self.dense(rows, channels, channels), perm=[0, 2, 1])
            return self.Reshape(rows, self.Shape(x))

        def skipped():
            small = self.conv(x, channels, channels, 3, 2)
            mode = pick("nearest", "linear")
            return self.Add(x, self.Resize(small, "", "", self.Shape(x), mode=mode))

        def ramp():
            places = self.Range(0, self.length(x, 3), 1)
            return self.Add(x, self.Sin(self.Cast(places, to=TensorProto.FLOAT)))

        def halves():
            middle = self.Div(self.length(x, [axis]), 2)
            first = self.Slice(x, [0], middle, [axis])
            return self.Concat(self.Slice(x, middle, [2**62], [axis]), first, axis=axis)

        kept = [
            flattened,
            skipped,
            ramp,
            halves,
            lambda: self.Add(x, self.Relu(self.conv(x, channels, channels, 3))),
            lambda: self.conv(x, channels, channels, 3, group=channels),
            lambda: self.batch_norm(x, channels),
            lambda: self.MaxPool(x, **window),
            lambda: self.AveragePool(x, count_include_pad=pick(0, 1), **window),
            lambda: self.Mul(x, self.Sigmoid(self.GlobalAveragePool(x))),
            lambda: self.Sub(x, self.ReduceMean(x, [axis])),
            lambda: self.Softmax(x, axis=pick(1, axis)),
            lambda: self.Transpose(x, perm=[0, 1, 3, 2]),
            lambda: self.Concat(x, self.Tanh(x), axis=pick(0, axis)),
            lambda: self.Slice(x, [-1], [-999], [axis], [pick(-1, -2)]),
            lambda: self.Pad(
                x, [0, 0, 1, 0, 0, 0, 0, 2], mode=pick("constant", "edge")
            ),
            lambda: self.MatMul(self.Tanh(x), self.Transpose(x, perm=[0, 1, 3, 2])),
            lambda: self.CumSum(x, axis),
        ]
        changed = [
            lambda: self.Relu(self.conv(x, channels, filters, size, pick(1, 1, 2))),
            lambda: self.conv(x, channels, filters, size, bias=True),
            lambda: self.ConvTranspose(
                x, self.floats(channels, filters, 2, 2, scale=0.3), strides=[2, 2]
            ),
        ]
        if self.random.random() < 0.3:
            return pick(*changed)(), filters
        return pick(*kept)(), channels

    def image(self):
        channels = self.pick(3, 16)
        x = self.real(self.size(most=2), channels, *self.sizes(2, 1, 17))
        outputs = []
        for _ in range(self.pick(3, 4, 5)):
            x, channels = self.image_step(x, channels)
            outputs += [x] * (self.random.random() < 0.15)
        return list(dict.fromkeys([x, *outputs]))

    def broadcast(self):
        """Axes of inputs under different names, each of which a call may make 1."""
        shape = self.sizes(self.pick(1, 2, 3))

        def operand():
            sizes = [
                self.derived(self.cells.choice([size, size, 1]), size)
                for size in shape[self.pick(*range(len(shape))) :]
            ]
            return self.real(*sizes)

        a, b, c = operand(), operand(), operand()
        return self.pick(
            lambda: self.Relu(self.Sub(a, b)),
            lambda: self.Sum(a, b, c),
            lambda: self.Expand(a, self.Shape(b)),
            lambda: self.Where(self.Less(a, 0.0), b, c),
        )()

    def truth(self, x):
        """One that a call gives, that its cells decide, or that its sizes do."""
        return self.pick(
            lambda: self.whole(0, 2, dtype=bool),
            lambda: self.Less(self.ReduceSum(x, keepdims=0), 0.1),
            lambda: self.Less(self.length(x, 0), 4),
        )()

    def step(self, x, others, depth):
        """A matrix of the same shape, whose rows have 4 cells."""
        pick, other = self.pick, self.pick(*others)

        def inner(x):
            return self.step(x, [*others, x], depth - 1)

        def branch():
            sides = [self.graph(lambda: [inner(x), inner(other)]) for _ in "ab"]
            pair = self.If(
                self.truth(x), then_branch=sides[0], else_branch=sides[1], outputs=2
            )
            return self.Sub(*pair)

        def loop():
            ends_early = pick(True, False)

            def body(number, condition, a, b):
                if ends_early:
                    condition = self.And(self.Less(number, 5), self.truth(a))
                step = self.Sin(self.Cast(number, to=TensorProto.FLOAT))
                changed = inner(self.Add(a, step))
                return [
                    condition,
                    *pick([b, changed], [changed, a], [b, a], [changed, b]),
                ]

            count = pick(3, self.whole(-1, 5), self.length(x, 0), *[""] * ends_early)
            graph = self.graph(body, COUNTER, TRUTH, MATRIX, MATRIX)
            condition = pick(np.True_, self.truth(x))
            return self.Sub(
                *self.Loop(count, condition, x, other, body=graph, outputs=2)
            )

        def stack():
            def body(number, condition, total):
                total = self.Tanh(self.Add(total, self.Gather(x, number)))
                return [condition, total, total]

            graph = self.graph(body, COUNTER, TRUTH, ROW)
            count, first = self.length(x, 0), self.floats(4)
            last, rows = self.Loop(count, np.True_, first, body=graph, outputs=2)
            return self.Add(self.Reshape(rows, self.Shape(x), allowzero=1), last)

        def scan():
            def body(state, a, b):
                new = self.Tanh(self.Add(self.Mul(state, a), b))
                return [new, pick(new, state, a)]

            axis = pick(0, 1)
            last, rows = self.Scan(
                self.ReduceSum(other, [axis], keepdims=0),
                x,
                other,
                body=self.graph(body, ROW, ROW, ROW),
                num_scan_inputs=2,
                scan_input_axes=[axis] * 2,
                scan_output_axes=[axis],
                scan_input_directions=self.numbers(2, 0, 1),
                scan_output_directions=[pick(0, 1)],
                outputs=2,
            )
            return self.Add(rows, self.Unsqueeze(last, [axis]))

        plain = [
            lambda: x,
            lambda: self.Tanh(self.dense(x, 4, 4)),
            lambda: self.Mul(self.Sin(x), other),
            lambda: self.Softmax(x, axis=pick(0, 1)),
            lambda: self.Expand(self.floats(4), self.Shape(x)),
            lambda: self.Gather(x, self.whole(-4, 4, 4), axis=1),
        ]
        return pick(
            *([branch, branch, loop, loop, stack, scan] if depth > 0 else plain)
        )()

    def control(self):
        rows = self.size(most=9)
        x, other = self.real(rows, 4), self.real(rows, 4)
        y = self.step(x, [x, other], self.pick(1, 1, 2))
        return self.Add(self.step(y, [x, other], self.pick(0, 1)), other)


KINDS = ["image", "control", "image", "control", "broadcast"]

if __name__ == "__main__":
    sys.exit(main(Generator, KINDS, seeds(15)))
