//! The plans that are worth timing against the planner's own, to find out where it is wrong.

use super::{Plan, candidates};
use crate::machine::Machine;
use crate::product::{Product, Request, Tiles};

/// A plan that is priced at more than this many times the best is no rival.
const MAX_HANDICAP: f64 = 1.5;

/// The planner's plan, and then the best that differs from it in each way, with the ways in turn.
pub fn rivals(product: &Product, machine: &Machine) -> Vec<Plan> {
    let mut all = candidates(product, &Request::default(), machine);
    all.sort_by(|a, b| a.cycles.total_cmp(&b.cycles));
    let best = all[0];
    all.retain(|plan| plan.cycles <= MAX_HANDICAP * best.cycles);

    let first_of_each = |kind: &dyn Fn(&Plan) -> [i64; 3]| {
        let mut kinds = vec![kind(&best)];
        let is_new = |plan: &&Plan| {
            let is_new = !kinds.contains(&kind(plan));
            kinds.extend(is_new.then(|| kind(plan)));
            is_new
        };
        all.iter().filter(is_new).copied().collect::<Vec<_>>()
    };
    let unrolled = |ku| Plan { tiles: Tiles { ku, ..best.tiles }, ..best };
    let ways = [
        first_of_each(&|plan| [plan.vectorize as i64, plan.tiles.mr, plan.tiles.nr]),
        first_of_each(&|plan| {
            [plan.resident as i64, plan.packing[0] as i64, plan.packing[1] as i64]
        }),
        first_of_each(&|plan| [plan.resident as i64, (plan.tiles.kc as f64).log(1.5) as i64, 0]),
        first_of_each(&|plan| {
            let Tiles { mc, kc, nc, .. } = plan.tiles;
            let bytes = |side: i64| (side as f64 * kc as f64).log(1.5) as i64;
            [plan.resident as i64, bytes(mc), bytes(nc)]
        }),
        [2, 1, 4, 8].map(unrolled).into(),
    ];
    let turns = ways.iter().map(Vec::len).max().unwrap_or(0);
    let mut plans = vec![best];
    for plan in (0..turns).flat_map(|turn| ways.iter().filter_map(move |way| way.get(turn))) {
        plans.extend((!plans.contains(plan)).then_some(*plan));
    }
    plans
}
