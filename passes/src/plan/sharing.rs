//! Fits a plan to several threads, without changing any sum.

use super::prices::MIN_SHARE;
use super::{Plan, Problem, ceil_div};
use crate::ir::Packing;
use crate::machine::Machine;
use crate::product::{Axis, Product, Request, Resident};

/// Changes only the blocks of rows and columns, their order and the packing, and none that
/// `request` sets.
pub fn for_threads(
    mut plan: Plan,
    product: &Product,
    request: &Request,
    machine: &Machine,
    threads: i64,
) -> Plan {
    let problem = Problem::new(product, request, machine, Axis::J);
    let (sizes, tile) = (problem.sizes, [plan.tiles.mr, plan.tiles.nr]);
    let work = |[m, n]: [i64; 2], k: i64| m as f64 * n as f64 * k as f64 / problem.lanes as f64;
    let team = threads.min((work(sizes, problem.k) / MIN_SHARE) as i64);
    if team < 2 {
        return plan;
    }
    // Threads cannot share a block that only the first of them fills.
    let inner = plan.resident as usize;
    if plan.packing[inner] == Packing::Fused && request.packing[inner].is_none() {
        plan.packing[inner] = Packing::Block;
    }

    // Where one block of k is too little to share, each thread takes its own part of C through all of k.
    let mut blocks = [plan.tiles.mc, plan.tiles.nc];
    let per_block =
        work([0, 1].map(|side| sizes[side].min(blocks[side])), plan.tiles.kc.min(problem.k));
    let tiles = [0, 1].map(|side| ceil_div(sizes[side], tile[side]));
    let is_free = request.tiles.mc.or(request.tiles.nc).is_none();
    if per_block < 8.0 * MIN_SHARE * team as f64 && is_free {
        let can_swap = request.resident.is_none() && tiles[1 - inner] < team.min(tiles[inner]);
        let outer = if can_swap { inner } else { 1 - inner };
        plan.resident = Resident::ALL[1 - outer];
        let count = ceil_div(ceil_div(sizes[outer], blocks[outer]), team) * team;
        blocks[outer] = ceil_div(tiles[outer], count) * tile[outer];
        [plan.tiles.mc, plan.tiles.nc] = blocks;
    }
    plan
}
