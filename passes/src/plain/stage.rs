//! Lifts a free statement to a tensor expression, whose tensors are windows of the kernel's buffers.
//!
//! The axes of the expression count from the corner of the box around the statement's domain. What is
//! left of the domain becomes a condition on the term. A window is no larger than the box around the
//! cells that the statement touches, so nothing has to be known of the sizes of the buffers.

use super::cost;
use super::domain::{extent, project, trips};
use super::formula::{Formula, Operation};
use super::statement::Statement;
use super::window::{Axis, Window};
use crate::analysis::Facts;
use crate::ir::{Access, Affine, Atom, Binary, Kernel, Reduction, Scalar, Var};
use crate::isl::{self, Clause};
use crate::te::{Compute, Definition, Expr, Function, MAX_CELLS, Passing, Size, Tensor};

/// With fewer points, a stage is no faster than its loops.
const MIN_POINTS: f64 = 256.0;

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// It is computed before the stage.
    Scalar(Formula),
    Window(Window),
}

pub struct Stage {
    pub function: Function,
    /// The value of each of its sizes.
    pub sizes: Vec<Affine>,
    /// Its inputs, and then its output.
    pub operands: Vec<Operand>,
    /// It may run only where these are at least zero.
    pub guard: Vec<Affine>,
    /// It may write only the cells of its output at which these are, in the terms of a formula.
    pub written: Vec<Affine>,
    pub cycles: f64,
}

impl Stage {
    /// `clear` runs just before the statement, and the stage is to do its work too.
    pub fn of(
        kernel: &Kernel,
        statement: &Statement,
        clear: Option<&Statement>,
        facts: &Facts,
    ) -> Option<Stage> {
        let cycles = planned_cycles(kernel, statement, facts)?;
        let runs = Some(project(&statement.domain, &statement.vars)).filter(|it| it.is_exact)?;
        let mut guard = facts.essential(runs.constraints);
        let mut lifter = Lifter::new(kernel, statement, facts.assuming(guard.clone()))?;
        let (function, written) = lifter.lift(clear.is_some())?;
        if clear.is_some_and(|clear| !is_cleared_by(kernel, statement, clear, &lifter.facts)) {
            return None;
        }
        let limits = lifter.sizes.iter().map(|size| Affine::from(MAX_CELLS) - size);
        guard.extend(lifter.facts.essential(limits.collect()));
        let Lifter { sizes, operands, .. } = lifter;
        Some(Stage { function, sizes, operands, guard, written, cycles })
    }
}

/// `None` if plain vector loops are as good: it is small, or neither sums nor transposes.
fn planned_cycles(kernel: &Kernel, statement: &Statement, facts: &Facts) -> Option<f64> {
    let element = statement.formula.element();
    if element.arithmetic() != element || cost::points(statement, facts) < MIN_POINTS {
        return None;
    }
    let (summed, loads) = (statement.summed(), statement.formula.loads());
    if summed.is_empty() {
        let is_strided = |var: &Var| cost::strides(kernel, statement, *var) >= cost::STRIDED;
        let is_in_place = loads.iter().any(|load| load.buffer == statement.target.buffer);
        let transposes = statement.vars.len() > 1 && statement.vars.iter().all(is_strided);
        return (transposes && !is_in_place).then_some(cost::TRANSPOSED);
    }
    let is_reused = |load: &&Access| statement.vars.iter().any(|var| !load.uses(*var));
    let has_tile = statement.vars.len() - summed.len() > 1 && loads.iter().all(is_reused);
    Some(if has_tile { cost::PRODUCT } else { cost::STREAMED_SUM })
}

/// Whether `clear` stores the identity of the reduction in just the cells that that has terms for.
fn is_cleared_by(kernel: &Kernel, sum: &Statement, clear: &Statement, facts: &Facts) -> bool {
    let identity = sum.reduction.map(|kind| kind.identity(sum.formula.element()).get());
    if clear.target.buffer != sum.target.buffer
        || clear.reduction.is_some()
        || identity.is_none_or(|identity| clear.formula.as_constant() != Some(identity))
    {
        return false;
    }
    let cell = Vec::from_iter(sum.target.index.iter().map(|_| kernel.fresh_var()));
    let cells = |it: &Statement| -> Vec<Clause> {
        let same = cell.iter().zip(&it.target.index).flat_map(|(var, at)| [*var - at, at - *var]);
        facts.assuming(same.chain(it.domain.iter().cloned())).clauses().into()
    };
    let covers = |a: &Statement, b: &Statement| isl::covers(&[cells(a)], &a.vars, &[cells(b)]);
    covers(sum, clear) && covers(clear, sum)
}

struct Lifter<'a> {
    kernel: &'a Kernel,
    statement: &'a Statement,
    facts: Facts,
    /// Those of the result, and then those of the sum.
    axes: Vec<Axis>,
    function: Function,
    sizes: Vec<Affine>,
    operands: Vec<Operand>,
    /// The loops that the box leaves free, but the domain ties to another.
    tied: Vec<Var>,
}

impl<'a> Lifter<'a> {
    fn new(kernel: &'a Kernel, statement: &'a Statement, facts: Facts) -> Option<Lifter<'a>> {
        let mut vars = statement.vars.clone();
        vars.sort_by_key(|var| Window::rank_of(&statement.target, *var));
        let axis = |var: Var| {
            let others = Vec::from_iter(statement.vars.iter().copied().filter(|it| *it != var));
            project(&statement.domain, &others).is_exact.then_some(())?;
            let range = extent(&statement.domain, &statement.vars, var, &facts)?;
            let ([start], [end]) = (&range.lower[..], &range.upper[..]) else { return None };
            Some(Axis {
                var,
                start: start.clone(),
                count: end - start,
                trips: trips(&range, &facts),
            })
        };
        let axes = vars.into_iter().map(axis).collect::<Option<_>>()?;
        let (function, sizes, operands, tied) = Default::default();
        Some(Lifter { kernel, statement, facts, axes, function, sizes, operands, tied })
    }

    /// Gives the function a size for each count that differs from the others by more than a constant.
    fn declare_sizes(&mut self) -> Option<()> {
        let mut axes = self.axes.clone();
        axes.sort_by_key(|axis| axis.count.constant_term());
        for Axis { count, trips, .. } in axes {
            if self.in_sizes(&count).is_some() {
                continue;
            }
            let range = self.facts.range(&count);
            let least = range.min.unwrap_or(1).clamp(1, MAX_CELLS);
            let most = range.max.unwrap_or(MAX_CELLS).clamp(least, MAX_CELLS);
            // One that has bounds changes with a loop around the stage.
            let typical = if range.max.is_some() { (least + most) / 2 } else { trips as i64 };
            let size = Size::new(&format!("size{}", self.sizes.len())).from(least).to(most);
            self.function.add_size(size.typical(typical.clamp(least, most))).ok()?;
            self.sizes.push(count);
        }
        Some(())
    }

    /// An expression of the kernel, as a constant, or as one size or its negative plus a constant.
    fn in_sizes(&self, expr: &Affine) -> Option<Affine> {
        let each = self.sizes.iter().zip(0..).flat_map(|(size, number)| {
            [1, -1]
                .map(|sign| Some(Var(number) * sign + (expr - size.clone() * sign).as_constant()?))
        });
        expr.as_constant().map(Affine::from).or(each.flatten().next())
    }

    /// The part of an index that the axes move, in the terms of a formula, and the rest.
    fn split(&self, index: &Affine) -> Option<(Affine, Affine)> {
        let (mut moved, mut rest) = (Affine::default(), index.clone());
        for (axis, number) in self.axes.iter().zip(0..) {
            moved = moved + Var(number) * index.coefficient(axis.var)?;
            rest = rest.with(axis.var, &axis.start);
        }
        Some((moved, rest))
    }

    /// Those of `constraints` that do not hold all over the box.
    fn conditions(&mut self, constraints: Vec<Affine>) -> Option<Vec<Affine>> {
        let in_box = self
            .axes
            .iter()
            .flat_map(|Axis { var, start, count, .. }| [*var - start, start + count - *var - 1]);
        let conditions = self.facts.assuming(in_box).essential(constraints);
        conditions.iter().for_each(|condition| condition.collect_vars(&mut self.tied));
        let in_formula = |condition: &Affine| {
            let (moved, rest) = self.split(condition)?;
            Some(moved + Function::in_formula(&self.in_sizes(&rest)?))
        };
        conditions.iter().map(in_formula).collect()
    }

    /// The function, and the conditions on the cells that it writes.
    fn lift(&mut self, clears: bool) -> Option<(Function, Vec<Affine>)> {
        let Statement { domain, target, reduction, formula, .. } = self.statement;
        let (summed, element) = (self.statement.summed(), formula.element());
        let rank = self.axes.len() - summed.len();
        self.declare_sizes()?;
        let conditions = self.conditions(domain.clone())?;
        let cells = Some(project(domain, &summed)).filter(|cells| cells.is_exact)?;
        let written = self.conditions(cells.constraints)?;
        let accumulates = reduction.is_some() && !clears;
        if summed.is_empty() && !conditions.is_empty()
            || accumulates && *reduction != Some(Reduction::Add)
        {
            return None;
        }
        let (mut body, is_scaled) =
            self.term(!summed.is_empty() && *reduction == Some(Reduction::Add))?;
        let kind = reduction.filter(|_| !summed.is_empty());
        if let Some(kind) = kind {
            body = body.where_inside(conditions, Expr::Constant(kind.identity(element)));
        }
        let window = Window::of_each_axis(self.kernel, target, &self.axes[..rank])?;
        let name = |at: usize| if at < rank { format!("i{at}") } else { format!("k{}", at - rank) };
        let compute = Compute {
            axes: (0..self.axes.len()).map(name).collect(),
            reduction: kind.map(|kind| (kind, vec![1; summed.len()])),
            body,
        };
        let tensor =
            Tensor { is_output: true, ..self.tensor(&window, Definition::Computed(compute)) };
        let extents: Option<Vec<_>> = self.axes.iter().map(|it| self.in_sizes(&it.count)).collect();
        let passing =
            Passing { strides: window.strides, accumulates, is_scaled, ..Passing::default() };
        self.function.add(tensor, &extents?, passing).ok()?;
        self.operands.push(Operand::Window(window));
        Some((std::mem::take(&mut self.function), written))
    }

    /// In a sum, the factors that are the same everywhere come first. Also says if that leaves a product.
    fn term(&mut self, is_sum: bool) -> Option<(Expr, bool)> {
        let Statement { formula, vars, .. } = self.statement;
        let (moving, fixed): (Vec<_>, Vec<_>) =
            formula.factors().into_iter().partition(|factor| factor.mentions(vars));
        let multiplies = |part: &&Formula| matches!(part.as_binary(), Some((Binary::Mul, ..)));
        let is_scaled =
            moving.len() == 2 && !moving.iter().any(|it| it.parts().iter().any(multiplies));
        match (Formula::product(fixed), Formula::product(moving)) {
            (Some(scale), Some(rest)) if is_sum => {
                Some((self.scalar(scale)? * self.expr(&rest)?, is_scaled))
            }
            _ => Some((self.expr(formula)?, false)),
        }
    }

    fn expr(&mut self, formula: &Formula) -> Option<Expr> {
        if !formula.mentions(&self.statement.vars) {
            return self.scalar(formula.clone());
        }
        let (element, operation, operands) = match formula {
            Formula::Load(_, access) => return self.load(access),
            Formula::Apply(element, operation, operands) => (*element, *operation, operands),
            Formula::Index(index) => {
                let (moved, rest) = self.split(index)?;
                return Some(Expr::Index(moved) + self.scalar(Formula::Index(rest))?);
            }
            Formula::Given(_) | Formula::Constant(..) => unreachable!("it has no variable"),
        };
        let all: Vec<Expr> = operands.iter().map(|it| self.expr(it)).collect::<Option<_>>()?;
        // An expression would compute on narrow floats without rounding to them.
        let is_storage = element.arithmetic() != element;
        Some(match operation {
            Operation::Widen | Operation::Convert => all[0].clone().cast(element),
            _ if is_storage => return None,
            Operation::Unary(function) => all[0].clone().apply(function),
            Operation::Binary(Binary::Mod) => return None,
            Operation::Binary(kind) => Expr::Binary(kind, Box::new(all.try_into().ok()?)),
            Operation::Choose(test) => Expr::Select(test, Box::new(all.try_into().ok()?)),
        })
    }

    fn named(&self, wanted: &str, element: Scalar, rank: usize, definition: Definition) -> Tensor {
        let name: String =
            wanted.chars().filter(|it| it.is_ascii_alphanumeric() || *it == '_').collect();
        let name = if crate::te::is_name(&name) { name } else { format!("t{name}") };
        let name = self.function.typical().fresh_name(&name);
        Tensor { name, element, shape: vec![1; rank], definition, is_output: false }
    }

    fn tensor(&self, window: &Window, definition: Definition) -> Tensor {
        let buffer = self.kernel.buffer(window.buffer);
        self.named(&buffer.name, buffer.element, window.steps.len(), definition)
    }

    fn scalar(&mut self, formula: Formula) -> Option<Expr> {
        let tensor = self.named("scalar", formula.element(), 0, Definition::Input);
        let id = self.function.add(tensor, &[], Passing { is_scalar: true, ..Passing::default() });
        self.operands.push(Operand::Scalar(formula));
        Some(Expr::Load(id.ok()?, Vec::new()))
    }

    fn load(&mut self, access: &Access) -> Option<Expr> {
        // Over a triangle, a sum of two axes would not reach as far as it does over the box.
        let is_loose = |index: &Affine| {
            let moving = Vec::from_iter(self.statement.vars.iter().filter(|var| index.uses(**var)));
            moving.len() > 1 && moving.iter().any(|var| self.tied.contains(var))
        };
        let mut moving = Vec::from_iter(self.axes.iter().filter(|it| access.uses(it.var)).cloned());
        moving.sort_by_key(|axis| Window::rank_of(access, axis.var));
        let (window, indices) = match Window::of_each_axis(self.kernel, access, &moving) {
            _ if access.index.iter().any(is_loose) => return None,
            Some(window) => (window, moving.iter().map(|axis| axis.var.into()).collect()),
            None => Window::of_each_index(self.kernel, access, &moving)?,
        };
        let (mut index, mut extents) = (Vec::new(), Vec::new());
        for each in &indices {
            let (moved, _) = self.split(each)?;
            let (mut least, mut extent) = (Affine::default(), Affine::from(1));
            for (atom, factor) in moved.terms() {
                let Atom::Var(Var(number)) = atom else { return None };
                let last = self.in_sizes(&self.axes[*number as usize].count)? - 1;
                extent = extent + last.clone() * factor.abs();
                least = least + last * factor.min(0);
            }
            index.push(moved - Function::in_formula(&least));
            extents.push(extent);
        }
        let (tensor, strides) = (self.tensor(&window, Definition::Input), window.strides);
        let id = self.function.add(tensor, &extents, Passing { strides, ..Passing::default() });
        self.operands.push(Operand::Window(window));
        Some(Expr::Load(id.ok()?, index))
    }
}
