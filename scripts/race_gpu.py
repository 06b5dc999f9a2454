"""Races hopt's kernels against cuBLAS and PyTorch, on the first NVIDIA GPU.

Each kernel is built as a library and called on PyTorch's arrays. It must match PyTorch's result in
f64. A ratio is the median, over alternating pairs, of the fastest peer's time over hopt's.
"""

import argparse
import ctypes
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
# The share of the largest value by which a result may be off.
TOLERANCES = {"f32": 1e-5, "f16": 1e-3, "bf16": 8e-3}
PAIRS = 21
SAMPLE_MS = 10


@dataclass
class Case:
    name: str
    expression: str
    element: str
    shapes: list[tuple[int, ...]]
    # The first is the reference too.
    peers: list[Callable[..., Any]]
    is_tuned: bool = False


def product(element: str, size: int, is_tuned: bool = False) -> Case:
    square, cell = f"{element}[{size}, {size}]", f"[i: {size}, j: {size}]"
    text = f"input A: {square}\ninput B: {square}\n"
    text += f"S{cell} = sum[k: {size}] A[i, k] * B[k, j]\n"
    text += "" if element == "f32" else f"C{cell} = {element}(S[i, j])\n"
    shapes: list[tuple[int, ...]] = [(size, size)] * 2
    return Case(f"{element} {size}^3", text, element, shapes, [torch.matmul], is_tuned)


def example(name: str, **sizes: int) -> str:
    """An example's text, with other values for some of its sizes."""
    lines = (EXAMPLES / f"{name}.te").read_text().splitlines()
    kept = [
        line
        for line in lines
        if not any(line.startswith(f"let {key} ") for key in sizes)
    ]
    return "\n".join([f"let {key} = {size}" for key, size in sizes.items()] + kept)


def dense(m: int, n: int, k: int) -> Case:
    peers: list[Callable[..., Any]] = [
        lambda a, b, bias: torch.addmm(bias, a, b).relu_(),
        lambda a, b, bias: torch._addmm_activation(bias, a, b),
    ]
    text = example("dense", M=m, N=n, K=k)
    return Case(f"dense {m}x{n}x{k}", text, "f32", [(m, k), (k, n), (n,)], peers)


def softmax(rows: int, n: int) -> Case:
    text = example("softmax", ROWS=rows, N=n)
    return Case(
        f"softmax {rows}x{n}", text, "f32", [(rows, n)], [lambda x: x.softmax(1)]
    )


def cases() -> list[Case]:
    return [
        product("f32", 4096, is_tuned=True),
        product("f16", 4096, is_tuned=True),
        product("bf16", 4096),
        product("f32", 1000),
        dense(4096, 4096, 4096),
        dense(128, 3072, 768),
        softmax(4096, 4096),
        softmax(1536, 128),
        Case(
            "layer norm 4096x768",
            example("layer_norm", ROWS=4096),
            "f32",
            [(4096, 768), (768,), (768,)],
            [lambda x, scale, shift: functional.layer_norm(x, (768,), scale, shift)],
        ),
        Case(
            "conv2d 64x56x56",
            example("conv2d"),
            "f32",
            [(1, 64, 56, 56), (64, 64, 3, 3), (64,)],
            [lambda x, w, bias: functional.conv2d(x, w, bias, padding=1).relu_()],
        ),
    ]


def milliseconds(work: Callable[[], Any]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


def timer(call: Callable[[], Any]) -> Callable[[], float]:
    """Times a call in a graph of many, so that neither side pays for Python."""
    call()
    calls = max(1, min(200, int(SAMPLE_MS / milliseconds(call))))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    return lambda: milliseconds(graph.replay) / calls


def fastest_peer(case: Case, inputs: list[Any]) -> Callable[[], float]:
    timers = []
    for library in ["cublas", "cublaslt"]:
        torch.backends.cuda.preferred_blas_library(library)
        timers += [timer(lambda peer=peer: peer(*inputs)) for peer in case.peers]  # type: ignore[misc]
    return min(timers, key=lambda sample: statistics.median(sample() for _ in range(5)))


def checked(
    library: Path, case: Case, inputs: list[Any], expected: Any
) -> Callable[[], None]:
    function = ctypes.CDLL(str(library)).kernel
    output = torch.full_like(expected, torch.nan, dtype=TYPES[case.element])

    def call() -> None:
        addresses = [array.data_ptr() for array in [*inputs, output]]
        stream = torch.cuda.current_stream().cuda_stream
        if status := function(*map(ctypes.c_void_p, [*addresses, stream])):
            raise SystemExit(f"{case.name}: the call returned {status}")

    call()
    error = float((output - expected).abs().max() / expected.abs().max())
    if not error <= TOLERANCES[case.element]:
        raise SystemExit(
            f"{case.name}: the result is off by {error:.2g} of its largest value"
        )
    return call


def race(case: Case, hopt: str, seconds: int, folder: Path) -> None:
    gpu = "sm_{}{}".format(*torch.cuda.get_device_capability())
    source, log = folder / "kernel.te", folder / "log.jsonl"
    source.write_text(case.expression)
    inputs = [
        torch.randn(shape, device="cuda", dtype=TYPES[case.element])
        for shape in case.shapes
    ]
    expected = case.peers[0](*[array.double() for array in inputs])
    peer = fastest_peer(case, inputs)
    for kind in ["default", "tuned"] if case.is_tuned and seconds else ["default"]:
        library, flags = folder / f"lib{kind}.so", []
        if kind == "tuned":
            flags = ["--log", str(log)]
            tune = [
                hopt,
                "tune",
                str(source),
                "--device",
                "cuda",
                "--time",
                f"{seconds}s",
                *flags,
            ]
            subprocess.run(tune, check=True, stdout=subprocess.DEVNULL)
        subprocess.run(
            [hopt, "build", source, "--gpu", gpu, "-o", library, *flags], check=True
        )
        own = timer(checked(library, case, inputs, expected))
        pairs = [(own(), peer()) for _ in range(PAIRS)]
        ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
        ratio = statistics.median(peer_ms / own_ms for own_ms, peer_ms in pairs)
        print(
            f"{case.name:<22} {kind:<8} {ours:>9.4f} {theirs:>9.4f} {ratio:>6.2f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hopt", default="hopt", help="the program to race")
    parser.add_argument(
        "--time", type=int, default=60, help="seconds to tune each large product"
    )
    parser.add_argument(
        "--only", default="", help="race the cases whose names have this in them"
    )
    flags = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(1)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'case':<22} {'schedule':<8} {'hopt ms':>9} {'peer ms':>9} {'ratio':>6}")
    for case in cases():
        if flags.only in case.name:
            with tempfile.TemporaryDirectory() as folder:
                race(case, flags.hopt, flags.time, Path(folder))


if __name__ == "__main__":
    main()
