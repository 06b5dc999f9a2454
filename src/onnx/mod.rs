//! Compiles the kernels of the graphs that [`hopt_graph`] makes of ONNX models, and runs or exports
//! their plans.

mod cache;
mod compile;
mod kernels;
pub mod library;
mod on_gpu;
#[allow(unsafe_code)]
mod runtime;

pub use compile::{Model, Settings};
pub use runtime::Session;
