//! What makes a DAG valid: its names, sizes and types, and that no read leaves its tensor.

use super::{Dag, Expr, Tensor, TensorId, interval, syntax};
use crate::analysis::Facts;
use crate::ir::{Affine, Binary, Scalar, Var};

pub const MAX_TENSORS: usize = 256;
/// A reduction's axes count too.
pub const MAX_RANK: usize = 16;
pub const MAX_CELLS: i64 = 1 << 31;
const MAX_POINTS: f64 = 1e15;
const MAX_PARTS: usize = 4096;
/// Inlining one remainder into another doubles the terms of an index.
pub(super) const MAX_TERMS: usize = 64;
/// Each combination of a formula's conditions gets code of its own.
const MAX_CASES: usize = 256;
/// This keeps a schedule's arithmetic on indices far from overflow.
const MAX_INDEX: i64 = 1 << 34;

impl Expr {
    /// How many ways there are through its conditions.
    pub fn cases(&self) -> usize {
        let each = self.operands().iter().map(Expr::cases);
        if let Expr::If(..) = self {
            each.fold(0, usize::saturating_add)
        } else {
            each.fold(1, usize::saturating_mul)
        }
    }

    pub(crate) fn check_size(&self) -> Result<(), String> {
        require(self.parts().len() <= MAX_PARTS, || {
            format!("the formula has more than the limit of {MAX_PARTS} parts")
        })?;
        let indices = self.reads().into_iter().flat_map(|(_, index)| index);
        require(indices.map(interval::terms).max() <= Some(MAX_TERMS), || {
            format!("an index has more than the limit of {MAX_TERMS} terms")
        })?;
        require(self.cases() <= MAX_CASES, || {
            format!("the formula's conditions make more than the limit of {MAX_CASES} cases")
        })
    }
}

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), String> {
    holds.then_some(()).ok_or_else(complaint)
}

impl Dag {
    /// Says what is wrong with the first tensor that is not valid.
    pub fn check(&self) -> Result<(), String> {
        for id in self.ids() {
            self.check_tensor(id).map_err(|fault| format!("in {}: {fault}", self[id].name))?;
        }
        require(!self.outputs().is_empty(), || "no tensor is an output".into())
    }

    pub(super) fn check_tensor(&self, id: TensorId) -> Result<(), String> {
        let (tensor, extents) = (&self[id], self[id].extents());
        require(id.0 < MAX_TENSORS, || {
            format!("there are more than the limit of {MAX_TENSORS} tensors")
        })?;
        require(syntax::is_name(&tensor.name), || format!("'{}' cannot be a name", tensor.name))?;
        require(self.named(&tensor.name) == Some(id), || {
            format!("'{}' is defined twice", tensor.name)
        })?;
        require(extents.len() <= MAX_RANK, || {
            format!("it has more than the limit of {MAX_RANK} axes")
        })?;
        require(extents.iter().all(|extent| (1..=MAX_CELLS).contains(extent)), || {
            format!("an extent must be from 1 to {MAX_CELLS}")
        })?;
        require(tensor.cells() <= MAX_CELLS, || {
            format!("it has more than the limit of {MAX_CELLS} cells")
        })?;
        require(tensor.points() <= MAX_POINTS, || {
            format!("it has more than the limit of {MAX_POINTS:e} terms")
        })?;
        let Some(compute) = tensor.compute() else {
            return require(!tensor.is_output, || "an input cannot be an output".into());
        };
        require(compute.axes.len() == extents.len(), || "each axis needs one name".into())?;
        for (at, name) in compute.axes.iter().enumerate() {
            require(syntax::is_name(name), || format!("'{name}' cannot be a name"))?;
            require(!compute.axes[..at].contains(name), || format!("two axes are named '{name}'"))?;
        }
        compute.body.check_size()?;
        let bounds = extents
            .iter()
            .zip(0..)
            .flat_map(|(extent, axis)| [Var(axis).into(), Var(axis) * -1 + (extent - 1)]);
        Checker { dag: self, id, extents: &extents }
            .indices(&compute.body, &Facts::default().assuming(bounds))?;
        let is_cast = matches!(compute.body, Expr::Cast(element, _) if element == tensor.element && compute.reduction.is_none());
        let found = compute.body.element(self).unwrap_or(Scalar::F32);
        require(is_cast || found == tensor.element, || {
            format!("its formula gives {found}, not {}", tensor.element)
        })?;
        self.check_types(&compute.body, found)
    }

    /// `element` is the type that `expr` must have.
    fn check_types(&self, expr: &Expr, element: Scalar) -> Result<(), String> {
        let own = |operands: &[Expr]| {
            let element = Expr::common_element(operands, self).unwrap_or(Scalar::F64);
            operands.iter().try_for_each(|operand| self.check_types(operand, element))
        };
        let same = |operands: &[Expr]| {
            operands.iter().try_for_each(|operand| self.check_types(operand, element))
        };
        match expr {
            Expr::Constant(number) => {
                let ((least, most), value) = (element.limits(), number.get());
                let fits =
                    element.is_float() || value.fract() == 0.0 && (least..=most).contains(&value);
                require(fits, || format!("{value} is not an {element}"))
            }
            Expr::Unary(..) | Expr::Binary(Binary::Pow, _) if !element.is_float() => {
                Err(format!("math functions take floats, not {element}; cast with f32(...)"))
            }
            Expr::Unary(..) | Expr::Binary(..) | Expr::If(..) => same(expr.operands()),
            Expr::Select(_, all) => own(&all[..2]).and_then(|()| same(&all[2..])),
            Expr::Index(_) | Expr::Load(..) | Expr::Lookup { .. } | Expr::Cast(..) => {
                let found = expr.element(self).unwrap_or(element);
                require(found == element, || {
                    format!("{element} is combined with {found}; cast with {element}(...)")
                })?;
                match expr {
                    Expr::Lookup { position, .. } => self.check_types(position, Scalar::I64),
                    _ => own(expr.operands()),
                }
            }
        }
    }
}

struct Checker<'a> {
    dag: &'a Dag,
    id: TensorId,
    extents: &'a [i64],
}

impl Checker<'_> {
    fn indices(&self, expr: &Expr, facts: &Facts) -> Result<(), String> {
        match expr {
            Expr::Index(index) => self.size(index)?,
            Expr::If(conditions, sides) => {
                conditions.iter().try_for_each(|condition| self.size(condition))?;
                self.indices(&sides[0], &facts.assuming(conditions.iter().cloned()))?;
                return self.indices(&sides[1], &facts.denying(conditions));
            }
            Expr::Load(tensor, index) | Expr::Lookup { tensor, index, .. } => {
                require(*tensor < self.id, || "it reads a tensor that is not before it".into())?;
                let read = &self.dag[*tensor];
                if let Expr::Lookup { axis, .. } = expr {
                    require(read.compute().is_none() && *axis < index.len(), || {
                        format!("a value can index only an axis of an input, and not {}", read.name)
                    })?;
                }
                self.read(read, index, facts)?;
            }
            _ => {}
        }
        expr.operands().iter().try_for_each(|operand| self.indices(operand, facts))
    }

    fn size(&self, index: &Affine) -> Result<(), String> {
        require(!index.mentions(&|var| var.0 as usize >= self.extents.len()), || {
            "an index has another tensor's axis in it".into()
        })?;
        let (least, most) = interval::range(index, self.extents);
        require(-MAX_INDEX <= least && most <= MAX_INDEX, || {
            format!("an index is past the limit of {MAX_INDEX}")
        })
    }

    fn read(&self, tensor: &Tensor, index: &[Affine], facts: &Facts) -> Result<(), String> {
        let (name, rank) = (&tensor.name, tensor.shape.len());
        require(index.len() == rank, || {
            format!("{name} has {rank} axes, but is read with {} indices", index.len())
        })?;
        for (axis, (index, size)) in index.iter().zip(&tensor.shape).enumerate() {
            self.size(index)?;
            let (least, most) = interval::range(index, self.extents);
            let is_inside = (least >= 0 || facts.implies(index))
                && (most < *size || facts.implies(&(Affine::from(size - 1) - index)));
            require(is_inside, || {
                let range = facts.range(index);
                let (least, most) = (range.min.unwrap_or(least), range.max.unwrap_or(most));
                format!(
                    "axis {axis} of {name} has {size} cells, but is read from {least} to {most}; guard the read with 'if'"
                )
            })?;
        }
        Ok(())
    }
}
