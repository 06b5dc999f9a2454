//! Tiles a product: for blocks, for shared memory, and for registers or the tensor cores.

use super::Draft;
use crate::gpu::Instruction;
use crate::gpu::finish::VECTOR_BYTES;
use crate::ir::{Binary, MatrixUnit, Reduction};
use crate::space::{NONE, moves};
use crate::te::{Compute, Expr, Tensor, TensorId};

/// A side or a depth under this leaves too little to reuse.
const MIN_SIDE: i64 = 4;
/// The cells of a result that keep one multiprocessor busy.
const CELLS_FOR_A_PROCESSOR: i64 = 64 * 128;
const MIN_DEPTH_OF_A_PART: i64 = 64;

/// A reduction with two operands, each of which stays the same along axes that move the other.
pub struct Contraction {
    /// The first moves with the rows, and the second with the columns.
    operands: [TensorId; 2],
    batch: Vec<usize>,
    rows: Vec<usize>,
    /// The result's last axis is not among the rows.
    columns: Vec<usize>,
    depth: Vec<usize>,
}

impl Contraction {
    pub fn of(tensor: &Tensor) -> Option<Contraction> {
        let (extents, rank) = (tensor.extents(), tensor.shape.len());
        let (cell, depth): (Vec<usize>, Vec<usize>) =
            (0..extents.len()).filter(|axis| extents[*axis] > 1).partition(|axis| *axis < rank);
        let is_long =
            |axes: &[usize]| axes.iter().map(|axis| extents[*axis]).product::<i64>() >= MIN_SIDE;
        let mut reads = tensor.reads();
        reads.retain(|(_, index)| depth.iter().any(|axis| moves(index, *axis)));
        let mut pairs = reads.iter().flat_map(|left| reads.iter().map(move |right| (left, right)));
        pairs.find_map(|((left, left_index), (right, right_index))| {
            let only = |own, other| {
                Vec::from_iter(
                    cell.iter().copied().filter(|it| moves(own, *it) && !moves(other, *it)),
                )
            };
            let (rows, columns) = (only(left_index, right_index), only(right_index, left_index));
            let batch =
                cell.iter().copied().filter(|it| !rows.contains(it) && !columns.contains(it));
            let fits = [&rows, &columns, &depth].iter().all(|axes| is_long(axes));
            (fits && rows.last() < columns.last()).then(|| Contraction {
                operands: [*left, *right],
                batch: batch.collect(),
                rows: rows.clone(),
                columns: columns.clone(),
                depth: depth.clone(),
            })
        })
    }
}

/// A matrix instruction knows no other reduction, and no other term.
fn sums_products(tensor: &Tensor) -> bool {
    let multiplies = |compute: &Compute| matches!(compute.body, Expr::Binary(Binary::Mul, _));
    tensor.reduction() == Some(Reduction::Add) && tensor.compute().is_some_and(multiplies)
}

/// The names of a product's loops, once each group of its axes is fused.
struct Loops {
    stage: String,
    batch: String,
    i: String,
    j: String,
    k: String,
}

impl Draft<'_> {
    /// A result that is too small to give every multiprocessor a block shares its terms instead.
    pub(super) fn split_depth(&mut self, id: TensorId, product: &Contraction) {
        let (tensor, extents) = (&self.state.dag[id], self.state.dag[id].extents());
        let terms = tensor.points() as i64 / tensor.cells();
        let axis = *product.depth.iter().max_by_key(|axis| extents[**axis]).expect("it has one");
        let useful = (2 * self.gpu.processors * CELLS_FOR_A_PROCESSOR / tensor.cells())
            .min(terms / MIN_DEPTH_OF_A_PART)
            .min(extents[axis]);
        let choices = Vec::from_iter((1..9).map(|power| [1 << power]).filter(|[it]| *it <= useful));
        if self.approach.splits_depth && !choices.is_empty() {
            self.rfactor(id, axis, &choices, &[choices[choices.len() / 2]]);
        }
    }

    pub(super) fn tile(&mut self, id: TensorId, product: &Contraction) {
        let Contraction { batch, rows, columns, depth, operands } = product;
        let [batch, i, j, k] = self.fuse(id, [batch, rows, columns, depth].map(Vec::as_slice));
        let [batch, i, j, k] = [batch, i, j, k].map(Option::unwrap_or_default);
        let loops = Loops { stage: self.name(id), batch, i, j, k };
        let types = operands.map(|operand| self.state.dag[operand].element);
        let is_narrow = types[0] == types[1] && Instruction::OPERANDS.contains(&types[0]);
        let is_suited = is_narrow && sums_products(&self.state.dag[id]);
        let instruction = self.approach.instruction.filter(|_| is_suited);
        match instruction {
            Some(instruction) => self.tile_for_tensor_cores(id, &loops, instruction),
            None => self.tile_for_registers(id, &loops),
        }
        let Loops { stage, k, .. } = loops;
        for (side, operand) in
            operands.iter().enumerate().take(1 + usize::from(operands[0] != operands[1]))
        {
            let widest = VECTOR_BYTES / self.state.dag[*operand].element.bytes();
            let (choices, starts) = layouts(widest, instruction, side);
            let name = self.name(*operand);
            let layout = self.template.choice(&format!("{stage}_{name}"), choices, &starts);
            self.line(format!("share {stage} {name} at {k}.0 {layout}"));
        }
        let deepest = if self.gpu.has_async_copies() { 3 } else { 2 };
        let [copies] = self.knob(id, ["copies"], &[[1], [2], [3], [4], [5]], &[[deepest]]);
        self.line(format!("pipeline {stage} {k}.0 {copies}"));
        let blocks =
            self.template.choice(&format!("{stage}_resident"), [NONE, "2", "3", "4"], &[0]);
        self.line(format!("occupy {stage} {blocks}"));
        self.add_epilogue(id);
    }

    /// Blocks go down a few rows before they go on to the next column, so that those which run
    /// together find each other's operands in L2. `inner` are the loops inside them.
    fn bind_blocks(&mut self, id: TensorId, loops: &Loops, inner: &str) {
        let Loops { stage, batch, i, j, .. } = loops;
        let [group] = self.knob(id, ["group"], &[[1], [4], [8], [16]], &[[8]]);
        let grid = format!("{batch} {i}.0.0 {j}.0 {i}.0.1");
        self.line(format!("split {stage} {i}.0 {group}"));
        self.line(format!("reorder {stage} {} {inner}", grid.trim()));
        self.line(format!("bind {stage} block {}", grid.trim()));
    }

    /// Ansor's SSSRRSRS: blocks, virtual threads and threads, and then a thread's own loops. The
    /// searches start from a large, a middling and a small tile.
    fn tile_for_registers(&mut self, id: TensorId, loops: &Loops) {
        const SIDES: [[i64; 3]; 11] = [
            [1, 1, 1],
            [2, 1, 1],
            [1, 1, 2],
            [4, 1, 1],
            [2, 1, 2],
            [1, 1, 4],
            [8, 1, 1],
            [1, 2, 4],
            [2, 1, 4],
            [4, 1, 4],
            [16, 1, 1],
        ];
        const WARPS: [[i64; 2]; 9] =
            [[1, 1], [2, 1], [1, 2], [4, 1], [2, 2], [1, 4], [2, 4], [4, 2], [4, 4]];
        const DEPTHS: [[i64; 2]; 7] = [[1, 4], [1, 8], [4, 4], [2, 8], [1, 16], [4, 8], [1, 32]];
        let Loops { stage, i, j, k, .. } = loops;
        self.arrange(id, "SSSRRSRS tiles, through shared memory");
        let starts = [[2, 1, 4], [1, 1, 4], [1, 1, 2]];
        let rows = self.knob(id, ["i1", "i3", "i4"], &SIDES, &starts);
        let columns = self.knob(id, ["j1", "j3", "j4"], &SIDES, &starts);
        let warps = self.knob(id, ["i_warps", "j_warps"], &WARPS, &[[4, 2], [4, 2], [2, 2]]);
        let shapes = [[1, 32], [2, 16], [4, 8], [8, 4], [16, 2]];
        let lanes = self.knob(id, ["i_lanes", "j_lanes"], &shapes, &[[4, 8]]);
        let [k1, k2] = self.knob(id, ["k1", "k2"], &DEPTHS, &[[1, 16]]);
        for (side, (axis, [virtual_threads, outer, inner])) in
            [(i, rows), (j, columns)].iter().enumerate()
        {
            let (warps, lanes) = (&warps[side], &lanes[side]);
            self.line(format!(
                "split {stage} {axis} {virtual_threads} {warps}*{lanes} {outer} {inner}"
            ));
            self.line(format!("split {stage} {axis}.2 {lanes}"));
        }
        self.line(format!("split {stage} {k} {k1} {k2}"));
        let threads = format!("{i}.2.0 {j}.2.0 {i}.2.1 {j}.2.1");
        let own = format!("{k}.0 {k}.1 {i}.3 {j}.3 {k}.2 {i}.4 {j}.4");
        self.bind_blocks(id, loops, &format!("{i}.1 {j}.1 {threads} {own}"));
        self.line(format!("bind {stage} vthread {i}.1 {j}.1"));
        self.line(format!("bind {stage} thread {threads}"));
        for unrolled in [format!("{i}.3"), format!("{j}.3"), format!("{k}.2"), format!("{i}.4")] {
            self.line(format!("unroll {stage} {unrolled}"));
        }
        self.line(format!("vectorize {stage} {j}.4"));
    }

    /// Each warp, or group of warps, holds the sums of several of the instruction's tiles.
    fn tile_for_tensor_cores(&mut self, id: TensorId, loops: &Loops, instruction: &Instruction) {
        let Loops { stage, i, j, k, .. } = loops;
        self.arrange(id, &format!("tiles of {}, through shared memory", instruction.name));
        const WARP_SIDES: &[[i64; 2]] = &[[1, 1], [2, 1], [1, 2], [2, 2], [4, 2], [2, 4], [4, 4]];
        const GROUP_SIDES: &[[i64; 2]] = &[[1, 1], [1, 2], [2, 1], [2, 2], [4, 1]];
        let ([i1, j1], [i2, j2]) = match instruction.unit {
            MatrixUnit::Warp => (
                self.knob(id, ["i1", "j1"], WARP_SIDES, &[[2, 4], [2, 2]]),
                self.knob(id, ["i2", "j2"], WARP_SIDES, &[[4, 4], [2, 2], [1, 1]]),
            ),
            MatrixUnit::WarpGroup => (
                self.knob(id, ["i1", "j1"], GROUP_SIDES, &[[2, 1], [2, 1], [1, 1]]),
                self.knob(id, ["i2", "j2"], &[[1, 1], [2, 1]], &[[1, 1]]),
            ),
        };
        let widths = Vec::from_iter(instruction.columns.iter().map(|width| [*width]));
        let [width] = self.knob(id, ["width"], &widths, &[[256], [128], [64]]);
        let [k1] = self.knob(id, ["k1"], &[[1], [2], [4], [8]], &[[4]]);
        self.line(format!("split {stage} {i} {i1} {i2} {}", instruction.rows));
        self.line(format!("split {stage} {j} {j1} {j2} {width}"));
        self.line(format!("split {stage} {k} {k1} {}", Instruction::DEPTH));
        let inner = format!("{i}.1 {j}.1 {k}.0 {k}.1 {i}.2 {j}.2 {k}.2 {i}.3 {j}.3");
        self.bind_blocks(id, loops, &inner);
        self.line(format!("bind {stage} thread {i}.1 {j}.1"));
        for unrolled in [format!("{k}.1"), format!("{i}.2"), format!("{j}.2")] {
            self.line(format!("unroll {stage} {unrolled}"));
        }
        self.line(format!("tensorize {stage} {k}.2 {}", instruction.name));
    }
}

/// The options of `share` that are worth trying, and those to start from.
fn layouts(
    widest: i64,
    instruction: Option<&Instruction>,
    side: usize,
) -> (Vec<String>, Vec<usize>) {
    let widths = [widest, widest / 2, 1].into_iter().filter(|width| *width > 0);
    let mut choices: Vec<String> = match instruction {
        Some(Instruction { panel: Some(_), .. }) => {
            widths.map(|it| format!("vector {it}")).collect()
        }
        Some(_) => widths.map(|width| format!("vector {width} pad {widest}")).collect(),
        None => {
            let each = |width: i64| {
                [format!(" pad {widest} transposed"), format!(" pad {widest}"), String::new()]
                    .map(|options| format!("vector {width}{options}"))
            };
            widths.flat_map(each).chain(["pad 1".into()]).collect()
        }
    };
    choices.dedup();
    // A row-major left operand is transposed, so that a thread's rows are neighbours.
    (choices, vec![if instruction.is_none() && side == 1 { 2 } else { 0 }])
}
