//! The passes over a model's graph, and their order.

mod attention;
mod batch_norm;
mod caches;
mod fold;
pub(crate) mod fuse;
mod layout;
pub mod memory;
mod narrow;
mod pieces;
mod prune;
mod share;
mod winograd;

use anyhow::Result;
use hopt_passes::machine::Machine;

use crate::Graph;

pub use narrow::Precision;

/// In the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Import,
    Fold,
    BatchNorm,
    Prune,
    Narrow,
    Layout,
    Winograd,
    Attention,
    Caches,
    Fuse,
    Share,
    Memory,
}

impl Pass {
    /// Each with its name and what it does.
    pub const TABLE: [(Pass, &str, &str); 12] = [
        (Pass::Import, "import", "Reading the model"),
        (Pass::Fold, "fold", "Compute what depends on constants alone"),
        (
            Pass::BatchNorm,
            "batch-norm",
            "Fold batch normalization into the weights of a convolution",
        ),
        (Pass::Prune, "prune", "Remove dead and duplicate nodes"),
        (Pass::Narrow, "narrow", "Round the weights to the type that --weights names"),
        (Pass::Layout, "layout", "Block the channels of convolutions, and pack weights"),
        (
            Pass::Winograd,
            "winograd",
            "Compute 3x3 convolutions with a quarter of the multiplications",
        ),
        (Pass::Attention, "attention", "Join two products and the softmax between them"),
        (Pass::Caches, "caches", "Let a decoder's caches grow in place"),
        (Pass::Fuse, "fuse", "Join nodes into kernels"),
        (Pass::Share, "share", "Give equal nodes one kernel"),
        (Pass::Memory, "memory", "Plan the buffers"),
    ];

    pub fn name(self) -> &'static str {
        Pass::TABLE[self as usize].1
    }

    pub fn named(name: &str) -> Option<Pass> {
        Pass::TABLE.iter().map(|(pass, ..)| *pass).find(|pass| pass.name() == name)
    }

    /// Whether a model still compiles without it.
    pub fn is_optional(self) -> bool {
        matches!(
            self,
            Pass::BatchNorm
                | Pass::Layout
                | Pass::Winograd
                | Pass::Attention
                | Pass::Caches
                | Pass::Fuse
        )
    }
}

/// Takes an imported graph through every pass before [`memory`], which needs the kernels compiled.
/// `cpu` is `None` for a GPU. `watch` sees the graph after each pass, whether or not that ran.
pub fn optimize(
    graph: &mut Graph,
    cpu: Option<&Machine>,
    without: &[Pass],
    weights: Option<Precision>,
    mut watch: impl FnMut(Pass, &Graph) -> Result<()>,
) -> Result<()> {
    for (pass, ..) in Pass::TABLE {
        match (pass, cpu) {
            (Pass::Memory, _) => break,
            (Pass::Import, _) => {}
            _ if pass.is_optional() && without.contains(&pass) => {}
            (Pass::Fold, _) => graph.for_each_graph(&mut fold::run),
            (Pass::BatchNorm, _) => graph.for_each_graph(&mut batch_norm::run),
            (Pass::Prune, _) => graph.for_each_graph(&mut prune::run),
            (Pass::Narrow, _) => weights.into_iter().for_each(|precision| {
                graph.for_each_graph(&mut |it| narrow::run(it, precision));
            }),
            // These serve a CPU's vectors, its caches and its interface.
            (Pass::Layout | Pass::Winograd | Pass::Attention | Pass::Caches, None) => {}
            (Pass::Layout, Some(machine)) => {
                graph.for_each_graph(&mut |it| layout::run(it, machine))
            }
            (Pass::Winograd, Some(_)) => graph.for_each_graph(&mut winograd::run),
            (Pass::Attention, Some(_)) => graph.for_each_graph(&mut attention::run),
            (Pass::Caches, Some(_)) => caches::run(graph),
            (Pass::Fuse, _) => graph.for_each_graph(&mut fuse::run),
            (Pass::Share, _) => {
                graph.for_each_graph(&mut |it| pieces::run(it, cpu.is_some()));
                share::run(graph)?;
            }
        }
        watch(pass, graph)?;
    }
    Ok(())
}
