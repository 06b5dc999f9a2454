"""Runs those of ONNX's own tests whose operators hopt lists, and counts the verdicts.

    node_tests.py FOLDER...    the tests that are installed there
    node_tests.py              those that the onnx package generates, for its own opset

It fails if one is wrong, or if under 90% are right.
"""

import re
import sys
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from harness import Refused, hopt, peer, run, storable
from onnx import TensorProto, numpy_helper

LISTED = set(re.findall(r"\b[A-Z]\w+", hopt("info", "--operators").stdout))
# Here ONNX counts cells past the padding. onnxruntime does not, and hopt goes with that.
DISPUTED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
}


def counts(name, model):
    """Tests of strings, sequences and training do not, nor those of types that .npy lacks."""
    ports = [*model.graph.input, *model.graph.output]
    elements = {port.type.tensor_type.elem_type for port in ports}
    return (
        all(node.op_type in LISTED and not node.domain for node in model.graph.node)
        and not elements & {TensorProto.UNDEFINED, TensorProto.STRING}
        and max(elements) <= TensorProto.BFLOAT16
        and "training" not in name
    )


def installed(folder):
    for test in sorted(Path(folder).iterdir()):
        model = onnx.load(test / "model.onnx")
        if counts(test.name, model):
            data = test / "test_data_set_0"
            inputs, outputs = (
                [onnx.load_tensor(data / f"{side}_{at}.pb") for at in range(len(ports))]
                for side, ports in [
                    ("input", fed(model)),
                    ("output", model.graph.output),
                ]
            )
            yield test.name, model, inputs, outputs


def generated():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return [
        (c.name, c.model, *c.data_sets[0]) for c in cases if counts(c.name, c.model)
    ]


def fed(model):
    defaults = {tensor.name for tensor in model.graph.initializer}
    return [port.name for port in model.graph.input if port.name not in defaults]


def array(value):
    return (
        numpy_helper.to_array(value)
        if isinstance(value, TensorProto)
        else np.asarray(value)
    )


def compare(found, expected, element):
    expected = storable(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), (
        found,
        expected,
    )
    if element == TensorProto.BFLOAT16:
        # Older tests truncate where the standard now rounds.
        found, expected = (
            (x.astype(np.uint32) << 16).view(np.float32) for x in (found, expected)
        )
        np.testing.assert_allclose(found, expected, rtol=2**-6, atol=1e-7)
    elif found.dtype.kind == "f":
        tolerances = (4e-3, 1e-3) if found.itemsize == 2 else (1e-3, 1e-6)
        np.testing.assert_allclose(found, expected, *tolerances)
    else:
        np.testing.assert_array_equal(found, expected)


def verdict(case):
    name, model, inputs, outputs = case
    try:
        feed = dict(zip(fed(model), map(array, inputs)))
        found = run(model, feed, "--no-cache")
        if name in DISPUTED:
            outputs = peer(model, feed).values()
        for port, expected in zip(model.graph.output, outputs, strict=True):
            compare(found[port.name], array(expected), port.type.tensor_type.elem_type)
    except Refused as refusal:
        return "refused", f"{name}: {' '.join(str(refusal).split())[-160:]}"
    except AssertionError as fault:
        return "wrong", f"{name}: {fault}"
    return "right", ""


def main(folders):
    cases = (
        [case for folder in folders for case in installed(folder)]
        if folders
        else generated()
    )
    with ThreadPoolExecutor(2) as pool:
        verdicts = list(pool.map(verdict, cases))
    print(*(f"{kind} {reason}" for kind, reason in verdicts if reason), sep="\n")
    tally = Counter(kind for kind, _ in verdicts)
    print(f"{tally['right']} right, {tally['refused']} refused, {tally['wrong']} wrong")
    return bool(tally["wrong"]) or tally["right"] <= 0.9 * len(cases)


sys.exit(main(sys.argv[1:]))
