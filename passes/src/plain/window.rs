//! The part of a buffer that a tensor of a stage stands for.

use super::cost::pitches;
use crate::ir::{Access, Affine, BufferId, Kernel, Lanes, Var};
use crate::te::Strides;

/// A loop of a statement, as an axis of a stage.
#[derive(Clone, Debug)]
pub struct Axis {
    pub var: Var,
    pub start: Affine,
    pub count: Affine,
    /// A guess at the count.
    pub trips: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub buffer: BufferId,
    /// The index of the tensor's first cell.
    pub corner: Vec<Affine>,
    /// For each axis of the tensor, the axis of the buffer that it moves along, and by how much.
    pub steps: Vec<(usize, i64)>,
    /// What the planner may assume. Only `All` bears on the meaning of its loops.
    pub strides: Strides,
}

impl Window {
    /// Sorts variables from the one that moves an access furthest to those that do not move it.
    pub fn rank_of(access: &Access, var: Var) -> (usize, i64) {
        let mut indices = access.index.iter().enumerate();
        let found = indices.find(|(_, index)| index.uses(var));
        found.map_or((usize::MAX, 0), |(axis, it)| (axis, -it.coefficient(var).unwrap_or(0).abs()))
    }

    /// A tensor with these axes, in the order of [`Window::rank_of`], if each of its cells is another
    /// one of the buffer. So an array that is indexed by `100 * i + j` is a matrix again.
    pub fn of_each_axis(kernel: &Kernel, access: &Access, axes: &[Axis]) -> Option<Window> {
        let step = |axis: &Axis| {
            let mut moved = (0..access.index.len()).filter(|at| access.index[*at].uses(axis.var));
            let only = moved.next().filter(|_| moved.next().is_none())?;
            Some((only, access.index[only].coefficient(axis.var).filter(|step| *step > 0)?))
        };
        let steps: Vec<(usize, i64)> = axes.iter().map(step).collect::<Option<_>>()?;
        for (at, &(along, step)) in steps.iter().enumerate() {
            let inner =
                steps.iter().zip(axes).skip(at + 1).filter(|((other, _), _)| *other == along);
            let reach = inner.map(|((_, step), axis)| Some(step * (axis.count.as_constant()? - 1)));
            let is_innermost = steps.get(at + 1).is_none_or(|(next, _)| *next != along);
            // Vectors can run only along an axis whose step is 1.
            (reach.sum::<Option<i64>>()? < step && (step == 1 || !is_innermost)).then_some(())?;
        }
        let start = |index: &Affine| {
            axes.iter().fold(index.clone(), |it, axis| it.with(axis.var, &axis.start))
        };
        let counts = Vec::from_iter(axes.iter().map(|axis| axis.count.clone()));
        Some(Window::new(kernel, access, access.index.iter().map(start).collect(), steps, &counts))
    }

    /// A tensor with an axis for each index that moves, and those indices.
    pub fn of_each_index(
        kernel: &Kernel,
        access: &Access,
        axes: &[Axis],
    ) -> Option<(Window, Vec<Affine>)> {
        let (mut corner, mut steps, mut counts, mut indices) = (vec![], vec![], vec![], vec![]);
        for (at, index) in access.index.iter().enumerate() {
            let (mut least, mut count) = (index.clone(), Affine::from(1));
            for axis in axes {
                let (factor, last) = (index.coefficient(axis.var)?, &axis.count - 1);
                least = least.with(axis.var, &axis.start) + last.clone() * factor.min(0);
                count = count + last * factor.abs();
            }
            corner.push(least);
            if axes.iter().any(|axis| index.uses(axis.var)) {
                steps.push((at, 1));
                counts.push(count);
                indices.push(index.clone());
            }
        }
        Some((Window::new(kernel, access, corner, steps, &counts), indices))
    }

    fn new(
        kernel: &Kernel,
        access: &Access,
        corner: Vec<Affine>,
        steps: Vec<(usize, i64)>,
        counts: &[Affine],
    ) -> Window {
        let (buffer, pitches) = (kernel.buffer(access.buffer), pitches(kernel, access));
        let is_dense = steps.iter().enumerate().all(|(at, (along, step))| {
            let mut later = counts[at + 1..].iter();
            let cells =
                later.try_fold(1_i64, |cells, count| cells.checked_mul(count.as_constant()?));
            cells.is_some() && cells == pitches[*along].and_then(|pitch| pitch.checked_mul(*step))
        });
        let strides = match steps.last() {
            _ if is_dense => Strides::Dense,
            Some(&(along, 1)) if buffer.is_contiguous_along(along) => Strides::Outer,
            _ => Strides::All,
        };
        Window { buffer: access.buffer, corner, steps, strides }
    }

    /// An access to the tensor, as one to the buffer. `None` if its lanes would have gaps.
    pub fn place(&self, access: &Access) -> Option<Access> {
        let mut index = self.corner.clone();
        for (own, (along, step)) in access.index.iter().zip(&self.steps) {
            index[*along] = &index[*along] + own.clone() * *step;
        }
        let lanes = match &access.lanes {
            Some(lanes) if self.steps[lanes.axis].1 != 1 => return None,
            Some(lanes) => Some(Lanes { axis: self.steps[lanes.axis].0, ..lanes.clone() }),
            None => None,
        };
        Some(Access { buffer: self.buffer, index, lanes })
    }
}
