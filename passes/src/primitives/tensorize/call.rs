//! Replaces three loops that sum outer products by a call to a micro-kernel.

use crate::Refusal;
use crate::ir::{Access, Affine, Block, BufferId, Call, Kernel, Loop, Op, Reduction, Stmt};
use crate::ir::{Value, Var, Window};
use crate::primitives::{check_plain, perfect_nest};

/// A routine for `output[row, column] += scale * left[depth, row] * right[depth, column]`.
pub struct MicroKernel<'a> {
    pub callee: &'a str,
    pub depth: Var,
    pub row: Var,
    pub column: Var,
    /// The routine reads the whole of each row of these, past the tile's edge.
    pub left: BufferId,
    pub right: BufferId,
}

/// The loop over `depth` must hold the other two, in either order, and nothing else.
pub fn tensorize(kernel: &mut Kernel, routine: &MicroKernel<'_>) -> Result<(), Refusal> {
    let nest = perfect_nest(kernel, routine.depth, 3);
    nest.iter().try_for_each(|each| check_plain(each))?;
    let replacement = call(kernel, routine, &nest).ok_or_else(|| {
        Refusal::unsupported("the inner three loops are not a sum of outer products")
    })?;
    kernel.replace(routine.depth, replacement);
    Ok(())
}

fn call(kernel: &Kernel, routine: &MicroKernel<'_>, nest: &[&Loop]) -> Option<Block> {
    let find = |var: Var| nest.iter().copied().find(|each| each.var == var);
    let (depth, row, column) = (find(routine.depth)?, find(routine.row)?, find(routine.column)?);
    let is_box = |each: &&Loop| {
        each.lower == [Affine::default()] && nest.iter().all(|other| !each.bounds_use(other.var))
    };
    let (Stmt::Update(output, Reduction::Add, value), lets) = nest.last()?.body.split_last()?
    else {
        return None;
    };
    if !nest.iter().all(is_box) || !lets.iter().all(|stmt| matches!(stmt, Stmt::Let(..))) {
        return None;
    }

    let op = |wanted: Value| {
        lets.iter().find_map(|stmt| match stmt {
            Stmt::Let(value, op) if *value == wanted => Some(op),
            _ => None,
        })
    };
    let factors = |value: Value| {
        if let Op::FusableMul(a, b) = op(value)? { Some([*a, *b]) } else { None }
    };
    let [first, second] = factors(*value)?;
    let (scale, factors) = match op(first) {
        None => (Some(first), factors(second)?),
        Some(_) => (None, [first, second]),
    };
    let loaded = |buffer: BufferId| {
        factors.iter().find_map(|factor| match op(*factor) {
            Some(Op::Load(access)) if access.buffer == buffer && buffer != output.buffer => {
                Some(access)
            }
            _ => None,
        })
    };

    let window = |access: &Access, axes: [&Loop; 2]| {
        let first = access.index.len().checked_sub(2)?;
        let fits = |each: &&Loop| match axes.iter().position(|axis| axis.var == each.var) {
            _ if each.constant_trips() == Some(1) => true,
            Some(axis) => access.axis_stepped_by(each.var) == Some(first + axis),
            None => !access.uses(each.var),
        };
        let at_start =
            |index: &Affine| index.substitute(&|var| find(var).map(|_| Affine::default()));
        let corner = Access::new(access.buffer, access.index.iter().map(at_start).collect());
        (access.lanes.is_none() && nest.iter().all(fits))
            .then(|| Window { corner, sizes: axes.map(|axis| axis.upper.clone()) })
    };
    let panel = |buffer: BufferId, across: &Loop| {
        let mut panel = window(loaded(buffer)?, [depth, across])?;
        panel.sizes[1] = vec![kernel.buffer(buffer).shape.last()?.clone()];
        (panel.corner.index.last()?.as_constant() == Some(0)).then_some(panel)
    };
    let (left, right) = (panel(routine.left, row)?, panel(routine.right, column)?);
    let output = window(output, [row, column])?;
    let mut block = Block::new();
    let scale =
        scale.unwrap_or_else(|| kernel.define(&mut block, value.ty, Op::Constant(1.0.into())));
    block.push(Stmt::Call(Box::new(Call {
        callee: routine.callee.into(),
        scale,
        left,
        right,
        output,
    })));
    (routine.left != routine.right).then_some(block)
}
