//! The few plans among which a kernel with dynamic sizes chooses when it is called.

use super::prices::MAX_STREAMS;
use super::{Plan, Problem, for_threads, plan, registers};
use crate::ir::Packing;
use crate::machine::Machine;
use crate::product::{Axis, Extent, Major, Operand, Product, Request, Resident, Tiles};

/// How a kind of call is served.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// By the direct plan, on one thread.
    Short,
    /// By the direct plan, since a copy would be read too few times.
    Direct,
    /// By a plan of its own.
    Special,
}

const FEW_ROWS: i64 = 4;

/// The kinds of call that the general plan serves badly, by their greatest M, N and K. A call is of
/// the first kind that fits.
const KINDS: [([Extent; 3], Way); 7] = [
    ([Some(16); 3], Way::Short),
    ([None, None, Some(16)], Way::Special),
    ([None, Some(1), None], Way::Special),
    ([Some(128); 3], Way::Short),
    ([None, Some(16), None], Way::Direct),
    ([Some(FEW_ROWS), None, None], Way::Special),
    ([Some(16), None, None], Way::Special),
];

/// The greatest M, N and K of each kind of call that may need a plan of its own, the narrowest first.
pub fn kinds_of_call() -> impl Iterator<Item = [Extent; 3]> {
    KINDS.into_iter().map(|(bounds, _)| bounds)
}

/// The tiles that stream B, a few rows at a time, if calls have only a few rows of A. At that bound the
/// planner would not always choose them, but one row is the usual case, and has no time for anything else.
pub(super) fn streaming(product: &Product, up_to: [Extent; 3]) -> Tiles<Option<i64>> {
    let streams = up_to[0].is_some_and(|rows| rows <= FEW_ROWS) && product.b.major == Major::Row;
    Tiles { kc: streams.then_some(MAX_STREAMS), ..Tiles::default() }
}

/// How much of a kernel's buffers may live on the stack, where they cost nothing to get.
pub const MAX_STACK_BYTES: i64 = 16 << 10;

/// The blocks of the direct plan, along k and across it.
const DIRECT_DEPTH: i64 = 256;
const DIRECT_SPAN: i64 = 4096;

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

/// The plan that needs no allocation at any size. It reads its operands where they lie, but for one
/// that is not contiguous along the vectors: that is copied to the stack, a panel at a time.
fn direct(product: &Product, machine: &Machine) -> Plan {
    if product.c.major == Major::Column {
        return direct(&product.transposed(), machine).transposed();
    }
    let request = Request::default();
    let problem = Problem::new(product, &request, machine, Axis::J);
    // A tall tile has enough sums even where a call has columns for only one vector.
    let [mr, nr] = registers::tallest(&problem, 2 * problem.lanes);
    let (mc, ku) = (DIRECT_SPAN / mr * mr, 4);
    let (for_b, nc, kc) = match problem.is_loadable(1) {
        true => (Packing::Never, DIRECT_SPAN / nr * nr, DIRECT_DEPTH),
        false => (Packing::Block, nr, MAX_STACK_BYTES / (nr * problem.bytes) / ku * ku),
    };
    let tiles = Tiles { mc, kc: kc.min(DIRECT_DEPTH), nc, mr, nr, ku };
    Plan {
        tiles,
        resident: Resident::B,
        vectorize: Axis::J,
        packing: [Packing::Never, for_b],
        cycles: 0.0,
    }
}

/// Whether a variant asks for that plan.
pub fn is_direct(product: &Product, variant: &Request, machine: &Machine) -> bool {
    let Request { up_to, is_fallback, .. } = *variant;
    *variant == Request { up_to, is_fallback, ..direct(product, machine).request() }
}

/// The bounds of a kind on the dynamic sizes. `None` if no call of the product is of that kind, or all are.
fn bounds(product: &Product, kind: [Extent; 3]) -> Option<[Extent; 3]> {
    let sizes = [product.m, product.n, product.k];
    let excludes = |at: usize| sizes[at].zip(kind[at]).is_some_and(|(size, most)| size > most);
    let up_to = [0, 1, 2].map(|at| kind[at].filter(|_| sizes[at].is_none()));
    (!(0..3).any(excludes) && up_to != [None; 3]).then_some(up_to)
}

/// A plan for each kind of call that needs one, with its sizes in [`Request::up_to`]. There are none
/// unless every choice is the planner's.
pub fn variants(
    product: &Product,
    request: &Request,
    machine: &Machine,
    threads: i64,
) -> Vec<Request> {
    // Each tile of a C without contiguous rows is stored a cell at a time, which is too much code.
    if *request != Request::default() || product.c.major == Major::Neither {
        return Vec::new();
    }
    let direct = direct(product, machine);
    let variant = |(kind, way): ([Extent; 3], Way)| {
        let up_to = bounds(product, kind)?;
        let plan = match way {
            Way::Short | Way::Direct => direct,
            Way::Special => {
                let tiles = streaming(product, kind);
                bounded(product, &Request { up_to, tiles, ..Request::default() }, machine, threads)
            }
        };
        let is_fallback = way == Way::Short || way == Way::Direct && threads == 1;
        Some(Request { up_to, is_fallback, ..plan.request() })
    };
    let mut found: Vec<Request> = KINDS.into_iter().filter_map(variant).collect();
    if !found.is_empty() && !found.iter().any(|variant| variant.is_fallback) {
        // The static sizes allow no short call, so the bounds are only a formality.
        let up_to = [product.m, product.n, product.k].map(|size| size.is_none().then_some(1));
        found.push(Request { up_to, is_fallback: true, ..direct.request() });
    }
    found
}
