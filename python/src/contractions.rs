//! `matmul` and `einsum`.

use hopt::Tensor;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arrays::{Few, Lender, released, to_numpy};
use crate::observer::compiler;

/// As in NumPy, a new result without axes is a scalar.
fn result<'py>(
    py: Python<'py>,
    made: Option<Tensor>,
    out: Option<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    match made {
        Some(tensor) if tensor.shape().is_empty() => to_numpy(py, tensor)?.get_item(()),
        Some(tensor) => to_numpy(py, tensor),
        None => Ok(out.expect("it has been written")),
    }
}

/// Returns the matrix product of `a` and `b`, with NumPy's rules for vectors and batches.
///
/// The first call for each shape, type and kind of strides compiles a kernel, and later calls reuse it.
/// The operands are of one type. The result of float16 or bfloat16 is float32, and that of int8 or int16
/// is int32, unless `out` has the operands' type. `out` is written in place and returned. `threads`
/// is the most that the call uses, by default one for each core.
#[pyfunction]
#[pyo3(signature = (a, b, /, out=None, *, threads=None))]
pub fn matmul<'py>(
    a: &Bound<'py, PyAny>,
    b: &Bound<'py, PyAny>,
    out: Option<Bound<'py, PyAny>>,
    threads: Option<i64>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, mut lender) = (a.py(), Lender::default());
    let (a, b) = (lender.input("operand_1", a, &[])?, lender.input("operand_2", b, &[])?);
    let place = out.as_ref().map(|out| lender.output("out", out)).transpose()?;
    let compiler = compiler(threads)?;
    result(py, released(py, || compiler.matmul(a, b, place))?, out)
}

/// Returns the contraction that `subscripts` states, such as "bik,bkj->bij", as numpy.einsum does.
///
/// Three or more operands are multiplied two at a time, in a cheap order. Kernels, types, `out`
/// and `threads` are as for matmul.
#[pyfunction]
#[pyo3(signature = (subscripts, /, *operands, out=None, threads=None))]
pub fn einsum<'py>(
    subscripts: &str,
    operands: &Bound<'py, PyTuple>,
    out: Option<Bound<'py, PyAny>>,
    threads: Option<i64>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, mut lender, mut lent) = (operands.py(), Lender::default(), Few::new());
    for operand in operands.iter_borrowed() {
        lent.push(lender.input("operand", &operand, &[])?);
    }
    let place = out.as_ref().map(|out| lender.output("out", out)).transpose()?;
    let compiler = compiler(threads)?;
    result(py, released(py, || compiler.einsum(subscripts, &lent, place))?, out)
}

/// Returns how many kernels matmul and einsum keep now, which is at most MAX_KEPT_KERNELS.
#[pyfunction]
pub fn kept_kernels(py: Python<'_>) -> usize {
    py.detach(hopt::kept_kernels)
}
