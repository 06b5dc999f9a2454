"""Runs ONNX's own tests, and counts the verdicts.

    node_tests.py FOLDER...    the tests that are installed there
    node_tests.py              those that the onnx package generates, for its own opset

Each runs with --verify, so they test its reference too. It fails if one is wrong, or if those that
are refused are not exactly the ones listed here. HOPT_ONLY, a pattern, chooses tests by name.
"""

import os
import re
import sys
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from harness import Refused, listed_operators, peer, run, storable
from onnx import TensorProto, numpy_helper

# hopt goes with onnxruntime on these.
DISPUTED = {
    # ONNX counts cells past the padding.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # ONNX aligns the corners of a result whose size is not yet rounded down.
    "test_resize_downsample_scales_linear_align_corners",
    "test_resize_downsample_scales_cubic_align_corners",
}
# Of the installed tests that count, with or without an operator that hopt lacks.
LEAST_SHARE = 0.85
NOT_INFERENCE = re.compile(
    "Adagrad|Adam|Momentum|Gradient|.*Loss|Bernoulli|Multinomial|Random.*"
)
# What hopt's manual lists as not supported, by the reason that it gives.
UNSUPPORTED = {
    "it is not supported for u64": {"test_div_uint64", "test_mod_uint64"},
    "it is supported from opset 9 on": {"test_scan_sum"},
}
# Among the installed tests, these feed an array that does not have the declared shape.
MALFORMED = {
    "the input 'like' must have the shape": {
        f"test_castlike_{types}{form}"
        for types in ("BFLOAT16_to_FLOAT", "FLOAT_to_BFLOAT16")
        for form in ("", "_expanded")
    }
}


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def counts(name, model):
    """Tests of strings, sequences, training, losses and random numbers do not, nor those of
    types that .npy lacks."""
    ports = [*model.graph.input, *model.graph.output]
    elements = {port.type.tensor_type.elem_type for port in ports}
    return (
        not any(NOT_INFERENCE.fullmatch(node.op_type) for node in nodes(model.graph))
        and not elements & {TensorProto.UNDEFINED, TensorProto.STRING}
        and max(elements) <= TensorProto.BFLOAT16
        and not re.search("training|^test_(sce|nllloss)_", name)
    )


def is_listed(model):
    return all(
        node.op_type in listed_operators() and not node.domain
        for node in nodes(model.graph)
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


def verdict(case, refusals):
    name, model, inputs, outputs = case
    if not is_listed(model):
        return "unlisted", ""
    reason = next((each for each in refusals if name in refusals[each]), None)
    try:
        feed = dict(zip(fed(model), map(array, inputs)))
        found = run(model, feed, "--no-cache", "--verify")
        if name in DISPUTED:
            outputs = peer(model, feed).values()
        for port, expected in zip(model.graph.output, outputs, strict=True):
            compare(found[port.name], array(expected), port.type.tensor_type.elem_type)
    except Refused as refusal:
        is_expected = reason and reason in str(refusal)
        return ("refused", "") if is_expected else ("wrong", f"{name}: {refusal}")
    except AssertionError as fault:
        return "wrong", f"{name}: {fault}"
    return ("wrong", f"{name} is listed as refused") if reason else ("right", "")


def all_cases(folders):
    cases = [case for folder in folders for case in installed(folder)] or generated()
    assert len(cases) >= 700, f"only {len(cases)} tests are found"
    return [c for c in cases if re.search(os.environ.get("HOPT_ONLY", ""), c[0])]


def main(folders):
    cases = all_cases(folders)
    refusals = {**UNSUPPORTED, **MALFORMED} if folders else UNSUPPORTED
    tally = Counter()
    with ThreadPoolExecutor(2) as pool:
        for kind, reason in pool.map(lambda case: verdict(case, refusals), cases):
            tally[kind] += 1
            if reason:
                print(kind, reason, flush=True)
    share = tally["right"] / len(cases)
    print(
        f"of {len(cases)}: {tally['right']} right ({share:.1%}), {tally['wrong']} wrong,",
        f"{tally['refused']} refused, {tally['unlisted']} of operators that hopt lacks",
    )
    return bool(tally["wrong"] or folders and share < LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
