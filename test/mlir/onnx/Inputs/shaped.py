"""Random models whose sizes are open, each built once and called at several shapes."""

import os
from collections import Counter

import numpy as np
import onnx
from harness import assert_near, in_children, peer_or_none, run
from library import Failed, Library
from networks import Builder

CALLS = 8


class Size(int):
    """A size that the model declares by a name."""

    def __new__(cls, value, name):
        size = super().__new__(cls, value)
        size.label = name
        return size


class Shaped(Builder):
    """A seed gives one model. `call` changes only its open sizes and the cells of its inputs."""

    def __init__(self, seed, call):
        super().__init__(opset=21, seed=seed)
        self.cells, self.call = np.random.default_rng([seed, call]), call
        self.size_count = 0

    def size(self, least=0, most=40):
        """Mostly an open one. The first call has none that is small."""
        if self.random.random() < 0.2:
            return int(np.clip(self.pick(1, 2, 3, 8), least, most))
        pool = [3, 4, 5, 7] if self.call == 0 else [0, 1, 1, 2, 3, 5, 8, 9, 17, 33]
        self.size_count += 1
        return Size(
            np.clip(self.cells.choice(pool), least, most), f"n{self.size_count}"
        )

    def derived(self, value, *sources):
        """A size that follows from others, under a name of its own."""
        self.size_count += 1
        is_open = any(isinstance(source, Size) for source in sources)
        return Size(value, f"n{self.size_count}") if is_open else int(value)

    def sizes(self, count, least=0, most=9):
        return [self.size(least, most) for _ in range(count)]

    def numbers(self, count, least, most):
        return self.random.integers(least, most + 1, count).tolist()

    def fed(self, array, shape=()):
        declared = [getattr(size, "label", size) for size in shape]
        return self.input(f"x{len(self.inputs)}", np.asarray(array), declared)

    def real(self, *shape, scale=1.0):
        cells = self.cells.uniform(-scale, scale, shape)
        return self.fed(np.asarray(cells, np.float32), shape)

    def whole(self, low, high, *shape, dtype=np.int64):
        """From `low` up to `high`, without that."""
        cells = self.cells.integers(low, np.maximum(high, np.add(low, 1)), shape)
        return self.fed(np.asarray(cells).astype(dtype), shape)

    def maybe(self, **attributes):
        return {name: it for name, it in attributes.items() if self.pick(True, False)}


def check(generator, kinds, seed):
    """Every third model is run at fixed sizes instead, under --verify."""

    def generate(call):
        net = generator(seed, call)
        outputs = getattr(net, kinds[seed % len(kinds)])()
        return net.model(*([outputs] if isinstance(outputs, str) else outputs)), net

    model, net = generate(0)
    if folder := os.environ.get("HOPT_KEEP"):
        onnx.save(model, f"{folder}/{seed}.onnx")
        np.savez(f"{folder}/{seed}.npz", **net.feed)
    expected = peer_or_none(model, net.feed)
    if not expected:
        return "unjudged"
    flags = ["--no-cache", f"--threads={net.pick(1, 1, 2)}"]
    if seed // len(kinds) % 3 == 2:
        assert_near(run(model, net.feed, *flags, "--verify"), expected)
        return "right"
    library = Library(model, *flags)
    for call in range(CALLS):
        feed = generate(call)[1].feed
        shapes = [x.shape for x in feed.values()]
        expected = peer_or_none(model, feed)
        try:
            found = library.run(feed)
        except Failed as status:
            # Some operators need cells, where onnxruntime makes a result up.
            is_empty = any(0 in shape for shape in shapes)
            assert is_empty or not expected, f"at {shapes}: {status}"
            continue
        if expected:
            assert_near(found, expected, f"at {shapes}")
    return "right"


def main(generator, kinds, seeds):
    """HOPT_ONLY chooses a kind, and HOPT_KEEP a folder for the models."""
    wanted = os.environ.get("HOPT_ONLY", ",".join(kinds)).split(",")
    seeds = [seed for seed in seeds if kinds[seed % len(kinds)] in wanted]
    tally = Counter()
    for seed, verdict in in_children(lambda it: check(generator, kinds, it), seeds):
        tally[verdict.split(":")[0]] += 1
        if verdict != "right":
            print(f"seed {seed}, {kinds[seed % len(kinds)]}: {verdict}", flush=True)
    print(dict(tally))
    return bool(tally["wrong"]) or tally["unjudged"] > len(seeds) / 4
