//! Puts an instruction or a micro-kernel in the place of loops that have its meaning.

mod call;
mod factor;
mod group;
mod words;

pub use call::{MicroKernel, tensorize};
pub use group::group_terms;
pub use words::Words;
