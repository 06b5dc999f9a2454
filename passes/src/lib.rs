//! hopt's optimizer, free of MLIR.
//!
//! **This crate is internal to hopt, and may change in any release.** Depend on `hopt`, which
//! exports the parts that are promised to stay.
//!
//! - [`ir`] is a small loop IR, and [`interpret`] gives it a meaning.
//! - [`analysis`] answers questions about a nest, through [`isl`].
//! - [`primitives`] are checked rewrites. They know loops and accesses, not matmul.
//! - [`pass`] has one module for each `-hopt*` flag. A pass chooses where primitives act.
//! - [`machine`] and [`plan`] choose tile sizes for a [`product`].
//! - [`te`] describes any dense operator, a [`schedule`] turns that into loops, and [`space`] has the
//!   schedules that are worth trying. An [`enclosure`] judges its results.
//! - [`plain`] finds such operators in anyone's loops.
//! - [`gpu`] binds the same loops to blocks and threads.

#![deny(unsafe_code)]

pub mod analysis;
pub mod enclosure;
pub mod gpu;
pub mod interpret;
pub mod ir;
pub mod isl;
pub mod machine;
pub mod pass;
pub mod plain;
pub mod plan;
pub mod primitives;
pub mod product;
mod refusal;
pub mod schedule;
pub mod space;
pub mod te;

pub use refusal::Refusal;

fn ceil_div(a: i64, b: i64) -> i64 {
    (a + b - 1) / b
}
