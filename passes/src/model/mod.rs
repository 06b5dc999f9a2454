//! Chooses a strategy and tile sizes from the shape and the machine table.
//!
//! The register tile and the cache blocks follow Low, Igual, Smith and Quintana-Orti,
//! *Analytical Modeling Is Enough for High-Performance BLIS*. Where a library must serve every
//! shape with one choice, this model prices each candidate on the shape at hand.
//!
//! The submodules consider vectors along j and along k. Vectors along i are vectors along j of the
//! transposed product.

mod blocks;
mod registers;

use crate::ir::Packing;
use crate::machine::Machine;
use crate::product::{Axis, Extent, Major, Product, Request, Resident, Tiles};

/// What the model takes a dynamic size to be: large, and a multiple of no tile in particular.
const ASSUMED_SIZE: i64 = 2039;

/// Every choice that turns a product into loops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    pub tiles: Tiles<i64>,
    pub resident: Resident,
    pub vectorize: Axis,
    /// For A and for B.
    pub packing: [Packing; 2],
    /// The estimate by which it was chosen.
    pub cycles: f64,
}

impl Plan {
    /// The attributes that ask for this plan.
    pub fn request(&self) -> Request {
        Request {
            tiles: Tiles::from_array(self.tiles.to_array().map(Some)),
            schedule: None,
            resident: Some(self.resident),
            vectorize: Some(self.vectorize),
            packing: self.packing.map(Some),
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

/// A product, with numbers for its sizes, on a machine.
struct Problem<'a> {
    product: &'a Product,
    request: &'a Request,
    machine: &'a Machine,
    m: i64,
    n: i64,
    k: i64,
    lanes: i64,
    /// The size of an accumulator's element.
    bytes: i64,
}

impl<'a> Problem<'a> {
    fn new(product: &'a Product, request: &'a Request, machine: &'a Machine) -> Self {
        let size = |extent: Extent| extent.unwrap_or(ASSUMED_SIZE).clamp(1, 1 << 40);
        let (m, n, k) = (size(product.m), size(product.n), size(product.k));
        let element = product.c.element;
        Problem {
            product,
            request,
            machine,
            m,
            n,
            k,
            lanes: machine.lanes(element),
            bytes: element.bytes(),
        }
    }

    fn plan(&self, vectorize: Axis) -> Plan {
        let (tile, mut cycles) = registers::choose(self, vectorize);
        let resident = self.request.resident.unwrap_or(Resident::B);
        let tiles = blocks::choose(self, tile, resident);
        let packing = self.request.packing.map(|packing| packing.unwrap_or(Packing::Block));
        if self.product.c.major != Major::Row {
            cycles +=
                4.0 * self.m as f64 * self.n as f64 * (self.k as f64 / tiles.kc as f64).ceil();
        }
        Plan { tiles, resident, vectorize, packing, cycles }
    }
}

/// The best plan that keeps the choices in `request`.
pub fn plan(product: &Product, request: &Request, machine: &Machine) -> Plan {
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
        Axis::I => Problem::new(&product.transposed(), &request.transposed(), machine)
            .plan(Axis::J)
            .transposed(),
        _ => Problem::new(product, &request, machine).plan(axis),
    };
    let axes = request.vectorize.map_or(vec![Axis::J, Axis::I], |axis| vec![axis]);
    let plans = axes.into_iter().map(along);
    plans.min_by(|a, b| a.cycles.total_cmp(&b.cycles)).expect("there is an axis")
}

fn ceil_div(a: i64, b: i64) -> i64 {
    (a + b - 1) / b
}
