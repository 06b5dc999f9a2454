//! Compiles the kernels of the graphs that [`hopt_graph`] makes of ONNX models, and runs or exports
//! their plans.

mod blueprint;
mod builtins;
mod cache;
mod compile;
mod kernels;
pub mod library;
#[allow(unsafe_code)]
mod loaded;
mod on_gpu;
mod program;
mod scratch;
#[allow(unsafe_code)]
mod session;
mod survey;
mod weights;
mod wording;

pub use compile::{Model, Settings};
pub use session::Session;
pub use survey::survey;
