"""Builds an ONNX model with hopt, and races it against onnxruntime and OpenVINO in f32.

    race_model.py model.onnx --size batch=1 --size sequence=128 [--threads 2] [--symbolic]
                  [--variant='--log model.jsonl']...

Each variant is a list of flags for hopt build. --symbolic builds each again with no shape fixed.
A size that is not given is 1, and one without a name is INPUT:AXIS.
Every contender is first checked against onnxruntime, and keeps its buffers from call to call.
A quantized model needs a wider --tolerance, which is a share of the largest value.
"""

import argparse
import ctypes
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from racing import RANDOM, Array, aligned, race

Arrays = dict[str, Array]
# The positions that a cache has to spare, as it does in the middle of a text.
SPARE_POSITIONS = 64


@dataclass
class Contender:
    name: str
    call: Callable[[], object]
    outputs: Arrays  # Each call writes these.


class Tensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("shape", ctypes.c_int64 * 8),
        ("capacity", ctypes.c_int64),
    ]


class Port(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_char_p),
        ("cell_bytes", ctypes.c_int64),
        ("rank", ctypes.c_int64),
        ("axes", ctypes.c_void_p),
        ("growing_axis", ctypes.c_int64),
        ("partner", ctypes.c_int64),
    ]


class Model(ctypes.Structure):
    _fields_ = [
        ("version", ctypes.c_int64),
        ("input_count", ctypes.c_int64),
        ("output_count", ctypes.c_int64),
        ("inputs", ctypes.POINTER(Port)),
        ("outputs", ctypes.POINTER(Port)),
    ]


def shape_of(port: Any, sizes: dict[str, int]) -> list[int]:
    """Exporters name some axes by a sum, such as 'past_sequence_length + 1'."""

    def size_of(name: str) -> int:
        if name not in sizes and "+" in name:
            return sum(size_of(term.strip()) for term in name.split("+"))
        return int(name) if name.isdigit() else sizes.get(name, 1)

    return [
        sizes.get(f"{port.name}:{axis}", size_of(str(size)))
        for axis, size in enumerate(port.shape)
    ]


def make_feed(ports: list[Any], sizes: dict[str, int]) -> Arrays:
    """Random floats or tokens. In a mask, each row has more padding than the one before."""
    shapes = {port.name: shape_of(port, sizes) for port in ports}
    pasts = [shape for name, shape in shapes.items() if name.startswith("past")]
    past = pasts[0][-2] if pasts and len(pasts[0]) > 1 else 0
    feed = {}
    for port in ports:
        name, shape, kind = port.name, shapes[port.name], port.type[len("tensor(") : -1]
        array = feed[name] = aligned(shape, "float32" if kind == "float" else kind)
        if "mask" in name and len(shape) == 2:
            lengths = np.maximum(shape[1] // np.arange(1, shape[0] + 1), 1)
            array[...] = np.arange(shape[1]) < lengths[:, None]
        elif "mask" in name or kind == "bool":
            array[...] = past > 0 if name == "use_cache_branch" else 1
        elif array.dtype.kind == "f":
            array[...] = RANDOM.uniform(-1, 1, shape)
        elif "position" in name and shape:
            array[...] = past + np.arange(shape[-1])
        else:
            array[...] = RANDOM.integers(0, 2 if "type" in name else 1000, shape)
    return feed


def with_onnxruntime(session: Any, feed: Arrays, expected: Arrays) -> Contender:
    outputs = {name: aligned(it.shape, it.dtype) for name, it in expected.items()}
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for name, it in outputs.items():
        binding.bind_output(name, "cpu", 0, it.dtype.type, it.shape, it.ctypes.data)
    name = f"onnxruntime {onnxruntime.__version__}"
    return Contender(name, lambda: session.run_with_iobinding(binding), outputs)


def with_openvino(path: str, feed: Arrays, expected: Arrays, threads: int) -> Contender:
    # Its converter, which is not needed here, reports each import to its makers.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    names = [(port.names & feed.keys()).pop() for port in model.inputs]
    model.reshape({name: openvino.PartialShape(feed[name].shape) for name in names})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # Or it takes one thread to a core, and may pin the one that the others run on too.
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    for name in names:
        request.get_tensor(name).data[...] = feed[name]
    request.infer(share_outputs=True)
    outputs = {name: request.get_tensor(name).data for name in expected}
    name = f"OpenVINO {openvino.__version__.split('-')[0]}"
    return Contender(name, lambda: request.infer(share_outputs=True), outputs)


def build(name: str, arguments: list[str]) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "libmodel.so"
        started = time.perf_counter()
        flags = ["--no-cache", "--name=model", f"-o{path}"]
        if subprocess.run(["hopt", "build", *arguments, *flags]).returncode:
            raise SystemExit(f"error: {name} was not built")
        print(f"{name}: built in {time.perf_counter() - started:.1f} s")
        library = ctypes.CDLL(str(path))
    library.model_describe.restype = ctypes.POINTER(Model)
    library.model_message.restype = ctypes.c_char_p
    return library


def with_hopt(
    name: str, arguments: list[str], feed: Arrays, expected: Arrays, threads: int
) -> Contender:
    library = build(name, [*arguments, f"--threads={threads}"])
    library.model_set_threads(threads)
    model = library.model_describe().contents
    inputs, outputs = (Tensor * model.input_count)(), (Tensor * model.output_count)()

    def check(status: int) -> None:
        if status:
            raise SystemExit(f"error: {name}: {library.model_message(status).decode()}")

    for tensor, port in zip(inputs, model.inputs[: model.input_count]):
        array = feed[port.name.decode()]
        tensor.data = array.ctypes.data
        tensor.shape[: array.ndim] = array.shape
    results = {}
    for tensor, port in zip(outputs, model.outputs[: model.output_count]):
        wanted = expected[port.name.decode()]
        room = list(wanted.shape)
        if port.partner >= 0:
            room[port.growing_axis] += SPARE_POSITIONS
        memory = aligned(room, wanted.dtype)
        tensor.data = memory.ctypes.data
        results[port.name.decode()] = memory
        if port.partner >= 0:
            past = feed[model.inputs[port.partner].name.decode()]
            memory[tuple(map(slice, past.shape))] = past
            results[port.name.decode()] = memory[tuple(map(slice, wanted.shape))]
            inputs[port.partner].data = tensor.data
            inputs[port.partner].capacity = tensor.capacity = room[port.growing_axis]
    size = ctypes.c_int64()
    check(library.model_shapes(inputs, outputs, ctypes.byref(size)))
    workspace = aligned([size.value], np.uint8).ctypes.data_as(ctypes.c_void_p)
    run = library.model_run
    return Contender(
        name, lambda: check(run(inputs, outputs, workspace, size)), results
    )


def is_right(contender: Contender, expected: Arrays, tolerance: float) -> bool:
    contender.call()
    errors = [
        abs(contender.outputs[name].astype(float) - its).max(initial=0)
        / (abs(its.astype(float)).max(initial=0) or 1)
        for name, its in expected.items()
    ]
    error = np.max(errors)
    print(f"{contender.name}: the largest error is {error:.1e} of the largest value")
    return bool(error <= tolerance)


def report(
    seconds: dict[str, Array], peers: list[str], rival_of: dict[str, str]
) -> None:
    """A ratio is the median over the rounds, with its quartiles."""
    fastest = min(peers, key=lambda name: float(np.median(seconds[name])))
    for name, own in seconds.items():
        line = f"{name}: {1e3 * np.median(own):.2f} ms"
        for other in [] if name in peers else [fastest, rival_of.get(name)]:
            if other:
                low, ratio, high = np.percentile(seconds[other] / own, [25, 50, 75])
                line += f", {ratio:.3f} ({low:.3f}-{high:.3f}) of the speed of {other}"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model")
    parser.add_argument("--size", action="append", default=[], metavar="NAME=N")
    parser.add_argument("--variant", action="append", default=[""], metavar="FLAGS")
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--tolerance", type=float, default=1e-3)
    parser.add_argument("--symbolic", action="store_true")
    flags = parser.parse_args()
    sizes = {name: int(size) for name, size in (each.split("=") for each in flags.size)}

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = flags.threads
    options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(flags.model, options)
    feed = make_feed(session.get_inputs(), sizes)
    names = [port.name for port in session.get_outputs()]
    expected = dict(zip(names, session.run(names, feed)))

    peers = [with_onnxruntime(session, feed, expected)]
    try:
        peers.append(with_openvino(flags.model, feed, expected, flags.threads))
    except (ImportError, RuntimeError) as error:
        print(f"warning: OpenVINO is left out: {error}")
    peers = [peer for peer in peers if is_right(peer, expected, flags.tolerance)]

    shapes = [
        f"--shape={name}={'x'.join(map(str, array.shape))}"
        for name, array in feed.items()
        if array.ndim
    ]
    builds, rival_of = {}, {}
    for variant in flags.variant:
        name, arguments = f"hopt {variant}".strip(), shlex.split(variant)
        builds[name] = [flags.model, *shapes, *arguments]
        if flags.symbolic:
            builds[f"symbolic {name}"] = [flags.model, *arguments]
            rival_of[f"symbolic {name}"] = name
        if variant:
            rival_of[name] = "hopt"
    own = []
    for name, arguments in builds.items():
        own.append(with_hopt(name, arguments, feed, expected, flags.threads))
        if not is_right(own[-1], expected, flags.tolerance):
            raise SystemExit("error: the outputs differ")
    calls = {contender.name: contender.call for contender in peers + own}
    seconds = dict(zip(calls, race([*calls.values()], flags.rounds, flags.threads)))
    report(seconds, [peer.name for peer in peers], rival_of)


if __name__ == "__main__":
    main()
