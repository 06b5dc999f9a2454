//! From a module or a tensor expression to machine code, and to the libraries that hold it.

pub mod export;
pub mod expression;
pub mod gpu;
pub mod linalg;
#[allow(unsafe_code)]
pub mod llvm;
pub mod log;
mod options;
pub mod pipeline;
pub mod target;

pub use options::{Given, MAX_THREADS, Options, Printing};
