//! Unrolling, and unroll-and-jam.

use std::collections::HashMap;

use super::{check_order, check_plain, single_lower_bound};
use crate::Refusal;
use crate::analysis::{Facts, Reordering};
use crate::ir::{Affine, Block, Branch, Kernel, Loop, Stmt, Value, Var, count};
use crate::ir::{rename_values, substitute};

/// The most statements that unrolling one loop may give.
pub const MAX_UNROLLED_STATEMENTS: i64 = 1 << 17;

/// How the copies of a loop's body are arranged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copies {
    InSequence,
    /// The copies of each inner loop are fused into one.
    Jammed,
}

/// Puts `factor` iterations into each. It must divide the trip count; see [`super::peel`].
pub fn unroll(kernel: &mut Kernel, var: Var, factor: i64, copies: Copies) -> Result<(), Refusal> {
    let target = kernel.get(var);
    let (lower, spans) = (single_lower_bound(target)?, target.spans());
    let facts = Facts::around(kernel, var);
    if spans.iter().any(|span| facts.only_value(&span.modulo(factor)) != Some(0)) {
        return Err(Refusal::Invalid(format!("{factor} does not divide the trip count")));
    }
    let current = target.carried.iter().map(|carried| carried.current).collect();
    let (body, next) = replicate(kernel, var, lower + var * factor, factor, current, copies)?;
    let target = kernel.get_mut(var);
    target.lower = vec![Affine::default()];
    target.upper = spans.iter().map(|span| span.floor_div(factor)).collect();
    target.body = body;
    target.carried.iter_mut().zip(next).for_each(|(carried, next)| carried.next = next);
    Ok(())
}

/// Replaces a loop of constant trip count by its iterations.
pub fn unroll_fully(kernel: &mut Kernel, var: Var, copies: Copies) -> Result<(), Refusal> {
    let target = kernel.get(var);
    let lower = single_lower_bound(target)?;
    let trips = target.constant_trips();
    let trips = trips.ok_or_else(|| Refusal::unsupported("the trip count is not constant"))?;
    let initial = target.carried.iter().map(|carried| carried.initial).collect();
    let results: Vec<Value> = target.carried.iter().map(|carried| carried.result).collect();
    let (body, last) = replicate(kernel, var, lower, trips, initial, copies)?;
    kernel.replace(var, body);
    if !results.is_empty() {
        rename_values(&mut kernel.body, &results.into_iter().zip(last).collect());
    }
    Ok(())
}

/// The iterations from `first` on, and the carried values after them. `state` is those before.
fn replicate(
    kernel: &Kernel,
    var: Var,
    first: Affine,
    times: i64,
    mut state: Vec<Value>,
    copies: Copies,
) -> Result<(Block, Vec<Value>), Refusal> {
    let target = kernel.get(var);
    let statements = times.saturating_mul(count(&target.body, |_| true) as i64);
    if statements > MAX_UNROLLED_STATEMENTS {
        return Err(Refusal::Limit(format!(
            "unrolling by {times} gives {statements} statements; the limit is {MAX_UNROLLED_STATEMENTS}"
        )));
    }
    let is_jammed = copies == Copies::Jammed && target.body.iter().any(|stmt| can_fuse(stmt, var));
    if is_jammed || target.marks.parallel {
        check_plain(target)?;
        check_order(kernel, var, Reordering::Lockstep(Some(times)))?;
    }
    let mut bodies = Vec::new();
    for step in 0..times {
        let (mut body, mut renames) = kernel.duplicate(&target.body);
        let incoming: HashMap<Value, Value> =
            target.carried.iter().map(|carried| carried.current).zip(state).collect();
        rename_values(&mut body, &incoming);
        renames.extend(incoming);
        let handed = |next: Value| renames.get(&next).copied().unwrap_or(next);
        state = target.carried.iter().map(|carried| handed(carried.next)).collect();
        substitute(&mut body, &|other| (other == var).then(|| &first + step));
        bodies.push(body);
    }
    Ok((if is_jammed { jam(&target.body, bodies, var) } else { bodies.concat() }, state))
}

/// Whether every copy of `stmt` has the same control flow.
fn can_fuse(stmt: &Stmt, var: Var) -> bool {
    match stmt {
        Stmt::For(inner) => !inner.bounds_use(var) && !inner.marks.parallel,
        Stmt::If(branch) => !branch.conditions.iter().any(|condition| condition.uses(var)),
        _ => false,
    }
}

/// Merges copies of `original`. Between two fused statements, each copy stays in one piece.
fn jam(original: &[Stmt], copies: Vec<Block>, var: Var) -> Block {
    let mut copies: Vec<_> = copies.into_iter().map(Vec::into_iter).collect();
    let mut out = Block::new();
    for run in original.split_inclusive(|stmt| can_fuse(stmt, var)) {
        let fused = run.last().filter(|stmt| can_fuse(stmt, var));
        let plain = run.len() - usize::from(fused.is_some());
        copies.iter_mut().for_each(|copy| out.extend(copy.take(plain)));
        if let Some(fused) = fused {
            out.extend(fuse(fused, copies.iter_mut().filter_map(Iterator::next).collect(), var));
        }
    }
    out
}

fn fuse(original: &Stmt, mut copies: Block, var: Var) -> Option<Stmt> {
    let head = copies.first()?.as_loop().map(|first| first.var);
    let mut carried = Vec::new();
    for copy in &mut copies {
        if let (Stmt::For(inner), Some(head)) = (copy, head) {
            let own = inner.var;
            substitute(&mut inner.body, &|other| (other == own).then(|| head.into()));
            carried.append(&mut inner.carried);
        }
    }
    let mut merged = |which: usize| {
        let blocks = copies.iter_mut().map(|copy| std::mem::take(copy.blocks_mut()[which]));
        jam(original.blocks()[which], blocks.collect(), var)
    };
    Some(match original {
        Stmt::If(Branch { .. }) => {
            let (then, otherwise) = (merged(0), merged(1));
            let Stmt::If(first) = copies.swap_remove(0) else { return None };
            Stmt::If(Branch { then, otherwise, ..first })
        }
        _ => {
            let body = merged(0);
            let Stmt::For(first) = copies.swap_remove(0) else { return None };
            Stmt::For(Loop { body, carried, ..first })
        }
    })
}
