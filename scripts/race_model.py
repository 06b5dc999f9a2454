"""Builds an ONNX model with hopt, checks it against onnxruntime, and races the two on one thread.

    race_model.py model.onnx --size batch=1 --size sequence=128 [--variant='--log model.jsonl']...

Each variant is a list of flags for hopt build. A symbolic size that is not given is 1.
"""

import argparse
import ctypes
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

Arrays = list[np.ndarray[Any, Any]]
TOLERANCE = 1e-3
RANDOM = np.random.default_rng(1)


def make_input(port: Any, sizes: dict[str, int]) -> np.ndarray[Any, Any]:
    """Random floats or tokens. In a mask, each row has more padding than the one before."""
    shape = [
        size if isinstance(size, int) else sizes.get(size, 1) for size in port.shape
    ]
    if port.type == "tensor(float)":
        return RANDOM.uniform(-1, 1, shape).astype(np.float32)
    if "mask" in port.name:
        lengths = shape[1] // np.arange(1, shape[0] + 1)
        return (np.arange(shape[1]) < lengths[:, None]).astype(np.int64)
    return RANDOM.integers(0, 2 if "type" in port.name else 1000, shape)


def build(
    arguments: list[str], inputs: Arrays, expected: Arrays
) -> Callable[[], object]:
    """Returns a call of the library, once that has given the expected outputs."""
    with tempfile.TemporaryDirectory() as folder:
        library, started = Path(folder) / "libmodel.so", time.perf_counter()
        command = [
            "hopt",
            "build",
            *arguments,
            "--no-cache",
            "--name=model",
            f"-o{library}",
        ]
        subprocess.run(command, check=True)
        seconds, function = (
            time.perf_counter() - started,
            ctypes.CDLL(str(library)).model,
        )
    outputs = [np.empty_like(array) for array in expected]
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in inputs + outputs]
    status = function(*pointers)
    error = np.max(
        [abs(own - its).max() / abs(its).max() for own, its in zip(outputs, expected)]
    )
    print(
        f"built in {seconds:.1f} s; the largest error is {error:.1e} of the largest value"
    )
    if status or not error <= TOLERANCE:
        raise SystemExit("error: the outputs differ")
    return lambda: function(*pointers)


def race(calls: list[Callable[[], object]], rounds: int) -> np.ndarray[Any, Any]:
    """Seconds, by contender and round. A first call warms the caches."""
    seconds = np.empty((len(calls), rounds))
    for number in range(rounds):
        for at in RANDOM.permutation(len(calls)):
            calls[at]()
            started = time.perf_counter()
            for _ in range(3):
                calls[at]()
            seconds[at, number] = (time.perf_counter() - started) / 3
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model")
    parser.add_argument("--size", action="append", default=[], metavar="NAME=N")
    parser.add_argument("--variant", action="append", default=[""], metavar="FLAGS")
    parser.add_argument("--rounds", type=int, default=31)
    flags = parser.parse_args()
    sizes = {name: int(size) for name, size in (each.split("=") for each in flags.size)}

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(flags.model, options)
    feed = {port.name: make_input(port, sizes) for port in session.get_inputs()}
    shapes = [
        f"--shape={name}={'x'.join(map(str, array.shape))}"
        for name, array in feed.items()
    ]
    inputs, expected = list(feed.values()), session.run(None, feed)
    calls = [
        build([flags.model, *shapes, *shlex.split(variant)], inputs, expected)
        for variant in flags.variant
    ]
    *own, peer = race([*calls, lambda: session.run(None, feed)], flags.rounds)
    print(f"onnxruntime {onnxruntime.__version__}: {1e3 * np.median(peer):.2f} ms")
    for variant, seconds in zip(flags.variant, own):
        low, ratio, high = np.percentile(peer / seconds, [25, 50, 75])
        speed = f"{ratio:.3f} ({low:.3f}-{high:.3f}) of its speed"
        print(f"hopt {variant}: {1e3 * np.median(seconds):.2f} ms, {speed}")


if __name__ == "__main__":
    main()
