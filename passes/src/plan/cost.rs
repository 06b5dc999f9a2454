//! Estimates the cycles that a plan takes.
//!
//! The weights here are those that only a contraction's loops meet. The others are in `prices`.

use super::blocks::room;
use super::prices::{Copying, MAX_ROWS_IN_TURN, MAX_STREAMS, STREAMED, STRIDED};
use super::{Plan, Problem, ceil_div, registers};
use crate::ir::Packing;
use crate::machine::{CACHE_LINE, Cache};
use crate::product::{Axis, Major};

// Cycles for each cache line.
/// Read beside more rows than the hardware follows, or than a set of L1 holds.
const CROWDED: f64 = 3.0;
/// Read from a page that has left the TLB since the line was prefetched.
const LOST_PAGE: f64 = 10.0;
/// Scaled, rounded and narrowed in a pass of its own, with no multiplications to hide behind.
const REQUANTIZING: f64 = 30.0;

/// The cycles that it takes the hardware to pick up a new stream from L2.
const NEW_STREAM: f64 = 15.0;
/// What starting on a new row of a distant input costs, in lines.
const NEW_ROW: f64 = 3.0;
/// The same for C: in cycles from L2, and in lines for what the price of its cache adds to L2's.
const NEW_ROW_OF_C: [f64; 2] = [10.0, 36.0];
/// The share of that which is left where tiles go down C, and each prefetches its own rows.
const DOWN_C: f64 = 0.16;
/// The share of the time for distant data that prefetching fails to hide.
const EXPOSED: f64 = 0.45;
/// The bytes of one operand whose pages the TLB holds beside the others'.
const TLB_REACH: f64 = 3e6;
/// Getting and freeing a buffer.
const ALLOCATION: f64 = 60.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// The register tiles, were their operands in L1.
    pub arithmetic: f64,
    pub packing: f64,
    /// Waiting for L2, and for prefetchers to start.
    pub stalls: f64,
    /// Moving data from beyond L2, which overlaps the rest.
    pub distant: f64,
}

impl Cost {
    pub fn total(&self) -> f64 {
        let busy = self.arithmetic + self.packing + self.stalls;
        busy.max(self.distant) + EXPOSED * busy.min(self.distant)
    }
}

/// Whether `runs` runs of `length` bytes, `pitch` apart, stay within `share` of a cache. A pitch with
/// many factors of two reaches only a few of its sets.
fn fits(cache: Cache, share: f64, runs: i64, length: i64, pitch: i64) -> bool {
    let period = (1 << pitch.trailing_zeros()).min(cache.way_bytes());
    let length = (length.min(pitch) as f64).max(CACHE_LINE.min(pitch) as f64);
    runs as f64 * length.max(period as f64) <= share * cache.bytes as f64
}

/// The cycles for a line of the operands when it is first touched in a call, or touched again after
/// `bytes` of other data.
fn distance(problem: &Problem<'_>, bytes: f64) -> f64 {
    match bytes {
        _ if bytes <= problem.usable(1) => 0.0,
        _ if bytes <= problem.usable(2) => problem.miss(1),
        _ => problem.miss(2),
    }
}

pub fn estimate(problem: &Problem<'_>, plan: &Plan) -> Cost {
    let tile = [plan.tiles.mr, plan.tiles.nr];
    let mut cost = Cost {
        arithmetic: registers::cycles(problem, tile, plan.tiles.kc, plan.tiles.ku, plan.packing),
        ..Cost::default()
    };
    let (walk, mut from_l2) = (Walk::new(problem, plan), 0.0);
    for side in 0..2 {
        let (waits, lines) = walk.reads_from_l2(side);
        cost.stalls += waits;
        from_l2 += lines;
        cost.packing += walk.copying(side);
        walk.add_distant_input(side, &mut cost);
    }
    let each_line = problem.miss(0);
    // While lanes are summed after each block of k, nothing is loaded.
    let overlap = if problem.axis == Axis::K { 0.75 } else { 1.0 };
    cost.stalls = cost.stalls.max(from_l2 * each_line - overlap * cost.arithmetic);
    walk.add_output(&mut cost);
    cost
}

/// How a plan's loops go over the operands.
struct Walk<'a> {
    problem: &'a Problem<'a>,
    packing: [Packing; 2],
    /// The side whose block stays in cache, and whose tile loop is the inner one.
    inner: usize,
    kc: i64,
    /// Each cut down to the product's size.
    tile: [i64; 2],
    block: [i64; 2],
    tiles: [f64; 2],
    blocks: [f64; 2],
    depth_blocks: f64,
    /// The price of a line that is touched for the first time.
    first_touch: f64,
}

impl<'a> Walk<'a> {
    fn new(problem: &'a Problem<'a>, plan: &Plan) -> Self {
        let (tiles, sizes) = (plan.tiles, problem.sizes);
        let block = [tiles.mc.min(sizes[0]), tiles.nc.min(sizes[1])];
        let tile = [tiles.mr.min(block[0]), tiles.nr.min(block[1])];
        let count = |steps: [i64; 2]| [0, 1].map(|side| ceil_div(sizes[side], steps[side]) as f64);
        Walk {
            problem,
            packing: plan.packing,
            inner: plan.resident as usize,
            kc: tiles.kc.min(problem.k),
            tile,
            block,
            tiles: [0, 1]
                .map(|side| problem.pieces(side, tile[side]).map(|(_, count)| count as f64).sum()),
            blocks: count(block),
            depth_blocks: ceil_div(problem.k, tiles.kc) as f64,
            first_touch: distance(problem, problem.operand_bytes().iter().sum()),
        }
    }

    /// The cycles for a line of a stream from L2.
    fn streamed(&self) -> f64 {
        STREAMED * self.problem.miss(0)
    }

    /// Distant data comes faster on several rows at once, up to a few.
    fn lack_of_streams(&self, side: usize) -> f64 {
        1.0 / self.tile[side].min(MAX_STREAMS / 2) as f64
    }

    /// The runs of `count` rows of A or columns of B, through one block of k: how many, and how long.
    fn runs(&self, side: usize, count: i64) -> (i64, i64) {
        let operand = self.problem.operand(side);
        let (bytes, cells) = (operand.element.bytes(), operand.cells);
        match () {
            () if self.problem.runs_along_k(side) => (count, self.kc * bytes),
            () if self.problem.runs_across_k(side) => {
                (ceil_div(self.kc, cells.steps), count * cells.span * bytes)
            }
            () => (count.saturating_mul(self.kc), bytes),
        }
    }

    /// What it costs one tile to read its panel from L2, where the operand lies.
    fn unpacked_panel(&self, side: usize) -> f64 {
        let ((runs, length), pitch) =
            (self.runs(side, self.tile[side]), Problem::pitch(self.problem.operand(side)));
        let lines = length as f64 / CACHE_LINE as f64;
        if pitch <= 2 * length.max(CACHE_LINE) && self.problem.operand(side).major != Major::Neither
        {
            return runs as f64 * pitch as f64 / CACHE_LINE as f64 * self.streamed();
        }
        if self.problem.runs_along_k(side) {
            return runs as f64
                * (lines * self.streamed() + NEW_STREAM.min(lines.ceil() * 2.0 * STRIDED));
        }
        let is_aligned = length % CACHE_LINE == 0 && pitch % CACHE_LINE == 0;
        runs as f64 * (lines + if is_aligned { 0.0 } else { 0.6 }) * STRIDED
    }

    /// Whether this much of an operand stays in L1 from one use to the next.
    fn stays_in_l1(&self, side: usize, count: i64, share: f64) -> bool {
        let l1 = self.problem.machine.caches[0];
        if self.packing[side] != Packing::Never {
            return (count * self.problem.bytes) as f64 * self.kc as f64 <= share * l1.bytes as f64;
        }
        let ((runs, length), pitch) =
            (self.runs(side, count), Problem::pitch(self.problem.operand(side)));
        // Pieces of rows take in a line at their ends, and fall on the sets unevenly.
        let (share, length) =
            if length < pitch { (0.6 * share, length + CACHE_LINE) } else { (share, length) };
        fits(l1, share, runs, length, pitch)
    }

    /// Whether each panel's few runs go on where the last panel's ended, as streams of their own.
    fn goes_on(&self, side: usize) -> bool {
        let (runs, _) = self.runs(side, self.tile[side]);
        match self.problem.runs_along_k(side) {
            true => self.tiles[side] * runs as f64 <= MAX_ROWS_IN_TURN as f64,
            false => runs <= MAX_STREAMS,
        }
    }

    /// The lines of an operand where it lies, and packed.
    fn lines(&self, side: usize) -> [f64; 2] {
        let (problem, size) = (self.problem, self.problem.sizes[side]);
        [problem.bytes_per_step(side, size), (size * problem.bytes) as f64]
            .map(|bytes| bytes * problem.k as f64 / CACHE_LINE as f64)
    }

    fn bytes(&self, count: i64) -> f64 {
        (count * self.problem.bytes) as f64 * self.kc as f64
    }

    /// How often each cell is read where it lies. The inner operand is packed again for each block
    /// of the outer, which is itself packed once, unless that is fused and so done by the panel.
    fn arrivals(&self, side: usize) -> f64 {
        if side == self.inner || self.packing[side] != Packing::Block {
            self.blocks[1 - side]
        } else {
            1.0
        }
    }

    /// Every tile reads a panel. It finds it in L1 if the tile before did, or if the block is there.
    /// Returns the cycles spent waiting, and the lines that are read.
    fn reads_from_l2(&self, side: usize) -> (f64, f64) {
        let (problem, other, l1) = (self.problem, 1 - side, self.problem.machine.caches[0]);
        if problem.fits_l1() {
            return (0.0, 0.0);
        }
        let passing = self.bytes(self.tile[other]) / l1.bytes as f64;
        let is_kept = match side == self.inner {
            true => self.stays_in_l1(side, self.block[side], 0.9 - passing),
            false => self.stays_in_l1(side, self.tile[side], 1.0 - passing.min(0.5)),
        };
        let passes = if is_kept { self.blocks[other] } else { self.tiles[other] };
        let ([source_lines, packed_lines], arrivals) = (self.lines(side), self.arrivals(side));
        let unpacked = self.tiles[side] * self.depth_blocks * self.unpacked_panel(side);
        let first = if self.goes_on(side) { source_lines * self.streamed() } else { unpacked };
        let pitch = Problem::pitch(problem.operand(side));
        let later = match self.packing[side] {
            Packing::Block | Packing::Once => {
                return (passes * packed_lines * self.streamed(), passes * packed_lines);
            }
            Packing::Fused => packed_lines * self.streamed(),
            Packing::Never if side == self.inner || !problem.runs_along_k(side) => unpacked,
            // Rows that were read just before are partly still there, unless they share their sets.
            Packing::Never => unpacked * if pitch % l1.way_bytes() == 0 { 0.9 } else { 0.3 },
        };
        // Rows that are read side by side are not followed if they outnumber the streams, and evict
        // each other if they leave the other operand no way of their set.
        let rows = if problem.runs_along_k(side) { self.tile[side] } else { 1 };
        let share_past = |most: i64| (rows - most).max(0) as f64 / rows as f64;
        let each_line = match fits(l1, 0.5, rows, CACHE_LINE, pitch) {
            true => CROWDED * share_past(MAX_STREAMS),
            false => CROWDED * share_past(l1.ways / 2).powi(2),
        };
        let crowding = self.tiles[other] * source_lines * each_line;
        (arrivals * first + (passes - arrivals) * later + crowding, passes * source_lines)
    }

    fn copying(&self, side: usize) -> f64 {
        let problem = self.problem;
        let operand = problem.operand(side);
        let is_turned = problem.runs_along_k(side) != (problem.axis == Axis::K);
        let has_short_runs = problem.product.nesting.depth.is_some_and(|run| run <= problem.lanes);
        let copying = match self.packing[side] {
            Packing::Never | Packing::Once => return 0.0,
            // A broadcast operand is stored an element at a time.
            Packing::Fused if side == 0 && problem.axis == Axis::J => Copying::FusedElements,
            Packing::Fused => Copying::Fused,
            _ if operand.cells.span > 1 || is_turned && has_short_runs => Copying::Scattered,
            // Only short rows are transposed in registers, and a word takes several loads.
            _ if is_turned && problem.axis == Axis::K && problem.terms > 1 => Copying::Scattered,
            _ if operand.major == Major::Neither => Copying::Gathered,
            _ if is_turned => Copying::Transposed,
            _ => Copying::Straight,
        };
        self.arrivals(side) * self.lines(side)[1] * copying.each_line() + ALLOCATION
    }

    fn add_distant_input(&self, side: usize, cost: &mut Cost) {
        let (problem, other, is_inner, packing) =
            (self.problem, 1 - side, side == self.inner, self.packing[side]);
        let ([source_lines, packed_lines], block_bytes) =
            (self.lines(side), self.bytes(self.block[side]));
        let (room, first_touch) = (room(problem, 1) as f64, source_lines * self.first_touch);
        // An outer block comes back once for each inner one, from wherever it has been pushed.
        let revisit =
            if is_inner { self.first_touch } else { distance(problem, block_bytes + room) };
        cost.distant += first_touch + (self.blocks[other] - 1.0) * source_lines * revisit;
        if problem.runs_along_k(side) {
            cost.distant += first_touch * 0.5 * self.lack_of_streams(side);
        }
        if is_inner && block_bytes > 1.25 * room {
            cost.distant += self.tiles[other] * packed_lines * problem.miss(1);
        }

        // The inner operand arrives a block at a time, and the outer a panel at a time.
        let (count, arrivals) =
            if is_inner { (self.block, self.blocks) } else { (self.tile, self.tiles) };
        let (runs, length) = self.runs(side, count[side]);
        let is_whole = length >= Problem::pitch(problem.operand(side));
        if !self.goes_on(side) && !is_whole && packing != Packing::Once {
            // Memory serves a row's lines together, so short pieces of many rows come slowly.
            cost.distant +=
                arrivals[side] * self.depth_blocks * runs as f64 * self.first_touch * NEW_ROW;
        } else if self.tiles[other] > 1.0 && self.tiles[side] <= MAX_STREAMS as f64 {
            // The first tile takes all of a stream that the others reuse, and a prefetcher runs only
            // so far ahead.
            cost.stalls +=
                0.9 * first_touch * (block_bytes / problem.machine.caches[0].bytes as f64).min(1.0);
        }
        // While one block is used, the next is prefetched into the same cache.
        if is_inner && block_bytes > 0.7 * room {
            cost.stalls += first_touch * self.blocks[other];
        }
        // Rows that come back from far away, each on a page of its own, are never all there in time.
        if !is_inner && packing != Packing::Block && problem.operand_bytes()[side] > TLB_REACH {
            cost.stalls += 0.6 * (self.blocks[other] - 1.0) * source_lines * revisit;
        }
        // A large block that passes between the prefetch of a strided panel and its use pushes out its pages.
        if !is_inner
            && packing != Packing::Block
            && packing != Packing::Once
            && !problem.runs_along_k(side)
            && (self.blocks[other] > 1.0 || self.bytes(self.block[other]) > 0.55 * room)
        {
            cost.stalls += self.blocks[other] * source_lines * LOST_PAGE;
        }
        // Nothing prefetches for the outer operand's copy.
        if !is_inner && packing == Packing::Block {
            cost.packing += 0.5 * first_touch + packed_lines * revisit;
        }
    }

    fn add_output(&self, cost: &mut Cost) {
        let (problem, c) = (self.problem, self.problem.product.c);
        let ([m, n], bytes) = (problem.sizes.map(|size| size as f64), problem.operand_bytes()[2]);
        let holds_vectors = match c.major {
            Major::Row => c.cells.span == 1,
            Major::Column => c.cells.steps > 1,
            Major::Neither => false,
        };
        if problem.axis == Axis::J && !holds_vectors && problem.sizes[1] > 1 {
            cost.stalls += 3.0 * m * n * self.depth_blocks;
        }
        let lines = m * n * c.element.bytes() as f64 / CACHE_LINE as f64;
        let mut revisit = distance(problem, bytes * 2.0);
        if problem.epilogue_waits(self.kc) {
            // The sums of one outer block are in a buffer, which the epilogue takes a pass over.
            let cells = self.block[1 - self.inner] as f64 * problem.sizes[self.inner] as f64;
            revisit = distance(problem, cells * c.element.bytes() as f64 * 2.0);
            let pass = if problem.terms > 1 { REQUANTIZING } else { Copying::Straight.each_line() };
            cost.packing += lines * (pass + 2.0 * (revisit + self.first_touch));
        }
        // Each line is read and written back.
        let rate = 2.0 + self.lack_of_streams(0);
        cost.distant += rate * lines * (self.first_touch + (self.depth_blocks - 1.0) * revisit);
        if bytes > problem.machine.caches[0].bytes as f64 / 2.0 {
            // The inner tile loop runs along C's rows, or down them and starts on new ones each time.
            let along = usize::from(c.major != Major::Column);
            let rows = (problem.sizes[1 - along] / c.cells.steps) as f64;
            let are_few = self.block[1 - along] / c.cells.steps <= MAX_ROWS_IN_TURN;
            let starts = if self.inner == along || are_few {
                self.blocks[along]
            } else {
                self.tiles[along] * DOWN_C
            };
            let start = NEW_ROW_OF_C[0] + NEW_ROW_OF_C[1] * (revisit - problem.miss(0)).max(0.0);
            cost.stalls += self.depth_blocks
                * (lines * 2.0 * self.streamed()
                    + rows
                        * starts
                        * start
                        * if self.blocks[along] == 1.0 && self.inner == along { 0.2 } else { 1.0 });
        }
    }
}
