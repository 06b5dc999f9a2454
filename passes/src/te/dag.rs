//! The tensors of an operator, and the builder that adds them.

use std::ops::{Index, IndexMut, Range};

use super::{Expr, Scan};
use crate::ir::{Affine, Reduction, Scalar, Var};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TensorId(pub usize);

impl TensorId {
    /// The cell at this index.
    pub fn at<T: Into<Affine>>(self, index: impl IntoIterator<Item = T>) -> Expr {
        Expr::Load(self, index.into_iter().map(Into::into).collect())
    }
}

/// Its cells lie in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub name: String,
    pub element: Scalar,
    pub shape: Vec<i64>,
    pub definition: Definition,
    pub is_output: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Definition {
    Input,
    /// An input that is the same in every call, so that a schedule may have it packed beforehand.
    Constant,
    Computed(Compute),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Compute {
    /// The names of the tensor's axes, and then of the reduction's.
    pub axes: Vec<String>,
    /// How the terms are combined, and the extents of their axes.
    pub reduction: Option<(Reduction, Vec<i64>)>,
    pub body: Expr,
}

impl Compute {
    /// For a tensor of `rank` axes. Those, and the reduction's, are named by their numbers.
    pub fn numbered(rank: usize, reduction: Option<(Reduction, Vec<i64>)>, body: Expr) -> Compute {
        let count = rank + reduction.as_ref().map_or(0, |(_, extents)| extents.len());
        Compute { axes: (0..count).map(|axis| format!("d{axis}")).collect(), reduction, body }
    }
}

/// The indices that stand for axes `range` of a formula.
pub fn axes(range: Range<usize>) -> Vec<Affine> {
    range.map(|axis| Var(axis as u32).into()).collect()
}

impl Tensor {
    pub fn compute(&self) -> Option<&Compute> {
        if let Definition::Computed(compute) = &self.definition { Some(compute) } else { None }
    }

    pub fn compute_mut(&mut self) -> Option<&mut Compute> {
        if let Definition::Computed(compute) = &mut self.definition { Some(compute) } else { None }
    }

    pub fn reduction(&self) -> Option<Reduction> {
        Some(self.compute()?.reduction.as_ref()?.0)
    }

    /// The extents of all its axes, the reduction's included.
    pub fn extents(&self) -> Vec<i64> {
        let reduced = self.compute().and_then(|compute| compute.reduction.as_ref());
        self.shape.iter().chain(reduced.iter().flat_map(|(_, extents)| extents)).copied().collect()
    }

    pub fn cells(&self) -> i64 {
        self.shape.iter().copied().fold(1, i64::saturating_mul)
    }

    pub fn bytes(&self) -> i64 {
        self.cells().saturating_mul(self.element.bytes())
    }

    /// How often its formula is evaluated.
    pub fn points(&self) -> f64 {
        self.extents().iter().map(|extent| *extent as f64).product()
    }

    pub fn reads(&self) -> Vec<(TensorId, &[Affine])> {
        self.compute().map(|compute| compute.body.reads()).unwrap_or_default()
    }

    /// The index at which each axis stands for itself.
    pub fn identity(&self) -> Vec<Affine> {
        axes(0..self.shape.len())
    }

    /// Whether `index` is that, but for the axes that have only one cell.
    pub fn is_identity(&self, index: &[Affine]) -> bool {
        let is_same = |(axis, index): (usize, &Affine)| {
            self.shape[axis] == 1 || *index == Var(axis as u32).into()
        };
        index.len() == self.shape.len() && index.iter().enumerate().all(is_same)
    }
}

/// Each tensor reads only those before it.
///
/// ```
/// use hopt_passes::ir::{Reduction, Scalar};
/// use hopt_passes::te::Dag;
///
/// let mut dag = Dag::default();
/// let a = dag.input("A", Scalar::F32, &[4, 8]);
/// let squares = dag.reduce("S", [("i", 4)], Reduction::Add, [("k", 8)], |[i], [k]| a.at([i, k]) * a.at([i, k]));
/// let mean = dag.compute("M", [("i", 4)], |[i]| squares.at([i]) / 8.0);
/// dag.output(mean);
///
/// let text = "input A: f32[4, 8]
///             S[i: 4] = sum[k: 8] A[i, k] * A[i, k]
///             M[i: 4] = S[i] / 8";
/// assert_eq!(text.parse(), Ok(dag));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dag {
    pub tensors: Vec<Tensor>,
}

impl Dag {
    pub fn add(
        &mut self,
        name: &str,
        element: Scalar,
        shape: &[i64],
        definition: Definition,
    ) -> TensorId {
        self.tensors.push(Tensor {
            name: name.into(),
            element,
            shape: shape.into(),
            definition,
            is_output: false,
        });
        TensorId(self.tensors.len() - 1)
    }

    pub fn input(&mut self, name: &str, element: Scalar, shape: &[i64]) -> TensorId {
        self.add(name, element, shape, Definition::Input)
    }

    pub fn constant(&mut self, name: &str, element: Scalar, shape: &[i64]) -> TensorId {
        self.add(name, element, shape, Definition::Constant)
    }

    /// A tensor of the type of its formula. A cast at the top may make that a narrow float.
    pub fn define(&mut self, name: &str, shape: &[i64], compute: Compute) -> TensorId {
        self.add(name, self.element_of(&compute), shape, Definition::Computed(compute))
    }

    pub(super) fn element_of(&self, compute: &Compute) -> Scalar {
        match compute.body {
            Expr::Cast(element, _) if compute.reduction.is_none() => element,
            _ => compute.body.element(self).unwrap_or(Scalar::F32),
        }
    }

    pub fn compute<const N: usize>(
        &mut self,
        name: &str,
        axes: [(&str, i64); N],
        cell: impl FnOnce([Var; N]) -> Expr,
    ) -> TensorId {
        let body = cell(std::array::from_fn(|axis| Var(axis as u32)));
        let compute =
            Compute { axes: axes.map(|(name, _)| name.into()).into(), reduction: None, body };
        self.define(name, &axes.map(|(_, extent)| extent), compute)
    }

    pub fn reduce<const N: usize, const R: usize>(
        &mut self,
        name: &str,
        axes: [(&str, i64); N],
        kind: Reduction,
        over: [(&str, i64); R],
        term: impl FnOnce([Var; N], [Var; R]) -> Expr,
    ) -> TensorId {
        let var = |axis: usize| Var(axis as u32);
        let compute = Compute {
            axes: axes.iter().chain(&over).map(|(name, _)| (*name).into()).collect(),
            reduction: Some((kind, over.map(|(_, extent)| extent).into())),
            body: term(std::array::from_fn(var), std::array::from_fn(|axis| var(N + axis))),
        };
        self.define(name, &axes.map(|(_, extent)| extent), compute)
    }

    pub fn output(&mut self, tensor: TensorId) {
        self[tensor].is_output = true;
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = TensorId> + use<> {
        (0..self.tensors.len()).map(TensorId)
    }

    pub fn named(&self, name: &str) -> Option<TensorId> {
        self.ids().find(|id| self[*id].name == name)
    }

    /// Constants too.
    pub fn inputs(&self) -> Vec<TensorId> {
        self.ids().filter(|id| self[*id].compute().is_none()).collect()
    }

    pub fn outputs(&self) -> Vec<TensorId> {
        self.ids().filter(|id| self[*id].is_output).collect()
    }

    /// `wanted`, or that with a number, so that no tensor has it.
    pub fn fresh_name(&self, wanted: &str) -> String {
        let mut names = std::iter::once(wanted.to_owned())
            .chain((2..).map(|number| format!("{wanted}{number}")));
        names.find(|name| self.named(name).is_none()).expect("the numbers do not end")
    }

    /// The arithmetic operations in one call. A function counts as one.
    pub fn operations(&self) -> f64 {
        fn count(part: &Expr) -> usize {
            let operands = part.operands().iter().map(count);
            match part {
                Expr::If(..) => operands.max().unwrap_or(0),
                Expr::Unary(..) | Expr::Binary(..) => 1 + operands.sum::<usize>(),
                _ => operands.sum(),
            }
        }
        let each = |id: TensorId| {
            let own = count(&self[id].compute()?.body);
            Some(self.terms(id) * (own + usize::from(self[id].reduction().is_some())) as f64)
        };
        self.ids().filter_map(each).sum()
    }

    /// How many terms it takes to compute a tensor. A scan has one for each cell.
    pub(super) fn terms(&self, id: TensorId) -> f64 {
        Scan::of(self, id).map_or(self[id].points(), |_| self[id].cells() as f64)
    }

    /// The DAG without the tensors that fail `keep`, which no other may read.
    pub fn retain(&self, keep: impl Fn(TensorId) -> bool) -> Dag {
        let kept: Vec<TensorId> = self.ids().filter(|id| keep(*id)).collect();
        let renumbered = |id: &TensorId| {
            let mut tensor = self[*id].clone();
            if let Some(compute) = tensor.compute_mut() {
                compute.body.rename_tensors(|read| {
                    TensorId(kept.binary_search(&read).expect("it is kept"))
                });
            }
            tensor
        };
        Dag { tensors: kept.iter().map(renumbered).collect() }
    }

    /// For each tensor, whether an output depends on it.
    pub fn needed(&self) -> Vec<bool> {
        let mut needed: Vec<bool> = self.tensors.iter().map(|tensor| tensor.is_output).collect();
        for id in self.ids().rev() {
            if needed[id.0] {
                self[id].reads().iter().for_each(|(read, _)| needed[read.0] = true);
            }
        }
        needed
    }
}

impl Index<TensorId> for Dag {
    type Output = Tensor;

    fn index(&self, id: TensorId) -> &Tensor {
        &self.tensors[id.0]
    }
}

impl IndexMut<TensorId> for Dag {
    fn index_mut(&mut self, id: TensorId) -> &mut Tensor {
        &mut self.tensors[id.0]
    }
}
