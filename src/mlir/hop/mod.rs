//! The `hop` dialect: reading and checking `hop.matmul`, and the passes that make and expand it.

pub mod aliasing;
pub mod attributes;
mod operands;
pub mod outline;
pub mod raise;
pub mod text;
pub mod usage;
pub mod variants;
pub mod weights;

use hopt_passes::product::{Product, Request};

use crate::diagnostic::{self, Failed};
use crate::mlir::{Module, Op, OpExt, error_at};

pub use operands::MAX_SIZE;

pub const MATMUL: &str = "hop.matmul";

/// A checked `hop.matmul`.
pub struct Matmul {
    pub op: Op,
    pub product: Product,
    pub request: Request,
    /// What to do in place of `request` for some sizes.
    pub variants: Vec<Request>,
}

impl Matmul {
    pub fn read(op: Op) -> Result<Matmul, Failed> {
        let read = || {
            let product = operands::read(op)?;
            aliasing::check(&op.inputs())?;
            let (request, variants) = attributes::read(op)?;
            Ok(Matmul { op, product, request, variants })
        };
        read().map_err(|message: String| error_at(op, format!("'{MATMUL}' op {message}")))
    }

    /// Reports every op that is wrong, not only the first.
    pub fn read_all(module: &Module) -> Result<Vec<Matmul>, Failed> {
        diagnostic::all(module.root().find_all(MATMUL).into_iter().map(Matmul::read))
    }
}

pub fn verify(module: &Module) -> Result<(), Failed> {
    Matmul::read_all(module).map(drop)
}
