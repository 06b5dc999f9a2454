//! The register tile: which ones fit, and what the arithmetic in them costs.

use super::prices::{MAX_SHORT_SUM, NO_SLACK, TileStep};
use super::{Problem, ceil_div};
use crate::ir::Packing;
use crate::machine::instruction::Form;
use crate::machine::{CACHE_LINE, Isa, Vectors};
use crate::product::{Axis, Major, Tiles};

const MAX_SIDE: i64 = 16;
/// Each row count of a dynamic size gets a version of the tile, which takes time to compile.
const MAX_DYNAMIC_ROWS: i64 = 8;
/// With vectors along k, each count of columns does too.
const MAX_DYNAMIC_DOTS: [i64; 2] = [4, 1];
/// Each version loads and stores a strided C a lane at a time, so it gets fewer still.
const MAX_DYNAMIC_STRIDED: [i64; 2] = [6, 2];
/// Without mask registers, a mask takes a vector register, and so does what fills its idle lanes.
const MASK_REGISTERS: i64 = 2;
/// How many tiles go on to be priced with blocks and packing.
const FINALISTS: usize = 14;
/// A sum is unrolled fully only while all the tile's versions have no more instructions than this.
const MAX_UNROLLED: i64 = 1000;

/// The cycles for a turn of the k loop. They are shared among the steps that are unrolled, of which more than [`ENOUGH_STEPS`] gain nothing.
const LOOP: f64 = 0.6;
pub const ENOUGH_STEPS: i64 = 4;

// Shares of the FMAs' time.
/// For an unrolled run of twice [`longest_run`] or more.
const LONG_RUN: f64 = 0.25;
/// For a tile that leaves no register free.
const NO_SPARE: f64 = 0.02;

// Cycles at the ends of a tile's k loop.
/// For a long sum, which starts from zero, and for a short one, which starts from C.
const EACH_SUM: [f64; 2] = [1.6, 1.8];
/// More for each sum past those whose loads and stores the core hides behind the next tile.
const UNHIDDEN_SUM: f64 = 3.6;
const EACH_ROW: f64 = 2.0;
const EACH_TILE: f64 = 3.0;

/// The vectors of accumulators along each side of a tile of this many cells.
pub fn vectors(problem: &Problem<'_>, [rows, columns]: [i64; 2]) -> [i64; 2] {
    [rows, if problem.axis == Axis::K { columns } else { ceil_div(columns, problem.lanes) }]
}

/// The accumulators, the operands of the shorter side, and one of the longer.
pub fn needed(problem: &Problem<'_>, tile: [i64; 2]) -> i64 {
    let [rows, columns] = vectors(problem, tile);
    // Without FMA, each product needs a register on its way to the sum.
    let plain = i64::from(problem.machine.isa.vectors == Vectors::Sse2);
    let on_the_way = problem.fit.map_or(plain, |fit| fit.instruction.spare_registers());
    let flipping = if is_flipped(problem) { columns + 1 } else { 0 };
    let decoding = problem.product.nesting.decoding;
    let decoding = match decoding.bytes {
        _ if decoding == Default::default() => 0,
        Some(_) => decoding.registers,
        // A vector's scale, zero point and word all stay through several steps, beside a mask.
        None => {
            1 + columns * (decoding.loads[1] as i64 + i64::from(problem.product.b.cells.steps > 1))
        }
    };
    rows * columns + rows.min(columns) + 1 + on_the_way + flipping + decoding
}

/// Whether the tile has one more row of sums, for what a flip adds to the others.
fn is_flipped(problem: &Problem<'_>) -> bool {
    problem.fit.is_some_and(|fit| fit.is_flipped)
}

/// The FMAs and loads in one step along k.
fn instructions(problem: &Problem<'_>, tile: [i64; 2]) -> i64 {
    let [rows, columns] = vectors(problem, tile);
    let (each, decoding) = (
        1 + problem.fit.map_or(0, |it| it.instruction.spare_registers()),
        problem.product.nesting.decoding,
    );
    let [row, column] =
        [0, 1].map(|side| 1 + (decoding.each_operand[side] + decoding.loads[side]) as i64);
    rows * columns * (each + decoding.each_sum as i64) + rows * row + columns * column
}

/// The longest unrolled run that a core fetches at full speed. AVX-512's encodings are long.
fn longest_run(isa: Isa) -> i64 {
    if isa.vectors == Vectors::Avx512 { 160 } else { 560 }
}

/// The tile of this width with the most rows that a dynamic size allows.
pub fn tallest(problem: &Problem<'_>, columns: i64) -> [i64; 2] {
    let fits = |rows: &i64| needed(problem, [*rows, columns]) <= problem.machine.isa.registers();
    [(1..=MAX_DYNAMIC_ROWS).rfind(fits).unwrap_or(1), columns]
}

/// The tiles that fit the registers and have the cheapest arithmetic.
pub fn candidates(problem: &Problem<'_>) -> Vec<[i64; 2]> {
    let given = [problem.request.tiles.mr, problem.request.tiles.nr];
    let [rows, columns] = [0, 1].map(|side| {
        let unit = if side == 1 && problem.axis == Axis::J { problem.lanes } else { 1 };
        let most = match problem.axis {
            _ if !problem.is_dynamic(side) => MAX_SIDE,
            Axis::K => MAX_DYNAMIC_DOTS[side],
            _ if problem.product.c.major == Major::Neither => MAX_DYNAMIC_STRIDED[side],
            _ => MAX_DYNAMIC_ROWS,
        };
        let counts = 1..=most.min(ceil_div(problem.sizes[side], unit));
        // Past the innermost axis, a tile takes whole runs of it, which have to be whole vectors.
        let is_possible = |cells: &i64| {
            problem.product.nesting.sides[side].is_none_or(|[inner, next]| {
                *cells < inner + unit
                    || inner % unit == 0 && cells % inner == 0 && cells / inner <= next
            })
        };
        let cells = counts.map(|count| count * unit).filter(is_possible);
        given[side].map_or(cells.collect(), |side| vec![side])
    });
    let mut tiles: Vec<[i64; 2]> =
        rows.iter().flat_map(|mr| columns.iter().map(|nr| [*mr, *nr])).collect();
    let smallest = tiles[0];
    // A masked edge has to fit too, unless it is a small part of the work.
    let isa = problem.machine.isa;
    let run = problem.product.nesting.sides[1].map(|[inner, _]| inner).or(problem.product.n);
    let is_ragged = problem.axis == Axis::J
        && run.is_some_and(|n| n % problem.lanes != 0 && n <= 32 * problem.lanes);
    let fits = |tile: &[i64; 2]| {
        let edge = problem.pieces(1, tile[1]).last().map(|(columns, _)| [tile[0], columns]);
        let masked = edge.filter(|_| is_ragged && !isa.has_mask_registers());
        // With 32 registers, LLVM takes two more.
        needed(problem, *tile) <= isa.registers().min(30)
            && masked.is_none_or(|edge| needed(problem, edge) + MASK_REGISTERS <= isa.registers())
    };
    tiles.retain(|tile| *tile == smallest || fits(tile));
    let depth = problem.k.min(problem.terms * if problem.axis == Axis::K { 1024 } else { 256 });
    let price = |tile: &[i64; 2]| cycles(problem, *tile, depth, ENOUGH_STEPS, [Packing::Block; 2]);
    // The bits of a positive float are in its order.
    tiles.sort_by_cached_key(|tile| price(tile).to_bits());
    tiles.truncate(FINALISTS);
    tiles
}

/// The cycles that all tiles take, with their operands in L1.
pub fn cycles(
    problem: &Problem<'_>,
    tile: [i64; 2],
    kc: i64,
    ku: i64,
    packing: [Packing; 2],
) -> f64 {
    let (machine, along_k) = (problem.machine, problem.axis == Axis::K);
    let blocks = ceil_div(problem.k, kc) as f64;
    let steps = if along_k {
        blocks * ceil_div(kc.min(problem.k), problem.lanes * problem.terms) as f64
    } else {
        ceil_div(problem.k, problem.terms) as f64
    };
    let (is_short, depth) =
        (kc / problem.terms <= MAX_SHORT_SUM, ceil_div(kc.min(problem.k), problem.terms));
    let instruction = problem.fit.map(|fit| fit.instruction);
    let each_sum =
        instruction.map_or(1.0, |it| it.cost) + problem.product.nesting.decoding.each_sum;
    // Where a plain addition follows, the next step does not wait for a multiplication.
    let waits = instruction.is_none_or(|it| it.form == Form::Accumulating) && each_sum == 1.0;
    let one = |cells: [i64; 2]| {
        let counts = vectors(problem, cells).map(|count| count as f64);
        let fmas = counts[0] * counts[1];
        let fetching = [0, 1].map(|side| problem.fetching(side, packing[side]));
        let flipping = f64::from(is_flipped(problem)) * counts[1];
        let widenings = (each_sum - 1.0) * fmas
            + flipping
            + fetching[0].0 * counts[0]
            + fetching[1].0 * counts[1];
        let loads = fetching[0].1 * counts[0] + fetching[1].1 * counts[1];
        // A vector that straddles two lines is two loads, and a slow one.
        let straddles = |side: &usize| {
            let is_vector = if along_k { problem.sizes[*side] > 1 } else { *side == 1 };
            is_vector
                && packing[*side] == Packing::Never
                && Problem::pitch(problem.operand(*side)) % machine.isa.vector_bytes() != 0
        };
        let share = machine.isa.vector_bytes() as f64 / CACHE_LINE as f64;
        let loads =
            loads + (0..2).filter(straddles).map(|side| counts[side] * share * 1.5).sum::<f64>();
        let is_masked = !along_k
            && (cells[1] % problem.lanes != 0 || problem.is_dynamic(1) && cells[1] < tile[1]);
        let masks = if is_masked && !machine.isa.has_mask_registers() { 1.0 } else { 0.0 };
        let spare =
            machine.isa.registers() - needed(problem, cells) - MASK_REGISTERS * masks as i64;
        let spills = (-spare).max(0) as f64;
        let busy = (fmas + widenings) / machine.fma_ports as f64;
        // Sums are split in whole numbers, and only within one long loop.
        let parts = match problem.product.nesting.depth {
            Some(run) if run <= MAX_SHORT_SUM => 1.0,
            _ => ((machine.fma_latency * machine.fma_ports) as f64 / fmas).floor().max(1.0),
        };
        let slack = if problem.product.nesting.has_epilogue { NO_SLACK } else { 1.0 };
        let chained = if is_short || !waits { 0.0 } else { slack / parts };
        let run = (instructions(problem, cells) * ku.min(depth)) as f64;
        let excess = (run / longest_run(machine.isa) as f64 - 1.0).clamp(0.0, 1.0);
        // Of two plans that are otherwise equal, the shorter code wins.
        let looping =
            if ku < depth { LOOP / ku.min(ENOUGH_STEPS) as f64 + 1e-4 * ku as f64 } else { 0.0 };
        let step = TileStep { arithmetic: fmas + widenings, loads: loads + masks, chained }
            .cycles(machine)
            + LONG_RUN * excess * busy
            + NO_SPARE * busy * f64::from(spare < 1)
            + looping
            + spills;
        let each_cell = if along_k {
            4.0 + 0.5 * problem.lanes as f64
        } else if is_short {
            EACH_SUM[1]
        } else {
            EACH_SUM[0]
        };
        let unhidden = (fmas - machine.isa.registers() as f64 / 2.0).max(0.0);
        steps * step
            + blocks
                * (fmas * each_cell
                    + UNHIDDEN_SUM * unhidden
                    + (masks + EACH_ROW) * counts[0]
                    + EACH_TILE)
    };
    let across = |(rows, count): (i64, i64)| {
        count as f64
            * problem
                .pieces(1, tile[1])
                .map(|(columns, count)| count as f64 * one([rows, columns]))
                .sum::<f64>()
    };
    problem.pieces(0, tile[0]).map(across).sum()
}

/// K_U: all of a short sum, and else enough to hide the loop and to split a small tile's sums.
pub fn unrolling(problem: &Problem<'_>, tiles: &Tiles<i64>) -> i64 {
    let (tile, machine) = ([tiles.mr, tiles.nr], problem.machine);
    let fmas = |cells| vectors(problem, cells).iter().product::<i64>();
    let chains = machine.fma_latency * machine.fma_ports / fmas(tile);
    if problem.axis == Axis::K {
        return chains.max(1);
    }
    let decoding = problem.product.nesting.decoding;
    if decoding.bytes.is_some() {
        return 1;
    }
    if let Some(run) = problem.product.nesting.depth.map(|run| run / problem.terms) {
        // The place of a few bits in a word has to be a constant.
        if decoding != Default::default()
            && run <= 2 * ENOUGH_STEPS
            && !problem.product.nesting.slides
        {
            return run;
        }
        // Unrolled steps of a window would share their loads, and run out of registers.
        let divisor = (2..=ENOUGH_STEPS + 1).rfind(|ku| run % ku == 0);
        return if problem.product.nesting.slides {
            1
        } else {
            divisor.unwrap_or(ENOUGH_STEPS).min(run)
        };
    }
    let versions = problem
        .pieces(0, tile[0])
        .flat_map(|(rows, _)| problem.pieces(1, tile[1]).map(move |(columns, _)| [rows, columns]));
    let (kc, k) = (tiles.kc / problem.terms, problem.k / problem.terms);
    let depth = kc.min(k).max(1);
    let runs = Vec::from_iter(versions.map(|cells| depth * instructions(problem, cells)));
    // Most of a short dynamic k would be left to the loop for the remainder.
    if problem.product.k.is_none() && problem.k <= 2 * MAX_SHORT_SUM {
        return 1;
    }
    if depth <= 2 * MAX_SHORT_SUM
        && runs.iter().all(|run| *run <= longest_run(machine.isa))
        && runs.iter().sum::<i64>() <= MAX_UNROLLED
    {
        return depth;
    }
    let least = chains.max(ENOUGH_STEPS);
    let leaves_no_rest = |ku: &i64| kc % ku == 0 && k % ku == 0;
    [least, least + 1].into_iter().find(leaves_no_rest).unwrap_or(least)
}
