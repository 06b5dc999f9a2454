"""Runs those of ONNX's own tests whose operators hopt lists, and counts the verdicts.

    node_tests.py FOLDER...    the tests that are installed there
    node_tests.py              those that the onnx package generates, for its own opset

Each runs with --verify, so they test its reference too. It fails if one is wrong, or if those that
are refused are not exactly the ones listed here.
"""

import sys
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from harness import Refused, listed_operators, peer, run, storable
from onnx import TensorProto, numpy_helper

# Here ONNX counts cells past the padding. onnxruntime does not, and hopt goes with that.
DISPUTED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
}
FLOATS = ("float16", "float32", "float64")
# What hopt's manual lists as not supported, by the reason that it gives.
UNSUPPORTED = {
    "it is supported for integers only": {
        *(f"test_mod_mixed_sign_{each}" for each in FLOATS),
        *(f"test_mod_{each}_mixed_sign_fmod_0" for each in FLOATS),
        *(f"test_mod_float_edge_cases_fmod_0_{each}" for each in FLOATS),
    },
    "it is not supported for u64": {"test_div_uint64", "test_mod_uint64"},
}
# Among the installed tests, these feed an array that does not have the declared shape.
MALFORMED = {
    "the input 'like' must have the shape": {
        f"test_castlike_{types}{form}"
        for types in ("BFLOAT16_to_FLOAT", "FLOAT_to_BFLOAT16")
        for form in ("", "_expanded")
    }
}


def counts(name, model):
    """Tests of strings, sequences and training do not, nor those of types that .npy lacks."""
    ports = [*model.graph.input, *model.graph.output]
    elements = {port.type.tensor_type.elem_type for port in ports}
    return (
        all(
            node.op_type in listed_operators() and not node.domain
            for node in model.graph.node
        )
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


def verdict(case, refusals):
    name, model, inputs, outputs = case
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


def main(folders):
    cases = (
        [case for folder in folders for case in installed(folder)]
        if folders
        else generated()
    )
    assert len(cases) >= 400, f"only {len(cases)} tests are found"
    refusals = {**UNSUPPORTED, **MALFORMED} if folders else UNSUPPORTED
    with ThreadPoolExecutor(2) as pool:
        verdicts = list(pool.map(lambda case: verdict(case, refusals), cases))
    print(*(f"{kind} {reason}" for kind, reason in verdicts if reason), sep="\n")
    tally = Counter(kind for kind, _ in verdicts)
    print(f"{tally['right']} right, {tally['refused']} refused, {tally['wrong']} wrong")
    return bool(tally["wrong"])


sys.exit(main(sys.argv[1:]))
