//! The passes over a model's graph, and their order.

mod batch_norm;
mod fold;
pub(crate) mod fuse;
mod layout;
pub mod memory;
mod pieces;
mod prune;
mod share;
mod winograd;

use hopt_passes::machine::Machine;

use crate::Graph;

/// In the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Import,
    Fold,
    BatchNorm,
    Prune,
    Layout,
    Winograd,
    Fuse,
    Share,
    Memory,
}

impl Pass {
    /// Each with its name and what it does.
    pub const TABLE: [(Pass, &str, &str); 9] = [
        (Pass::Import, "import", "Reading the model"),
        (Pass::Fold, "fold", "Compute what depends on constants alone"),
        (
            Pass::BatchNorm,
            "batch-norm",
            "Fold batch normalization into the weights of a convolution",
        ),
        (Pass::Prune, "prune", "Remove dead and duplicate nodes"),
        (Pass::Layout, "layout", "Block the channels of convolutions, and pack weights"),
        (
            Pass::Winograd,
            "winograd",
            "Compute 3x3 convolutions with a quarter of the multiplications",
        ),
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
        matches!(self, Pass::BatchNorm | Pass::Layout | Pass::Winograd | Pass::Fuse)
    }
}

/// Takes an imported graph through every pass before [`memory`], which needs the kernels compiled.
/// `cpu` is `None` for a GPU. `watch` sees the graph after each pass, whether or not that ran.
pub fn optimize<E>(
    graph: &mut Graph,
    cpu: Option<&Machine>,
    without: &[Pass],
    mut watch: impl FnMut(Pass, &Graph) -> Result<(), E>,
) -> Result<(), E> {
    for (pass, ..) in Pass::TABLE {
        match (pass, cpu) {
            (Pass::Memory, _) => break,
            (Pass::Import, _) => {}
            _ if pass.is_optional() && without.contains(&pass) => {}
            (Pass::Fold, _) => fold::run(graph),
            (Pass::BatchNorm, _) => batch_norm::run(graph),
            (Pass::Prune, _) => prune::run(graph),
            // These serve a CPU's vectors and caches.
            (Pass::Layout | Pass::Winograd, None) => {}
            (Pass::Layout, Some(machine)) => layout::run(graph, machine),
            (Pass::Winograd, Some(_)) => winograd::run(graph),
            (Pass::Fuse, _) => fuse::run(graph),
            (Pass::Share, _) => {
                pieces::run(graph, cpu.is_some());
                share::run(graph);
            }
        }
        watch(pass, graph)?;
    }
    Ok(())
}
