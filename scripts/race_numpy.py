"""Races hopt.matmul and hopt.einsum against NumPy's, and times a small call of each kind.

    race_numpy.py [--threads 2] [--rounds 9] [--group small,layers]
                  [suite] [contractions] [views] [calls]

It needs the wheel, and threadpoolctl. Each contender makes a new array, as `a @ b` does, and is
first checked on whole numbers. numpy.einsum runs with and without `optimize`, and the faster counts.
"""

import argparse
import subprocess
import sys
import timeit
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from racing import RANDOM, Array, race
from threadpoolctl import threadpool_limits

import hopt

# Past this many multiplications, numpy.einsum without `optimize` has no chance, and takes long.
MOST_UNOPTIMIZED = 1 << 22
CONTRACTIONS = {
    "bik,bkj->bij": dict(b=64, i=128, j=128, k=128),
    "bij,bjk->bik": dict(b=10000, i=4, j=4, k=4),
    "bhqd,bhkd->bhqk": dict(b=4, h=12, q=128, k=128, d=64),
    "bqhd,bkhd->bhqk": dict(b=4, h=12, q=128, k=128, d=64),
    "abcd,cedf->abef": dict(a=24, b=24, c=24, d=24, e=24, f=24),
    "ij,jk,kl->il": dict(i=512, j=64, k=512, l=512),
    "bi,oij,bj->bo": dict(b=256, i=64, j=64, o=32),
    "ij,ij->i": dict(i=2048, j=512),
    "i,j->ij": dict(i=1024, j=1024),
    "ijk->j": dict(i=128, j=128, k=128),
}


def whole(*shape: int, dtype: Any = np.float32) -> Array:
    return RANDOM.integers(-2, 3, shape).astype(dtype)


def ratio(
    own: Callable[[], Array], peers: list[Callable[[], Array]], flags: Any
) -> float:
    """The median over the rounds, to the peer that is fastest."""
    if not all(np.array_equal(own(), peer()) for peer in peers):
        raise SystemExit("error: the results differ")
    seconds, *others = race([own, *peers], flags.rounds, flags.threads)
    return float(np.median(min(others, key=np.median) / seconds))


def race_einsum(equation: str, operands: list[Array], points: int, flags: Any) -> float:
    ways = [True, False] if points <= MOST_UNOPTIMIZED else [True]

    def peer(optimize: bool) -> Callable[[], Array]:
        return lambda: np.einsum(equation, *operands, optimize=optimize)

    return ratio(
        lambda: hopt.einsum(equation, *operands, threads=flags.threads),
        [*map(peer, ways)],
        flags,
    )


def suite(flags: Any) -> None:
    command = [sys.executable, "-m", "hopt", "bench", "--list", "--group", flags.group]
    listed = subprocess.check_output(command, text=True)
    groups = defaultdict(list)
    print("group shape type matmul einsum")
    for group, shape in map(str.split, listed.splitlines()):
        m, n, k = map(int, shape.split("x"))
        for dtype in ["float64", "float32"]:
            a, b = whole(m, k, dtype=dtype), whole(k, n, dtype=dtype)
            product = ratio(
                lambda: hopt.matmul(a, b, threads=flags.threads), [lambda: a @ b], flags
            )
            both = [product, race_einsum("ik,kj->ij", [a, b], m * n * k, flags)]
            print(group, shape, dtype, *(f"{it:.2f}" for it in both), flush=True)
            groups[group].append(both)
    for group, rows in {**groups, "all": sum(groups.values(), [])}.items():
        means, worst = np.exp(np.log(rows).mean(0)), np.min(rows, 0)
        print(f"{group}: geometric means {means.round(2)}, the least {worst.round(2)}")


def contractions(flags: Any) -> None:
    for equation, sizes in CONTRACTIONS.items():
        terms = equation.partition("->")[0].split(",")
        operands = [whole(*(sizes[label] for label in term)) for term in terms]
        points = int(np.prod([*sizes.values()]))
        print(
            equation,
            sizes,
            f"{race_einsum(equation, operands, points, flags):.2f}",
            flush=True,
        )


def views(flags: Any) -> None:
    room = whole(1024, 1024)
    b = room[:512, :512].copy()
    kinds = {
        "dense": b.copy(),
        "transposed": b.copy().T,
        "a block": room[:512, :512],
        "every other column": room[:512, ::2],
        "reversed": b.copy()[::-1, ::-1],
    }
    for kind, view in kinds.items():
        both = [
            ratio(
                lambda: hopt.matmul(x, y, threads=flags.threads), [lambda: x @ y], flags
            )
            for x, y in [(view, b), (b, view)]
        ]
        print(
            f"{kind}: {both[0]:.2f} on the left, {both[1]:.2f} on the right", flush=True
        )


def calls(flags: Any) -> None:
    """Each kernel here takes a few nanoseconds, so the times are those of the calls."""
    text = """<ir_version: 8, opset_import: ["": 18]>
        product (float[n, 4] a, float[4, 4] b) => (float[n, 4] c) { c = MatMul(a, b) }"""
    names = {
        "hopt": hopt,
        "np": np,
        **{name: whole(4, 4) for name in "abc"},
        "gemm": hopt.compile(Path(__file__).parents[1] / "examples/sizes/gemm.te"),
        "session": hopt.InferenceSession(onnx.parser.parse_model(text)),
    }
    statements = [
        "hopt.matmul(a, b)",
        "hopt.matmul(a, b, out=c)",
        "hopt.einsum('ik,kj->ij', a, b)",
        "gemm(alpha=0.5, A=a, B=b, C=c)",
        "session.run(None, {'a': a, 'b': b})",
        "a @ b",
        "np.einsum('ik,kj->ij', a, b)",
    ]
    timers, count = [timeit.Timer(it, globals=names) for it in statements], 20_000
    rounds = [
        [timer.timeit(count) for timer in timers] for _ in range(1 + flags.rounds)
    ]
    for statement, seconds in zip(statements, np.median(rounds[1:], 0)):
        print(f"{statement}: {1e6 * seconds / count:.2f} microseconds")


def main() -> None:
    parts = {part.__name__: part for part in [suite, contractions, views, calls]}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", type=parts.__getitem__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--group", default="large,small,layers,skinny")
    flags = parser.parse_args()
    with threadpool_limits(flags.threads, "blas"):
        for part in flags.parts or parts.values():
            part(flags)


if __name__ == "__main__":
    main()
