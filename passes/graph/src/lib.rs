//! hopt's graph compiler, free of MLIR.
//!
//! **This crate is internal to hopt, and may change in any release.**
//!
//! [`onnx`] reads a model as a [`Graph`], [`passes`] turn that into a list of kernels, and the
//! caller compiles those. [`passes::memory`] then makes the [`plan`] of one call.
//!
//! Each node holds the [`hopt_passes::te::Dag`] that it computes. So folding is evaluation, fusion
//! is concatenation, and few passes need to know an operator's name. A shape may have [`sizes`] in
//! it that each call decides.

#![deny(unsafe_code)]

mod array;
pub mod einsum;
mod evaluate;
mod formulas;
mod graph;
mod narrow;
pub mod onnx;
pub mod passes;
pub mod plan;
mod print;
pub mod sizes;
pub mod subnormals;

pub use array::{Array, Kind, check_names};
pub use graph::{Builtin, Cache, Call, Graph, Kernel, Node, Repeat, Value, ValueId, Work};
pub use print::one_line;
pub use sizes::{Dim, dims, fixed};
