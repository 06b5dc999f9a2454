//! hopt's graph compiler, free of MLIR.
//!
//! **This crate is internal to hopt, and may change in any release.**
//!
//! [`onnx`] reads a model as a [`Graph`], [`passes`] turn that into a list of kernels, and the
//! caller compiles those. [`passes::memory`] then makes the [`plan`] of one call.
//!
//! Each node holds the [`hopt_passes::te::Dag`] that it computes. So folding is evaluation, fusion
//! is concatenation, and no pass but that for batch norm needs to know an operator's name.

#![deny(unsafe_code)]

mod array;
mod graph;
pub mod onnx;
pub mod passes;
pub mod plan;
mod print;
pub mod subnormals;

pub use array::{Array, Kind, check_names};
pub use graph::{Graph, Node, Value, ValueId};
pub use print::one_line;
