//! What NumPy, DLPack and ONNX call each type of cell.

use dlpark::ffi::{DLDataType, DLDataTypeCode as Code};
use hopt::Type;
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

struct Names {
    ty: Type,
    numpy: &'static str,
    /// NumPy's letter for its kind.
    kind: u8,
    dlpack: Code,
    onnx: &'static str,
}

const fn row(ty: Type, numpy: &'static str, kind: u8, dlpack: Code, onnx: &'static str) -> Names {
    Names { ty, numpy, kind, dlpack, onnx }
}

const TABLE: [Names; 13] = [
    row(Type::F32, "float32", b'f', Code::FLOAT, "float"),
    row(Type::F64, "float64", b'f', Code::FLOAT, "double"),
    row(Type::F16, "float16", b'f', Code::FLOAT, "float16"),
    row(Type::BF16, "bfloat16", b'V', Code::BFLOAT, "bfloat16"),
    row(Type::I64, "int64", b'i', Code::INT, "int64"),
    row(Type::I32, "int32", b'i', Code::INT, "int32"),
    row(Type::I16, "int16", b'i', Code::INT, "int16"),
    row(Type::I8, "int8", b'i', Code::INT, "int8"),
    row(Type::U64, "uint64", b'u', Code::UINT, "uint64"),
    row(Type::U32, "uint32", b'u', Code::UINT, "uint32"),
    row(Type::U16, "uint16", b'u', Code::UINT, "uint16"),
    row(Type::U8, "uint8", b'u', Code::UINT, "uint8"),
    row(Type::BOOL, "bool", b'b', Code::BOOL, "bool"),
];

fn number(ty: Type) -> usize {
    TABLE.iter().position(|row| row.ty == ty).expect("the table has every type")
}

pub fn in_onnx(ty: Type) -> &'static str {
    TABLE[number(ty)].onnx
}

pub fn dtype(py: Python<'_>, ty: Type) -> PyResult<Bound<'_, PyArrayDescr>> {
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; TABLE.len()] =
        [const { PyOnceLock::new() }; TABLE.len()];
    let known = KNOWN[number(ty)].get_or_try_init(py, || {
        // NumPy knows bfloat16 once this has been imported.
        (ty == Type::BF16).then(|| py.import("ml_dtypes")).transpose()?;
        PyArrayDescr::new(py, TABLE[number(ty)].numpy).map(Bound::unbind)
    });
    Ok(known?.bind(py).clone())
}

/// Whatever the order of its bytes.
pub fn of_dtype(found: &Bound<'_, PyArrayDescr>) -> PyResult<Option<Type>> {
    let (kind, bytes) = (found.kind(), found.itemsize());
    Ok(match TABLE.iter().find(|row| row.kind == kind && row.ty.bytes() == bytes) {
        // Records have that kind too.
        Some(Names { ty: Type::BF16, .. }) => {
            found.typeobj().is(dtype(found.py(), Type::BF16)?.typeobj()).then_some(Type::BF16)
        }
        row => row.map(|row| row.ty),
    })
}

pub fn of_dlpack(DLDataType { code, bits, lanes }: DLDataType) -> Option<Type> {
    let is_meant = |row: &&Names| row.dlpack == code && 8 * row.ty.bytes() == usize::from(bits);
    TABLE.iter().find(is_meant).filter(|_| lanes == 1).map(|row| row.ty)
}
