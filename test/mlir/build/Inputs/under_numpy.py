"""Checks `a @ b` against NumPy's integer product, which uses no BLAS."""

import itertools

import numpy as np

random = np.random.default_rng(1)
shapes = [(64, 63, 61), (65, 2, 300), (3, 150, 290), (131, 13, 270), (70, 530, 601)]
shapes += [(15, 16, 13), (150, 4200, 9), (4200, 7, 600)]
for (m, n, k), kind, turn_a, turn_b in itertools.product(shapes, "fd", "CF", "CF"):
    a, b = (
        random.integers(-4, 5, (m + 3, k + 2)),
        random.integers(-4, 5, (k + 1, n + 5)),
    )
    found = a.astype(kind, turn_a)[:m, :k] @ b.astype(kind, turn_b)[:k, :n]
    assert (found == a[:m, :k] @ b[:k, :n]).all(), (m, n, k, kind, turn_a, turn_b)
