//! Runs a perfect nest in a new order. Tiling, skewing and permutation are all cases of this.

use super::{check_order, check_plain, perfect_nest};
use crate::Refusal;
use crate::analysis::{Facts, Reordering, find_collision};
use crate::ir::{Affine, Block, Branch, Kernel, Loop, Marks, Stmt, Var, substitute, visit_mut};
use crate::isl::{Band, Generated, too_complex};

/// One level of a schedule, and the marks for the loops that scan it.
#[derive(Clone, Debug)]
pub struct Dimension {
    pub time: Affine,
    pub marks: Marks,
}

fn band(kernel: &Kernel, var: Var, depth: usize) -> Result<Vec<&Loop>, Refusal> {
    let nest = perfect_nest(kernel, var, depth);
    if nest.len() < depth {
        return Err(Refusal::unsupported("the loops are not nested perfectly"));
    }
    nest.iter().try_for_each(|each| check_plain(each))?;
    Ok(nest)
}

/// Runs the `depth` loops from `var` inward in the lexicographic order of `schedule`.
///
/// Each statement ends up under one loop for each dimension, even where that loop runs once, so
/// that passes find the same shape at every size. Loops count from zero.
pub fn reschedule(
    kernel: &mut Kernel,
    var: Var,
    depth: usize,
    schedule: &[Dimension],
) -> Result<(), Refusal> {
    let nest = band(kernel, var, depth)?;
    let vars: Vec<Var> = nest.iter().map(|each| each.var).collect();
    let domain: Vec<Affine> = nest.iter().flat_map(|each| Facts::bounds(each)).collect();
    let time: Vec<Affine> = schedule.iter().map(|dimension| dimension.time.clone()).collect();
    let facts = Facts::around(kernel, var);
    match find_collision(kernel, &facts.assuming(domain.clone()), &vars, &time) {
        Some([first, _]) if first.is_empty() => return Err(too_complex()),
        Some([first, second]) => return Err(Refusal::NotInjective(first, second)),
        None => check_order(kernel, var, Reordering::Schedule { depth, time: &time })?,
    }
    let band = Band { vars: &vars, domain: &domain, time: &time, known: facts.clauses() };
    let builder = Builder { kernel, vars: &vars, body: &nest[depth - 1].body, schedule };
    let mut loops = builder.block(band.generate(kernel)?, 0);
    count_from_zero(&mut loops);
    kernel.replace(var, loops);
    Ok(())
}

struct Builder<'a> {
    kernel: &'a Kernel,
    vars: &'a [Var],
    body: &'a Block,
    schedule: &'a [Dimension],
}

impl Builder<'_> {
    /// `level` is the first dimension that has no loop around `nodes` yet.
    fn block(&self, nodes: Vec<Generated>, level: usize) -> Block {
        nodes.into_iter().flat_map(|node| self.node(node, level)).collect()
    }

    fn node(&self, node: Generated, level: usize) -> Block {
        let (reached, inner) = match node {
            Generated::If { conditions, then, otherwise } => {
                let (then, otherwise) = (self.block(then, level), self.block(otherwise, level));
                return vec![Stmt::If(Branch { conditions, then, otherwise })];
            }
            Generated::For { level, var, lower, upper, body } => {
                let (marks, body) = (self.schedule[level].marks, self.block(body, level + 1));
                (level, vec![Stmt::For(Loop { lower, ..Loop::new(var, upper, marks, body) })])
            }
            Generated::Instance(values) => {
                let (mut body, _) = self.kernel.duplicate(self.body);
                let position = |var| self.vars.iter().position(|other| *other == var);
                substitute(&mut body, &|var| position(var).map(|at| values[at].clone()));
                (self.schedule.len(), body)
            }
        };
        self.schedule[level..reached].iter().rev().fold(inner, |body, skipped| {
            vec![Stmt::For(Loop::new(self.kernel.fresh_var(), vec![1.into()], skipped.marks, body))]
        })
    }
}

fn count_from_zero(block: &mut Block) {
    visit_mut(block, &mut |stmt| {
        if let Stmt::For(inner) = stmt {
            shift_to_zero(inner);
        }
    });
}

/// Shifts a loop by the lower bound that is nearest an upper one, which for a tile is its corner.
/// Other lower bounds stay, where the tile is cut short at its start.
pub fn shift_to_zero(inner: &mut Loop) {
    let nearest = |lower: &&Affine| {
        let spans = inner.upper.iter().filter_map(|upper| (upper - *lower).as_constant());
        spans.min().unwrap_or(i64::MAX)
    };
    let Some(start) = inner.lower.iter().min_by_key(nearest).cloned() else { return };
    inner.lower.iter_mut().chain(&mut inner.upper).for_each(|bound| *bound = &*bound - &start);
    inner.lower.sort_by_key(|lower| lower.as_constant().is_none());
    let shifted = start + inner.var;
    let var = inner.var;
    substitute(&mut inner.body, &|other| (other == var).then(|| shifted.clone()));
}

/// Swaps the loop over `var` with the one loop in it, whose bounds must not depend on it.
pub fn interchange(kernel: &mut Kernel, var: Var) -> Result<(), Refusal> {
    let nest = band(kernel, var, 2)?;
    let (outer, inner) = (nest[0].clone(), nest[1].clone());
    if inner.bounds_use(var) {
        return Err(Refusal::unsupported("the inner loop's bounds depend on the outer loop"));
    }
    let time = [inner.var.into(), var.into()];
    check_order(kernel, var, Reordering::Schedule { depth: 2, time: &time })?;
    let body = vec![Stmt::For(Loop { body: inner.body.clone(), ..outer })];
    kernel.replace(var, vec![Stmt::For(Loop { body, ..inner })]);
    Ok(())
}
