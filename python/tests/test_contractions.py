import resource

import ml_dtypes
import numpy as np
import pytest
from helpers import Producer, scattered, whole
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import hopt


def same(found, expected):
    assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    "left, right",
    [
        ((37, 19), (19, 53)),
        ((7,), (7,)),
        ((7,), (3, 7, 5)),
        ((3, 5, 7), (7,)),
        ((2, 1, 9, 4), (3, 4, 17)),
        ((1, 1), (1, 1)),
        ((0, 3), (3, 4)),
        ((5, 0), (0, 4)),
        ((0, 2, 3), (1, 3, 4)),
    ],
)
def test_matmul_has_numpys_rules(left, right):
    a, b = whole(*left), whole(*right, seed=1)
    same(hopt.matmul(a, b), a @ b)
    assert type(hopt.matmul(a, b)) is type(a @ b)


@pytest.mark.parametrize(
    "own, sums",
    [
        (np.float64, np.float64),
        (np.float16, np.float32),
        (ml_dtypes.bfloat16, np.float32),
        (np.int8, np.int32),
        (np.int16, np.int32),
        (np.int64, np.int64),
    ],
)
def test_narrow_types_are_summed_wide_and_rounded_once(own, sums):
    a, b = abs(whole(9, 700, dtype=own)), abs(whole(700, 11, dtype=own))
    expected = a.astype(sums) @ b.astype(sums)
    same(hopt.matmul(a, b), expected)
    same(hopt.matmul(a, b, out=np.empty((9, 11), own)), expected.astype(own))


def test_two_threads_give_the_product():
    a, b = whole(300, 200), whole(200, 310)
    same(hopt.matmul(a, b, threads=2), a @ b)


@pytest.mark.parametrize("seed", range(40))
def test_random_contractions_of_random_views(seed):
    random = np.random.default_rng(seed)
    sizes = dict(zip("abcdE", random.choice([1, 2, 3, 5, 9, 17], 5)))
    terms = [
        "".join(random.choice([*sizes], random.integers(4)))
        for _ in range(1 + seed % 4)
    ]
    used = random.permutation(sorted(set("".join(terms))))
    equation = ",".join(terms) + (
        f"->{''.join(used[: random.integers(4)])}" if seed % 5 else ""
    )
    operands = [
        whole(*map(sizes.get, term), seed=at, dtype=float)
        for at, term in enumerate(terms)
    ]
    expected = np.asarray(np.einsum(equation, *operands))
    views = [scattered(operand, random) for operand in operands]
    out = scattered(np.zeros_like(expected), random) if seed % 2 else None
    same(np.asarray(hopt.einsum(equation, *views, out=out)), expected)
    if out is not None:
        assert np.sum(out.base == 77) >= out.base.size - out.size


@pytest.mark.parametrize(
    "equation, shapes",
    [
        ("bik,bkj->bij", [(3, 20, 9), (3, 9, 33)]),
        ("...ij, ...jk", [(2, 1, 4, 5), (3, 5, 6)]),
        ("ij,ij->i", [(4, 1), (4, 6)]),
        ("i...i", [(3, 2, 3)]),
        ("ab,bc,cd,de,e->a", [(200, 200)] * 4 + [(200,)]),
    ],
)
def test_einsum_broadcasts_and_chains(equation, shapes):
    operands = [whole(*shape, seed=at, dtype=float) for at, shape in enumerate(shapes)]
    same(
        hopt.einsum(equation, *operands), np.einsum(equation, *operands, optimize=True)
    )


def test_one_shape_has_a_kernel_for_each_way_that_it_lies():
    room, b = whole(16, 16), whole(8, 8)
    broadcast = np.broadcast_to(room[0, :8], (8, 8))
    views = [
        room[:8, :8],
        room[::2, :8],
        room[:8, :8].T,
        room[::-2, ::2],
        broadcast,
        broadcast.T,
    ]
    for a in [b, b.T, *views] * 2:
        same(hopt.matmul(a, b), a @ b)


def test_views_that_differ_only_in_a_stride_share_a_kernel():
    b, counts = whole(3, 2), set()
    for width in range(4, 9):
        a = whole(5, width)[:, :3]
        same(hopt.matmul(a, b), a @ b)
        counts.add(hopt.kept_kernels())
    assert len(counts) == 1


def test_a_view_is_not_copied():
    # A copy of this would take 4 GiB.
    a, b = np.broadcast_to(whole(1 << 15), (1 << 15, 1 << 15)), whole(1 << 15)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    same(hopt.matmul(a, b), np.full(1 << 15, a[0] @ b))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 1 << 20


def test_dlpack_producers_are_read_and_written_in_place():
    a, b, out = whole(6, 10)[:, ::2], whole(7, 5).T, np.zeros((6, 7), np.float32)
    place = Producer(out)
    assert hopt.matmul(Producer(a), Producer(b), out=place) is place
    same(out, a @ b)


def test_odd_memory_and_lists_are_converted():
    a, b = whole(3, 4), whole(4, 2)
    records = np.zeros((3, 4), [("tag", "u1"), ("cell", "f4")])
    records["cell"] = a
    astray = np.frombuffer(
        bytearray(b"\0" + a.tobytes()), np.float32, offset=1
    ).reshape(3, 4)
    for odd in [records["cell"], astray, a.astype(">f4")]:
        same(hopt.matmul(odd, b), a @ b)
    same(hopt.matmul(a, np.eye(4, dtype=np.float32) * 2, out=astray), 2 * a)
    same(hopt.matmul([[1.0, 2.0]], [[3.0], [4.0]]), np.array([[11.0]]))


def test_an_output_may_lie_between_the_cells_of_an_input():
    room, b = whole(6, 8), whole(4, 4)
    expected = room[:, ::2] @ b
    hopt.matmul(room[:, ::2], b, out=room[:, 1::2])
    same(room[:, 1::2], expected)


def frozen(array):
    array.flags.writeable = False
    return array


A, SQUARE = whole(3, 4), whole(4, 4)


@pytest.mark.parametrize(
    "a, b, out, kind, message",
    [
        (A, A, None, ValueError, "a has 4 columns, and b has 3 rows"),
        (whole(3, 1), SQUARE, None, ValueError, "a has 1 columns"),
        (whole(2, 3, 4), whole(5, 4, 4), None, ValueError, "has the sizes 2 and 5"),
        (np.float32(2), SQUARE, None, ValueError, "needs an axis"),
        (A, SQUARE.astype(float), None, TypeError, "are of f32 and f64"),
        (A.astype(np.uint8), SQUARE.astype(np.uint8), None, TypeError, "not u8"),
        (A.astype(complex), SQUARE, None, TypeError, "'operand_1' is of complex128"),
        (A, "text", None, TypeError, "'operand_2' is of <U4"),
        (A, SQUARE, [[0.0] * 4] * 3, TypeError, "must be an array"),
        (A, SQUARE, np.empty((3, 4)), TypeError, "'out' must be of f32, but is of f64"),
        (
            A,
            SQUARE,
            whole(4, 3),
            ValueError,
            r"must have the shape \[3, 4\], but has \[4, 3\]",
        ),
        (A, SQUARE, frozen(whole(3, 4)), ValueError, "'out' is read-only"),
        (A, SQUARE, Producer(frozen(whole(3, 4))), ValueError, "'out' is read-only"),
        (A, SQUARE, A, ValueError, "'out' overlaps 'operand_1'"),
        (A, SQUARE, SQUARE[::-1][:3], ValueError, "'out' overlaps 'operand_2'"),
        (
            A,
            SQUARE,
            as_strided(whole(12), (3, 4), (8, 4)),
            ValueError,
            "its cells overlap",
        ),
        (A, SQUARE, whole(3, 4).astype(">f4"), ValueError, "bytes swapped"),
    ],
)
def test_matmul_names_what_is_wrong(a, b, out, kind, message):
    # The checks are the same whether or not a kernel for the operands is kept.
    for _ in range(2):
        with pytest.raises(kind, match=message):
            hopt.matmul(a, b, out=out)
        same(hopt.matmul(A, SQUARE, out=whole(3, 4)), whole(3, 4) @ whole(4, 4))


@pytest.mark.parametrize(
    "equation, message",
    [
        ("ij", "the number of its terms is 1, and of the operands 2"),
        ("ijk,jl", "'ijk' stands for an operand of rank 2"),
        ("ij,jk->il", "no operand has the axis 'l'"),
        ("ij,jk->ii", "the result has the axis 'i' twice"),
        ("i1,jk", "'1' is not a letter"),
        ("ij,ik", "the axis 'i' has the sizes 3 and 4"),
        ("ii,jk", "the axis 'i' has the sizes"),
    ],
)
def test_einsum_names_what_is_wrong(equation, message):
    with pytest.raises(ValueError, match=message):
        hopt.einsum(equation, A, SQUARE)


def test_the_kernels_that_are_kept_are_bounded():
    for size in range(1, hopt.MAX_KEPT_KERNELS + 3):
        assert hopt.einsum("i->", np.ones(size, np.int32)) == size
    assert hopt.kept_kernels() == hopt.MAX_KEPT_KERNELS
    same(hopt.matmul(A, SQUARE), A @ SQUARE)
