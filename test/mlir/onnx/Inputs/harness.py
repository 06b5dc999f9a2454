"""Runs hopt on a model and its inputs, as a user would."""

import functools
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)


class Refused(Exception):
    """hopt ended with exit status 1. The argument is what it said."""


def seeds(count):
    """Those of HOPT_SEEDS, or else the first `count`."""
    return range(*map(int, os.environ.get("HOPT_SEEDS", f"0..{count}").split("..")))


def storable(array):
    """NumPy's files have no bfloat16, which goes as its bits."""
    array = np.asarray(array)
    return array.view(np.uint16) if array.dtype.name == "bfloat16" else array


def hopt(*arguments):
    done = subprocess.run(
        ["hopt", *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode == 1 and "error:" in done.stderr:
        raise Refused(done.stderr)
    assert done.returncode == 0, f"exit status {done.returncode}: {done.stderr}"
    return done


@functools.cache
def listed_operators():
    rows = hopt("info", "--operators").stdout.splitlines()
    return {name for row in rows for name in re.findall(r"[A-Z]\w+", row.split("|")[2])}


def input_flags(folder, feed):
    flags = []
    for number, (name, array) in enumerate(feed.items()):
        np.save(Path(folder) / f"{number}.npy", storable(array))
        flags.append(f"--input={name}={folder}/{number}.npy")
    return flags


def run(model, feed, *flags):
    """The outputs by name. `model` is a path or a ModelProto."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, f"{folder}/model.onnx")
            model = f"{folder}/model.onnx"
        hopt(
            "run", model, *input_flags(folder, feed), "-o", f"{folder}/out.npz", *flags
        )
        with np.load(f"{folder}/out.npz") as outputs:
            return dict(outputs)


def peer(model, feed):
    """What onnxruntime gives, by name."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(
        zip((port.name for port in model.graph.output), session.run(None, feed))
    )


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (found[name].dtype, found[name].shape) == (wanted.dtype, wanted.shape), (
            name
        )
        error = np.abs(found[name] - wanted).max()
        assert error <= 1e-4 * np.abs(wanted).max() + 1e-6, f"{name} is off by {error}"


def agree(model, feed, *flags):
    assert_close(run(model, feed, *flags), peer(model, feed))
