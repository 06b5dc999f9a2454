//! A product as the planner sees it: numbers for its sizes, and an axis for its vectors.

use crate::ir::Packing;
use crate::machine::instruction::{Fit, Instruction};
use crate::machine::{KNOWN_PRICES, Machine, Prices};
use crate::product::{Axis, Extent, Major, Operand, Product, Request};

/// What a dynamic size is taken to be: large, and a multiple of no tile.
pub const ASSUMED_SIZE: i64 = 2039;

/// A dynamic leading dimension is taken to be this, since powers of two are common and the worst.
const ASSUMED_LEADING: i64 = 2048;

#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub product: &'a Product,
    pub request: &'a Request,
    pub machine: &'a Machine,
    pub prices: Prices,
    /// [`Axis::J`] or [`Axis::K`].
    pub axis: Axis,
    /// M and N. Whatever comes in pairs here is for A and its rows, then for B and its columns.
    pub sizes: [i64; 2],
    pub k: i64,
    pub lanes: i64,
    /// The size of a packed element.
    pub bytes: i64,
    pub fit: Option<Fit>,
    /// How many terms each step along k takes.
    pub terms: i64,
}

/// The instruction that multiplies the product's factors, unless a plain one does.
pub fn instruction(product: &Product, machine: &Machine) -> Option<Fit> {
    let fit = Instruction::best(machine.isa, [product.a.factor?, product.b.factor?], None)?;
    product.nesting.depth.or(product.k).is_none_or(|run| run >= fit.dot().terms()).then_some(fit)
}

impl<'a> Problem<'a> {
    /// One for each list of prices that the machine may have: its own, or else every known one.
    pub fn all(
        product: &'a Product,
        request: &'a Request,
        machine: &'a Machine,
        axis: Axis,
    ) -> Vec<Self> {
        let first = Problem::new(product, request, machine, axis);
        super::prices::possible(machine)
            .into_iter()
            .map(|prices| Problem { prices, ..first })
            .collect()
    }

    /// The first of [`Problem::all`].
    pub fn new(
        product: &'a Product,
        request: &'a Request,
        machine: &'a Machine,
        axis: Axis,
    ) -> Self {
        let [m, n, k] = [0, 1, 2].map(|at| {
            let known = [product.m, product.n, product.k][at].or(product.nesting.typical[at]);
            known.or(request.up_to[at]).unwrap_or(ASSUMED_SIZE).clamp(1, 1 << 40)
        });
        let (lanes, fit) = (machine.lanes(product.c.element), instruction(product, machine));
        let terms = fit.map_or(1, |fit| fit.dot().terms());
        let bytes = product.nesting.decoding.bytes.unwrap_or(product.c.element.bytes() / terms);
        Problem {
            product,
            request,
            machine,
            prices: machine.prices().unwrap_or(KNOWN_PRICES[0]),
            axis,
            sizes: [m, n],
            k,
            lanes,
            bytes,
            fit,
            terms,
        }
    }

    /// The vector instructions that make one register of an operand, and the loads among those.
    pub fn fetching(&self, side: usize, packing: Packing) -> (f64, f64) {
        let (operand, decoding) = (self.operand(side), self.product.nesting.decoding);
        let is_broadcast = side == 0 && self.axis != Axis::K;
        let is_narrow = match self.fit {
            None => operand.element != self.product.c.element,
            Some(_) => operand.element.bytes() < self.bytes,
        };
        let widening = if is_broadcast { 2.0 } else { 1.0 } * f64::from(is_narrow);
        let flip = f64::from(side == 0 && self.fit.is_some_and(|fit| fit.is_flipped));
        match packing {
            _ if decoding != Default::default() => {
                (decoding.each_operand[side], 1.0 + decoding.loads[side])
            }
            Packing::Block | Packing::Fused => (0.0, 1.0),
            // The cells of a word come from as many rows.
            Packing::Never if operand.cells.steps < self.terms && !self.runs_along_k(side) => {
                (widening + flip + 1.5 * (self.terms - 1) as f64, self.terms as f64)
            }
            Packing::Never | Packing::Once => (widening + flip, 1.0),
        }
    }

    pub fn operand(&self, side: usize) -> Operand {
        [self.product.a, self.product.b][side]
    }

    /// The bytes of a cache, from 0 for L1, that data can count on.
    pub fn usable(&self, level: usize) -> f64 {
        self.prices[level].share() * self.machine.caches[level].bytes as f64
    }

    /// The cycles for a line of a stream that this cache lacks.
    pub fn miss(&self, level: usize) -> f64 {
        self.prices[level].cycles()
    }

    /// The greatest M, N or K of any call.
    pub fn most(&self, at: usize) -> Extent {
        let most = [self.product.m, self.product.n, self.product.k][at].or(self.request.up_to[at]);
        most.map(|most| most.clamp(1, 1 << 40))
    }

    /// Whether there is an epilogue, and blocks of this depth keep it from finishing a tile in registers.
    pub fn epilogue_waits(&self, kc: i64) -> bool {
        self.product.nesting.has_epilogue && self.most(2).is_none_or(|k| kc < k)
    }

    pub fn is_dynamic(&self, side: usize) -> bool {
        [self.product.m, self.product.n][side].is_none()
    }

    /// Whether the operand is contiguous along k.
    pub fn runs_along_k(&self, side: usize) -> bool {
        self.operand(side).major == [Major::Row, Major::Column][side]
    }

    /// Whether the operand is contiguous along its other axis.
    pub fn runs_across_k(&self, side: usize) -> bool {
        self.operand(side).major == [Major::Column, Major::Row][side]
    }

    /// Whether the register tile could load from the operand where it lies.
    pub fn is_loadable(&self, side: usize) -> bool {
        match self.axis {
            Axis::K => self.runs_along_k(side),
            _ if side == 0 || self.most(side) == Some(1) => true,
            _ => self.runs_across_k(side) && self.operand(side).cells.span == 1,
        }
    }

    pub fn packings(&self, side: usize, tile: [i64; 2]) -> Vec<Packing> {
        match self.is_loadable(side) {
            loads if !self.operand(side).cells.is_packable => {
                Vec::from_iter(loads.then_some(Packing::Never))
            }
            false => vec![Packing::Block],
            // One tile would read the copy.
            true if self.sizes[1 - side] <= tile[1 - side] => vec![Packing::Never],
            true if self.fits_l1() && self.operand(side).element == self.product.c.element => {
                vec![Packing::Never]
            }
            true if !self.may_fuse() => vec![Packing::Never, Packing::Block],
            true => vec![Packing::Never, Packing::Fused, Packing::Block],
        }
    }

    /// Fusing doubles the tile's versions, of which a dynamic size has many already. That is not worth
    /// it for a size that is a mere guess. And under a condition, the first tile need not read all that
    /// the others do.
    fn may_fuse(&self) -> bool {
        let nesting = self.product.nesting;
        let is_guess = |side: usize| self.is_dynamic(side) && nesting.typical[side].is_none();
        !is_guess(0) && !is_guess(1) && !nesting.is_guarded
    }

    /// The sizes of the tiles of `step` rows or columns that cover a side, and how many there are of
    /// each. A tile lies within the innermost axis, or takes whole runs of it along the next.
    pub fn pieces(
        &self,
        side: usize,
        step: i64,
    ) -> impl Iterator<Item = (i64, i64)> + Clone + use<> {
        let size = self.sizes[side];
        let (unit, run, step) = match self.product.nesting.sides[side] {
            None => (1, size, step),
            Some([inner, next]) if step >= inner => (inner, next, step / inner),
            Some([inner, _]) => (1, inner, step),
        };
        let runs = (size / (unit * run)).max(1);
        let pieces = [(unit * step, run / step * runs), (unit * (run % step), runs)];
        pieces.into_iter().filter(|(size, count)| size * count > 0)
    }

    /// The bytes that `count` rows of A or columns of B take where they lie, for each step along k.
    pub fn bytes_per_step(&self, side: usize, count: i64) -> f64 {
        let Operand { element, cells, .. } = self.operand(side);
        count as f64 * (element.bytes() * cells.span) as f64 / cells.steps as f64
    }

    pub fn fits_l1(&self) -> bool {
        self.operand_bytes().iter().sum::<f64>() <= self.usable(0)
    }

    /// The bytes from one contiguous run of a matrix to the next.
    pub fn pitch(operand: Operand) -> i64 {
        operand.leading.unwrap_or(ASSUMED_LEADING).saturating_abs().clamp(1, 1 << 40)
            * operand.element.bytes()
    }

    /// The bytes in A, B and C, for the whole batch.
    pub fn operand_bytes(&self) -> [f64; 3] {
        let ([m, n], k) = (self.sizes.map(|size| size as f64), self.k as f64);
        let batch = self.product.batch.flatten().unwrap_or(1).max(1) as f64;
        let each = |operand: Operand, cells: f64| {
            let copies =
                if operand.batching == crate::product::Batching::Each { batch } else { 1.0 };
            copies * cells * operand.element.bytes() as f64
        };
        let [a, b] = [(0, m), (1, n)].map(|(side, size)| {
            let operand = self.operand(side);
            each(operand, size * k * operand.cells.span as f64 / operand.cells.steps as f64)
        });
        [a, b, each(self.product.c, m * n)]
    }
}
