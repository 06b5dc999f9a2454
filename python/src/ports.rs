//! The inputs and the outputs of a model or a function, as onnxruntime describes them.

use hopt::{Extent, Port};
use numpy::PyArrayDescr;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::types;

/// An input or an output.
#[pyclass(frozen, module = "hopt")]
pub struct NodeArg(Port);

pub fn described(ports: &[Port]) -> Vec<NodeArg> {
    ports.iter().cloned().map(NodeArg).collect()
}

pub fn number_of(outputs: &[Port], name: &str) -> PyResult<usize> {
    outputs.iter().position(|port| port.name == name).ok_or_else(|| {
        let known = Vec::from_iter(outputs.iter().map(|port| port.name.as_str())).join("', '");
        PyValueError::new_err(format!("there is no output '{name}'; the outputs are '{known}'"))
    })
}

#[pymethods]
impl NodeArg {
    /// What a call knows it by.
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// Its type as ONNX spells that, such as "tensor(float)".
    #[getter]
    fn r#type(&self) -> String {
        format!("tensor({})", self.0.ty.map_or("undefined", types::in_onnx))
    }

    /// Its type as NumPy has it, or None if the model does not state one.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyArrayDescr>>> {
        self.0.ty.map(|ty| types::dtype(py, ty)).transpose()
    }

    /// For each axis: its size, or the name of one that each call decides, or None for one without a name.
    #[getter]
    fn shape(&self, py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
        let size = |extent: &Extent| match extent {
            Extent::Fixed(size) => size.into_py_any(py),
            Extent::Named(name) => name.into_py_any(py),
            _ => Ok(py.None()),
        };
        self.0.shape.iter().flatten().map(size).collect()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (name, shape) = (self.name().into_pyobject(py)?, self.shape(py)?.into_pyobject(py)?);
        Ok(format!("NodeArg(name={name:?}, type='{}', shape={shape:?})", self.r#type()))
    }
}
