//! The one error of the Rust interface.

use std::io;

use crate::execute::Fault;
use crate::execute::memory::NoMemory;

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
    /// The arguments of an [`Operator`](super::Operator) are not those that its expression declares. For
    /// any other call, their shapes, their memory or their values are wrong.
    #[error("{0}")]
    Input(String),
    /// The compiler refused, for the reason given.
    #[error("{0}")]
    Compile(String),
    /// A call could not allocate its buffers, and has written nothing.
    #[error("{}", Fault::OutOfMemory)]
    OutOfMemory,
    /// An argument that is taken by name is unknown, missing or given twice.
    #[error("{0}")]
    Name(String),
    /// Such an argument, or an operand of a contraction, is of the wrong type.
    #[error("{0}")]
    Type(String),
    /// A file could not be read or written.
    #[error("{1}")]
    File(io::ErrorKind, String),
    /// An [`Observer`](super::Observer) has asked for that.
    #[error("the work was interrupted")]
    Interrupted,
}

/// A message of the compiler, without the flags that it tells the commands' users to give.
fn without_flags(message: &str) -> String {
    let advice =
        regex_lite::Regex::new(r"[,;] [^,;\n]* with --(dim|input|shape)[^(\n]*?( \(|(?m:$))");
    advice
        .expect("it is valid")
        .replace_all(message, "$2")
        .replace(" with --entry:", " as the entry:")
}

impl Error {
    pub(super) fn of_work(error: anyhow::Error) -> Error {
        let message = format!("{error:#}");
        if let Some(own) = error.downcast_ref::<Error>() {
            own.clone()
        } else if error.is::<NoMemory>() || error.downcast_ref() == Some(&Fault::OutOfMemory) {
            Error::OutOfMemory
        } else if let Some(cause) = error.downcast_ref::<io::Error>() {
            Error::File(cause.kind(), message)
        } else {
            Error::Compile(without_flags(&message))
        }
    }

    pub(super) fn of_call(fault: Fault) -> Error {
        match fault {
            Fault::Arguments(reason) => Error::Input(reason),
            Fault::OutOfMemory => Error::OutOfMemory,
        }
    }
}
