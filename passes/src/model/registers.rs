//! Chooses the register tile.

use super::{Problem, ceil_div};
use crate::product::Axis;

pub fn choose(problem: &Problem<'_>, _vectorize: Axis) -> ([i64; 2], f64) {
    let Problem { m, n, k, lanes, machine, .. } = *problem;
    let step = |rows: i64, vectors: i64| {
        let fmas = (rows * vectors) as f64 / machine.fma_ports as f64;
        if fmas == 0.0 {
            0.0
        } else {
            fmas.max(machine.fma_latency as f64) + 0.1 * rows as f64 + 0.25 * vectors as f64
        }
    };
    let cycles = |[mr, nr]: [i64; 2]| {
        let across = |rows| {
            (n / nr) as f64 * step(rows, ceil_div(nr, lanes)) + step(rows, ceil_div(n % nr, lanes))
        };
        ((m / mr) as f64 * across(mr) + across(m % mr)) * k as f64
    };
    let registers = machine.isa.registers();
    let fits = |[mr, nr]: &[i64; 2]| {
        let vectors = ceil_div(*nr, lanes);
        mr * vectors + vectors.min(*mr) < registers
    };
    let given = problem.request.tiles;
    let rows = given.mr.map_or((1..=16).collect(), |mr| vec![mr]);
    let columns = given.nr.map_or((1..=8).map(|vectors| vectors * lanes).collect(), |nr| vec![nr]);
    let tiles = rows.iter().flat_map(|mr| columns.iter().map(|nr| [*mr, *nr]));
    let best = tiles.filter(fits).min_by(|a, b| cycles(*a).total_cmp(&cycles(*b)));
    let tile = best.unwrap_or([rows[0], columns[0]]);
    (tile, cycles(tile))
}
