//! Moves a temporary into the cell that it ends up in.
//!
//! A sum in `iter_args` or in a scalar variable has one cell for all iterations, which ties those together. In the cell of
//! the result, it is the same sum as one that is written with loads and stores.

use super::formula::Formula;
use super::order::Pair;
use super::statement::Statement;
use crate::analysis::Facts;
use crate::ir::{Access, Binary, BufferId, Kernel, Reduction};

/// Whether the first statement to touch a buffer of one cell sets it, and runs before each of the others.
pub fn is_set_first(all: &[Statement], buffer: BufferId) -> bool {
    let mut users = all.iter().filter(|statement| statement.touches(buffer));
    let Some(first) = users.next() else { return false };
    let is_cell = |it: &Statement| {
        it.accesses().iter().all(|(it, _)| it.buffer != buffer || **it == first.target)
    };
    first.target.index.iter().all(|index| index.as_constant().is_some())
        && first.formula.loads().iter().all(|load| load.buffer != buffer)
        && users.all(|it| {
            is_cell(it) && it.vars.starts_with(&first.vars) && it.domain.starts_with(&first.domain)
        })
}

/// [`is_set_first`] must hold of `temporary`, and nothing may read it after the statements.
pub fn settle(kernel: &Kernel, all: &mut Vec<Statement>, temporary: BufferId) {
    let touches = |statement: &Statement| statement.touches(temporary);
    let (Some(first), Some(last)) = (all.iter().position(touches), all.iter().rposition(touches))
    else {
        return;
    };
    let life = Life { kernel, all, cell: all[first].target.clone(), first, last };
    let may_reorder = kernel.may_reorder(kernel.buffer(temporary).element);
    let moved = life.mirrored().or_else(|| life.stored());
    if let Some(mut moved) = moved.or_else(|| life.added().filter(|_| may_reorder)) {
        moved.retain(|statement| !statement.formula.is_load_of(&statement.target));
        all.splice(first..=last, moved);
    }
}

/// The statements from the first that touches a temporary to the last. Each way to do without it
/// gives those that replace them.
struct Life<'a> {
    kernel: &'a Kernel,
    all: &'a [Statement],
    cell: Access,
    first: usize,
    last: usize,
}

impl Life<'_> {
    /// Whether an access of a statement may be to `home`, while the temporary stands for that.
    fn disturbs(&self, at: usize, access: &Access, home: &Access) -> bool {
        let (start, facts) = (&self.all[self.first], Facts::of(self.kernel));
        let holder = Statement { target: home.clone(), ..start.clone() };
        let pair = Pair::new(self.kernel, &self.all[at], &holder, &facts);
        pair.meet(access, &pair.second.target, &pair.together(start.vars.len()))
    }

    fn moved_to(&self, home: &Access) -> Vec<Statement> {
        let mut moved = self.all[self.first..=self.last].to_vec();
        for statement in &mut moved {
            statement.map_accesses(|it| *it = if *it == self.cell { home } else { &*it }.clone());
        }
        moved
    }

    /// The last statement, if it runs exactly once for each value of the temporary and writes a cell
    /// of its type that nothing before it in the life touches.
    fn ending(&self) -> Option<&Statement> {
        let (start, end) = (&self.all[self.first], &self.all[self.last]);
        let is_beside = start.vars == end.vars && start.domain == end.domain;
        let is_quiet = (self.first + 1..self.last).all(|at| {
            self.all[at].accesses().iter().all(|(it, _)| !self.disturbs(at, it, &end.target))
        });
        let is_alike = end.formula.element() == start.formula.element();
        (is_beside && is_quiet && is_alike && end.target != self.cell).then_some(end)
    }

    /// Each of its values is stored to one cell just before it takes that value.
    fn mirrored(&self) -> Option<Vec<Statement>> {
        let life = self.first..=self.last;
        let sets = Vec::from_iter(life.clone().filter(|at| self.all[*at].target == self.cell));
        let home = &self.all[sets.get(1)? - 1].target;
        let follows_store = |at: usize| {
            let (set, store) = (&self.all[at], &self.all[at.saturating_sub(1)]);
            let is_beside = store.time[..store.time.len() - 1] == set.time[..set.time.len() - 1];
            store.target == *home
                && (is_beside && store.domain == set.domain && store.formula == set.formula)
                && store.formula.loads().iter().all(|load| load.buffer != home.buffer)
        };
        let start = &self.all[self.first];
        let is_fixed =
            |at: &usize| self.all[*at].vars[start.vars.len()..].iter().all(|var| !home.uses(*var));
        let is_kept = |at: usize| {
            let is_done = at == self.last && self.all[at].vars == start.vars;
            is_done || sets.contains(&(at + 1)) || !self.disturbs(at, &self.all[at].target, home)
        };
        // What follows its last use in a loop comes before that use's next iteration.
        let repeating = self.all[self.last].vars.get(start.vars.len());
        let repeats = |at: &usize| repeating.is_some_and(|var| self.all[*at].vars.contains(var));
        let is_mirror = *home != self.cell
            && (start.formula.is_load_of(home) || follows_store(self.first))
            && sets[1..].iter().all(|at| follows_store(*at) && is_fixed(at))
            && life.clone().chain((self.last + 1..self.all.len()).take_while(repeats)).all(is_kept);
        let moved = life.zip(self.moved_to(home)).filter(|(at, _)| !sets.contains(at));
        is_mirror.then(|| moved.map(|(_, statement)| statement).collect())
    }

    /// It ends as `home = f(temporary)`, where `f` does not read `home`.
    fn stored(&self) -> Option<Vec<Statement>> {
        let end = self.ending()?;
        let reads_home = |load: &&Access| self.disturbs(self.last, load, &end.target);
        (!end.formula.loads().iter().any(reads_home)).then(|| self.moved_to(&end.target))
    }

    /// It is a sum from zero, and ends as `home = rest + scale * temporary`. Then `home` can start as
    /// the rest, and take each term scaled.
    fn added(&self) -> Option<Vec<Statement>> {
        let (start, end) = (&self.all[self.first], self.ending()?);
        let reads_it = |formula: &Formula| formula.loads().contains(&&self.cell);
        let (rest, scaled) = match end.formula.as_binary()? {
            (Binary::Add, left, right) if reads_it(left) => (right, left.clone()),
            (Binary::Add, left, right) => (left, right.clone()),
            (Binary::Sub, left, right) => (left, right.clone().negated()),
            _ => return None,
        };
        let (own, scale): (Vec<_>, Vec<_>) =
            scaled.factors().into_iter().partition(|factor| !factor.loads().is_empty());
        let is_linear = matches!(own[..], [only] if only.is_load_of(&self.cell)) && !reads_it(rest);
        if !is_linear || start.formula.as_constant() != Some(0.0) {
            return None;
        }
        let target = end.target.clone();
        let mut moved = vec![Statement { target, formula: rest.clone(), ..start.clone() }];
        for statement in &self.all[self.first + 1..self.last] {
            let (Reduction::Add, term) = statement.as_update()? else { return None };
            (statement.target == self.cell).then_some(())?;
            let term = Formula::product([scale.as_slice(), &[&term]].concat())?;
            let target = end.target.clone();
            let formula = Formula::Load(term.element(), target.clone()).combine(Binary::Add, term);
            moved.push(Statement { target, formula, ..statement.clone() });
        }
        Some(moved)
    }
}
