"""Arrays, models and processes for the tests."""

import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx.parser

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
BIN = Path(sys.executable).parent
MASKED_SUM = (EXAMPLES / "masked_sum.onnxtxt").read_text()


def whole(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums of products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def scattered(array, random):
    """A view of the same cells, with its axes in any order, spread out and reversed at random."""
    order = random.permutation(array.ndim)
    steps = random.choice([1, 1, 2, -1], array.ndim)
    room = [
        2 * array.shape[axis] + 1 if random.random() < 0.5 else None for axis in order
    ]
    room = [
        own or abs(step) * array.shape[axis]
        for own, step, axis in zip(room, steps, order)
    ]
    view = np.full(room, 77, array.dtype)[
        (*(slice(None, None, step) for step in steps), ...)
    ]
    view = view[(*(slice(array.shape[axis]) for axis in order), ...)].transpose(
        np.argsort(order)
    )
    view[...] = array
    return view


class Producer:
    """An array that has nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def model(text, opset=18):
    header = (
        "" if text.startswith("<") else f'<ir_version: 8, opset_import: ["": {opset}]>'
    )
    return onnx.parser.parse_model(header + text).SerializeToString()


def write_decoder(path):
    """A tiny one, with the ports of distilgpt2."""
    runpy.run_path(ROOT / "test/mlir/onnx/Inputs/generate.py")["write"](str(path))
    return path


def python(program, *arguments, **options):
    """What a program prints in an interpreter of its own, which must end well and say nothing else."""
    command = [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]
    ended = subprocess.run(
        command, capture_output=True, text=True, timeout=600, **options
    )
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


def command(name, *arguments, **options):
    words = [BIN / name, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=600, **options)
