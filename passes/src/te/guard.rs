//! Reductions that take only some of their terms, by a condition on indices.

use super::sizes::Overlay;
use super::{Dag, Expr, Function, Tensor, TensorId};
use crate::ir::{Affine, Binary, Reduction, Scalar, Var};

/// A reduction's formula, taken apart.
///
/// ```
/// use hopt_passes::te::{Dag, Guarded};
///
/// let text = "input A: f32[8, 8]
///             Y[i: 8] = sum[k: 8] if k <= i then A[i, k] else 0";
/// let dag: Dag = text.parse().unwrap();
/// let guarded = Guarded::of(&dag, dag.outputs()[0]).unwrap();
/// assert_eq!((guarded.conditions.len(), guarded.term.has_conditions()), (1, false));
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Guarded {
    /// A term counts only where all of these are at least zero.
    pub conditions: Vec<Affine>,
    /// Elsewhere, it may read outside its tensors.
    pub term: Expr,
}

impl Guarded {
    /// `None` unless some condition makes the term of a reduction its identity.
    pub fn of(dag: &Dag, id: TensorId) -> Option<Guarded> {
        let tensor = &dag[id];
        let mut opener = Opener {
            dag,
            kind: tensor.reduction()?,
            element: tensor.element,
            conditions: Vec::new(),
        };
        let body = &tensor.compute()?.body;
        let term = body.has_conditions().then(|| opener.open(body))?;
        let conditions = opener.conditions;
        (!conditions.is_empty()).then_some(Guarded { conditions, term })
    }
}

struct Opener<'a> {
    dag: &'a Dag,
    kind: Reduction,
    element: Scalar,
    conditions: Vec<Affine>,
}

impl Opener<'_> {
    /// `term` without the conditions that make it the identity.
    fn open(&mut self, term: &Expr) -> Expr {
        let opened = match term {
            Expr::If(conditions, sides) if self.is_identity(&sides[1]) => {
                self.conditions.extend(conditions.iter().cloned());
                self.open(&sides[0])
            }
            Expr::If(conditions, sides) if conditions.len() == 1 && self.is_identity(&sides[0]) => {
                self.conditions.push(-(&conditions[0] + 1));
                self.open(&sides[1])
            }
            // Zero times an infinity is NaN, so a factor of zero drops a term only beside a finite one.
            Expr::Binary(Binary::Mul, pair) if self.kind == Reduction::Add => {
                let [left, right] = [0, 1].map(|side| match self.is_finite(&pair[1 - side]) {
                    true => self.open(&pair[side]),
                    false => pair[side].clone(),
                });
                left * right
            }
            _ => term.clone(),
        };
        opened.typed(self.element, self.dag)
    }

    fn is_identity(&self, term: &Expr) -> bool {
        match term {
            Expr::Constant(number) => number.get() == self.kind.identity(self.element).get(),
            Expr::Cast(element, inner) => *element == self.element && self.is_identity(inner),
            _ => false,
        }
    }

    fn is_finite(&self, factor: &Expr) -> bool {
        match factor {
            _ if !self.element.is_float() => true,
            Expr::Constant(number) => (number.get() as f32).is_finite(),
            Expr::Cast(Scalar::F32 | Scalar::F64, inner) => {
                inner.element(self.dag).is_some_and(|element| !element.is_float())
            }
            _ => false,
        }
    }
}

/// A reduction in which each cell is its neighbour along one axis, combined with one more term.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scan {
    pub axis: usize,
    /// Whether it runs from the last cell to the first.
    pub is_reversed: bool,
    /// The term that a cell adds, in the tensor's own axes.
    pub step: Expr,
}

impl Scan {
    pub fn of(dag: &Dag, id: TensorId) -> Option<Scan> {
        Scan::at_all_sizes(dag, &Overlay::default(), id)
    }

    pub(crate) fn at_all_sizes(dag: &Dag, overlay: &Overlay, id: TensorId) -> Option<Scan> {
        let (tensor, Guarded { conditions, term }) = (&dag[id], Guarded::of(dag, id)?);
        let (rank, extents) = (tensor.shape.len(), overlay.extents(dag, id));
        let ([condition], [terms]) = (&conditions[..], &extents[rank..]) else { return None };
        let k = Var(rank as u32);
        let slope = condition.coefficient(k).filter(|slope| slope.abs() == 1)?;
        // The last term that a cell takes is where the condition is zero.
        let last = condition.with(k, 0) * -slope;
        let offset = last.constant_term();
        let axis = (0..rank).find(|axis| last == Var(*axis as u32) + offset)?;
        let spare = (terms - &extents[axis] - offset).as_constant();
        let is_reversed = slope > 0;
        let starts_with_one_term = match is_reversed {
            true => spare.is_some_and(|spare| spare <= 0),
            false => offset <= 0,
        };
        if !starts_with_one_term || term.uses(Var(axis as u32)) {
            return None;
        }
        let mut exists = Vec::from_iter((offset < 0).then(|| last.clone()));
        if spare.is_none_or(|spare| spare < 0) {
            exists.push(Function::in_formula(terms) - &last - 1);
        }
        let identity = Expr::Constant(tensor.reduction()?.identity(tensor.element));
        let step = term.map_indices(|index| index.with(k, &last)).where_inside(exists, identity);
        Some(Scan { axis, is_reversed, step })
    }

    /// The tensor of the terms that the cells of `tensor` add.
    pub(crate) fn steps(&self, tensor: &Tensor) -> Tensor {
        let mut steps = tensor.clone();
        let compute = steps.compute_mut().expect("a scan is computed");
        compute.axes.truncate(tensor.shape.len());
        (compute.reduction, compute.body) = (None, self.step.clone());
        steps
    }
}
