//! What a GPU's threads do beside loading, computing and storing.

use super::{Access, Affine, Block, BufferId, Stmt};

/// An instruction of the target, with plain statements that have the same effect. Analyses read
/// those, and so does a target that lacks the instruction.
#[derive(Clone, Debug, PartialEq)]
pub struct Intrinsic {
    pub kind: IntrinsicKind,
    pub meaning: Block,
}

#[derive(Clone, Debug, PartialEq)]
pub enum IntrinsicKind {
    /// No thread of the block goes on until all have come here.
    Barrier,
    /// Starts a copy to shared memory: of `from` where all `conditions` are at least zero, and else
    /// of zeros. It may land at any time until its group is awaited.
    Fetch {
        from: Access,
        to: Access,
        conditions: Vec<Affine>,
    },
    /// Makes a group of the fetches that this thread has started since the last.
    Commit,
    /// Waits for all but this thread's `pending` latest groups. `landed` has the buffers that those
    /// fill, each with an index for its first axis alone.
    Await {
        pending: i64,
        landed: Vec<Access>,
    },
    Multiply(Multiply),
    /// The multiplications in it, which add to `sums`, run beside what follows them until it ends.
    Overlap {
        sums: BufferId,
    },
}

/// The tensor cores' instructions, by what their operands look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixUnit {
    /// A warp loads both tiles to its registers, each lane naming one row of eight cells.
    Warp,
    /// Four warps name the corners of both tiles, which stay in shared memory.
    WarpGroup,
}

/// Adds the product of two tiles in shared memory to sums that are spread over several threads.
#[derive(Clone, Debug, PartialEq)]
pub struct Multiply {
    pub unit: MatrixUnit,
    /// This thread's share.
    pub sums: Access,
    pub tiles: [Tile; 2],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tile {
    /// The cell that this thread names.
    pub cell: Access,
    /// Whether the terms of one sum are neighbours in memory.
    pub is_depth_contiguous: bool,
    /// The cells from one panel of the buffer to the next, if it has panels.
    pub panel_cells: i64,
}

impl IntrinsicKind {
    pub fn meaning(self, meaning: Block) -> Stmt {
        Stmt::Intrinsic(Box::new(Intrinsic { kind: self, meaning }))
    }

    /// For one that touches no cell.
    pub fn alone(self) -> Stmt {
        self.meaning(Block::new())
    }

    pub(super) fn accesses_mut(&mut self) -> Vec<&mut Access> {
        match self {
            Self::Fetch { from, to, .. } => vec![from, to],
            Self::Multiply(Multiply { sums, tiles: [left, right], .. }) => {
                vec![sums, &mut left.cell, &mut right.cell]
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn exprs_mut(&mut self) -> Vec<&mut Affine> {
        match self {
            Self::Fetch { from, to, conditions } => {
                from.index.iter_mut().chain(&mut to.index).chain(conditions).collect()
            }
            Self::Await { landed, .. } => {
                landed.iter_mut().flat_map(|slot| &mut slot.index).collect()
            }
            _ => self.accesses_mut().into_iter().flat_map(|access| &mut access.index).collect(),
        }
    }
}
