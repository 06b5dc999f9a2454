"""ONNX's node tests with every axis of their inputs left open, each built once.

    symbolic_nodes.py STEP [FOLDER]    every STEP-th of the tests that node_tests.py runs

A library has to be right at the test's own shapes. At others it has to agree with onnxruntime
wherever both give a result. HOPT_SHOW=1 prints what only onnxruntime takes.
"""

import os
import re
import sys
import zlib
from collections import Counter

import node_tests
import numpy as np
import onnx
from harness import Refused, assert_near, in_children, peer_or_none
from library import Failed, Library, tensors
from node_tests import array, compare
from onnx import numpy_helper

# onnxruntime's mean of no cells is 0, and its MVN of one cell has no epsilon. A symbolic size of 0
# in a Reshape copies nothing in hopt.
DIFFER_IF_TINY = "reduce_mean|mvn|layer_normalization.*expanded"
LEFT_OUT = set().union(
    node_tests.DISPUTED,
    *node_tests.UNSUPPORTED.values(),
    *node_tests.MALFORMED.values(),
)


def opened(original, feed, constants, fixed):
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    del graph.value_info[:]
    for port in graph.output:
        port.type.tensor_type.ClearField("shape")
    for port in graph.input:
        for at, axis in enumerate(port.type.tensor_type.shape.dim):
            if port.name not in constants and (port.name, at) not in fixed:
                axis.Clear()
    graph.initializer.extend(numpy_helper.from_array(feed[x], x) for x in constants)
    model.ir_version = max(model.ir_version, 4)
    return model


def build(original, feed):
    """An input that decides a shape becomes a constant. If a size has to be fixed, those of the
    later inputs are, and then all but the first axis. Only elementwise operators stretch an open
    axis of 1, so for others those are fixed."""
    axes = [(name, at) for name, x in feed.items() for at in range(x.ndim)]
    later = [each for each in axes if each[0] != axes[0][0]]
    choices, constants = [[], later, axes[1:], axes], []
    ones = [(name, at) for name, at in axes if feed[name].shape[at] == 1]
    while True:
        model = opened(original, feed, constants, choices[0])
        try:
            library = Library(model, "--no-cache")
            library.shapes(tensors(library.arrays(feed)))
            return model, library, constants, choices[0]
        except Failed:
            if {*ones} <= {*choices[0]}:
                raise
            choices = [each + ones for each in choices]
        except Refused as refusal:
            if deciding := re.search("the input '(.*?)' decides", str(refusal)):
                constants.append(deciding[1])
            elif re.search("--dim|must be fixed|fixed step", str(refusal)):
                choices.pop(0)
            else:
                raise


def variants(feed, fixed, random):
    """The same cells in other shapes. Axes that were equal mostly stay so."""
    sizes = sorted({size for x in feed.values() for size in x.shape})
    for pool in [[0], [1], [1], [2, 3], [5, 17], [4, 9, 33]]:
        new = {size: size for size in sizes}
        for size in random.permutation(sizes)[: random.integers(1, 3)]:
            new[size] = random.choice(pool)
        for stray in (0, 0.3)[: 1 + (pool != [0])]:
            shapes = {
                name: [
                    size
                    if (name, at) in fixed or random.random() < stray
                    else new[size]
                    for at, size in enumerate(x.shape)
                ]
                for name, x in feed.items()
            }
            if all(np.prod(shape) < 1e5 for shape in shapes.values()):
                yield {name: np.resize(feed[name], shapes[name]) for name in feed}


def check(case):
    name, original, inputs, outputs = case
    feed = dict(zip(node_tests.fed(original), map(array, inputs)))
    model, library, constants, fixed = build(original, feed)
    feed = {name: x for name, x in feed.items() if name not in constants}
    elements = [port.type.tensor_type.elem_type for port in model.graph.output]
    for each in zip(library.run(feed).values(), map(array, outputs), elements):
        compare(*each)
    declined, random = set(), np.random.default_rng(zlib.crc32(name.encode()))
    for other in variants(feed, fixed, random):
        shapes = [x.shape for x in other.values()]
        try:
            found = library.run(other)
        except Failed as status:
            if os.environ.get("HOPT_SHOW") and peer_or_none(model, other):
                declined.add(f"\n  {shapes}: {status}")
            continue
        if re.search(DIFFER_IF_TINY, name) and min(x.size for x in other.values()) < 2:
            continue
        if expected := peer_or_none(model, other):
            assert_near(found, expected, f"at {shapes}")
    return ("partly open" if fixed else "open") + (
        ":" + "".join(sorted(declined)[:2])
    ) * bool(declined)


def main(step, *folders):
    cases = [
        case
        for case in node_tests.all_cases(folders)
        if node_tests.is_listed(case[1]) and case[0] not in LEFT_OUT
    ]
    tally = Counter()
    for case, verdict in in_children(check, cases[:: int(step)]):
        tally[verdict.split(":")[0]] += 1
        if ":" in verdict:
            print(case[0], verdict, flush=True)
    print(dict(tally))
    return bool(tally["wrong"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
