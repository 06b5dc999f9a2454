//! Fits a plan to several threads, without changing any sum.

use super::prices::MIN_SHARE;
use super::{Plan, Problem, ceil_div, try_plan};
use crate::ir::Packing;
use crate::machine::{CACHE_LINE, Machine};
use crate::product::{Axis, Product, Request, Resident, Tiles};

/// The other order of the blocks has to be priced at less than this share, for a thread, to be taken.
const SWAP_BELOW: f64 = 0.95;

/// How many of `threads` get enough of `count` such products to repay waking them.
pub fn team(
    product: &Product,
    request: &Request,
    machine: &Machine,
    threads: i64,
    count: i64,
) -> i64 {
    let problem = Problem::new(product, request, machine, Axis::J);
    threads.min((count as f64 * work(&problem, problem.sizes, problem.k) / MIN_SHARE) as i64)
}

fn work(problem: &Problem<'_>, [m, n]: [i64; 2], k: i64) -> f64 {
    m as f64 * n as f64 * k as f64 / problem.lanes as f64
}

/// Changes only the blocks of rows and columns, their order and the packing, and none that
/// `request` sets.
pub fn for_threads(
    plan: Plan,
    product: &Product,
    request: &Request,
    machine: &Machine,
    threads: i64,
) -> Plan {
    let (problem, team) = (
        Problem::new(product, request, machine, Axis::J),
        team(product, request, machine, threads, 1),
    );
    if team < 2 {
        return plan;
    }
    // Threads cannot share a block that only the first of them fills.
    let unfused = |mut plan: Plan| {
        let inner = plan.resident as usize;
        if plan.packing[inner] == Packing::Fused && request.packing[inner].is_none() {
            plan.packing[inner] = Packing::Block;
        }
        plan
    };
    // Where one block of k is too little to share, or an epilogue waits for the last, each thread
    // takes its own part of C through all of k.
    let Tiles { mc, kc, nc, mr, nr, ku } = plan.tiles;
    let block = [problem.sizes[0].min(mc), problem.sizes[1].min(nc)];
    let is_little = work(&problem, block, kc.min(problem.k)) < 8.0 * MIN_SHARE * team as f64;
    let waits = problem.epilogue_waits(kc);
    if !(is_little || waits) || request.tiles.mc.or(request.tiles.nc).is_some() {
        return unfused(plan);
    }

    let (kept, kept_cycles) = split_outer(&problem, unfused(plan), team);
    let [mr, nr, kc, ku] = [mr, nr, kc, ku].map(Some);
    let swapped = Request {
        tiles: Tiles { mr, nr, kc, ku, mc: None, nc: None },
        resident: Some(plan.resident.other()),
        vectorize: Some(plan.vectorize),
        ..request.clone()
    };
    let swapped = try_plan(product, &swapped, machine).filter(|_| request.resident.is_none());
    match swapped.map(|plan| split_outer(&problem, unfused(plan), team)) {
        Some((swapped, cycles)) if cycles < SWAP_BELOW * kept_cycles => swapped,
        _ => kept,
    }
}

/// Gives each thread as many outer blocks as the others. Also returns the cycles of the busiest.
fn split_outer(problem: &Problem<'_>, mut plan: Plan, team: i64) -> (Plan, f64) {
    let outer = plan.resident.other() as usize;
    let (size, tile) = (problem.sizes[outer], [plan.tiles.mr, plan.tiles.nr][outer]);
    let block = if plan.resident == Resident::B { &mut plan.tiles.mc } else { &mut plan.tiles.nc };
    let turns = ceil_div(ceil_div(size, *block), team);
    *block = ceil_div(ceil_div(size, tile), turns * team) * tile;
    let share = (turns * *block).min(size) as f64 / size as f64;
    if problem.product.nesting.has_epilogue {
        // More blocks pack the other operand more often, which may no longer pay.
        let request = Request {
            packing: problem.request.packing,
            up_to: problem.request.up_to,
            ..plan.request()
        };
        plan = try_plan(problem.product, &request, problem.machine).unwrap_or(plan);
    }
    // Every thread reads all of the other operand. Unless that is a constant, another core has just
    // written it, and is as far away as memory.
    let inner = plan.resident as usize;
    let lines =
        problem.bytes_per_step(inner, problem.sizes[inner]) * problem.k as f64 / CACHE_LINE as f64;
    let each_line = problem.miss(if plan.packing[inner] == Packing::Once { 1 } else { 2 });
    (plan, share * plan.cycles + (1.0 - 1.0 / team as f64) * lines * each_line)
}
