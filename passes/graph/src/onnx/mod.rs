//! ONNX's files: importing one as a graph, and computing it a second way.

mod context;
mod import;
mod ops;
mod order;
pub mod proto;
pub mod reference;
mod signature;
mod tensors;

pub use import::{Bindings, import};
pub use ops::table;
pub use tensors::external_files;
