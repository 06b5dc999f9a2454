//! The exception for each error of the crate.

use hopt::Error;
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(
    hopt,
    CompileError,
    PyValueError,
    "The compiler has refused a model, an expression or MLIR, for the reason given."
);

/// What a call of the crate has come to. An exception that was raised meanwhile comes first.
pub fn raised<T>(outcome: Result<T, Error>) -> PyResult<T> {
    crate::observer::take_exception()?;
    outcome.map_err(|error| match error {
        Error::Compile(message) => CompileError::new_err(message),
        Error::Type(message) => PyTypeError::new_err(message),
        Error::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        Error::File(kind, message) => std::io::Error::new(kind, message).into(),
        other => PyValueError::new_err(other.to_string()),
    })
}
