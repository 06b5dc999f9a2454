"""Attention as exporters write it, from one library, across the edges of its blocks."""

import numpy as np
from harness import assert_near, peer
from library import Library, tensors
from networks import Builder

HEADS, DEPTH = 2, 20
# Rows and keys. Few rows have a kernel of their own, and the last sizes take several blocks.
SIZES = [(5, 0), (0, 5), (1, 0), (1, 1), (3, 700), (4, 17), (401, 1100)]


def model_of(clears_nan):
    net = Builder()
    q, k, v = (
        net.input(name, net.floats(1, 2, HEADS, DEPTH), [1, length, HEADS, DEPTH])
        for name, length in [("q", "rows"), ("k", "keys"), ("v", "keys")]
    )
    mask = net.input("mask", net.floats(2, 2), ["rows", "keys"])
    q, v = (net.Transpose(x, perm=[0, 2, 1, 3]) for x in (q, v))
    scores = net.MatMul(net.Mul(q, 3.0), net.Transpose(k, perm=[0, 2, 3, 1]))
    weights = net.Softmax(net.Add(scores, mask))
    if clears_nan:
        weights = net.Where(net.IsNaN(weights), 0.0, weights)
    return net.model(net.Transpose(net.MatMul(weights, v), perm=[0, 2, 1, 3]))


for clears_nan, threads in [(False, 1), (True, 2)]:
    model, random = model_of(clears_nan), Builder()
    library = Library(model, f"--threads={threads}")
    assert " 1 kernel," in library.said, library.said
    for rows, keys in SIZES:
        # Padding on the left, which with the guard may hide all of a row.
        hidden = np.linspace(0, keys - (not clears_nan), rows).astype(int)
        mask = np.where(np.arange(keys) < hidden[:, None], -np.inf, 0)
        lengths = {"q": rows, "k": keys, "v": keys}
        feed = {name: random.floats(1, n, HEADS, DEPTH) for name, n in lengths.items()}
        feed["mask"] = mask.astype(np.float32)
        assert_near(library.run(feed), peer(model, feed), f"at {rows}, {keys}")

# PyTorch's is_causal, before there was an operator for it. Its mask takes no memory.
net = Builder()
x = net.input("x", net.floats(2, DEPTH), ["n", DEPTH])
length = net.Shape(x, end=1)
seen = net.Trilu(net.Expand(1.0, net.Concat(length, length, axis=0)), upper=0)
mask = net.Where(net.Equal(seen, 0.0), -np.inf, 0.0)
weights = net.Softmax(net.Add(net.MatMul(x, net.Transpose(x)), mask))
model = net.model(net.MatMul(weights, x))
library = Library(model)
for rows in [1, 3, 37, 1100]:
    feed = {"x": net.floats(rows, DEPTH)}
    assert_near(library.run(feed), peer(model, feed), f"at {rows}")
assert library.shapes(tensors(library.arrays(feed)))[1] < 1 << 20
