//! The register tile: which ones fit, and what the arithmetic in them costs.

use super::{Problem, ceil_div};
use crate::ir::Packing;
use crate::machine::{CACHE_LINE, Isa};
use crate::pass::scalrep::MAX_SHORT_SUM;
use crate::product::{Axis, Tiles};

const MAX_SIDE: i64 = 16;
/// Each row count of a dynamic size gets a version of the tile, which takes time to compile.
const MAX_DYNAMIC_ROWS: i64 = 8;
/// With vectors along k, each count of columns does too.
const MAX_DYNAMIC_DOTS: [i64; 2] = [4, 1];
/// How many tiles go on to be priced with blocks and packing.
const FINALISTS: usize = 10;
/// A sum is unrolled fully while all the tile's versions have no more FMAs than this.
const MAX_UNROLLED_FMAS: i64 = 640;

/// The vectors of accumulators along each side of a tile of this many cells.
pub fn vectors(problem: &Problem<'_>, [rows, columns]: [i64; 2]) -> [i64; 2] {
    [rows, if problem.axis == Axis::K { columns } else { ceil_div(columns, problem.lanes) }]
}

/// The accumulators, the operands of the shorter side, and one of the longer.
pub fn needed(problem: &Problem<'_>, tile: [i64; 2]) -> i64 {
    let [rows, columns] = vectors(problem, tile);
    // Without FMA, each product needs a register on its way to the sum.
    rows * columns + rows.min(columns) + 1 + i64::from(problem.machine.isa == Isa::Sse2)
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
            _ => MAX_DYNAMIC_ROWS,
        };
        let counts = 1..=most.min(ceil_div(problem.sizes[side], unit));
        given[side].map_or(counts.map(|count| count * unit).collect(), |side| vec![side])
    });
    let mut tiles: Vec<[i64; 2]> =
        rows.iter().flat_map(|mr| columns.iter().map(|nr| [*mr, *nr])).collect();
    let smallest = tiles[0];
    // LLVM loads ahead where it believes that it has room, and with 32 registers it takes two more.
    let registers = problem.machine.isa.registers().min(30);
    tiles.retain(|tile| *tile == smallest || needed(problem, *tile) <= registers);
    let price = |tile: &[i64; 2]| cycles(problem, *tile, problem.k.min(256), [Packing::Block; 2]);
    tiles.sort_by(|a, b| price(a).total_cmp(&price(b)));
    tiles.truncate(FINALISTS);
    tiles
}

/// The sizes of the tiles along one side, and how many there are of each.
fn pieces(
    problem: &Problem<'_>,
    tile: [i64; 2],
    side: usize,
) -> impl Iterator<Item = (i64, i64)> + Clone {
    let (size, step) = (problem.sizes[side], tile[side]);
    [(step, size / step), (size % step, 1)].into_iter().filter(|(size, count)| size * count > 0)
}

/// The cycles that all tiles take, with their operands in L1.
pub fn cycles(problem: &Problem<'_>, tile: [i64; 2], kc: i64, packing: [Packing; 2]) -> f64 {
    let (machine, along_k) = (problem.machine, problem.axis == Axis::K);
    let blocks = ceil_div(problem.k, kc) as f64;
    let steps = if along_k {
        blocks * ceil_div(kc.min(problem.k), problem.lanes) as f64
    } else {
        problem.k as f64
    };
    let is_short = kc <= MAX_SHORT_SUM;
    let one = |cells: [i64; 2]| {
        let counts = vectors(problem, cells).map(|count| count as f64);
        let (fmas, loads) = (counts[0] * counts[1], counts[0] + counts[1]);
        let is_narrow = |side: &usize| {
            packing[*side] == Packing::Never
                && problem.operand(*side).element != problem.product.c.element
        };
        let widenings: f64 = (0..2)
            .filter(is_narrow)
            .map(|side| counts[side] * if side == 0 && !along_k { 2.0 } else { 1.0 })
            .sum();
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
        let spills =
            (needed(problem, cells) + masks as i64 - machine.isa.registers()).max(0) as f64;
        let busy = (fmas + widenings) / machine.fma_ports as f64;
        // With barely enough sums in flight, any late operand leaves the FMA units idle.
        let slack = (fmas / machine.fma_ports as f64 - machine.fma_latency as f64).abs();
        // Sums are split in whole numbers, and only when they are long.
        let chains =
            fmas * ((machine.fma_latency * machine.fma_ports) as f64 / fmas).floor().max(1.0);
        let latency = if is_short { 0.0 } else { machine.fma_latency as f64 * fmas / chains };
        let step =
            busy.max(latency).max((loads + masks + spills) / 2.0).max((fmas + loads + 1.0) / 4.0)
                + 0.06 * loads
                + 0.03 * counts[0] * masks
                + 0.2 / (1.0 + slack)
                + spills;
        let each_cell = if along_k {
            4.0 + 0.5 * problem.lanes as f64
        } else if is_short {
            0.9
        } else {
            0.6
        };
        let drain = if is_short { 6.0 } else { 2.0 * machine.fma_latency as f64 + 4.0 };
        steps * step + blocks * (fmas * each_cell + masks * counts[0] + drain)
    };
    let across = |(rows, count): (i64, i64)| {
        count as f64
            * pieces(problem, tile, 1)
                .map(|(columns, count)| count as f64 * one([rows, columns]))
                .sum::<f64>()
    };
    pieces(problem, tile, 0).map(across).sum()
}

/// K_U: all of a short sum, and else enough to hide the loop and to split a small tile's sums.
pub fn unrolling(problem: &Problem<'_>, tiles: &Tiles<i64>) -> i64 {
    let (tile, machine) = ([tiles.mr, tiles.nr], problem.machine);
    let fmas = |cells| vectors(problem, cells).iter().product::<i64>();
    let chains = machine.fma_latency * machine.fma_ports / fmas(tile);
    if problem.axis == Axis::K {
        return chains.max(1);
    }
    let versions = pieces(problem, tile, 0)
        .flat_map(|(rows, _)| pieces(problem, tile, 1).map(move |(columns, _)| [rows, columns]));
    if tiles.kc <= 2 * MAX_SHORT_SUM
        && tiles.kc * versions.map(fmas).sum::<i64>() <= MAX_UNROLLED_FMAS
    {
        return tiles.kc;
    }
    let least = chains.max(4);
    let leaves_no_rest = |ku: &i64| tiles.kc % ku == 0 && problem.k % ku == 0;
    [least, least + 1].into_iter().find(leaves_no_rest).unwrap_or(least)
}
