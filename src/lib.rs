//! hopt compiles matrix products to library-speed code, planned for their shape and for this CPU.
//!
//! ```
//! let kernel = hopt::Matmul::<f32>::new(2, 2, 3).beta(0.0).compile()?;
//! let (a, b) = ([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [1.0, 0.0, 0.0, 1.0, 1.0, 1.0]);
//! let mut c = [0.0; 4];
//! kernel.run(&a, &b, &mut c)?;
//! assert_eq!(c, [4.0, 5.0, 10.0, 11.0]);
//! # Ok::<(), hopt::Error>(())
//! ```
//!
//! [`Matmul`] compiles a product, and [`Operator`] any [tensor expression](te). A [`Compiler`] makes a
//! [`Model`] of an ONNX file, and a [`Function`] that takes named arrays with any strides. [`tune`]
//! searches for a faster [`schedule`] by measuring. Nothing here prints: a failure is returned as an error.
//!
//! The default feature `cli` builds the commands. A program that only calls the library can leave it
//! out, and with it clap.

#![deny(unsafe_code)]
// Only `cli::output` prints. All else speaks through its results and a `Reporter`.
#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr, clippy::exit))]
// Libraries are built only by the commands.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod api;
#[cfg(feature = "cli")]
mod bench;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod codegen;
mod content;
mod diagnostic;
mod execute;
mod exported;
mod mlir;
mod npy;
mod onnx;
#[cfg(feature = "cli")]
mod pool;
mod system;
#[cfg(test)]
mod tests;
pub mod tune;

pub use api::{Argument, Cell, Operator, Packed};
pub use api::{Cache, Compiler, Extent, Function, Model, Port, Source, Tensor, Type};
pub use api::{Element, Error, Input, Kernel, Layout, Matmul, Output};
pub use api::{MAX_KEPT_KERNELS, Observer, Pause, kept_kernels};
pub use codegen::target::host;
pub use exported::{schedule, space, te};
pub use hopt_passes::ir::{Reduction, Scalar, Unary};
pub use hopt_passes::machine::Machine;
