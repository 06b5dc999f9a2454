//! Gives a free statement that is no stage its loops: the best one innermost, in vectors.

use super::statement::Statement;
use super::{Settings, cost, levels};
use crate::analysis::Facts;
use crate::ir::{Affine, Block, Branch, Kernel, Stmt, Storage, Var, loops};
use crate::pass::parallel::share;
use crate::primitives::{Tail, simplify, vectorize};

/// `None` if one of them would have no bounds.
pub fn scalar(kernel: &Kernel, statement: &Statement, facts: &Facts) -> Option<Block> {
    let mut order = statement.vars.clone();
    let inner = cost::best_inner(kernel, statement, facts).map(|(var, _)| var);
    order.sort_by_key(|var| Some(*var) == inner);
    in_order(kernel, statement, &order, facts)
}

fn in_order(kernel: &Kernel, statement: &Statement, order: &[Var], facts: &Facts) -> Option<Block> {
    if !facts.allows(&statement.domain) {
        return Some(Block::new());
    }
    let is_settled = |it: &&Affine| !it.mentions(&|var| order.contains(&var));
    let guard = facts.essential(statement.domain.iter().filter(is_settled).cloned().collect());
    let (facts, mut body) = (facts.assuming(guard.clone()), Block::new());
    if let Some((next, rest)) = order.split_first() {
        let alone = std::slice::from_ref(statement);
        let (mut each, inside) = levels::around(kernel, alone, &[(*next).into()], &facts)?;
        each.body = in_order(kernel, &inside[0], rest, &facts.inside(&each))?;
        body.push(Stmt::For(each));
    } else {
        statement.write(kernel, &mut body);
    }
    Some(Branch::guarded(guard, body))
}

/// The same, with vectors and threads where they are legal and pay.
pub fn fast(
    kernel: &mut Kernel,
    statement: &Statement,
    facts: &Facts,
    settings: &Settings,
) -> Option<Block> {
    let block = scalar(kernel, statement, facts)?;
    let vars = Vec::from_iter(loops(&block).iter().map(|each| each.var));
    let (Some((inner, _)), [outermost, ..], [.., innermost]) =
        (cost::best_inner(kernel, statement, facts), &vars[..], &vars[..])
    else {
        return Some(block);
    };
    let parts = statement.formula.parts();
    let lanes = parts.iter().map(|part| settings.machine.lanes(part.element())).min()?;
    let has_vectors = statement.target.uses(inner)
        && cost::strides(kernel, statement, inner) == 0.0
        && cost::trips_along(statement, inner, facts) >= lanes as f64;
    let team = cost::team(statement, facts, settings.threads);

    // The primitives see these loops alone. They learn what holds around them from a test, and must
    // not take a buffer that other loops read for scratch space.
    let mut part = kernel.clone();
    let known =
        Vec::from_iter(facts.clauses().iter().filter(|it| it.len() == 1).map(|it| it[0].clone()));
    part.body = Branch::guarded(known, block);
    part.buffers.iter_mut().for_each(|buffer| buffer.storage = Storage::Argument);
    if has_vectors {
        _ = vectorize(&mut part, *innermost, lanes, Tail::Peel);
    }
    if team > 1 {
        _ = share(&mut part, *outermost, team);
    }
    simplify(&mut part);
    let mut block = std::mem::replace(&mut part.body, std::mem::take(&mut kernel.body));
    part.buffers = std::mem::take(&mut kernel.buffers);
    *kernel = part;
    if let [Stmt::If(test)] = &mut block[..]
        && test.conditions.iter().all(|condition| facts.implies(condition))
    {
        block = std::mem::take(&mut test.then);
    }
    Some(block)
}
