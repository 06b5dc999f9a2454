//! The safe interface for Rust programs: compile a product, an expression, MLIR or a model, and call it.

#[allow(unsafe_code)]
mod argument;
mod background;
#[allow(unsafe_code)]
mod compiler;
mod einsum;
mod error;
mod function;
mod kept;
mod matrix;
#[allow(unsafe_code)]
mod model;
mod operands;
mod operator;
mod origin;
#[allow(unsafe_code)]
mod product;
#[allow(unsafe_code)]
mod recipe;
#[allow(unsafe_code)]
mod runnable;
mod source;
#[allow(unsafe_code)]
mod tensor;
mod tuning;

pub use argument::Cell;
pub(crate) use background::compiling;
pub use background::{Observer, Pause};
pub use compiler::Compiler;
pub use einsum::{MAX_KEPT_KERNELS, kept_kernels};
pub use error::Error;
pub use function::Function;
pub use matrix::{Element, Input, Layout, Output};
pub use model::Model;
pub use operator::Operator;
pub use product::{Kernel, Matmul};
pub use runnable::Cache;
pub use source::Source;
pub use tensor::{Extent, Port, Tensor, Type};

pub use crate::execute::{Argument, Packed};
