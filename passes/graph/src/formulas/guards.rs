//! Puts a test around each read that cannot be proved to stay inside its tensor.
//!
//! The model's requirements keep every read inside, but a function does not know them all. So these
//! tests never fail, and only cost time.

use hopt_passes::analysis::Facts;
use hopt_passes::ir::{Affine, Var};
use hopt_passes::te::{Dag, Expr, Function, Size};

/// `extents` are those of each tensor, in terms of `sizes`.
pub fn add(dag: &mut Dag, extents: &[Vec<Affine>], sizes: &[Size]) {
    let in_formulas = |own: &Vec<Affine>| Vec::from_iter(own.iter().map(Function::in_formula));
    let extents = Vec::from_iter(extents.iter().map(in_formulas));
    let bounds = Facts::default().assuming(sizes.iter().zip(0..).flat_map(|(size, number)| {
        let value = Function::in_formula(&Var(number).into());
        [&value - size.least, -value + size.most]
    }));
    for (tensor, own) in dag.tensors.iter_mut().zip(&extents) {
        let inside =
            own.iter().zip(0..).flat_map(|(end, axis)| [Var(axis).into(), end - Var(axis) - 1]);
        if let Some(compute) = tensor.compute_mut() {
            guard(&mut compute.body, &bounds.assuming(inside), &extents);
        }
    }
}

fn guard(expr: &mut Expr, facts: &Facts, extents: &[Vec<Affine>]) {
    if let Expr::If(conditions, sides) = expr {
        guard(&mut sides[0], &facts.assuming(conditions.iter().cloned()), extents);
        return guard(&mut sides[1], &facts.denying(conditions), extents);
    }
    expr.operands_mut().iter_mut().for_each(|operand| guard(operand, facts, extents));
    if let Expr::Load(tensor, index) | Expr::Lookup { tensor, index, .. } = expr {
        let sides = index.iter().zip(&extents[tensor.0]);
        let needed = sides.flat_map(|(index, end)| [index.clone(), end - index - 1]);
        let open = Vec::from_iter(needed.filter(|condition| !facts.implies(condition)));
        *expr = expr.clone().where_inside(open, 0.0);
    }
}
