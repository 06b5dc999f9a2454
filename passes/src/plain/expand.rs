//! Gives each iteration of some loops its own copy of a buffer that they use as scratch space.
//! Their statements can then run in loops of their own.

use super::domain::extent;
use super::flatten::SPACING;
use super::formula::Formula;
use super::statement::Statement;
use crate::analysis::{Facts, is_scratch, sites};
use crate::ir::{Access, Affine, BufferId, Kernel, Stmt, Var};

/// All copies of one buffer together. More would not stay in cache from one loop to the next.
pub const MAX_BYTES: i64 = 4 << 20;

/// The values that an index of the copies takes.
struct Axis {
    start: Affine,
    size: Affine,
}

/// `all` are the statements of `nest`. `temporaries` are known to be scratch, and nothing reads them later.
pub fn scratch_buffers(
    kernel: &mut Kernel,
    nest: &Stmt,
    all: &mut Vec<Statement>,
    temporaries: &[BufferId],
) {
    for buffer in (0..kernel.buffers.len()).map(BufferId) {
        let users = Vec::from_iter(all.iter().filter(|it| it.touches(buffer)).cloned());
        let Some(first) = users.first().filter(|first| first.target.buffer == buffer) else {
            continue;
        };
        let is_shared =
            |depth: &usize| users.iter().all(|it| it.time.starts_with(&first.time[..2 * depth]));
        let shared = (1..=first.vars.len()).take_while(is_shared).count();
        let mut own = sites(kernel, std::slice::from_ref(nest), &Facts::of(kernel));
        own.retain(|site| site.buffer() == buffer);
        let is_temporary = temporaries.contains(&buffer);
        let is_reused = |depth: &usize| {
            let var = first.vars[depth - 1];
            // Without a loop inside, there is nothing to gain.
            users.iter().any(|it| it.vars.len() > *depth)
                && !first.target.uses(var)
                && (is_temporary || is_scratch(kernel, &own, var))
        };
        let Some(depth) = (1..=shared).rev().find(is_reused) else { continue };
        let expansion = Expansion { buffer, users: &users, depth, is_temporary };
        _ = (0..depth).any(|outermost| expansion.apply(kernel, all, outermost).is_some());
    }
}

struct Expansion<'a> {
    buffer: BufferId,
    /// The first of them writes it.
    users: &'a [Statement],
    /// No value in it outlives an iteration of this many loops.
    depth: usize,
    /// Nothing reads it after the nest.
    is_temporary: bool,
}

impl Expansion<'_> {
    /// Makes a copy for each iteration of the loops from number `outermost` on.
    fn apply(&self, kernel: &mut Kernel, all: &mut Vec<Statement>, outermost: usize) -> Option<()> {
        let first = &self.users[0];
        let loops = &first.vars[outermost..self.depth];
        let index = |access: &Access| {
            Vec::from_iter(loops.iter().map(|var| (*var).into()).chain(access.index.clone()))
        };
        let axes = index(&first.target).into_iter().enumerate();
        let axes =
            axes.map(|(axis, wanted)| self.axis(kernel, &wanted, |it| index(it).remove(axis)));
        let axes: Vec<Axis> = axes.collect::<Option<_>>()?;
        let element = kernel.buffer(self.buffer).element;
        let fixed = axes.iter().filter_map(|axis| axis.size.as_constant());
        let open = Vec::from_iter(
            index(&first.target)
                .into_iter()
                .zip(&axes)
                .filter_map(|(index, axis)| axis.size.as_constant().is_none().then_some(index)),
        );
        if fixed.fold(element.bytes(), i64::saturating_mul) > MAX_BYTES || !is_bounded(all, &open) {
            return None;
        }
        let stores = self.users.iter().filter(|it| it.target.buffer == self.buffer);
        let stores =
            stores.filter(|it| !self.is_temporary && !it.formula.loads().contains(&&it.target));
        let mut lasts: Vec<Statement> =
            stores.map(|store| last_values(store, loops)).collect::<Option<_>>()?;

        let name = format!("{}_copies", kernel.buffer(self.buffer).name);
        let copies = kernel.add_local(&name, element, &[]);
        kernel.buffers[copies.0].shape = axes.iter().map(|axis| axis.size.clone()).collect();
        let in_copy = |index: Vec<Affine>| {
            Access::new(
                copies,
                index.iter().zip(&axes).map(|(it, axis)| it - &axis.start).collect(),
            )
        };
        for statement in all.iter_mut() {
            statement.map_accesses(|access| {
                if access.buffer == self.buffer {
                    *access = in_copy(index(access));
                }
            });
        }
        // The buffer itself gets what the last iteration leaves, just after the outermost loop.
        let after = first.positions()[outermost] + 1;
        for mut last in lasts.drain(..) {
            let iteration = last.time[2 * outermost + 1..2 * self.depth].iter().step_by(2).cloned();
            let source = iteration.chain(last.target.index.clone()).collect();
            last.formula = Formula::Load(element, in_copy(source));
            let position = after + all.len() as i64 % (SPACING - 1);
            last.time.splice(2 * outermost..=2 * self.depth, [position.into()]);
            all.push(last);
        }
        all.sort_by_key(Statement::positions);
        Some(())
    }

    /// `wanted` is an index of the first write, and `of` gives the same index of any access.
    fn axis(
        &self,
        kernel: &Kernel,
        wanted: &Affine,
        of: impl Fn(&Access) -> Affine,
    ) -> Option<Axis> {
        let (first, var, facts) = (&self.users[0], kernel.fresh_var(), Facts::of(kernel));
        let domain = [first.domain.as_slice(), &[wanted - var, var - wanted]].concat();
        let range = extent(&domain, &first.vars, var, &facts)?;
        let (start, end) = (&range.lower[0], &range.upper[0]);
        let is_inside = |user: &Statement| {
            let facts = facts.assuming(user.domain.iter().cloned());
            let own = user.accesses().into_iter().filter(|(it, _)| it.buffer == self.buffer);
            own.map(|(access, _)| of(access))
                .all(|index| facts.implies(&(&index - start)) && facts.implies(&(end - index - 1)))
        };
        let axis = Axis { start: start.clone(), size: end - start };
        self.users.iter().all(is_inside).then_some(axis)
    }
}

/// Whether copies with these indices of unknown sizes are at most a matrix, and no larger than one
/// that the nest has already.
fn is_bounded(all: &[Statement], open: &[Affine]) -> bool {
    let spans = |access: &Access| open.iter().all(|index| access.index.contains(index));
    open.len() <= 2 && all.iter().any(|it| it.accesses().iter().any(|(access, _)| spans(access)))
}

/// `store` in the last iteration of `loops`, if it writes the same cells in every one.
fn last_values(store: &Statement, loops: &[Var]) -> Option<Statement> {
    loops.iter().try_fold(store.clone(), |last, var| {
        let is_other = |other: Var| other != *var && store.vars.contains(&other);
        let bounds = Vec::from_iter(last.domain.iter().filter(|it| it.uses(*var)));
        let [lower, upper] = bounds[..] else { return None };
        let is_plain = [(lower, 1), (upper, -1)].iter().all(|(bound, slope)| {
            bound.coefficient(*var) == Some(*slope) && !bound.mentions(&is_other)
        });
        (is_plain && !last.target.uses(*var)).then(|| last.at(*var, &upper.with(*var, 0)))
    })
}
