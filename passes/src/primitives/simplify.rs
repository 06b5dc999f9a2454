//! Drops the bounds, conditions, masks and divisions that the surrounding loops make needless.

use std::collections::HashMap;

use super::remove_dead_values;
use crate::analysis::Facts;
use crate::ir::{Affine, Atom, Block, Branch, Kernel, Loop, Op, Stmt, Value, rename_values};

pub fn simplify(kernel: &mut Kernel) {
    let mut simplifier = Simplifier { renames: HashMap::new() };
    let facts = Facts::of(kernel);
    kernel.body = simplifier.block(std::mem::take(&mut kernel.body), &facts);
    rename_values(&mut kernel.body, &simplifier.renames);
    remove_dead_values(kernel);
}

/// Replaces each division whose result is fixed by that result.
fn fold_divisions(expr: &Affine, facts: &Facts) -> Affine {
    expr.map_atoms(|atom| match atom {
        Atom::Var(var) => (*var).into(),
        Atom::Floor(inner, divisor) => {
            let quotient = fold_divisions(inner, facts).floor_div(*divisor);
            quotient.map_atoms(|atom| {
                let term = Affine::from(atom.clone());
                let is_division = matches!(atom, Atom::Floor(..));
                is_division.then(|| facts.only_value(&term)).flatten().map_or(term, Affine::from)
            })
        }
    })
}

/// Simplifies the operands of a minimum (`sign` 1) or a maximum (`sign` -1).
fn prune(operands: &[Affine], sign: i64, facts: &Facts) -> Vec<Affine> {
    let fold = |operand: &Affine| match facts.only_value(operand) {
        Some(value) => value.into(),
        None => fold_divisions(operand, facts),
    };
    let mut kept: Vec<Affine> = operands.iter().map(fold).collect();
    for at in (0..kept.len()).rev() {
        let others = kept.iter().enumerate().filter(|(other, _)| *other != at);
        let decisive: Vec<Affine> =
            others.map(|(_, other)| (other - &kept[at]) * sign - 1).collect();
        if !facts.allows(&decisive) {
            kept.remove(at);
        }
    }
    kept
}

fn prune_mask(active: &[Affine], width: i64, facts: &Facts) -> Vec<Affine> {
    if active.is_empty() {
        return Vec::new();
    }
    let mut kept = prune(&[&[width.into()], active].concat(), 1, facts);
    kept.retain(|operand| operand.as_constant().is_none_or(|lanes| lanes < width));
    kept
}

struct Simplifier {
    renames: HashMap<Value, Value>,
}

impl Simplifier {
    fn forward(&mut self, from: Value, to: Value) {
        let to = self.renames.get(&to).copied().unwrap_or(to);
        self.renames.insert(from, to);
    }

    fn block(&mut self, block: Block, facts: &Facts) -> Block {
        let mut out = Block::new();
        for stmt in block {
            match stmt {
                Stmt::For(inner) => out.extend(self.repeat(inner, facts)),
                Stmt::If(branch) => out.extend(self.branch(branch, facts)),
                other => out.extend(self.leaf(other, facts)),
            }
        }
        out
    }

    fn leaf(&mut self, mut stmt: Stmt, facts: &Facts) -> Option<Stmt> {
        if let Stmt::Let(value, Op::Select { active, first, .. }) = &mut stmt {
            *active = prune_mask(active, value.ty.lanes, facts);
            if active.is_empty() {
                self.forward(*value, *first);
                return None;
            }
        }
        for access in stmt.accesses_mut() {
            access.index.iter_mut().for_each(|expr| *expr = fold_divisions(expr, facts));
            if let Some(lanes) = &mut access.lanes {
                lanes.active = prune_mask(&lanes.active, lanes.width, facts);
            }
        }
        Some(stmt)
    }

    fn repeat(&mut self, mut inner: Loop, facts: &Facts) -> Option<Stmt> {
        if !facts.allows(&Facts::bounds(&inner)) {
            inner.carried.iter().for_each(|carried| self.forward(carried.result, carried.initial));
            return None;
        }
        inner.lower = prune(&inner.lower, -1, facts);
        inner.upper = prune(&inner.upper, 1, facts);
        let inside = facts.inside(&inner);
        inner.body = self.block(std::mem::take(&mut inner.body), &inside);
        Some(Stmt::For(inner))
    }

    fn branch(&mut self, branch: Branch, facts: &Facts) -> Block {
        let Branch { conditions, then, otherwise } = branch;
        if !facts.allows(&conditions) {
            return self.block(otherwise, facts);
        }
        let conditions =
            Vec::from_iter(facts.essential(conditions).iter().map(|it| fold_divisions(it, facts)));
        if conditions.is_empty() {
            return self.block(then, facts);
        }
        let then = self.block(then, &facts.assuming(conditions.iter().cloned()));
        let otherwise = self.block(otherwise, &facts.denying(&conditions));
        vec![Stmt::If(Branch { conditions, then, otherwise })]
    }
}
