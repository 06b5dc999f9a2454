//! Moves what does not change in a loop out of it.

use std::collections::HashSet;

use super::cleanup::written_buffers;
use crate::analysis::Facts;
use crate::ir::{Block, Kernel, Loop, Op, Stmt, Value};

/// A load moves only if its loop always runs and never writes its buffer.
pub fn hoist_invariants(kernel: &mut Kernel) {
    let facts = Facts::of(kernel);
    hoist_in(&mut kernel.body, &facts);
}

fn hoist_in(block: &mut Block, facts: &Facts) {
    for mut stmt in std::mem::take(block) {
        let inner_facts: Vec<Facts> =
            (0..stmt.blocks().len()).map(|which| facts.entering(&stmt, which)).collect();
        for (nested, facts) in stmt.blocks_mut().into_iter().zip(&inner_facts) {
            hoist_in(nested, facts);
        }
        if let Stmt::For(inner) = &mut stmt {
            take_invariants(inner, facts).into_iter().for_each(|moved| insert(block, moved));
        }
        block.push(stmt);
    }
}

fn take_invariants(inner: &mut Loop, facts: &Facts) -> Block {
    let written = written_buffers(&inner.body);
    let always_runs = facts.one_runs(&[inner]);
    let mut varying: HashSet<Value> = inner.carried.iter().map(|carried| carried.current).collect();
    let (invariant, rest) = std::mem::take(&mut inner.body).into_iter().partition(|stmt| {
        let can_move = match stmt {
            Stmt::Let(_, Op::Load(access)) => always_runs && !written.contains(&access.buffer),
            Stmt::Let(_, Op::Lookup { .. }) if !always_runs => false,
            Stmt::Let(..) => stmt.operands().iter().all(|operand| !varying.contains(operand)),
            _ => false,
        } && !stmt.uses(inner.var);
        if !can_move {
            varying.extend(stmt.defined());
        }
        can_move
    });
    inner.body = rest;
    invariant
}

/// Arithmetic goes as early as its operands allow, so that neighbouring loops stay neighbours.
fn insert(block: &mut Block, stmt: Stmt) {
    let operands = stmt.operands();
    let is_needed = |earlier: &Stmt| {
        stmt.access().is_some()
            || matches!(earlier, Stmt::Let(..))
            || earlier.defined().iter().any(|value| operands.contains(value))
    };
    let position = block.iter().rposition(is_needed).map_or(0, |needed| needed + 1);
    block.insert(position, stmt);
}
