//! The passes over a model's graph.

pub mod batch_norm;
pub mod fold;
pub mod fuse;
pub mod layout;
pub mod memory;
pub mod prune;
pub mod share;
pub mod winograd;

/// In the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Pass {
    /// Reading the model
    Import,
    /// Compute what depends on constants alone
    Fold,
    /// Fold batch normalization into the weights of a convolution
    BatchNorm,
    /// Remove dead and duplicate nodes
    Prune,
    /// Block the channels of convolutions, and pack weights
    Layout,
    /// Compute 3x3 convolutions with a quarter of the multiplications
    Winograd,
    /// Join nodes into kernels
    Fuse,
    /// Give equal nodes one kernel
    Share,
    /// Plan the buffers
    Memory,
}
