//! The safe interface for Rust programs: compile a product or a tensor expression, and call it.

#[allow(unsafe_code)]
mod argument;
mod matrix;
mod operator;
#[allow(unsafe_code)]
mod product;

pub use argument::Cell;
pub use matrix::{Element, Input, Layout, Output};
pub use operator::Operator;
pub use product::{Kernel, Matmul};

use crate::execute::Fault;
pub use crate::execute::{Argument, Packed};

/// Why a kernel could not be compiled or called.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A view's rows and columns are not the kernel's.
    #[error("{operand} is {}x{}, but the kernel takes {}x{}", found[0], found[1], expected[0], expected[1])]
    Shape { operand: char, expected: [usize; 2], found: [usize; 2] },
    /// A slice does not have one element for each of the matrix's.
    #[error("{operand} has {found} elements, but the kernel takes {expected}")]
    Length { operand: char, expected: usize, found: usize },
    /// The arguments of an [`Operator`] are not those that its expression declares.
    #[error("{0}")]
    Input(String),
    /// The compiler refused, for the reason given.
    #[error("{0}")]
    Compile(String),
    /// A call could not allocate its buffers, and has written nothing.
    #[error("{}", Fault::OutOfMemory)]
    OutOfMemory,
}

impl Error {
    fn of_call(fault: Fault) -> Error {
        match fault {
            Fault::Arguments(reason) => Error::Input(reason),
            Fault::OutOfMemory => Error::OutOfMemory,
        }
    }
}

/// Runs the compiler on a thread that has the stack it needs, and whose MLIR context ends with it.
pub(crate) fn compiling<T: Send>(
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> Result<T, Error> {
    let outcome = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(crate::mlir::STACK_BYTES);
        thread
            .spawn_scoped(scope, work)?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    outcome.map_err(|error| Error::Compile(format!("{error:#}")))
}
