"""Runs hopt on a model and its inputs, as a user would."""

import functools
import multiprocessing
import os
import pickle
import re
import subprocess
import tempfile
import traceback
from collections import deque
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


@functools.lru_cache(1)
def session_of(model_bytes):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model_bytes, options)


def peer(model, feed):
    """What onnxruntime gives, by name."""
    results = session_of(model.SerializeToString()).run(None, feed)
    return dict(zip((port.name for port in model.graph.output), results))


def peer_or_none(model, feed):
    """`None` if onnxruntime refuses, or crashes, as it may on a size of 0."""
    try:
        session_of(model.SerializeToString())
        if all(x.size for x in feed.values()):
            return peer(model, feed)
    except Exception:
        return None
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            with open(writer, "wb") as answer:
                pickle.dump(peer(model, feed), answer)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as answer:
        data = answer.read()
    os.waitpid(child, 0)
    return pickle.loads(data) if data else None


def assert_near(found, expected, where=""):
    """As `assert_close`, for arrays of any type, with no cells or with NaNs."""
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        own, title = found[name], f"{name} {where}"
        types = [f"{x.dtype}{list(x.shape)}" for x in (own, wanted)]
        assert types[0] == types[1], f"{title} is {types[0]}, not {types[1]}"
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(own, wanted, title)
            continue
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        slack = 4e-3 if wanted.itemsize == 2 else 1e-4
        np.testing.assert_allclose(own, wanted, 0, slack * scale + 2e-6, err_msg=title)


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


def in_children(check, cases):
    """Yields each case with what `check` says of it, or with how that ended its process."""
    forks, running = multiprocessing.get_context("fork"), deque()

    def work(case, answer):
        try:
            answer.send(check(case))
        except (AssertionError, Refused) as fault:
            answer.send(f"wrong: {str(fault)[:2000]}")
        except Exception:
            answer.send(f"wrong: {traceback.format_exc()}")

    def finish():
        case, child, answer = running.popleft()
        child.join()
        return (
            case,
            f"wrong: exit {child.exitcode}" if child.exitcode else answer.recv(),
        )

    for case in cases:
        reader, writer = forks.Pipe(duplex=False)
        running.append((case, forks.Process(target=work, args=(case, writer)), reader))
        running[-1][1].start()
        if len(running) == 2:
            yield finish()
    while running:
        yield finish()
