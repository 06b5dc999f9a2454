//! Combines the partial results of the threads that share a reduction.
//!
//! The lanes of a warp exchange theirs in a butterfly. What is left goes through shared memory to
//! the first thread of each group, its leader.

use super::stage::{Stage, Sums};
use super::{Emitter, Span, indices, product, repeat};
use crate::gpu::WARP;
use crate::ir::{Access, Affine, Block, Op, Stmt, Storage, gcd};

#[derive(Default)]
pub struct Combined {
    pub by_all: Block,
    pub is_leader: Vec<Affine>,
    /// Completes one of the sums.
    pub by_leader: Block,
}

impl Emitter<'_> {
    pub(super) fn combine(&mut self, stage: &Stage<'_>, sums: &Sums) -> Combined {
        let (mut masks, mut is_leader) = (Vec::new(), Vec::new());
        let (mut others, mut other) = (Vec::<Span>::new(), Affine::from(self.thread.var));
        for (at, digit) in stage.team.iter().enumerate().filter(|(_, digit)| digit.extent > 1) {
            if !stage.loops.iter().any(|level| level.var == digit.var && level.is_reduction) {
                continue;
            }
            let stride = product(&stage.team[at + 1..]);
            let lanes = if WARP % stride == 0 { gcd(digit.extent, WARP / stride) } else { 1 };
            masks.extend((0..lanes.ilog2()).map(|bit| stride << bit));
            let rest = self.span(digit.extent / lanes);
            other = other + rest.var * (stride * lanes);
            others.push(if rest.extent <= WARP { rest.unrolled() } else { rest });
            is_leader.push(digit.var * -1);
        }
        if is_leader.is_empty() {
            return Combined::default();
        }

        let (mut each, element) = (Block::new(), stage.tensor.element);
        let mut value = self.load(&mut each, &sums.cell);
        for mask in masks {
            let theirs = self.kernel.define(&mut each, element, Op::Exchange(value, mask));
            let both = Op::Binary(sums.kind.binary(), value, theirs);
            value = self.kernel.define(&mut each, element, both);
        }
        if product(&others) == 1 {
            each.push(Stmt::Store(sums.cell.clone(), value));
            return Combined {
                by_all: repeat(&sums.cells, each),
                is_leader,
                ..Combined::default()
            };
        }

        let shape = sums.cells.iter().chain([&self.thread]).map(|span| span.extent);
        let name = format!("the partial results of {}", stage.tensor.name);
        let parts = self.add(&name, element, &Vec::from_iter(shape), Storage::Shared);
        let part =
            |thread: Affine| Access::new(parts, [indices(&sums.cells), vec![thread]].concat());
        each.push(Stmt::Store(part(self.thread.var.into()), value));
        let mut gather = Block::new();
        let theirs = self.load(&mut gather, &part(other));
        gather.push(Stmt::Update(sums.cell.clone(), sums.kind, theirs));
        let by_leader =
            [self.fill(&sums.cell, sums.kind.identity(element)), repeat(&others, gather)];
        Combined { by_all: repeat(&sums.cells, each), is_leader, by_leader: by_leader.concat() }
    }
}
