//! What a [`super::Function`] declares beyond its DAG.

use std::collections::BTreeMap;

use super::{Dag, Function, MAX_CELLS, TensorId, interval};
use crate::analysis::Facts;
use crate::ir::{Affine, Var};

/// In a formula, the variables from this one on are sizes, and those before it are axes.
pub(super) const FIRST_SIZE: usize = 64;

/// What a size is planned for if it states no typical value: the first that its tensors have room for.
pub const TYPICAL_SIZES: [i64; 6] = [512, 128, 32, 8, 2, 1];

/// A number that each call gives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Size {
    pub name: String,
    pub least: i64,
    /// [`MAX_CELLS`] if it has no bound of its own.
    pub most: i64,
    /// The value that schedules are made for.
    pub typical: i64,
}

impl Size {
    pub fn new(name: &str) -> Size {
        Size { name: name.into(), least: 0, most: MAX_CELLS, typical: TYPICAL_SIZES[0] }
    }

    /// The typical value follows a bound that would pass it.
    pub fn from(self, least: i64) -> Size {
        Size { least, typical: self.typical.max(least), ..self }
    }

    pub fn to(self, most: i64) -> Size {
        Size { most, typical: self.typical.min(most), ..self }
    }

    pub fn typical(self, typical: i64) -> Size {
        Size { typical, ..self }
    }

    pub(crate) fn in_formula(number: usize) -> Var {
        Var((FIRST_SIZE + number) as u32)
    }

    /// The number of the size that a formula's variable stands for.
    pub(crate) fn named_by(var: Var) -> Option<usize> {
        (var.0 as usize).checked_sub(FIRST_SIZE)
    }
}

/// The axes of an argument for which each call gives the distance from one cell to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strides {
    #[default]
    Dense,
    /// All but the last, which is contiguous.
    Outer,
    All,
}

/// How a call takes an input or an output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Passing {
    pub strides: Strides,
    /// An input of rank 0 is passed by value.
    pub is_scalar: bool,
    /// An output's formula is added to what it holds.
    pub accumulates: bool,
    /// A sum's term is a scalar times a product, and the scalar may be applied to the sum instead.
    pub(crate) is_scaled: bool,
    /// Its bytes are numbers from 0 to 255. Each read of it is one of [`super::Expr::unsigned`].
    pub(crate) is_unsigned: bool,
}

/// It lists only the tensors that differ from a plain DAG's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Overlay {
    pub sizes: Vec<Size>,
    extents: BTreeMap<TensorId, Vec<Affine>>,
    passing: BTreeMap<TensorId, Passing>,
}

impl Overlay {
    /// Of all the tensor's axes. Size number `n` is `Var(n)` in them.
    pub fn extents(&self, dag: &Dag, id: TensorId) -> Vec<Affine> {
        let fixed = || dag[id].extents().into_iter().map(Affine::from).collect();
        self.extents.get(&id).cloned().unwrap_or_else(fixed)
    }

    pub fn shape(&self, dag: &Dag, id: TensorId) -> Vec<Affine> {
        let mut extents = self.extents(dag, id);
        extents.truncate(dag[id].shape.len());
        extents
    }

    pub fn is_symbolic(&self, id: TensorId, axis: usize) -> bool {
        let extent = self.extents.get(&id).and_then(|extents| extents.get(axis));
        extent.is_some_and(|extent| extent.as_constant().is_none())
    }

    pub fn set_extents(&mut self, id: TensorId, extents: Vec<Affine>) {
        self.extents.remove(&id);
        if extents.iter().any(|extent| extent.as_constant().is_none()) {
            self.extents.insert(id, extents);
        }
    }

    pub fn passing(&self, id: TensorId) -> Passing {
        self.passing.get(&id).copied().unwrap_or_default()
    }

    pub fn set_passing(&mut self, id: TensorId, passing: Passing) {
        self.passing.remove(&id);
        self.passing.extend((passing != Passing::default()).then_some((id, passing)));
    }

    pub fn typical(&self, extent: &Affine) -> i64 {
        extent.evaluate(&|Var(number)| self.sizes[number as usize].typical)
    }

    /// Bounds on an extent.
    pub fn range(&self, extent: &Affine) -> (i64, i64) {
        let from_least = |var: Var| Some(var + self.sizes[var.0 as usize].least);
        let counts = Vec::from_iter(self.sizes.iter().map(|size| size.most - size.least + 1));
        interval::range(&extent.substitute(&from_least), &counts)
    }

    /// What an extent is in the DAG that has each at its upper bound.
    pub fn widest(&self, extent: &Affine) -> i64 {
        self.range(extent).1.max(1)
    }

    /// For [`interval`]: a number that each variable of a tensor's formula stays under.
    pub fn limits(&self, dag: &Dag, id: TensorId) -> Vec<i64> {
        let mut limits = dag[id].extents();
        if !self.sizes.is_empty() {
            limits.resize(FIRST_SIZE, 1);
            limits.extend(self.sizes.iter().map(|size| size.most + 1));
        }
        limits
    }

    /// What holds of the sizes in any formula.
    pub fn bounds(&self) -> Facts {
        let bounds = self.sizes.iter().enumerate().flat_map(|(number, size)| {
            [Size::in_formula(number) - size.least, Size::in_formula(number) * -1 + size.most]
        });
        Facts::default().assuming(bounds)
    }

    /// What holds wherever a tensor's formula is evaluated.
    pub fn facts(&self, dag: &Dag, id: TensorId) -> Facts {
        let axes = self.extents(dag, id).into_iter().zip(0..);
        self.bounds().assuming(axes.flat_map(|(extent, axis)| {
            [Var(axis).into(), Function::in_formula(&extent) - Var(axis) - 1]
        }))
    }
}
