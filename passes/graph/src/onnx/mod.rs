//! ONNX's files: importing one as a graph, and computing it a second way.

mod broadcast;
mod compose;
mod context;
mod function;
mod import;
mod importer;
mod inputs;
mod nested;
mod operator;
mod ops;
mod order;
mod outputs;
pub mod proto;
pub mod reference;
mod signature;
mod tensors;

pub use import::{import, may_suit_one_call, unsupported};
pub use inputs::{Bindings, Bound};
pub use ops::table;
pub use tensors::{MAX_RANK, external_files, kind};
