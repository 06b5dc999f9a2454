"""Weights that stay narrow: behind DequantizeLinear, and after --weights."""

import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from harness import Refused, assert_near, hopt, input_flags, run, seeds
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from quantized import BYTES, Draw

NIBBLES = {TensorProto.INT4: (-8, 7), TensorProto.UINT4: (0, 15)}


def model_of(inputs, nodes, constants):
    text = f'<ir_version: 10, opset_import: ["": 21]> net ({inputs}) => (float[] y) {{ {nodes} }}'
    model = onnx.parser.parse_model(text)
    for name, it in constants.items():
        is_tensor = isinstance(it, TensorProto)
        model.graph.initializer.append(it if is_tensor else numpy_helper.from_array(it))
        model.graph.initializer[-1].name = name
    return model


def expressions(model, feed, *flags):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx")
        given = [*input_flags(folder, feed), "--print-expression", *flags]
        return hopt("run", f"{folder}/model.onnx", *given).stderr


def numbers(draw, kind, *shape):
    if kind not in NIBBLES:
        return draw.integers(kind, *shape)
    cells = draw.random.integers(*NIBBLES[kind], shape, endpoint=True)
    return helper.make_tensor("", kind, shape, cells.ravel().tolist())


def check_dequantized_weights(seed):
    draw = Draw(seed)
    kind, (m, n, k) = (
        draw.pick(*BYTES, *NIBBLES),
        (draw.pick(2, 21, 64) for _ in range(3)),
    )
    is_turned, block = draw.pick(0, 1), draw.pick(0, 0, 3, 16)
    shape, summed = ([n, k], 1) if is_turned else ([k, n], 0)
    own, axis = draw.pick([], [n]), 1 - summed
    if block:
        own, axis = [*shape], summed
        own[axis] = -(-k // block)
    zero = draw.pick("", ", zero")
    model = model_of(
        f"float[{m}, {k}] x",
        f"w = DequantizeLinear<axis={axis}, block_size={block}>(cells, scale{zero})"
        f" y = Gemm<transB={is_turned}>(x, w)",
        dict(
            cells=numbers(draw, kind, *shape),
            scale=draw.scales(*own),
            zero=numbers(draw, kind, *own),
        ),
    )
    feed = {"x": np.float32(draw.integers(np.int8, m, k) // 32)}
    (expected,) = ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_array_equal(
        run(model, feed, "--verify")["y"], expected, f"seed {seed}"
    )
    assert re.search(r"constant \w+: i(8|32)", expressions(model, feed)), seed


def check_chain(seed):
    """The product between DequantizeLinear and QuantizeLinear is of integers."""
    draw = Draw(seed)
    kinds, channels = [draw.pick(*BYTES) for _ in range(2)], draw.pick(3, 8, 16)
    operator, shapes, axis = draw.pick(
        ("MatMul", [[2, 5, 37], [37, 16]], 1),
        ("Gemm<transB=1>", [[5, 37], [16, 37]], 0),
        ("Conv<pads=[1, 0, 1, 2]>", [[1, channels, 6, 7], [16, channels, 3, 3]], 0),
    )
    own = draw.pick([], [16])
    constants = dict(
        step=draw.scales(),
        zero=draw.integers(kinds[0]),
        cells=draw.integers(kinds[1], *shapes[1]),
        scale=draw.scales(*own),
        middle=draw.pick(np.zeros(own, kinds[1]), draw.integers(kinds[1], *own)),
        large=np.asarray(np.float32(512)),
    )
    model = model_of(
        f"{kinds[0].__name__}{shapes[0]} q",
        f"""x = DequantizeLinear(q, step, zero)
        w = DequantizeLinear<axis={axis}>(cells, scale, middle)
        product = {operator}(x, w)
        steps = QuantizeLinear(product, large, zero)
        y = DequantizeLinear(steps, large, zero)""",
        constants,
    )
    feed = {"q": draw.integers(kinds[0], *shapes[0])}
    (expected,) = ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_array_equal(
        run(model, feed, "--verify")["y"], expected, f"seed {seed}"
    )
    sums = re.findall(r"= sum\[.*?\] (.*)", expressions(model, feed))
    assert sums and not any("f32" in term for term in sums) and "i32(" in sums[0], seed
    if seed % 3 == 0:
        check_on_arm(model, feed, expected)


def check_on_arm(model, feed, expected):
    """There the bytes are multiplied as they are, and a convolution's padding is its zero point."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/net.onnx")
        hopt("build", f"{folder}/net.onnx", "--cpu=neoverse-n1", f"-o{folder}/net.a")
        Path(folder, "main.c").write_text(
            f"""#include <stdio.h>
            #include "net.h"
            static _Alignas(64) char q[{feed["q"].nbytes}], y[{expected.nbytes}];
            int main(void) {{
              return !fread(q, sizeof q, 1, stdin) || net((void *)q, (void *)y) || !fwrite(y, sizeof y, 1, stdout);
            }}"""
        )
        compiler = ["aarch64-linux-gnu-gcc", "-static", "main.c", "net.a", "-lm"]
        subprocess.run(compiler, cwd=folder, check=True)
        emulator = ["qemu-aarch64", "-cpu", "max", f"{folder}/a.out"]
        found = subprocess.check_output(emulator, input=feed["q"].tobytes())
    np.testing.assert_array_equal(np.frombuffer(found, np.float32), expected.ravel())


def check_nibbles_elsewhere():
    zero = numbers(Draw(0), TensorProto.INT4)
    nodes = "q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero)"
    model = model_of(
        "float[4] x", nodes, dict(scale=np.ones([], np.float32), zero=zero)
    )
    with np.testing.assert_raises_regex(Refused, "four bits are supported only as"):
        run(model, {"x": np.ones(4, np.float32)})


def check_rounded_weights():
    random = np.random.default_rng(1)
    shapes = dict(
        table=(700, 96), filters=(512, 6, 3, 3), first=(512, 1024), second=(300, 1024)
    )
    weights = {name: np.float32(random.normal(size=it)) for name, it in shapes.items()}
    model = model_of(
        "int64[n] ids",
        """rows = Gather(table, ids)
        image = Reshape(rows, shape)
        features = Conv(image, filters)
        pooled = GlobalMaxPool(features)
        flat = Flatten(pooled)
        hidden = MatMul(flat, first)
        y = Gemm<transB=1>(hidden, second)""",
        dict(weights, shape=np.array([-1, 6, 4, 4])),
    )
    feed, cells = (
        {"ids": random.integers(700, size=5)},
        sum(it.size for it in weights.values()),
    )
    exact = run(model, feed)["y"]
    for name, most_bytes, least, most in [
        ("f16", 2, 1e-5, 1e-3),
        ("bf16", 2, 1e-3, 1e-2),
        ("int8", 1, 1e-3, 3e-2),
        ("int4", 0.7, 3e-2, 0.2),
    ]:
        found = run(model, feed, f"--weights={name}")["y"]
        error = np.linalg.norm(found - exact) / np.linalg.norm(exact)
        assert least < error < most, (name, error)
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, f"{folder}/net.onnx")
            np.savez(f"{folder}/feed.npz", **feed)
            flags = [
                f"--sample={folder}/feed.npz",
                f"--weights={name}",
                f"-o{folder}/net.so",
            ]
            said = hopt("build", f"{folder}/net.onnx", *flags).stderr
            assert Path(folder, "net.so").stat().st_size < 1.15 * most_bytes * cells, (
                name
            )
        assert "of fixed shapes" not in said
        stated = float(re.search(r"'y' is off by ([\d.]+)% on the whole", said)[1])
        assert abs(stated - 100 * error) < 1e-3, (said, error)
        if name == "f16":
            for tensor in model.graph.initializer[:4]:
                rounded = weights[tensor.name].astype(np.float16).astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
            assert_near({"y": found}, run(model, feed))
            exact = run(model, feed)["y"]


def check_weights_past_f16():
    weights = np.full((64, 64), 1e5, np.float32)
    model = model_of("float[1, 64] x", "y = MatMul(x, w)", dict(w=weights))
    found = run(model, {"x": np.ones((1, 64), np.float32)}, "--weights=f16")["y"]
    assert (found == 64e5).all()
    assert "--weights rounds nothing" in built(model, "--weights=f16")


def built(model, *flags):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/net.onnx")
        return hopt("build", f"{folder}/net.onnx", f"-o{folder}/net.o", *flags).stderr


def check_report_with_nans():
    weights = np.float32(np.random.default_rng(2).normal(size=(64, 64)))
    model = model_of("float[1, 64] x", "p = MatMul(x, w) y = Sqrt(p)", dict(w=weights))
    said = built(model, "--weights=f16")
    assert "there is no --sample for 'x'" in said
    assert re.search(r"take 50% of the room.*\n  'y' is off by 0\.\d+%", said), said


def check_vector():
    cells, feed = Draw(0).integers(np.int8, 40, 24), {"x": np.float32(range(40))}
    nodes = "w = DequantizeLinear(cells, scale) y = MatMul(x, w)"
    model = model_of("float[40] x", nodes, dict(cells=cells, scale=np.float32(0.5)))
    np.testing.assert_array_equal(run(model, feed)["y"], feed["x"] @ cells / 2)
    assert re.search(r"constant \w+: i(8|32)", expressions(model, feed))


with ThreadPoolExecutor(2) as pool:
    list(pool.map(check_dequantized_weights, seeds(16)))
    list(pool.map(check_chain, seeds(12)))
check_nibbles_elsewhere()
check_rounded_weights()
check_weights_past_f16()
check_report_with_nans()
check_vector()
