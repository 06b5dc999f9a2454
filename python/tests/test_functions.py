import array

import numpy as np
import pytest
from helpers import EXAMPLES, MASKED_SUM, model, scattered, whole
from numpy.testing import assert_allclose, assert_array_equal

import hopt

LAYER = """
size N
input A: f32[N, 5]
constant B: f32[5, 24]
input bias: f32[24]
C[i: N, j: 24] = sum[k: 5] A[i, k] * B[k, j]
output D[i: N, j: 24] = max(C[i, j] + bias[j], 0)
"""
PRODUCT = """
func.func @main(%A: memref<?x?xf32>, %B: memref<?x?xf32>, %C: memref<?x?xf32>) {
  hop.matmul %A, %B, %C : (memref<?x?xf32>, memref<?x?xf32>, memref<?x?xf32>)
  return
}
"""
A, B, BIAS = whole(7, 5), whole(5, 24), whole(24)
D = np.maximum(A @ B + BIAS, 0)


@pytest.fixture(scope="module")
def layer():
    return hopt.compile(LAYER)


@pytest.fixture(scope="module")
def product():
    return hopt.compile(PRODUCT)


def test_an_expression_takes_names_or_an_order_and_any_size(layer):
    assert_array_equal(layer(bias=BIAS, B=B, A=A), D, strict=True)
    assert_array_equal(layer(A[:3], B, bias=BIAS), D[:3])
    assert layer(A[:0], B, BIAS).shape == (0, 24)
    described = [(port.name, port.dtype, port.shape) for port in layer.get_outputs()]
    assert described == [("D", np.float32, ["N", 24])]


@pytest.mark.parametrize("keyword", ["out", "D"])
def test_an_output_is_written_in_place(layer, keyword):
    out = np.full_like(D, np.nan)
    assert layer(A, B, BIAS, **{keyword: out}) is out
    assert_array_equal(out, D)


def test_a_constant_is_copied_when_it_is_compiled():
    weights = np.asfortranarray(B)
    layer = hopt.compile(LAYER, constants={"B": weights})
    weights[:] = 0
    assert [port.name for port in layer.get_inputs()] == ["A", "bias"]
    assert_array_equal(layer(A, BIAS), D)
    assert_array_equal(layer(np.asfortranarray(A), BIAS), D)
    with pytest.raises(TypeError, match="'B' must be of f32, but is of f64"):
        hopt.compile(LAYER, constants={"B": B.astype(float)})
    with pytest.raises(ValueError, match="no constant 'A'"):
        hopt.compile(LAYER, constants={"A": A})


@pytest.mark.parametrize("seed", range(6))
def test_views_give_what_dense_arrays_do(seed):
    random = np.random.default_rng(seed)
    function = hopt.compile("""
        input I: i64[6]
        input X: f32[4, 6, 9]
        constant W: f32[9, 3]
        output Scan[h: 4, i: 6, t: 9] = sum[k <= t] X[h, i, k]
        output Picked[i: 6, t: 9] += X[at(I[i]), i, t] + Scan[3, i, t]
        output Mixed[i: 6, j: 3] = sum[t: 9] Picked[i, t] * W[t, j]
    """)
    index, x, w, start = (
        np.array([3, 0, 1, 1, 2, 0]),
        whole(4, 6, 9),
        whole(9, 3),
        whole(6, 9),
    )
    picked = start + x[index, np.arange(6)] + x[3].cumsum(1)
    out = [scattered(it, random) for it in [np.zeros_like(x), start, whole(6, 3)]]
    function(*(scattered(it, random) for it in [index, x, w]), out=out)
    for found, expected in zip(out, [x.cumsum(2), picked, picked @ w]):
        assert_array_equal(found, expected)


def test_scalars_sizes_and_sums_into_an_output():
    gemm = hopt.compile(EXAMPLES / "sizes/gemm.te", threads=1)
    c = whole(7, 24)
    assert_array_equal(gemm(alpha=2, A=A, B=B), 2 * A @ B)
    assert gemm(np.float32(0.5), A, B, c) is c
    assert_array_equal(c, whole(7, 24) + 0.5 * A @ B)
    ramp = hopt.compile("size N  input step: i8  Y[i: N] = i * i64(step)")
    assert_array_equal(ramp(step=-3, N=4), [0, -3, -6, -9])
    with pytest.raises(ValueError, match="no shape decides the size 'N'"):
        ramp(step=1)
    with pytest.raises(TypeError, match="'step' must be one number of the type i8"):
        ramp(step=1.5, N=4)
    with pytest.raises(OverflowError):
        ramp(step=300, N=4)


def test_a_text_reads_as_people_save_it(tmp_path):
    saved = "\ufeff# größe, as in func.func\n" + LAYER
    (tmp_path / "layer.te").write_bytes(saved.replace("\n", "\r\n").encode())
    for source in [saved, saved.encode("utf-16-le"), str(tmp_path / "layer.te")]:
        assert_array_equal(hopt.compile(source)(A, B, BIAS), D)


@pytest.mark.parametrize(
    "arguments, kind, message",
    [
        (dict(A=A, B=B), TypeError, "the argument 'bias' is missing"),
        (
            dict(A=A, B=B, bais=BIAS),
            TypeError,
            "no argument 'bais'; the arguments are 'A', 'B'",
        ),
        (
            dict(A=A.astype(float), B=B, bias=BIAS),
            TypeError,
            "'A' must be of f32, but is of f64",
        ),
        (dict(A=A.T, B=B, bias=BIAS), ValueError, r"'A' must have the shape \[5, 5\]"),
        (dict(A=A[0], B=B, bias=BIAS), ValueError, "'A' must have the rank 2"),
        (
            dict(A=A, B=B, bias=BIAS, N=3),
            ValueError,
            r"'A' must have the shape \[3, 5\]",
        ),
        (dict(A=A[:5], B=B, bias=BIAS, out=B), ValueError, "'D' overlaps 'B'"),
        (
            dict(A=A, B=B, bias=BIAS, out=(D, D)),
            ValueError,
            "outputs is 1, but out has 2",
        ),
        (dict(A=A, B=B, bias=BIAS, out=D, D=D), TypeError, "'D' is given twice"),
        (dict(A=A, B=B, out=dict(bias=BIAS)), ValueError, "there is no output 'bias'"),
    ],
)
def test_a_call_names_what_is_wrong(layer, arguments, kind, message):
    with pytest.raises(kind, match=message):
        layer(**arguments)


@pytest.mark.parametrize(
    "source, kind, message",
    [
        ("input X: f32[4]\nY[i: 5] = X[i]", hopt.CompileError, "<input>:2:"),
        (
            "func.func @f() {\n  %0 = arith.nothing\n}",
            hopt.CompileError,
            "<input>:2:8: error",
        ),
        ("", hopt.CompileError, "<input>:1:1"),
        (model(MASKED_SUM), hopt.CompileError, "this is an ONNX model"),
        ("absent.te", FileNotFoundError, "cannot open 'absent.te'"),
        (7, TypeError, "not int"),
    ],
    ids=range(6),
)
def test_a_source_is_refused_with_its_place(source, kind, message):
    with pytest.raises(kind, match=message):
        hopt.compile(source)


def test_mlir_updates_its_memrefs_whatever_their_strides(product):
    c = np.asfortranarray(whole(7, 24))
    assert product(A=A, B=np.asfortranarray(B), C=c) is c
    assert_array_equal(c, whole(7, 24) + A @ B)


def test_a_check_that_fails_in_mlir_ends_only_the_call(product):
    c = whole(7, 24)
    for _ in range(3):
        with pytest.raises(ValueError, match="hop.matmul"):
            product(A, B[:4], c)
    assert_array_equal(product(A, B, c), whole(7, 24) + A @ B)


def test_a_call_that_fails_restores_the_floating_point_modes():
    text = """func.func @f(%n: index) -> memref<?xf32> {
      %all = memref.alloc(%n) : memref<?xf32>
      return %all : memref<?xf32>
    }"""
    with pytest.raises(MemoryError):
        hopt.compile(text, flush_subnormals=True)(1 << 50)
    assert np.float32(1e-38) / np.float32(8) > 0


def test_results_of_dynamic_sizes_leave_an_update_done_once():
    function = hopt.compile(
        """
        func.func @other() { return }
        func.func @take(%count: memref<index>, %X: memref<9xf64>) -> (memref<?xf64>, f64) {
          %n = memref.load %count[] : memref<index>
          %one = arith.constant 1 : index
          %more = arith.addi %n, %one : index
          memref.store %more, %count[] : memref<index>
          %part = memref.subview %X[0] [%n] [1] : memref<9xf64> to memref<?xf64, strided<[1]>>
          %copy = memref.alloc(%n) : memref<?xf64>
          memref.copy %part, %copy : memref<?xf64, strided<[1]>> to memref<?xf64>
          %next = memref.load %X[%n] : memref<9xf64>
          return %copy, %next : memref<?xf64>, f64
        }""",
        entry="take",
    )
    count, x = np.array(0), np.arange(9.0)
    for step in range(4):
        _, part, following = function(count, x)
        assert (count, part.tolist(), following) == (step + 1, x[:step].tolist(), step)
    with pytest.raises(
        ValueError, match=r"'result' must have the shape \[4\], but has \[2\]"
    ):
        function(count, x, result=np.zeros(2))
    assert count == 4


def test_a_memref_gets_the_layout_that_it_states():
    text = """func.func @f(%X: memref<4x5xf32, strided<[1, ?]>>, %Y: memref<4x5xf32>) {
      memref.copy %X, %Y : memref<4x5xf32, strided<[1, ?]>> to memref<4x5xf32>
      return
    }"""
    assert_array_equal(hopt.compile(text)(whole(4, 5)), whole(4, 5))


def test_linalg_on_tensors_returns_its_result():
    text = """func.func @f(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
      %zero = arith.constant 0 : index
      %rows = tensor.dim %x, %zero : tensor<?x8xf32>
      %room = tensor.empty(%rows) : tensor<?x8xf32>
      %y = linalg.exp ins(%x : tensor<?x8xf32>) outs(%room : tensor<?x8xf32>) -> tensor<?x8xf32>
      return %y : tensor<?x8xf32>
    }"""
    function = hopt.compile(text)
    for rows in [3, 11, 3]:
        assert_allclose(function(x=whole(rows, 8)), np.exp(whole(rows, 8)), rtol=1e-6)


@pytest.mark.parametrize("kind", ["i8", "i16", "i32", "f64"])
def test_a_returned_number_keeps_its_value_and_its_place(kind):
    function = hopt.compile(f"""func.func @f(%x: tensor<2x{kind}>, %y: tensor<3xf32>)
        -> (tensor<3xf32>, {kind}, tensor<2x{kind}>) {{
      %one = arith.constant 1 : index
      %last = tensor.extract %x[%one] : tensor<2x{kind}>
      return %y, %last, %x : tensor<3xf32>, {kind}, tensor<2x{kind}>
    }}""")
    assert [it.tolist() for it in function([3, -5], [1, 2, 3])] == [
        [1, 2, 3],
        -5,
        [3, -5],
    ]
    assert [port.shape for port in function.get_outputs()] == [[3], [], [2]]


def test_a_scalar_of_numpy_is_a_number_even_if_it_exports_itself():
    class Exporting(np.float64):
        def __dlpack__(self, **options):
            return np.array(self).__dlpack__(**options)

    function = hopt.compile("input a: f32 Y[i: 2] = a")
    assert_array_equal(function(Exporting(1.5)), [1.5, 1.5])


def test_no_conversion_wraps():
    function = hopt.compile(
        "size N input a: i32 input X: i8[2] Y[i: N] = a + i32(X[1])"
    )
    assert_array_equal(function(np.int64(3), (1, 2), N=np.int32(2)), [5, 5])
    for a, x in [(np.int64(2**32 + 3), [1, 2]), (3, [np.array(1), np.array(300)])]:
        with pytest.raises(OverflowError, match="cannot hold"):
            function(a, x, N=1)
    with pytest.raises(TypeError, match="must be of i8, but is of i64"):
        function(3, array.array("q", [1, 300]), N=1)
