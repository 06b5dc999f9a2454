//! What makes a DAG valid: its names, sizes and types, and that no read leaves its tensor.

use super::sizes::Overlay;
use super::{Dag, Definition, Expr, Function, Passing, Size, Strides, Tensor, TensorId};
use super::{interval, print, syntax};
use crate::analysis::Facts;
use crate::ir::{Affine, Binary, Reduction, Scalar};

pub const MAX_TENSORS: usize = 256;
/// A reduction's axes count too.
pub const MAX_RANK: usize = 16;
pub const MAX_CELLS: i64 = 1 << 31;
const MAX_POINTS: f64 = 1e15;
const MAX_SIZES: usize = 32;
pub(super) const MAX_PARTS: usize = 4096;
/// Inlining one remainder into another doubles the terms of an index.
pub(super) const MAX_TERMS: usize = 64;
/// Each combination of a formula's conditions gets code of its own.
const MAX_CASES: usize = 256;
/// This keeps a schedule's arithmetic on indices far from overflow.
const MAX_INDEX: i64 = 1 << 34;
/// The same, with every size at its upper bound.
const MAX_WIDEST_INDEX: i64 = 1 << 48;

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
        let Some(compute) = tensor.compute() else {
            return require(!tensor.is_output, || "an input cannot be an output".into());
        };
        require(compute.axes.len() == extents.len(), || "each axis needs one name".into())?;
        for (at, name) in compute.axes.iter().enumerate() {
            require(syntax::is_name(name), || format!("'{name}' cannot be a name"))?;
            require(!compute.axes[..at].contains(name), || format!("two axes are named '{name}'"))?;
        }
        compute.body.check_size()?;
        check_indices(self, &Overlay::default(), id, &compute.body)?;
        let is_cast = matches!(compute.body, Expr::Cast(element, _) if element == tensor.element && compute.reduction.is_none());
        let found = compute.body.element(self).unwrap_or(Scalar::F32);
        require(is_cast || found == tensor.element, || {
            format!("its formula gives {found}, not {}", tensor.element)
        })?;
        self.check_types(&compute.body, found)?;
        require(tensor.points() <= MAX_POINTS || self.terms(id) <= MAX_POINTS, || {
            format!("it has more than the limit of {MAX_POINTS:e} terms")
        })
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
            Expr::Unary(..) | Expr::Binary(Binary::Pow | Binary::Round | Binary::Rem, _)
                if !element.is_float() =>
            {
                Err(format!("math functions take floats, not {element}; cast with f32(...)"))
            }
            Expr::Binary(Binary::ShiftLeft | Binary::ShiftRight, _) if element.is_float() => {
                Err(format!("shifts take integers, not {element}; cast with i32(...)"))
            }
            Expr::Binary(Binary::And, _) if element.is_float() => {
                Err(format!("bitand takes integers, not {element}; cast with i32(...)"))
            }
            Expr::Binary(Binary::Dot4, _) if element != Scalar::I32 => {
                Err(format!("dot4 takes four bytes in each i32, not {element}"))
            }
            Expr::Unary(..) | Expr::Binary(..) | Expr::If(..) => same(expr.operands()),
            Expr::Select(_, all) => own(&all[..2]).and_then(|()| same(&all[2..])),
            Expr::Index(_) | Expr::Load(..) | Expr::Lookup { .. } | Expr::Cast(..) => {
                let found = expr.element(self).unwrap_or(element);
                require(found == element, || {
                    let wanted =
                        if found.is_float() && !element.is_float() { found } else { element };
                    format!("{element} is combined with {found}; cast with {wanted}(...)")
                })?;
                match expr {
                    Expr::Lookup { position, .. } => self.check_types(position, Scalar::I64),
                    _ => own(expr.operands()),
                }
            }
        }
    }
}

impl Function {
    pub(super) fn check_size(&self, size: &Size) -> Result<(), String> {
        let Size { name, least, most, typical } = size;
        require(self.sizes().len() < MAX_SIZES, || {
            format!("there are more than the limit of {MAX_SIZES} sizes")
        })?;
        require(syntax::is_name(name), || format!("'{name}' cannot be a name"))?;
        let has_name = |tensor: &Tensor| {
            tensor.name == *name || tensor.compute().is_some_and(|it| it.axes.contains(name))
        };
        let is_taken = self.sizes().iter().any(|other| other.name == *name)
            || self.typical().tensors.iter().any(has_name);
        require(!is_taken, || format!("'{name}' is defined twice"))?;
        require(0 <= *least && least.max(&1) <= most && *most <= MAX_CELLS, || {
            format!(
                "{name} cannot be from {least} to {most}: its bounds must rise, within 0 to {MAX_CELLS}"
            )
        })?;
        require((least.max(&1)..=most).contains(&typical), || {
            format!("the typical value of {name} must be from {} to {most}", least.max(&1))
        })
    }

    /// All that does not depend on other tensors.
    pub(super) fn check_declaration(
        &self,
        tensor: &Tensor,
        extents: &[Affine],
        passing: Passing,
    ) -> Result<(), String> {
        require(extents.len() == tensor.extents().len(), || "each axis needs one extent".into())?;
        let axes = tensor.compute().map_or(&[][..], |compute| &compute.axes);
        for Size { name, .. } in self.sizes() {
            require(*name != tensor.name && !axes.contains(name), || {
                format!("'{name}' is a size, and cannot name anything else")
            })?;
        }
        for extent in extents.iter().filter(|extent| extent.as_constant().is_none()) {
            require(!extent.mentions(&|var| var.0 as usize >= self.sizes().len()), || {
                "an extent has an unknown size in it".into()
            })?;
            let (least, most) = self.overlay.range(extent);
            require(-MAX_WIDEST_INDEX <= least && most <= MAX_WIDEST_INDEX, || {
                format!(
                    "an extent can be past the limit of {MAX_WIDEST_INDEX}; bound its sizes with 'to'"
                )
            })?;
            require(
                least >= 0 || self.overlay.bounds().implies(&Function::in_formula(extent)),
                || format!("the extent {} can be negative; bound its sizes", self.spell(extent)),
            )?;
            require(self.overlay.typical(extent) > 0, || {
                let spelled = self.spell(extent);
                format!(
                    "the extent {spelled} is 0 at the typical sizes, so no schedule can be made for it; state others"
                )
            })?;
            require(tensor.definition != Definition::Constant, || {
                "a constant is packed ahead of the calls, so its shape cannot have a size in it; make it an input".into()
            })?;
        }
        let is_input = tensor.definition == Definition::Input;
        require(passing.strides == Strides::Dense || is_input || tensor.is_output, || {
            "only an input or an output can be strided".into()
        })?;
        require(passing.strides == Strides::Dense || !tensor.shape.is_empty(), || {
            "it has no axis, so it cannot be strided".into()
        })?;
        require(!passing.is_scalar || is_input && extents.is_empty(), || {
            "only an input without axes can be a scalar".into()
        })?;
        require(!passing.accumulates || tensor.is_output, || {
            "only an output can be added to; write 'output' before it".into()
        })?;
        require(
            !passing.accumulates || matches!(tensor.reduction(), None | Some(Reduction::Add)),
            || "of the reductions, only a sum can be added to an output".into(),
        )?;
        let element = tensor.element;
        require(
            element.arithmetic() == element || !passing.is_scalar && !passing.accumulates,
            || {
                format!(
                    "{element} is only for storage, so it can be neither a scalar nor added to; use f32"
                )
            },
        )
    }

    /// The typical DAG answers for the limits and the types.
    pub(super) fn check_tensor(&self, id: TensorId) -> Result<(), String> {
        self.typical().check_tensor(id)?;
        match self.widest[id].compute().filter(|_| !self.sizes().is_empty()) {
            Some(compute) => check_indices(&self.widest, &self.overlay, id, &compute.body),
            None => Ok(()),
        }
    }
}

/// Whether `formula` could be evaluated at every point of a tensor.
pub(crate) fn reads_stay_inside(
    dag: &Dag,
    overlay: &Overlay,
    id: TensorId,
    formula: &Expr,
) -> bool {
    let checker = Checker::new(dag, overlay, id);
    checker.indices(formula, &overlay.facts(dag, id)).is_ok()
}

fn check_indices(dag: &Dag, overlay: &Overlay, id: TensorId, formula: &Expr) -> Result<(), String> {
    require(formula.reads().iter().all(|(read, _)| *read < id), || {
        "it reads a tensor that is not before it".into()
    })?;
    Checker::new(dag, overlay, id).indices(formula, &overlay.facts(dag, id))
}

struct Checker<'a> {
    dag: &'a Dag,
    overlay: &'a Overlay,
    /// What each variable stays under.
    limits: Vec<i64>,
}

impl<'a> Checker<'a> {
    fn new(dag: &'a Dag, overlay: &'a Overlay, id: TensorId) -> Checker<'a> {
        Checker { dag, overlay, limits: overlay.limits(dag, id) }
    }

    fn indices(&self, expr: &Expr, facts: &Facts) -> Result<(), String> {
        match expr {
            Expr::Index(index) => self.size(index)?,
            Expr::If(conditions, sides) => {
                conditions.iter().try_for_each(|condition| self.size(condition))?;
                self.indices(&sides[0], &facts.assuming(conditions.iter().cloned()))?;
                return self.indices(&sides[1], &facts.denying(conditions));
            }
            Expr::Load(tensor, index) | Expr::Lookup { tensor, index, .. } => {
                let read = &self.dag[*tensor];
                if let Expr::Lookup { axis, .. } = expr {
                    require(read.compute().is_none() && *axis < index.len(), || {
                        format!("a value can index only an axis of an input, and not {}", read.name)
                    })?;
                }
                self.read(*tensor, index, facts)?;
            }
            _ => {}
        }
        expr.operands().iter().try_for_each(|operand| self.indices(operand, facts))
    }

    fn size(&self, index: &Affine) -> Result<(), String> {
        require(!index.mentions(&|var| var.0 as usize >= self.limits.len()), || {
            "an index has another tensor's axis in it".into()
        })?;
        let (least, most) = interval::range(index, &self.limits);
        let (limit, cure) = match self.overlay.sizes.is_empty() {
            true => (MAX_INDEX, ""),
            false => (MAX_WIDEST_INDEX, "; bound the sizes with 'to'"),
        };
        require(-limit <= least && most <= limit, || {
            format!("an index is past the limit of {limit}{cure}")
        })
    }

    fn read(&self, id: TensorId, index: &[Affine], facts: &Facts) -> Result<(), String> {
        let (name, shape) = (&self.dag[id].name, self.overlay.shape(self.dag, id));
        require(index.len() == shape.len(), || {
            format!("{name} has {} axes, but is read with {} indices", shape.len(), index.len())
        })?;
        for (axis, (index, size)) in index.iter().zip(&shape).enumerate() {
            self.size(index)?;
            let (least, most) = interval::range(index, &self.limits);
            let room = Function::in_formula(size) - index - 1;
            let is_inside = (least >= 0 || facts.implies(index))
                && (most < self.overlay.range(size).0 || facts.implies(&room));
            require(is_inside, || {
                let size = print::extent(size, &self.overlay.sizes);
                if !self.overlay.sizes.is_empty() {
                    return format!(
                        "axis {axis} of {name} has {size} cells, and at some sizes is read outside them; guard the read with 'if', or bound the sizes"
                    );
                }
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
