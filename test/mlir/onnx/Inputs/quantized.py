"""The quantized operators, against ONNX's own evaluator and hopt's reference, and models that
onnxruntime has quantized, against that."""

import logging
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
from harness import Refused, peer, run, seeds
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

BYTES = [np.uint8, np.int8]


def single(operator, inputs, fed, outputs=1, opset=21, **attributes):
    """A model of one node, and its feed. The inputs that are not `fed` are constants."""
    names = ["" if it is None else f"x{at}" for at, it in enumerate(inputs)]
    feed = {names[at]: inputs[at] for at in fed if names[at]}
    ports = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(it.dtype), it.shape
        )
        for name, it in feed.items()
    ]
    constants = [
        numpy_helper.from_array(it, name)
        for name, it in zip(names, inputs)
        if name and name not in feed
    ]
    results = [f"y{at}" for at in range(outputs)]
    node = helper.make_node(operator, names, results, **attributes)
    graph = helper.make_graph(
        [node],
        "net",
        ports,
        [*map(helper.make_empty_tensor_value_info, results)],
        constants,
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10
    ), feed


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def integers(self, kind, *shape):
        """Half of them are at the ends of the type, where a narrow sum would saturate."""
        ends = [np.iinfo(kind).min, np.iinfo(kind).max]
        spread = self.random.integers(*ends, shape, endpoint=True)
        return np.where(
            self.random.random(shape) < 0.5, spread, self.random.choice(ends, shape)
        ).astype(kind)

    def scales(self, *shape):
        """Powers of two, so that there are ties and no rounding hides in a float."""
        return np.asarray(2.0 ** self.random.integers(-3, 2, shape), np.float32)

    def fed(self, inputs):
        return [0, *(at for at in range(1, len(inputs)) if self.pick(True, False))]

    def conversion(self):
        shape, kind = (
            [self.pick(1, 3, 8, 19) for _ in range(3)],
            self.pick(*BYTES, np.int16, np.uint16),
        )
        axis, block = self.pick(0, 1, 2, -1), self.pick(0, 0, 2, 16)
        own = self.pick([], [shape[axis]])
        if block:
            own = [*shape]
            own[axis] = -(-shape[axis] // block)
        if self.pick(True, False):
            operator, x = "DequantizeLinear", self.integers(kind, *shape)
        else:
            operator, x = (
                "QuantizeLinear",
                (self.integers(np.int16, *shape) / 64).astype(np.float32),
            )
        inputs = [x, self.scales(*own), self.pick(None, self.integers(kind, *own))]
        return single(operator, inputs, self.fed(inputs), axis=axis, block_size=block)

    def dynamic(self):
        x = self.random.normal(self.pick(0, 9, -9), 1, (7, 33)).astype(np.float32)
        return single("DynamicQuantizeLinear", [x], [0], outputs=3)

    def product(self, operator, shapes, sharing, bias=None, **attributes):
        kinds = [self.pick(*BYTES) for _ in range(3)]
        a, b = (self.integers(kind, *shape) for kind, shape in zip(kinds, shapes))
        zeros = [
            self.integers(kind, *shape) for kind, shape in zip(kinds, [*sharing, []])
        ]
        if self.pick(True, False):
            zeros[1][...] = 0 if kinds[1] == np.int8 else 128
        inputs = [a, b, *(self.pick(None, it, it) for it in zeros[:2])]
        if operator.startswith("QLinear"):
            scales = [self.scales(*shape) for shape in sharing] + [
                self.scales() * np.float32(4096)
            ]
            inputs = [
                a,
                scales[0],
                zeros[0],
                b,
                scales[1],
                zeros[1],
                np.asarray(scales[2]),
                zeros[2],
            ]
            inputs += [] if bias is None else [bias]
        return single(operator, inputs, self.fed(inputs), **attributes)

    def matmul(self):
        batch, (m, n, k) = self.pick([], [2]), (self.pick(1, 5, 37) for _ in range(3))
        sharing = [self.pick([], [*batch, m, 1]), self.pick([], [n], [1, n])]
        operator = self.pick("MatMulInteger", "QLinearMatMul")
        return self.product(operator, [[*batch, m, k], [k, n]], sharing)

    def conv(self):
        group, filters, own = self.pick(1, 1, 2), self.pick(2, 16), self.pick(8, 16, 3)
        return self.product(
            self.pick("ConvInteger", "QLinearConv"),
            [[2, own * group, 9, 10], [filters, own, 3, 3]],
            [[], self.pick([], [filters])],
            self.pick(None, self.integers(np.int16, filters).astype(np.int32)),
            group=group,
            pads=[self.pick(0, 1, 1)] * 4,
            strides=[self.pick(1, 1, 2)] * 2,
        )


def check_random(seed):
    draw = Draw(seed)
    model, feed = [
        draw.conversion,
        draw.conversion,
        draw.matmul,
        draw.conv,
        draw.matmul,
        draw.dynamic,
    ][seed % 6]()
    found, expected = (
        run(model, feed, "--verify"),
        ReferenceEvaluator(model).run(None, feed),
    )
    for own, other in zip(found.values(), expected, strict=True):
        np.testing.assert_array_equal(own, other, f"seed {seed}", strict=True)


def check_few_bits(seed):
    draw = Draw(seed)
    bits, block, k, n = (
        draw.pick(4, 4, 2, 8),
        draw.pick(16, 32, 64),
        draw.pick(16, 80, 99),
        draw.pick(1, 21),
    )
    blocks = -(-k // block)
    zeros = [None, draw.integers(np.uint8, n, -(-blocks * bits // 8))]
    # onnxruntime has zero points of floats for four bits only.
    zeros += (
        [np.float32(draw.random.integers(16, size=(n, blocks)))] if bits == 4 else []
    )
    inputs = [
        np.float32(draw.integers(np.int8, *draw.pick([1], [2, 7]), k) // 32),
        draw.integers(np.uint8, n, blocks, block * bits // 8),
        draw.scales(*draw.pick([n, blocks], [n * blocks])),
        draw.pick(*zeros),
        None,
        draw.pick(None, draw.scales(n)),
    ]
    model, feed = single(
        "MatMulNBits",
        inputs,
        draw.fed(inputs),
        domain="com.microsoft",
        K=k,
        N=n,
        bits=bits,
        block_size=block,
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    np.testing.assert_array_equal(
        run(model, feed, "--verify")["y0"], peer(model, feed)["y0"], f"seed {seed}"
    )
    # Each block's largest cell is 127, so that rounding the input to bytes changes nothing.
    exact = draw.integers(np.int8, *inputs[0].shape).clip(-127)
    exact[..., ::block] = 127
    feed["x0"] = np.float32(exact)
    expected = peer(model, feed)["y0"]
    model.graph.node[0].attribute.append(helper.make_attribute("accuracy_level", 4))
    found = run(model, feed, "--verify")["y0"]
    np.testing.assert_allclose(found, expected, 1e-6, 0, err_msg=f"seed {seed}")
    feed["x0"] = np.float32(draw.random.normal(size=exact.shape))
    run(model, feed, "--verify")


def check_edges():
    """ONNX's evaluator takes a list for the columns, where the standard has it for the rows."""
    a, b, zeros = (
        np.full((3, 3), 9, np.uint8),
        np.ones((3, 3), np.int8),
        np.uint8([1, 2, 3]),
    )
    assert run(*single("MatMulInteger", [a, b, zeros], [0]), "--verify")["y0"][
        :, 0
    ].tolist() == [24, 21, 18]
    found = run(
        *single("DynamicQuantizeLinear", [np.zeros(4, np.float32)], [0], outputs=3),
        "--verify",
    )
    assert [it.tolist() for it in found.values()] == [[0] * 4, 1, 0]
    x = np.float32([np.inf, -np.inf, 3e38, 0.5, 1.5])
    found = run(
        *single("QuantizeLinear", [x, np.float32(1), np.int8(1)], [0]), "--verify"
    )
    assert found["y0"].tolist() == [127, -128, 127, 1, 3]
    for message, case in {
        "does not fit": single(
            "QuantizeLinear", [x, np.ones(4, np.float32)], [0], axis=0
        ),
        "must have one type": single("MatMulInteger", [a, b, np.int8(0)], [0]),
        "no quantized numbers of f32": single("MatMulInteger", [x, x], [0]),
    }.items():
        with np.testing.assert_raises_regex(Refused, message):
            run(*case)


def check_quantized_by_onnxruntime():
    random = np.random.default_rng(1)
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        net (float[n, 8, 12, 12] x) => (float[n, 10] y) {
            features = Conv<pads=[1, 1, 1, 1]>(x, filters)
            active = Relu(features)
            flat = Flatten(active)
            y = MatMul(flat, weights)
        }""")
    for name, shape in {"filters": (16, 8, 3, 3), "weights": (16 * 144, 10)}.items():
        model.graph.initializer.append(
            numpy_helper.from_array(np.float32(random.normal(size=shape)), name)
        )
    feed = {"x": np.float32(random.normal(size=(3, 8, 12, 12)))}

    class Samples(quantization.CalibrationDataReader):
        def __init__(self):
            self.left = [feed]

        def get_next(self):
            return self.left.pop() if self.left else None

    # With signed weights, onnxruntime's sums saturate on some CPUs.
    unsigned = dict(weight_type=quantization.QuantType.QUInt8)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        paths = [
            f"{folder}/{name}.onnx" for name in ["float", "dynamic", "QDQ", "QOperator"]
        ]
        onnx.save(model, paths[0])
        quantization.quantize_dynamic(*paths[:2], **unsigned)
        for path, form in zip(
            paths[2:],
            [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator],
        ):
            quantization.quantize_static(
                paths[0],
                path,
                Samples(),
                form,
                activation_type=unsigned["weight_type"],
                **unsigned,
            )
        for path in paths[1:]:
            expected = peer(onnx.load(path), feed)["y"]
            # Sums in floats may round to the other side of a step.
            step = np.ptp(expected) / 250
            np.testing.assert_allclose(
                run(path, feed, "--dim=n=1..8")["y"], expected, 0, step
            )


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(check_random, seeds(48)))
        list(pool.map(check_few_bits, seeds(16)))
    check_edges()
    check_quantized_by_onnxruntime()
