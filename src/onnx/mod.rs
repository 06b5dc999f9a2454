//! Compiles the kernels of the graphs that [`hopt_graph`] makes of ONNX models, and runs or exports
//! their plans.

mod accuracy;
mod blueprint;
mod builtins;
mod cache;
mod compile;
mod declared;
#[allow(unsafe_code)]
pub mod engine;
mod kernels;
pub mod library;
#[allow(unsafe_code)]
mod linked;
#[allow(unsafe_code)]
mod loaded;
mod on_gpu;
mod program;
mod scratch;
#[allow(unsafe_code)]
mod session;
mod survey;
mod weights;
pub mod wording;

pub use blueprint::Described;
pub use compile::{Bytes, Model, Settings};
pub use declared::Declared;
pub use linked::Linked;
pub use loaded::Loaded;
pub use session::Session;
pub use survey::survey;
