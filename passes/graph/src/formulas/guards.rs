//! Puts a test around each read that cannot be proved to stay inside its tensor.
//!
//! The model's requirements keep every read inside, but a function does not know them all. So these
//! tests never fail, and only cost time.

use hopt_passes::analysis::Facts;
use hopt_passes::ir::{Affine, Scalar, Var};
use hopt_passes::te::{Dag, Expr, Function, Size};

/// `extents` are those of each tensor, in terms of `sizes`.
pub fn add(dag: &mut Dag, extents: &[Vec<Affine>], sizes: &[Size]) {
    let in_formulas = |own: &Vec<Affine>| Vec::from_iter(own.iter().map(Function::in_formula));
    let extents = Vec::from_iter(extents.iter().map(in_formulas));
    let bounds = Facts::default().assuming(sizes.iter().zip(0..).flat_map(|(size, number)| {
        let value = Function::in_formula(&Var(number).into());
        [&value - size.least, -value + size.most]
    }));
    let elements = Vec::from_iter(dag.tensors.iter().map(|tensor| tensor.element));
    for (tensor, own) in dag.tensors.iter_mut().zip(&extents) {
        let inside =
            own.iter().zip(0..).flat_map(|(end, axis)| [Var(axis).into(), end - Var(axis) - 1]);
        if let Some(compute) = tensor.compute_mut() {
            guard(&mut compute.body, &bounds.assuming(inside), &extents, &elements);
        }
    }
}

fn guard(expr: &mut Expr, facts: &Facts, extents: &[Vec<Affine>], elements: &[Scalar]) {
    if let Expr::If(conditions, sides) = expr {
        guard(&mut sides[0], &facts.assuming(conditions.iter().cloned()), extents, elements);
        return guard(&mut sides[1], &facts.denying(conditions), extents, elements);
    }
    expr.operands_mut().iter_mut().for_each(|operand| guard(operand, facts, extents, elements));
    if let Expr::Load(tensor, index) | Expr::Lookup { tensor, index, .. } = expr {
        let sides = index.iter().zip(&extents[tensor.0]);
        let needed = sides.flat_map(|(index, end)| [index.clone(), end - index - 1]);
        let open = Vec::from_iter(needed.filter(|condition| !facts.implies(condition)));
        // A read that is always outside is never reached, and no test would let it pass the check.
        *expr = match open.iter().any(|condition| condition.as_constant().is_some()) {
            true => Expr::from(0.0).cast(elements[tensor.0].arithmetic()),
            false => expr.clone().where_inside(open, 0.0),
        };
    }
}
