//! Tensor expressions: a DAG of tensors, each of whose cells is a formula in those of earlier ones.
//!
//! A [`Dag`] says what to compute and nothing of how. It is written in text or built in Rust, and
//! [`evaluate`] gives it a meaning. A [`Function`] is a DAG whose sizes and strides each call gives.

mod arrange;
mod check;
mod dag;
mod data;
mod evaluate;
mod expr;
mod function;
mod guard;
pub mod interval;
mod parse;
mod print;
mod sizes;
mod syntax;

pub use arrange::{Arrangement, arranged};
pub use check::{MAX_CELLS, MAX_RANK, MAX_TENSORS};
pub use dag::{Compute, Dag, Definition, Tensor, TensorId, axes};
pub use data::{Cells, Data};
pub use evaluate::evaluate;
pub use expr::Expr;
pub use function::Function;
pub use guard::{Guarded, Scan};
pub use sizes::{Passing, Size, Strides, TYPICAL_SIZES};

pub(crate) use check::reads_stay_inside;
pub(crate) use sizes::Overlay;
pub(crate) use syntax::is_name;

/// The one type that only the text has.
const UNSIGNED: &str = "u8";

/// The version of the text formats of expressions, schedules and templates. A text may state it in
/// a line `version 1`.
pub const FORMAT_VERSION: u32 = 1;

/// A fault in a text. Lines and columns count from 1, columns in bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}:{column}: {message}")]
pub struct TextError {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

pub(crate) fn check_version(stated: &str) -> Result<(), String> {
    let is_known = stated.parse().is_ok_and(|version: u32| (1..=FORMAT_VERSION).contains(&version));
    is_known
        .then_some(())
        .ok_or(format!("this hopt reads version {FORMAT_VERSION} of the format, not '{stated}'"))
}
