//! Tensor expressions on MLIR's side: which schedules each gets, and the functions that it becomes.

mod choose;
mod emit;

use hopt_passes::te::Function;

use crate::diagnostic::Failed;
use crate::mlir::source::Source;

pub use choose::{
    Variant, by_default, choose_for, choose_plain, lower, serves_typical, tuned_for,
    typical_variant,
};
pub use emit::{bounds, define, define_all, define_kernel, empty_module, open_strides, operands};

pub fn parse(source: &Source) -> Result<Function, Failed> {
    source.text.parse().map_err(|error| source.error(error))
}
