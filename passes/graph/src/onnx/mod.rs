//! ONNX's files: importing one as a graph, and computing it a second way.

mod context;
mod function;
mod import;
mod importer;
mod ops;
mod order;
pub mod proto;
pub mod reference;
mod signature;
mod tensors;

pub use import::import;
pub use importer::Bindings;
pub use ops::table;
pub use tensors::external_files;
