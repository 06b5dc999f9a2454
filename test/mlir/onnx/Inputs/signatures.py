"""Holds hopt's declaration of each operator against ONNX's own schemas, at every opset.

One model for each opset has a node for every attribute and count of inputs, right and wrong.
"""

import re
from collections import defaultdict

import numpy as np
import onnx
from harness import Refused, listed_operators, run
from onnx import AttributeProto, defs, helper

LAST_OPSET = min(29, defs.onnx_opset_version())
HISTORY = defaultdict(list)
for each in sorted(defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
    if each.name in listed_operators() and not each.domain:
        HISTORY[each.name].append(each)

LENIENT = {("Loop", 2), ("Resize", 3)}
TOO_EARLY = r"it is supported from opset \d+ on"
UNDECLARED = r"it has no (attribute|input|output) |is required at|attribute '\w+' must"


def valid_nodes(schema):
    """With the fewest inputs and attributes, and with the most."""
    required = [each for each in schema.attributes.values() if each.required]
    yield schema.min_input, max(schema.min_output, 1), required
    yield (
        min(schema.max_input, 9),
        min(schema.max_output, 9),
        [*schema.attributes.values()],
    )


def cases(operator, schema):
    """The counts of inputs and outputs, the attributes' types, and what hopt must say."""
    for inputs, outputs, attributes in valid_nodes(schema):
        types = {each.name: int(each.type) for each in attributes}
        yield inputs, outputs, types, None
    if schema.max_input < 9:
        yield inputs + 1, outputs, types, f"it has no input {inputs} "
    if schema.max_output < 9:
        yield inputs, outputs + 1, types, f"it has no output {outputs} "
    # An input that can be left empty may as well be missing.
    if schema.min_input > 0 and (operator, schema.min_input) not in LENIENT:
        yield schema.min_input - 1, outputs, types, "its input .* is required"
    ever = {name for old in HISTORY[operator] for name in old.attributes}
    for name in sorted({"made_up", *ever} - {*types}):
        extra = {**types, name: AttributeProto.INT}
        yield inputs, outputs, extra, f"it has no attribute '{name}'"
    for name, right in types.items():
        wrong = AttributeProto.FLOAT + (right == AttributeProto.FLOAT)
        yield inputs, outputs, {**types, name: wrong}, f"its attribute '{name}' must be"
        if schema.attributes[name].required:
            rest = {other: types[other] for other in types if other != name}
            yield inputs, outputs, rest, f"its attribute '{name}' is required"


def complaints(nodes, opset):
    """What hopt says of each node that it refuses, by the node's name."""
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
    ports = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
    graph = helper.make_graph(nodes, "net", [x], ports)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    try:
        run(model, {"x": np.ones(1, np.float32)})
    except Refused as refusal:
        lines = re.findall(r"^  (.*) \(in '(.*)'\)$", str(refusal), re.MULTILINE)
        return {name: reason for reason, names in lines for name in names.split("', '")}
    raise AssertionError("nothing is refused")


def check(opset):
    nodes, expected = [], []
    for operator, history in HISTORY.items():
        known = [each for each in history if each.since_version <= opset]
        # onnxruntime has this one at every opset.
        is_early = not known and operator != "LayerNormalization"
        # Its first form had a batch, and is refused.
        is_early |= operator == "Scan" and opset == 8
        for inputs, outputs, types, pattern in cases(
            operator, (known or history[:1])[-1]
        ):
            name = f"{operator}{len(nodes)}"
            results = [f"{name}.{at}" for at in range(outputs)]
            nodes.append(helper.make_node(operator, ["x"] * inputs, results, name))
            for attribute, number in types.items():
                nodes[-1].attribute.add(name=attribute, type=number)
            expected.append(TOO_EARLY if is_early else pattern)
    said = complaints(nodes, opset)
    for node, pattern in zip(nodes, expected):
        reason = said.get(node.name, "")
        if opset < 7 and re.search(TOO_EARLY, reason):
            continue
        found = re.search(pattern or f"{UNDECLARED}|{TOO_EARLY}", reason)
        if bool(found) != bool(pattern):
            yield f"{node.op_type} at opset {opset}: '{reason}', not {pattern}"


faults = [fault for opset in range(1, LAST_OPSET + 1) for fault in check(opset)]
assert not faults, "\n".join(faults)
