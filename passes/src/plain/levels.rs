//! Puts one loop around several statements. Each gives it a *level*: the iteration of that loop in
//! which it runs, as a function of its own loops.

use super::domain::{loop_within, project};
use super::order::Pair;
use super::statement::Statement;
use crate::analysis::Facts;
use crate::ir::{Affine, Kernel, Loop, Var};

/// The most choices of levels that are returned, and the most that are looked at on the way.
const MAX_CHOICES: usize = 6;
const MAX_TRIALS: usize = 128;

/// Whether nothing that `second` waits for in `first` is at a later level.
pub fn keeps_order(
    kernel: &Kernel,
    (first, early): (&Statement, &Affine),
    (second, late): (&Statement, &Affine),
    facts: &Facts,
) -> bool {
    let pair = Pair::new(kernel, first, second, facts);
    let position = |var| second.vars.iter().position(|own| *own == var);
    let late = late.substitute(&|var| position(var).map(|at| pair.second.vars[at].into()));
    !pair.is_ordered(&[early - late - 1])
}

/// Whether the last of `levels` keeps its statement's dependences on itself and those before it.
pub fn is_last_legal(kernel: &Kernel, all: &[Statement], levels: &[Affine], facts: &Facts) -> bool {
    let last = (&all[levels.len() - 1], &levels[levels.len() - 1]);
    all.iter().zip(levels).rev().all(|other| {
        keeps_order(kernel, other, last, facts) && keeps_order(kernel, last, other, facts)
    })
}

/// Legal ways in which each statement takes one of its `options` as its level, the earlier first.
pub fn choices(
    kernel: &Kernel,
    all: &[Statement],
    options: impl Fn(&Statement) -> Vec<Var>,
    facts: &Facts,
) -> Vec<Vec<Affine>> {
    let (mut open, mut found) = (vec![Vec::<Affine>::new()], Vec::new());
    for _ in 0..MAX_TRIALS {
        let Some(levels) = open.pop().filter(|_| found.len() < MAX_CHOICES) else { break };
        match all.get(levels.len()) {
            _ if !levels.is_empty() && !is_last_legal(kernel, all, &levels, facts) => {}
            None => found.push(levels),
            Some(next) => {
                let longer = |var: Var| [levels.as_slice(), &[var.into()]].concat();
                open.extend(options(next).into_iter().rev().map(longer));
            }
        }
    }
    found
}

/// An empty loop over all the levels, and what each statement does in one iteration of it. `None` if
/// they have no bounds in common.
pub fn around(
    kernel: &Kernel,
    all: &[Statement],
    levels: &[Affine],
    facts: &Facts,
) -> Option<(Loop, Vec<Statement>)> {
    let var = kernel.fresh_var();
    let inside = Vec::from_iter(all.iter().zip(levels).map(|(it, level)| at_level(it, level, var)));
    let mut bounds = Vec::new();
    for statement in &inside {
        let own = project(&statement.domain, &statement.vars).constraints;
        own.into_iter().for_each(|it| bounds.extend((!bounds.contains(&it)).then_some(it)));
    }
    let holds_for = |statement: &Statement, bound: &Affine| {
        statement.domain.contains(bound) || facts.assuming(statement.domain.clone()).implies(bound)
    };
    bounds.retain(|bound| bound.uses(var) && inside.iter().all(|it| holds_for(it, bound)));
    Some((loop_within(var, bounds, facts)?, inside))
}

fn at_level(statement: &Statement, level: &Affine, var: Var) -> Statement {
    match statement.vars.iter().rfind(|own| level.coefficient(**own) == Some(1)) {
        Some(&own) => statement.at(own, &(var + own - level)),
        None => {
            let mut part = statement.within([var - level, level - var]);
            let loops = part.time.iter_mut().skip(1).step_by(2);
            loops.filter(|time| *time == level).for_each(|time| *time = var.into());
            part
        }
    }
}
