//! hopt: all that touches MLIR, LLVM, files or the terminal. The optimizer is [`hopt_passes`].
//!
//! - [`source`] parses text into a module, and [`hop`] checks the products in it.
//! - [`pipeline`] runs passes. [`kernel`] carries a function to the loop IR and back for them.
//! - [`jit`] compiles a lowered module, and [`run`] feeds, times and checks it.
//! - [`cli`] and [`bench`] are the commands.

#![deny(unsafe_code)]

pub mod bench;
pub mod cli;
pub mod diagnostic;
pub mod hop;
#[allow(unsafe_code)]
pub mod jit;
pub mod kernel;
pub mod mlir;
pub mod pipeline;
pub mod run;
pub mod source;
pub mod target;
#[cfg(test)]
mod tests;
