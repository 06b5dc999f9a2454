"""Races hopt's i8 products against its own in f32, and against MKL's, on one thread.

    race_integers.py [MxNxK]...

Without shapes, it takes those of hopt bench's suite. MKL is where scripts/peers.sh installs it.
Each result is checked first. MKL's is only reported if it is wrong, since it saturates without VNNI.
"""

import argparse
import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from racing import RANDOM, Array, aligned, race

Call = Callable[[], object]
ROW_MAJOR, AS_IT_IS, ONE_OFFSET = 101, 111, 173


def filled(cells: Array, kind: str) -> Array:
    array = aligned(cells.shape, kind)
    array[...] = cells
    return array


def with_hopt(shape: str, element: str, arrays: list[Array]) -> Call:
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/libmatmul.so"
        flags = [f"--matmul={shape}", f"--type={element}", "--beta=0", f"-o{path}"]
        subprocess.run(["hopt", "build", *flags], check=True)
        function = ctypes.CDLL(path).matmul
    pointers = addresses(arrays)
    return lambda: function(*pointers)


def addresses(arrays: list[Array]) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(array.ctypes.data) for array in arrays]


def with_mkl(mkl: ctypes.CDLL, arrays: list[Array]) -> Call:
    """In row-major order its A is unsigned, so it is given A + 128 and that offset."""
    (m, k), n = arrays[0].shape, arrays[1].shape[1]
    own = [filled(arrays[0].view(np.uint8) ^ 128, "uint8"), *arrays[1:]]
    a, b, c = addresses(own)
    one, zero, none = (
        ctypes.c_float(1),
        ctypes.c_float(0),
        ctypes.byref(ctypes.c_int(0)),
    )
    layout = [ROW_MAJOR, AS_IT_IS, AS_IT_IS, ONE_OFFSET]
    rest = [m, n, k, one, a, k, -128, b, n, 0, zero, c, n, none]
    return lambda: (mkl.cblas_gemm_s8u8s32(*layout, *rest), own)


def is_right(call: Call, arrays: list[Array]) -> bool:
    """Freivalds' test, in integers."""
    call()
    a, b, c = (array.astype(np.int64) for array in arrays)
    probe = RANDOM.integers(1, 1000, b.shape[1])
    return bool(np.array_equal(a @ (b @ probe), c @ probe))


def ratios(shape: str, mkl: ctypes.CDLL | None, rounds: int) -> list[float]:
    m, n, k = map(int, shape.split("x"))
    cells = [RANDOM.integers(-128, 128, size) for size in [(m, k), (k, n), (m, n)]]
    integers = [*map(filled, cells, ["int8", "int8", "int32"])]
    floats = [filled(each, "float32") for each in cells]
    calls = [with_hopt(shape, "i8", integers), with_hopt(shape, "f32", floats)]
    if not is_right(calls[0], integers):
        raise SystemExit(f"error: {shape} is wrong")
    remark = ""
    if mkl:
        calls.append(with_mkl(mkl, integers))
        remark = "" if is_right(calls[2], integers) else ", which is wrong"
    seconds = race(calls, rounds, 1)
    found = [float(np.median(other / seconds[0])) for other in seconds[1:]]
    shares = [f"{it:.2f} of {name}" for it, name in zip(found, ["f32", "MKL"])]
    rate = 2e-9 * m * n * k / np.median(seconds[0])
    print(f"{shape}: {rate:.0f} GOPS, {', '.join(shares)}{remark}", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("shapes", nargs="*")
    parser.add_argument("--rounds", type=int, default=9)
    flags = parser.parse_args()
    listed = subprocess.check_output(["hopt", "bench", "--list"], text=True).split()
    shapes = flags.shapes or [word for word in listed if word[0].isdigit()]

    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    peers = Path(os.environ.get("HOPT_PEERS", cache / "hopt/peers"))
    os.environ["MKL_THREADING_LAYER"] = "sequential"
    path = next(peers.glob("lib/libmkl_rt.so*"), None)
    mkl = ctypes.CDLL(str(path)) if path else None
    found = np.array([ratios(shape, mkl, flags.rounds) for shape in shapes])
    for name, each in zip(["f32", "MKL"], found.T):
        mean = np.exp(np.log(each).mean())
        print(f"against {name}: a geometric mean of {mean:.2f}, least {each.min():.2f}")


if __name__ == "__main__":
    main()
