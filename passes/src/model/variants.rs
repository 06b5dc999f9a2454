//! The few plans among which a kernel with dynamic sizes chooses when it is called.

use super::{Plan, for_threads, plan};
use crate::machine::Machine;
use crate::product::{Extent, Major, Operand, Product, Request};

/// The most rows, and the most columns, of a product that is skinny enough for a plan of its own.
const SKINNY: [i64; 2] = [4, 4];

/// A variant costs compile time, so it has to be this many times as fast as the general plan.
const MIN_GAIN: f64 = 1.3;

/// The plan for the calls that [`Request::up_to`] admits. A small matrix is taken to be dense.
pub fn bounded(product: &Product, request: &Request, machine: &Machine, threads: i64) -> Plan {
    let [m, n, k] = request.up_to;
    let dense = |operand: Operand, [rows, columns]: [Extent; 2]| {
        let run = if operand.major == Major::Column { rows } else { columns };
        Operand { leading: operand.leading.or(run), ..operand }
    };
    let (a, b, c) = (dense(product.a, [m, k]), dense(product.b, [k, n]), dense(product.c, [m, n]));
    let product = &Product { a, b, c, ..*product };
    for_threads(plan(product, request, machine), product, request, machine, threads)
}

/// The plans for skinny calls, each with the sizes that it is for in [`Request::up_to`]. There are
/// none unless every choice is the model's.
pub fn variants(
    product: &Product,
    request: &Request,
    machine: &Machine,
    threads: i64,
) -> Vec<Request> {
    if *request != Request::default() {
        return Vec::new();
    }
    let general = plan(product, request, machine);
    let variant = |side: usize| {
        let mut up_to = [None; 3];
        up_to[side] = Some(SKINNY[side]);
        let special = bounded(product, &Request { up_to, ..Request::default() }, machine, threads);
        let kept = bounded(product, &Request { up_to, ..general.request() }, machine, 1);
        (special.cycles * MIN_GAIN < kept.cycles).then(|| Request { up_to, ..special.request() })
    };
    (0..2).filter(|side| [product.m, product.n][*side].is_none()).filter_map(variant).collect()
}
