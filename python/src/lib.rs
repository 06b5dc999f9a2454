//! `hopt._native`: Python's objects as the arguments of the `hopt` crate, and its results as Python's.
//!
//! `hopt/_native.pyi` has the types of all that it exports.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod arrays;
#[allow(unsafe_code)]
mod compiler;
mod contractions;
mod errors;
mod function;
#[allow(unsafe_code)]
mod model;
mod observer;
mod ports;
#[allow(unsafe_code)]
mod process;
mod types;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::compiler::{Compiler, Tuning};
    #[pymodule_export]
    use super::contractions::{einsum, kept_kernels, matmul};
    #[pymodule_export]
    use super::errors::CompileError;
    #[pymodule_export]
    use super::function::Function;
    #[pymodule_export]
    use super::model::{Cache, Model, load};
    #[pymodule_export]
    use super::ports::NodeArg;
    #[pymodule_export]
    use super::process::{after_fork, before_fork, main};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const MAX_KEPT_KERNELS: usize = hopt::MAX_KEPT_KERNELS;
}
