//! The dynamic sizes of a run of linalg ops, and which of them its ops take to be equal.
//!
//! While a run is lifted, a negative extent `!n` stands for dynamic size number `n`.

use hopt_passes::ir::{Affine, Var};
use hopt_passes::te::{Dag, Function, MAX_CELLS, Passing, Size, TYPICAL_SIZES};

use crate::mlir::{Builder, OpExt, Value, ValueLike, attribute, definition, raw, types};

/// A function is planned for the greatest typical size at which no tensor is past these.
const MAX_TYPICAL_CELLS: i64 = 1 << 24;
const MAX_TYPICAL_POINTS: f64 = 1e10;

#[derive(Clone)]
struct Dynamic {
    memref: Value,
    axis: usize,
    /// An extent that it equals: a static one, an earlier size, or else itself.
    equals: i64,
}

#[derive(Clone, Default)]
pub struct Sizes(Vec<Dynamic>);

impl Sizes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The extents of a memref. A scalar has none.
    pub fn of(&mut self, memref: Value) -> Vec<i64> {
        let sizes = raw::shape(memref.r#type()).map_or(Vec::new(), |(_, sizes)| sizes);
        let mut dynamic = |axis: usize| {
            let known = self.0.iter().position(|it| it.memref == memref && it.axis == axis);
            let extent = !(known.unwrap_or(self.0.len()) as i64);
            self.0.extend(known.is_none().then_some(Dynamic { memref, axis, equals: extent }));
            extent
        };
        (0..sizes.len()).map(|axis| sizes[axis].unwrap_or_else(|| dynamic(axis))).collect()
    }

    /// What stands for all the extents that equal this one.
    fn first(&self, mut extent: i64) -> i64 {
        while extent < 0 && self.0[!extent as usize].equals != extent {
            extent = self.0[!extent as usize].equals;
        }
        extent
    }

    /// `None` if they cannot be equal.
    pub fn equate(&mut self, a: i64, b: i64) -> Option<()> {
        let (a, b) = (self.first(a), self.first(b));
        match a.min(b) {
            later if later < 0 => self.0[!later as usize].equals = a.max(b),
            _ => return (a == b).then_some(()),
        }
        Some(())
    }

    /// The extents that are the function's sizes.
    fn free(&self) -> Vec<i64> {
        (0..self.0.len() as i64).map(|number| !number).filter(|it| self.first(*it) == *it).collect()
    }

    /// `None` unless `dag` is valid at all sizes.
    pub fn function(&self, dag: &Dag) -> Option<Function> {
        if self.is_empty() {
            return dag.check().is_ok().then(|| dag.clone().into());
        }
        let free = self.free();
        let extent = |extent: i64| {
            let number = free.iter().position(|size| *size == self.first(extent));
            number.map_or(self.first(extent).into(), |it| Affine::from(Var(it as u32)))
        };
        let declare =
            |id| (dag[id].extents().into_iter().map(extent).collect(), Passing::default());
        let at = |typical: i64| {
            let sizes =
                (0..free.len()).map(|number| Size::new(&format!("n{number}")).typical(typical));
            let function = Function::over(dag, sizes, declare).ok()?;
            let is_modest = function.typical().tensors.iter().all(|tensor| {
                tensor.cells() <= MAX_TYPICAL_CELLS && tensor.points() <= MAX_TYPICAL_POINTS
            });
            (is_modest || typical == 1).then_some(function)
        };
        TYPICAL_SIZES.into_iter().find_map(at)
    }

    /// That of an allocation is not read from it, since it may be a temporary that is removed.
    fn value(&self, at: Builder, extent: i64) -> Value {
        if extent >= 0 {
            return at.index(extent);
        }
        let Dynamic { memref, axis, .. } = self.0[!extent as usize];
        let allocation = definition(memref).filter(|_| super::is_allocation(memref));
        let Some(allocation) = allocation else { return at.dim(memref, axis) };
        let (_, sizes) = raw::shape(memref.r#type()).expect("it is a memref");
        allocation.inputs()[sizes[..axis].iter().filter(|size| size.is_none()).count()]
    }

    /// Stops the program where sizes that must agree turn out not to. Returns the function's sizes.
    pub fn check(&self, at: Builder) -> Vec<Value> {
        const EQUAL: i64 = 0;
        let place = raw::position(at.location).map_or(String::new(), |it| format!("{it}: "));
        let message = attribute::string(&format!("{place}error: linalg ops have mismatched sizes"));
        for extent in (0..self.0.len() as i64).map(|it| !it).filter(|it| self.first(*it) != *it) {
            let [own, other] = [extent, self.first(extent)].map(|it| self.value(at, it));
            let agree = at.compare("arith.cmpi", EQUAL, own, other);
            at.op("cf.assert", &[agree]).with("msg", message).finish();
        }
        self.free().into_iter().map(|extent| self.value(at, extent)).collect()
    }
}

/// Whether a function takes these sizes. `None` if there are none.
pub fn are_within_limit(at: Builder, sizes: &[Value]) -> Option<Value> {
    const UNSIGNED_AT_MOST: i64 = 7;
    let greatest =
        sizes.iter().copied().reduce(|a, b| at.op("arith.maxui", &[a, b]).value(types::index()));
    greatest.map(|it| at.compare("arith.cmpi", UNSIGNED_AT_MOST, it, at.index(MAX_CELLS)))
}
