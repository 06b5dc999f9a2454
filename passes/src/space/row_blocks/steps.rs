//! Writes the steps that take a chain by blocks of rows.

use super::{Chain, FEW_ROWS};
use crate::plan::moves;
use crate::plan::prices::MIN_SHARE;
use crate::space::Sketch;
use crate::space::annotate::{Stride, stride};
use crate::te::TensorId;

/// The factors of a chain's loops, as a template spells them.
pub struct Factors {
    /// Of a register tile: its rows, and its columns in each product.
    pub tile: (i64, [i64; 2]),
    /// The tiles in a block of rows, and those of the first product in a block of keys.
    pub row_tiles: String,
    pub key_tiles: String,
}

/// Writes the steps of a chain.
pub struct Writer<'a> {
    pub chain: &'a Chain,
    pub sketch: &'a Sketch,
    pub factors: &'a Factors,
    pub is_running: bool,
    pub lines: Vec<String>,
}

impl Writer<'_> {
    fn has_many_rows(&self) -> bool {
        self.chain
            .rows
            .is_some_and(|it| self.sketch.state.dag[self.chain.last].shape[it] > FEW_ROWS)
    }

    fn is_shared(&self) -> bool {
        let (sketch, id) = (self.sketch, self.chain.second);
        // With few rows, each multiplication waits for its operand.
        let cost = if self.has_many_rows() { 1.0 } else { 8.0 } / sketch.lanes(id) as f64;
        sketch.threads > 1 && sketch.state.dag[id].points() * cost >= MIN_SHARE
    }

    fn name(&self, id: TensorId, axis: usize) -> String {
        self.sketch.state.compute(id).axes[axis].clone()
    }

    fn rows(&self, id: TensorId) -> Option<String> {
        self.chain.rows.map(|label| self.name(id, self.chain.axis(id, label)))
    }

    fn step(&mut self, kind: &str, id: TensorId, rest: impl AsRef<str>) {
        self.lines.push(format!("{kind} {} {}", self.sketch.name(id), rest.as_ref()));
    }

    /// Puts `inner` innermost. Each names an axis, or a part of one.
    fn reorder(&mut self, id: TensorId, inner: &[String]) -> Vec<String> {
        let is_inner = |axis: &String| {
            inner.iter().any(|it| {
                it == axis
                    || it.strip_prefix(axis.as_str()).is_some_and(|rest| rest.starts_with('.'))
            })
        };
        let outer = Vec::from_iter(
            self.sketch.state.compute(id).axes.iter().filter(|it| !is_inner(it)).cloned(),
        );
        self.step("reorder", id, [&outer[..], inner].concat().join(" "));
        outer
    }

    /// Returns the loop over the blocks of rows, as `HOST LOOP`.
    fn arrange_last(&mut self) -> Option<String> {
        let (id, (rows, _)) = (self.chain.last, self.factors.tile);
        let within = self.chain.within_row(&self.sketch.state, id);
        let mut inner = Vec::from_iter(within.iter().map(|axis| self.name(id, *axis)));
        let (vector, mut blocks) = (inner.last()?.clone(), None);
        if let Some(axis) = self.rows(id) {
            self.step("split", id, format!("{axis} {}*{rows}", self.factors.row_tiles));
            inner.splice(0..0, [format!("{axis}.0"), format!("{axis}.1")]);
            blocks = Some(format!("{axis}.0"));
        }
        let mut outer = self.reorder(id, &inner).into_iter().chain(blocks);
        let mut place = outer.next()?;
        for next in outer {
            if self.is_shared() {
                self.step("fuse", id, format!("{place} {next}"));
            }
            place = if self.is_shared() { format!("{place}+{next}") } else { next };
        }
        self.step("vectorize", id, vector);
        if self.is_shared() {
            self.step("parallel", id, &place);
        }
        Some(format!("{} {place}", self.sketch.name(id)))
    }

    /// Packs the operand of a product that its rows share.
    fn pack(&mut self, id: TensorId, place: &str) {
        let state = &self.sketch.state;
        let is_shared = |(read, index): &(TensorId, &[_])| {
            self.chain.columns(state, id).is_some_and(|axis| moves(index, axis))
                && !state.looks_up(*read)
        };
        if let Some(read) =
            state.dag[id].reads().iter().position(is_shared).filter(|_| self.has_many_rows())
        {
            self.step("cache_read", id, format!("{} at {place}", state.name_of_read(id, read)));
        }
    }

    /// Orders a product's loops as the blocks of keys, the tiles of rows, the tiles of columns, the
    /// terms, and the register tile. Returns the second of those, or the first if it has no rows.
    fn tile(&mut self, id: TensorId, [blocks, across, terms, lanes]: [String; 4]) -> String {
        let rows = self.rows(id);
        let [down, cells] = [0, 1].map(|part| rows.as_ref().map(|axis| format!("{axis}.{part}")));
        if let Some(axis) = rows {
            self.step("split", id, format!("{axis} {}", self.factors.tile.0));
        }
        let order = [Some(&blocks), down.as_ref(), Some(&across), Some(&terms), cells.as_ref()];
        self.reorder(id, &Vec::from_iter(order.into_iter().flatten().chain([&lanes]).cloned()));
        cells.into_iter().for_each(|axis| self.step("unroll", id, axis));
        self.step("vectorize", id, lanes);
        self.step("unroll", id, format!("{terms} {}", if self.has_many_rows() { 4 } else { 2 }));
        down.unwrap_or(blocks)
    }

    /// Returns its loop over the blocks of keys, and the one over the tiles of rows inside that.
    fn arrange_second(&mut self) -> Option<[String; 2]> {
        let (id, state, (_, widths)) = (self.chain.second, &self.sketch.state, self.factors.tile);
        let [columns, keys] = [self.chain.columns(state, id)?, state.dag[id].shape.len()]
            .map(|axis| self.name(id, axis));
        self.step("split", id, format!("{keys} {}*{}", self.factors.key_tiles, widths[0]));
        self.step("split", id, format!("{columns} {}", widths[1]));
        let blocks = format!("{keys}.0");
        let loops =
            [blocks.clone(), format!("{columns}.0"), format!("{keys}.1"), format!("{columns}.1")];
        let places =
            [blocks, self.tile(id, loops)].map(|axis| format!("{} {axis}", self.sketch.name(id)));
        self.pack(id, &places[0]);
        Some(places)
    }

    /// `blocks` is the second product's loop over the blocks of keys.
    fn arrange_first(&mut self, blocks: &str) -> Option<()> {
        let (id, state, (_, widths)) = (self.chain.first, &self.sketch.state, self.factors.tile);
        let (tensor, columns) = (&state.dag[id], self.chain.columns(state, id)?);
        let [keys, depth] = [columns, tensor.shape.len()].map(|axis| self.name(id, axis));
        let is_across = |(read, index): &(TensorId, &[_])| {
            stride(&state.dag[*read], index, columns) == Stride::Contiguous
        };
        if !self.has_many_rows() && !tensor.reads().iter().any(is_across) {
            // Each score is a dot product of two rows as they lie.
            let order = Vec::from_iter(
                [Some(keys), self.rows(id), Some(depth.clone())].into_iter().flatten(),
            );
            self.reorder(id, &order);
            self.step("vectorize", id, depth);
            return Some(());
        }
        self.step("split", id, format!("{keys} {} {}", self.factors.key_tiles, widths[0]));
        self.tile(id, [format!("{keys}.0"), format!("{keys}.1"), depth, format!("{keys}.2")]);
        let own = format!("{} {keys}.0", self.sketch.name(id));
        self.pack(id, if self.is_running { blocks } else { &own });
        Some(())
    }

    /// Vectors go along a row, or across the rows if the stage has one cell for each.
    fn arrange_between(&mut self, id: TensorId) {
        let (tensor, within) =
            (&self.sketch.state.dag[id], self.chain.within_row(&self.sketch.state, id));
        let along = within.iter().rfind(|axis| tensor.extents()[**axis] > 1).or(within.last());
        let (rows, along) = (self.rows(id), along.map(|axis| self.name(id, *axis)));
        let order = Vec::from_iter(rows.iter().chain(&along).cloned());
        let Some(vector) = order.last().cloned() else { return };
        self.reorder(id, &order);
        self.step("vectorize", id, &vector);
        if tensor.reduction().is_some() {
            self.step("unroll", id, format!("{vector} 4"));
        }
    }

    pub fn write(mut self) -> Option<Vec<String>> {
        let (chain, state) = (self.chain, &self.sketch.state);
        let row_block = self.arrange_last()?;
        let [blocks, tiles] = self.arrange_second()?;
        self.arrange_first(&blocks)?;
        // What a sum reads is computed for each tile, and what only follows from the sums after them.
        let mut in_tile = vec![chain.second];
        for &id in chain.members.iter().rev() {
            if state.dag[id].reduction().is_some()
                || state.readers(id).iter().any(|it| in_tile.contains(it))
            {
                in_tile.push(id);
            }
            if ![chain.first, chain.second].contains(&id) {
                self.arrange_between(id);
            }
            let is_in_tile = self.is_running && id != chain.second && in_tile.contains(&id);
            self.step("compute_at", id, if is_in_tile { &tiles } else { &row_block });
        }
        Some(self.lines)
    }
}
