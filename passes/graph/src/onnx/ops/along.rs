//! What the reductions and the normalizations share.

use anyhow::Result;
use hopt_passes::ir::{Binary, Reduction, Scalar, Unary, Var};
use hopt_passes::te::{Expr, axes};

use crate::onnx::context::{Context, Operand, within_limit};
use crate::{Dim, Kind};

/// Some axes of a shape. A reduction along them keeps them, with size 1.
pub struct Along {
    shape: Vec<Dim>,
    axes: Vec<usize>,
    /// The type that a mean is computed in.
    pub element: Scalar,
}

impl Along {
    pub fn new(input: &Operand, axes: impl IntoIterator<Item = usize>) -> Along {
        let mut axes = Vec::from_iter(axes);
        axes.sort_unstable();
        let element = if input.kind.storage().is_float() {
            input.kind.storage().arithmetic()
        } else {
            Scalar::I64
        };
        Along { shape: input.shape.clone(), axes, element }
    }

    pub fn kept(&self) -> Vec<Dim> {
        self.shape
            .iter()
            .enumerate()
            .map(|(at, size)| if self.axes.contains(&at) { 1.into() } else { size.clone() })
            .collect()
    }

    pub fn count(&self) -> Expr {
        self.axes.iter().map(|at| &self.shape[*at]).product::<Dim>().number(self.element)
    }

    /// `term` is a formula over the whole shape, and so is the result.
    pub fn reduce(&self, node: &mut Context<'_, '_>, kind: Reduction, term: Expr) -> Result<Expr> {
        let (rank, mut point) = (self.shape.len(), axes(0..self.shape.len()));
        self.axes
            .iter()
            .zip(rank..)
            .for_each(|(at, reduced)| point[*at] = Var(reduced as u32).into());
        let extents = Vec::from_iter(self.axes.iter().map(|at| self.shape[*at].clone()));
        Ok(node.reduce(&self.kept(), kind, &extents, term.at(&point))?.cell(rank))
    }

    /// Gives the first output a formula over the whole shape, which is the same all along the axes.
    pub fn output(&self, node: &mut Context<'_, '_>, kind: Kind, formula: Expr) -> Result<()> {
        if node.integer("keepdims", 1) != 0 {
            return node.output(0, kind, &self.kept(), formula);
        }
        let left = Vec::from_iter((0..self.shape.len()).filter(|at| !self.axes.contains(at)));
        let mut point = vec![0.into(); self.shape.len()];
        left.iter().zip(0..).for_each(|(at, own)| point[*at] = Var(own).into());
        let shape = Vec::from_iter(left.iter().map(|at| self.shape[*at].clone()));
        node.output(0, kind, &shape, formula.at(&point))
    }

    /// The mean, the cells less that, and the mean of their squares.
    pub fn moments(&self, node: &mut Context<'_, '_>, x: Expr) -> Result<[Expr; 3]> {
        let sum = self.reduce(node, Reduction::Add, x.clone())?;
        let mean = node.map(&self.kept(), sum / self.count())?.cell(self.shape.len());
        let centred = x - mean.clone();
        let squares = self.reduce(node, Reduction::Add, centred.clone() * centred.clone())?;
        Ok([mean, centred, squares / self.count()])
    }

    /// One over the root of a mean of squares.
    pub fn factor(&self, node: &mut Context<'_, '_>, squares: Expr, epsilon: f64) -> Result<Expr> {
        let factor = Expr::from(1.0) / (squares + epsilon).apply(Unary::Sqrt);
        Ok(node.map(&self.kept(), factor)?.cell(self.shape.len()))
    }

    /// The mean, the cells less that, and the reciprocal of their deviation.
    pub fn standardize(&self, node: &mut Context<'_, '_>, x: Expr) -> Result<[Expr; 3]> {
        let [mean, centred, squares] = self.moments(node, x)?;
        Ok([mean, centred, self.factor(node, squares, node.float("epsilon", 1e-5))?])
    }
}

/// The exponent of a norm.
#[derive(Clone, Copy)]
pub struct Power(i64);

impl Power {
    pub fn of(node: &Context<'_, '_>) -> Result<Power> {
        Ok(Power(within_limit("p", vec![node.integer("p", 2)], 1)?[0]))
    }

    pub fn raise(self, x: Expr) -> Expr {
        match self.0 {
            1 => x.apply(Unary::Abs),
            2 => x.clone() * x,
            power => x.apply(Unary::Abs).combine(Binary::Pow, power as f64),
        }
    }

    pub fn root(self, sum: Expr) -> Expr {
        match self.0 {
            1 => sum,
            2 => sum.apply(Unary::Sqrt),
            power => sum.combine(Binary::Pow, 1.0 / power as f64),
        }
    }
}
