//! The exception for each error of the crate.

use std::cell::Cell;

use hopt::Error;
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(
    hopt,
    CompileError,
    PyValueError,
    "The compiler has refused a model, an expression or MLIR, for the reason given."
);

thread_local! {
    /// That of a signal's handler, or of a warning that is an error, while a call of the crate waits.
    pub static PENDING: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// What a call of the crate has come to. An exception that was raised meanwhile comes first.
pub fn raised<T>(outcome: Result<T, Error>) -> PyResult<T> {
    PENDING.take().map_or(Ok(()), Err)?;
    outcome.map_err(|error| match error {
        Error::Compile(message) => CompileError::new_err(message),
        Error::Type(message) => PyTypeError::new_err(message),
        Error::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        Error::File(kind, message) => std::io::Error::new(kind, message).into(),
        other => PyValueError::new_err(other.to_string()),
    })
}

/// The argument `name`, which may not be negative.
pub fn count(name: &str, value: i64) -> PyResult<usize> {
    usize::try_from(value).map_err(|_| PyValueError::new_err(format!("{name} cannot be {value}")))
}
