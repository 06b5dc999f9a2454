//! The loop IR: SSA statements under quasi-affine loops and branches.
//!
//! It mirrors the part of MLIR's affine, arith and vector dialects that kernels use, so that a
//! nest goes from one form to the other without loss. Every loop has step 1, and every variable
//! and value is defined once in a kernel.

mod affine;
mod arithmetic;
mod dot;
mod effect;
mod intrinsic;
mod kernel;
mod span;
mod stmt;
mod types;
mod walk;

pub use affine::gcd;
pub use affine::{Affine, Atom, Var};
pub use arithmetic::{Binary, Comparison, Reduction, Unary};
pub use dot::{Cell, Dot};
pub use effect::{Dependence, Effect};
pub use intrinsic::{Intrinsic, IntrinsicKind, MatrixUnit, Multiply, Tile};
pub use kernel::{Buffer, BufferId, Kernel, Packing, Param, Storage};
pub use span::Span;
pub use stmt::{
    Access, Block, Branch, Call, Carried, Lanes, Locality, Loop, Marks, Op, Role, Stmt, Window,
};
pub use types::{Number, Scalar, Type, Value};
pub use walk::{Place, count, loops, rename_values, substitute, visit, visit_mut};
