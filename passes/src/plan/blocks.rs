//! The cache blocks that are worth trying for a register tile.

use super::{Problem, ceil_div, registers};
use crate::machine::{CACHE_LINE, Cache};
use crate::product::{Axis, Resident, Tiles};

/// glibc reuses a buffer up to this size without new page faults.
const MAX_BLOCK_BYTES: i64 = 8 << 20;

/// A block is at least this wide where the other operand passes it from beyond L2. A narrower one
/// lives on the bandwidth of L3, which other cores share.
const MIN_REUSE: i64 = 48;

/// The size of the fewest blocks that cover `size`, made as even as multiples of `unit` allow.
fn even(size: i64, most: i64, unit: i64) -> i64 {
    let blocks = ceil_div(size, (most / unit).max(1) * unit);
    if blocks == 1 && unit > 1 && size < unit {
        unit
    } else {
        ceil_div(ceil_div(size, blocks), unit) * unit
    }
}

/// Low et al.'s K_C. The panel that is reused gets whole ways of L1, so that the two panels that
/// pass it by under LRU, and C's one way, never evict it.
pub fn depth_for_l1(l1: Cache, reused_bytes: i64, passing_bytes: i64) -> i64 {
    let ways = ((l1.ways - 1) * reused_bytes / (reused_bytes + passing_bytes)).max(1);
    (ways * l1.way_bytes() / reused_bytes).max(1)
}

/// The bytes of a block that stay in a cache: half of what is usable, since the other operands and
/// the next block pass through.
pub fn room(problem: &Problem<'_>, level: usize) -> i64 {
    ((problem.usable(level) / 2.0) as i64).clamp(CACHE_LINE, MAX_BLOCK_BYTES)
}

pub fn candidates(problem: &Problem<'_>, tile: [i64; 2], resident: Resident) -> Vec<Tiles<i64>> {
    let Problem { sizes, bytes, machine, terms, .. } = *problem;
    let ([l1, l2, _], given) = (machine.caches, problem.request.tiles);
    let (inner, outer) = (resident as usize, resident.other() as usize);
    let low = depth_for_l1(l1, tile[outer] * bytes, tile[inner] * bytes);
    let unit = if problem.axis == Axis::K {
        2 * problem.lanes * terms
    } else {
        (CACHE_LINE / bytes).max(1)
    };
    let longest = problem.most(2);
    let cut = |most: i64| match longest {
        Some(longest) if longest <= most => longest,
        Some(longest) if most > 4 * unit => even(longest, most, unit),
        _ if most > unit => most / unit * unit,
        _ => (most / terms).max(1) * terms,
    };
    // From a few rows that stream side by side, past Low's, to all that L2 holds of the narrowest block.
    let is_distant = sizes[outer] > 4 * MIN_REUSE;
    let least = if is_distant { sizes[inner].min(MIN_REUSE).max(tile[inner]) } else { tile[inner] };
    let deepest = room(problem, 1) / (least * bytes);
    let ceiling = MAX_BLOCK_BYTES / (tile[0].max(tile[1]) * bytes);
    let depths = std::iter::successors(Some(l1.ways.min(8)), |depth| Some(depth * 2))
        .take_while(|depth| *depth < deepest);
    let mut depths: Vec<i64> = given.kc.map_or_else(
        || {
            depths
                .chain([low, low * 3 / 2, deepest])
                .map(|it| cut(it.min(ceiling).max(1)))
                .collect()
        },
        |kc| vec![kc],
    );
    depths.sort_unstable();
    depths.dedup();

    // The other block may fill what is usable of L3, which saves packing the first one again.
    let beyond = [1, 2].map(|times| (times * room(problem, 2)).max(l2.bytes).min(MAX_BLOCK_BYTES));
    // The smaller block leaves room for the next one to be prefetched beside it.
    let within = [room(problem, 1), room(problem, 1) * 2 / 3];
    let mut found = Vec::new();
    for kc in depths {
        let side = |side: usize, room: i64| {
            let most = room / (longest.map_or(kc, |longest| kc.min(longest)) * bytes);
            let chosen = match problem.most(side) {
                Some(size) => even(size, most, tile[side]),
                None => (most / tile[side]).max(1) * tile[side],
            };
            [given.mc, given.nc][side].unwrap_or(chosen)
        };
        // Sums that wait for an epilogue fill a buffer: one outer block, by the whole other side.
        let waiting = [room(problem, 1), MAX_BLOCK_BYTES]
            .map(|room| room / sizes[inner] * kc * bytes / problem.product.c.element.bytes());
        let beyond = match problem.epilogue_waits(kc) {
            true => [beyond[0].min(waiting[0]), beyond[1].min(waiting[1])],
            false => beyond,
        };
        for (room, beyond) in within.into_iter().flat_map(|room| beyond.map(|it| (room, it))) {
            let mut blocks = [0; 2];
            (blocks[inner], blocks[outer]) = (side(inner, room), side(outer, beyond));
            let tiles = Tiles { mc: blocks[0], nc: blocks[1], kc, mr: tile[0], nr: tile[1], ku: 1 };
            found.push(Tiles {
                ku: given.ku.unwrap_or_else(|| registers::unrolling(problem, &tiles)),
                ..tiles
            });
        }
    }
    found.dedup();
    found
}
