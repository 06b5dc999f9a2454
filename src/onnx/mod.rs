//! ONNX models: read, imported as a graph of tensor expressions, optimized, and compiled.
//!
//! Each node holds the [`hopt_passes::te::Dag`] that it computes. So folding is evaluation, fusion
//! is concatenation, and no pass but that for batch norm needs to know an operator's name.

mod cache;
mod compile;
mod context;
mod graph;
mod import;
mod kernels;
pub mod library;
mod on_gpu;
mod ops;
mod order;
mod passes;
mod print;
mod proto;
mod reference;
#[allow(unsafe_code)]
mod runtime;
mod signature;
mod subnormals;
mod tensors;

pub use compile::{Flags, Model};
pub use ops::table;
pub use runtime::Session;
