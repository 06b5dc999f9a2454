//! Chooses a strategy and tile sizes from the shape and the machine table.
//!
//! Which register tiles and cache blocks are worth trying follows Low, Igual, Smith and
//! Quintana-Orti, *Analytical Modeling Is Enough for High-Performance BLIS*. Where a library must
//! serve every shape with one choice, this planner prices each candidate on the shape at hand.
//!
//! The submodules consider vectors along j and along k. Vectors along i are vectors along j of the
//! transposed product.

mod blocks;
mod contraction;
mod cost;
mod explain;
pub mod prices;
mod problem;
mod registers;
mod rivals;
mod sharing;
mod term;
mod variants;

use crate::ceil_div;
use crate::ir::Packing;
use crate::machine::Machine;
use crate::product::{Axis, Major, Product, Request, Resident, Tiles};
use problem::Problem;

pub(crate) use contraction::moves;
pub use contraction::{Contraction, has_reuse};
pub use explain::{explain, explain_sharing, heading};
pub use problem::{ASSUMED_SIZE, instruction};
pub use registers::ENOUGH_STEPS;
pub use rivals::rivals;
pub use sharing::{for_threads, team};
pub use variants::{MAX_STACK_BYTES, bounded, is_direct, kinds_of_call, variants};

/// Every choice that turns a product into loops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    pub tiles: Tiles<i64>,
    pub resident: Resident,
    pub vectorize: Axis,
    /// For A and for B.
    pub packing: [Packing; 2],
    /// The estimate by which it was chosen, for one product of a batch.
    pub cycles: f64,
}

impl Plan {
    /// The attributes that ask for this plan.
    pub fn request(&self) -> Request {
        Request {
            tiles: Tiles::from_array(self.tiles.to_array().map(Some)),
            resident: Some(self.resident),
            vectorize: Some(self.vectorize),
            packing: self.packing.map(Some),
            ..Request::default()
        }
    }

    fn transposed(self) -> Plan {
        Plan {
            tiles: self.tiles.transposed(),
            resident: self.resident.other(),
            vectorize: self.vectorize.transposed(),
            packing: [self.packing[1], self.packing[0]],
            cycles: self.cycles,
        }
    }
}

/// The best plan that keeps the choices in `request`.
pub fn plan(product: &Product, request: &Request, machine: &Machine) -> Plan {
    try_plan(product, request, machine).expect("matrices can always be packed")
}

/// `None` if no vectors can be loaded from operands that cannot be packed.
pub fn try_plan(product: &Product, request: &Request, machine: &Machine) -> Option<Plan> {
    let all = candidates(product, request, machine).into_iter();
    all.min_by(|a, b| a.cycles.total_cmp(&b.cycles))
}

/// The register tiles that are priced for vectors along one axis, the cheapest first.
pub fn register_tiles(product: &Product, vectorize: Axis, machine: &Machine) -> Vec<[i64; 2]> {
    match vectorize {
        Axis::I => {
            let tiles = register_tiles(&product.transposed(), Axis::J, machine);
            tiles.into_iter().map(|[rows, columns]| [columns, rows]).collect()
        }
        axis => registers::candidates(&Problem::new(product, &Request::default(), machine, axis)),
    }
}

/// The place of the request whose plan is best.
pub fn choose(product: &Product, requests: &[Request], machine: &Machine) -> usize {
    let cycles = requests.iter().map(|request| plan(product, request, machine).cycles);
    cycles.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(at, _)| at)
}

/// Every plan that is priced for `request`.
fn candidates(product: &Product, request: &Request, machine: &Machine) -> Vec<Plan> {
    let mut request = request.clone();
    // A cache block that the user sized has the meaning that it has in BLIS.
    if request.tiles.mc.or(request.tiles.nc).is_some() {
        request.resident.get_or_insert(Resident::A);
    }
    // A register tile that the user sized is for vectors along the rows of C.
    if request.tiles.mr.or(request.tiles.nr).is_some() {
        let is_column = product.c.major == Major::Column;
        request.vectorize.get_or_insert(if is_column { Axis::I } else { Axis::J });
    }
    let along = |axis: Axis| match axis {
        Axis::I => {
            let (product, request) = (product.transposed(), request.transposed());
            let plans = priced(&Problem::all(&product, &request, machine, Axis::J));
            plans.into_iter().map(Plan::transposed).collect()
        }
        _ => priced(&Problem::all(product, &request, machine, axis)),
    };
    let axes = request.vectorize.map_or(vec![Axis::J, Axis::I, Axis::K], |axis| vec![axis]);
    // Vectors along k would end with each run of its innermost axis.
    let is_possible = |axis: &Axis| {
        *axis != Axis::K
            || product.nesting.depth.is_none() && product.nesting.decoding == Default::default()
    };
    axes.into_iter().filter(is_possible).flat_map(along).collect()
}

/// The problems differ only in their prices. A plan costs the geometric mean of its estimates, so
/// that being a tenth slower counts the same under any of them.
fn priced(problems: &[Problem<'_>]) -> Vec<Plan> {
    let (problem, request) = (&problems[0], problems[0].request);
    let mut plans = Vec::new();
    for tile in registers::candidates(problem) {
        let [for_a, for_b] = [0, 1].map(|side| {
            request.packing[side].map_or_else(|| problem.packings(side, tile), |given| vec![given])
        });
        let packings: Vec<[Packing; 2]> =
            for_a.iter().flat_map(|a| for_b.iter().map(|b| [*a, *b])).collect();
        for resident in request.resident.map_or(vec![Resident::B, Resident::A], |given| vec![given])
        {
            let mut blocks = Vec::new();
            for tiles in problems.iter().flat_map(|it| blocks::candidates(it, tile, resident)) {
                blocks.extend((!blocks.contains(&tiles)).then_some(tiles));
            }
            let with_packings = |tiles| packings.iter().map(move |packing| (tiles, *packing));
            for (tiles, packing) in blocks.into_iter().flat_map(with_packings) {
                let plan = Plan { tiles, resident, vectorize: problem.axis, packing, cycles: 0.0 };
                let each = problems.iter().map(|problem| cost::estimate(problem, &plan).total());
                let cycles = each.product::<f64>().powf(1.0 / problems.len() as f64);
                plans.push(Plan { cycles, ..plan });
            }
        }
    }
    plans
}
