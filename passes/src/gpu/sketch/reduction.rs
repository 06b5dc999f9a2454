//! Arranges a reduction that is no product. Several threads share each sum, unless it is short.

use super::Draft;
use crate::gpu;
use crate::ir::Var;
use crate::te::TensorId;

/// A thread sums up to this many terms by itself, in straight code.
const MAX_UNROLLED_TERMS: i64 = 32;
/// A block is worth starting for this many terms.
const TERMS_FOR_A_BLOCK: i64 = 8192;
/// The sums that a block takes where their terms are not neighbours.
const COLUMNS: i64 = 32;

/// The knobs of threads that run along a row: how many rows a block takes, and how a row is split.
pub struct Team {
    pub rows: String,
    pub factors: String,
}

impl Draft<'_> {
    fn terms(&self, id: TensorId) -> i64 {
        self.state.dag[id].points() as i64 / self.state.dag[id].cells()
    }

    /// Whether the largest tensor that it reads is walked more closely by its terms than by its cells.
    pub(super) fn runs_along_rows(&self, id: TensorId) -> bool {
        let (dag, rank) = (&self.state.dag, self.state.dag[id].shape.len());
        let reads = dag[id].reads();
        let Some((read, index)) = reads.iter().max_by_key(|(read, _)| dag[*read].cells()) else {
            return true;
        };
        let address = gpu::offset(index, &dag[*read].shape);
        let step = |axis: &usize| {
            let moved = address.evaluate(&|var| i64::from(var == Var(*axis as u32)));
            Some((moved - address.evaluate(&|_| 0)).abs()).filter(|step| *step > 0)
        };
        let [cells, terms] = [0..rank, rank..dag[id].extents().len()]
            .map(|axes| self.long_axes(id, axes).iter().filter_map(step).min().unwrap_or(i64::MAX));
        terms <= cells
    }

    /// Few long sums cannot give every multiprocessor a block, so each goes in parts.
    pub(super) fn split_long_reduction(&mut self, id: TensorId) {
        let (tensor, extents) = (&self.state.dag[id], self.state.dag[id].extents());
        let together = if self.runs_along_rows(id) { 1 } else { COLUMNS.min(tensor.cells()) };
        let blocks = crate::ceil_div(tensor.cells(), together);
        let useful =
            (self.terms(id) * together / TERMS_FOR_A_BLOCK).min(4 * self.gpu.processors / blocks);
        let axes = (tensor.shape.len()..extents.len()).rev();
        let Some(axis) = axes.max_by_key(|axis| extents[*axis].min(useful)) else { return };
        let parts = useful.min(extents[axis]);
        if parts >= 8 {
            self.rfactor(id, axis, &[[parts / 4], [parts / 2], [parts]], &[[parts]]);
        }
    }

    /// A row of `length` cells is split into rounds, unrolled steps, threads and lanes.
    pub(super) fn team(&mut self, id: TensorId, length: i64) -> Team {
        const SHAPES: [[i64; 2]; 10] = [
            [128, 1],
            [32, 4],
            [16, 8],
            [8, 16],
            [4, 32],
            [8, 32],
            [2, 64],
            [1, 128],
            [1, 256],
            [1, 512],
        ];
        let widest = self.vector_cells(id).min(8);
        let width = crate::ir::gcd(length, widest);
        let start =
            SHAPES.into_iter().rfind(|[_, threads]| threads * width * 2 <= length.min(2048));
        let [rows, threads] =
            self.knob(id, ["rows", "threads"], &SHAPES, &[start.unwrap_or(SHAPES[0])]);
        let widths = Vec::from_iter([[1], [2], [4], [8]].into_iter().filter(|[it]| *it <= width));
        let [width] = self.knob(id, ["width"], &widths, &[[width]]);
        let [steps] = self.knob(id, ["unroll"], &[[1], [2], [4], [8]], &[[4]]);
        Team { rows, factors: format!("{steps} {threads} {width}") }
    }

    /// `row` is the stage's loop over the rows of its block, if it has several.
    pub(super) fn run_along(
        &mut self,
        id: TensorId,
        team: &Team,
        row: Option<&str>,
        along: Option<String>,
    ) {
        let stage = self.name(id);
        self.template.lines.extend(row.map(|row| format!("bind {stage} thread {row}")));
        let Some(along) = along else { return };
        self.line(format!("split {stage} {along} {}", team.factors));
        self.line(format!("unroll {stage} {along}.1"));
        self.line(format!("bind {stage} thread {along}.2"));
        self.line(format!("vectorize {stage} {along}.3"));
    }

    pub(super) fn reduce(&mut self, id: TensorId) {
        let (stage, tensor) = (self.name(id), &self.state.dag[id]);
        let (rank, count) = (tensor.shape.len(), self.terms(id));
        let (mut cells, terms) =
            (self.long_axes(id, 0..rank), self.long_axes(id, rank..tensor.extents().len()));
        if self.partial.contains(&id) && !cells.is_empty() {
            cells.rotate_right(1);
        }
        if count <= MAX_UNROLLED_TERMS {
            self.arrange(id, "a thread for each cell");
            if let [Some(cell)] = self.fuse(id, [&cells]) {
                let [threads] = self.knob(id, ["threads"], &[[64], [128], [256]], &[[128]]);
                self.line(format!("split {stage} {cell} {threads}"));
                self.line(format!("bind {stage} block {cell}.0"));
                self.line(format!("bind {stage} thread {cell}.1"));
            }
            for term in self.axis_names(id, &terms) {
                self.line(format!("unroll {stage} {term}"));
            }
            return self.add_epilogue(id);
        }
        self.arrange(id, "a reduction across threads");
        match (self.runs_along_rows(id), self.fuse(id, [&cells, &terms])) {
            (false, [Some(cell), Some(term)]) => {
                let shapes =
                    [[256, 1], [128, 1], [64, 4], [32, 4], [32, 8], [32, 16], [16, 16], [8, 32]];
                let [columns, threads] =
                    self.knob(id, ["columns", "threads"], &shapes, &[[COLUMNS, 8]]);
                let [steps] = self.knob(id, ["unroll"], &[[2], [4], [8], [16]], &[[8]]);
                self.line(format!("split {stage} {cell} {columns}"));
                self.line(format!("split {stage} {term} {steps} {threads}"));
                self.line(format!("reorder {stage} {term}.0 {term}.1 {term}.2 {cell}.1"));
                self.line(format!("bind {stage} block {cell}.0"));
                self.line(format!("bind {stage} thread {term}.2 {cell}.1"));
                self.line(format!("unroll {stage} {term}.1"));
            }
            (_, [cell, term]) => {
                let team = self.team(id, count);
                if let Some(cell) = &cell {
                    self.line(format!("split {stage} {cell} {}", team.rows));
                    self.line(format!("bind {stage} block {cell}.0"));
                }
                self.run_along(id, &team, cell.map(|cell| cell + ".1").as_deref(), term);
            }
        }
        self.add_epilogue(id);
    }
}
