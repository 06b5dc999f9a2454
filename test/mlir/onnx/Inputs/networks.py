"""Builds models, with random weights."""

import numpy as np
from onnx import helper, numpy_helper


class Builder:
    """`net.Relu(x)` adds a node and returns its output's name. Arrays become initializers."""

    def __init__(self, opset=17, seed=0, dtype=np.float32):
        self.dtype = np.dtype(dtype)
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights, self.feed = [], [], [], {}
        self.node_count = 0

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def floats(self, *shape, scale=1.0):
        return (scale * self.random.uniform(-1, 1, shape)).astype(self.dtype)

    def input(self, name, array, declared=None):
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(
            helper.make_tensor_value_info(name, element, declared or array.shape)
        )
        self.feed[name] = array
        return name

    def name(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand, self.dtype if isinstance(operand, float) else None)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def append(self, node):
        self.nodes.append(node)
        self.node_count += 1

    def graph(self, body, *examples):
        """What `body` adds, as a node's graph. Each example is an input's type and rank."""
        start = len(self.nodes)
        names = [f"in{self.node_count}.{at}" for at in range(len(examples))]
        self.node_count += 1
        results = [self.Identity(result) for result in body(*names)]
        nodes, self.nodes = self.nodes[start:], self.nodes[:start]
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), [None] * rank
            )
            for name, (dtype, rank) in zip(names, examples)
        ]
        outputs = map(helper.make_empty_tensor_value_info, results)
        return helper.make_graph(nodes, "inner", inputs, list(outputs))

    def __getattr__(self, operator):
        def add(*operands, outputs=1, **attributes):
            names = [f"{operator}{self.node_count}.{at}" for at in range(outputs)]
            inputs = [self.name(operand) for operand in operands]
            self.append(helper.make_node(operator, inputs, names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def conv(
        self, x, depth, filters, size, stride=1, group=1, bias=False, **attributes
    ):
        scale = (3 * group / (depth * size * size)) ** 0.5
        operands = [x, self.floats(filters, depth // group, size, size, scale=scale)]
        operands += [self.floats(filters)] * bias
        attributes = {"pads": [size // 2] * 4, "strides": [stride] * 2, **attributes}
        return self.Conv(*operands, group=group, **attributes)

    def batch_norm(self, x, channels):
        return self.BatchNormalization(
            x, *((self.floats(channels) + at).astype(self.dtype) for at in (0, 0, 0, 2))
        )

    def dense(self, x, depth, width):
        return self.Add(
            self.MatMul(x, self.floats(depth, width, scale=0.3)), self.floats(width)
        )

    def model(self, *outputs):
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, ports, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def cnn(batch=2):
    """Residual blocks, a depthwise one with a gate, and two branches that are joined."""
    net = Builder()
    x = net.input("image", net.floats(batch, 3, 23, 19), ["batch", 3, 23, 19])
    x = net.Relu(net.batch_norm(net.conv(x, 3, 16, 5, stride=2), 16))
    x = net.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)
    for _ in range(2):
        y = net.Relu(net.batch_norm(net.conv(x, 16, 16, 3, bias=True), 16))
        x = net.Relu(net.Add(x, net.batch_norm(net.conv(y, 16, 16, 3), 16)))
    x = net.Clip(net.conv(x, 16, 16, 3, group=16), 0.0, 6.0)
    x = net.Mul(x, net.Sigmoid(net.conv(net.GlobalAveragePool(x), 16, 16, 1)))
    features = net.Concat(net.conv(x, 16, 16, 1), net.conv(x, 16, 5, 3), axis=1)
    pooled = net.Flatten(net.GlobalAveragePool(features))
    scores = net.Softmax(net.Gemm(pooled, net.floats(10, 21), net.floats(10), transB=1))
    return net.model(scores, features), net.feed


def wide(count):
    """Splits, joins and sums of `count` pieces: along the first axis and others, even and ragged."""
    net = Builder()
    x = net.input("x", net.floats(count, 3, 2 * count))
    rows = net.Split(x, axis=0, outputs=count)
    stacked = net.Concat(*map(net.Exp, reversed(rows)), axis=0)
    sizes = [1, 3] * (count // 2)
    columns = net.Split(stacked, sizes, axis=2, outputs=count)
    pairs = net.Split(net.Concat(*reversed(columns), axis=2), axis=2, outputs=count)
    long_rows = net.Concat(*rows, axis=2)
    results = [
        stacked,
        columns[-1],
        net.Sum(*pairs),
        net.Max(*columns[::2], *columns[::2]),
    ]
    return net.model(*results, net.Concat(*pairs, axis=1), long_rows), net.feed


def transformer(opset=17):
    """Two layers, with shapes worked out by the graph, and a mask that pads the second row."""
    net, width, heads = Builder(opset), 48, 3
    ids = net.input("ids", net.random.integers(-50, 50, (2, 13)), ["batch", "length"])
    mask = net.input(
        "mask", np.array([[1] * 13, [1] * 6 + [0] * 7]), ["batch", "length"]
    )

    def norm(x):
        if opset >= 17:
            return net.LayerNormalization(x, net.floats(width), net.floats(width))
        centred = net.Sub(x, net.ReduceMean(x, axes=[-1]))
        deviation = net.Sqrt(
            net.Add(net.ReduceMean(net.Pow(centred, 2.0), axes=[-1]), 1e-5)
        )
        return net.Add(
            net.Mul(net.Div(centred, deviation), net.floats(width)), net.floats(width)
        )

    def shaped(x, *rest):
        return net.Reshape(x, net.Concat(net.Shape(ids), np.array(rest), axis=0))

    positions = net.Range(0, net.Gather(net.Shape(ids), 1), 1)
    embedded = (net.Gather(net.floats(50, width), index) for index in (ids, positions))
    x = norm(net.Add(*embedded))
    penalty = net.Mul(
        net.Sub(1.0, net.Cast(net.Reshape(mask, [0, 1, 1, -1]), to=1)), -3e38
    )
    for _ in range(2):
        q, k, v = (
            net.Transpose(shaped(net.dense(x, width, width), heads, -1), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        attention = net.Softmax(
            net.Add(net.Div(net.MatMul(q, k), 4.0), penalty), axis=3
        )
        mixed = shaped(
            net.Transpose(net.MatMul(attention, v), perm=[0, 2, 1, 3]), width
        )
        x = norm(net.Add(x, net.dense(mixed, width, width)))
        y = net.dense(x, width, 80)
        y = net.Mul(net.Mul(y, net.Add(net.Erf(net.Div(y, 2**0.5)), 1.0)), 0.5)
        x = norm(net.Add(x, net.dense(y, 80, width)))
    return net.model(x), net.feed


def decoder(opset):
    """Two layers of causal attention, which take and return their keys and values."""
    net = Builder(opset)
    x, presents = net.input("x", net.floats(2, 3, 16), ["batch", "length", 16]), []
    for layer in range(2):
        pasts = [
            net.input(f"{it}{layer}", net.floats(2, 2, 4, 8), ["batch", 2, "past", 8])
            for it in ("keys", "values")
        ]
        q, k, v = (
            net.Transpose(
                net.Reshape(net.dense(x, 16, 16), [0, 0, 2, 8]), perm=[0, 2, 1, 3]
            )
            for _ in "qkv"
        )
        if opset >= 23:
            y, k, v = net.Attention(q, k, v, "", *pasts, is_causal=1, outputs=3)
        else:
            k, v = (net.Concat(*pair, axis=2) for pair in zip(pasts, (k, v)))
            first, end = (net.Gather(net.Shape(it), 2) for it in (pasts[0], k))
            is_seen = net.LessOrEqual(
                net.Range(0, end, 1), net.Unsqueeze(net.Range(first, end, 1), [1])
            )
            scores = net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2]))
            y = net.MatMul(net.Softmax(net.Where(is_seen, scores, -3e38)), v)
        x = net.Add(x, net.Reshape(net.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, 16]))
        presents += [k, v]
    return net.model(x, *presents), net.feed
