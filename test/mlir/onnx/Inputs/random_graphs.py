"""Random graphs, with shared values and several outputs, against onnxruntime.

HOPT_SEEDS, such as 100..200, chooses the graphs.
"""

import os
from concurrent.futures import ThreadPoolExecutor

from harness import agree, peer
from networks import Builder


def grow(net, x, shape, values):
    """One more value of rank 4, from `x`."""

    def pick(*choices):
        return choices[net.random.integers(len(choices))]

    channels, side, axis = shape[1], min(shape[2:]), pick(1, 1, 2, 3)
    alike = pick(*(name for name, other in values.items() if other == shape))
    size = pick(*(size for size in (1, 2, 3, 3) if size <= side))
    window = {
        "kernel_shape": [size] * 2,
        "strides": [pick(1, 2)] * 2,
        "pads": [size // 2] * 4,
    }
    group = pick(1, 1, 1, channels, 2 - channels % 2)
    filters = pick(1, 2) * channels if group > 1 else pick(5, 8, 16, 32, 32)
    part = [1, *(pick(1, extent) for extent in shape[1:])]

    def conv():
        return net.conv(
            x, channels, filters, size, pick(1, 1, 2), group, pick(True, False)
        )

    return pick(
        conv,
        conv,
        lambda: net.batch_norm(conv(), filters),
        lambda: net.batch_norm(x, channels),
        lambda: getattr(
            net, pick("Relu", "Sigmoid", "Tanh", "Erf", "LeakyRelu", "Neg")
        )(x),
        lambda: getattr(net, pick("Add", "Mul", "Sub", "Max"))(x, alike),
        lambda: getattr(net, pick("Add", "Mul", "Min"))(x, net.floats(*part)),
        lambda: net.Where(net.Less(x, 0.1), alike, net.floats(*part)),
        lambda: net.MaxPool(x, **window),
        lambda: net.AveragePool(x, count_include_pad=pick(0, 1), **window),
        lambda: net.Mul(x, net.GlobalAveragePool(x)),
        lambda: getattr(net, pick("ReduceMean", "ReduceMax"))(x, axes=[axis]),
        lambda: net.Softmax(x, axis=axis),
        lambda: net.LayerNormalization(
            x, net.floats(*shape[axis:]), axis=axis, epsilon=0.1
        ),
        lambda: net.Concat(x, alike, axis=axis),
        lambda: net.Slice(x, [shape[axis] // 2], [999], [axis], [pick(1, 2)]),
        lambda: net.Slice(x, [-1], [-999], [axis], [pick(-1, -2)]),
        lambda: pick(*net.Split(net.Concat(x, alike, axis=axis), axis=axis, outputs=2)),
        lambda: net.Pad(x, [0, 0, 1, 0, 0, 0, 0, 2], mode=pick("constant", "edge")),
        lambda: net.Transpose(x, perm=[0, *net.random.permutation([1, 2, 3]).tolist()]),
        lambda: net.Reshape(x, [0, 0, shape[3], -1]),
        lambda: net.Gather(
            x, net.random.integers(-1, shape[axis], pick(1, 8)), axis=axis
        ),
        lambda: net.dense(x, shape[3], pick(1, 7, 16)),
        lambda: net.MatMul(
            net.Tanh(x), net.Transpose(net.Tanh(alike), perm=[0, 1, 3, 2])
        ),
    )()


def check(seed):
    net = Builder(seed=seed)
    shape = tuple(
        int(net.random.choice(each))
        for each in ([1, 2], [3, 16, 32], [5, 14], [1, 7, 12])
    )
    values = {net.input("x", net.floats(*shape)): shape}
    for _ in range(net.random.integers(3, 12)):
        x = list(values)[-min(len(values), net.random.geometric(0.7))]
        y = grow(net, x, values[x], values)
        values[y] = peer(net.model(y), net.feed)[y].shape
    outputs = [name for name in list(values)[1:-1] if net.random.random() < 0.15]
    cpu = ["--cpu=x86-64"] * (seed % 5 == 0 and os.uname().machine == "x86_64")
    try:
        agree(
            net.model(y, *outputs),
            net.feed,
            "--no-cache",
            f"--threads={1 + seed % 2}",
            *cpu,
        )
    except Exception as fault:
        return f"seed {seed}: {fault}"


seeds = range(*map(int, os.environ.get("HOPT_SEEDS", "0..40").split("..")))
with ThreadPoolExecutor(2) as pool:
    faults = [fault for fault in pool.map(check, seeds) if fault]
assert not faults, "\n".join(faults)
