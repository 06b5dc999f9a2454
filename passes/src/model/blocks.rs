//! Chooses the cache blocks.

use super::{Problem, ceil_div};
use crate::product::{Resident, Tiles};

fn even(size: i64, most: i64, unit: i64) -> i64 {
    let blocks = ceil_div(size, (most / unit).max(1) * unit);
    ceil_div(ceil_div(size, blocks), unit) * unit
}

pub fn choose(problem: &Problem<'_>, [mr, nr]: [i64; 2], resident: Resident) -> Tiles<i64> {
    let Problem { m, n, k, bytes, machine, .. } = *problem;
    let given = problem.request.tiles;
    let [_, l2, l3] = machine.caches;
    let cells = l2.bytes / 2 / bytes;
    let kc = given.kc.unwrap_or(even(k, (2.0 * cells as f64).sqrt() as i64, 16));
    let (inner, outer) = (cells / kc, l3.bytes / 4 / bytes / kc);
    let (mc, nc) = if resident == Resident::A { (inner, outer) } else { (outer, inner) };
    let (mc, nc) = (given.mc.unwrap_or(even(m, mc, mr)), given.nc.unwrap_or(even(n, nc, nr)));
    Tiles { mc, kc, nc, mr, nr, ku: given.ku.unwrap_or(4) }
}
