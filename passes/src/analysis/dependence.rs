//! Exact memory dependences, asked for by the reordering that they would forbid.

use std::collections::{BTreeSet, HashMap};

use super::{Dependence, Effect, Facts, Footprint, Site, sites};
use crate::ir::{Affine, Atom, BufferId, Kernel, Stmt, Var};
use crate::isl::{self, Clause};

/// A new order for the iterations of a loop and all that is in it.
#[derive(Clone, Copy)]
pub enum Reordering<'a> {
    /// Groups of this many consecutive iterations, or all of them, run each statement in turn.
    Lockstep(Option<i64>),
    /// Iterations run at the same time, so not even updates may meet. Each has its own copy of
    /// the `private` buffers.
    Concurrent { private: &'a [BufferId] },
    /// The first `depth` loops, a perfect nest, run in the lexicographic order of `time`.
    Schedule { depth: usize, time: &'a [Affine] },
    /// Any order of the iterations of any of the loops.
    Arbitrary,
}

/// A second, independent instance of a site.
struct Later {
    renames: HashMap<Var, Var>,
}

impl Later {
    fn of(kernel: &Kernel, site: &Site<'_>) -> Later {
        let vars = site.loops.iter().map(|each| each.var).chain(site.spread.iter().copied());
        Later { renames: vars.map(|var| (var, kernel.fresh_var())).collect() }
    }

    fn expr(&self, expr: &Affine) -> Affine {
        expr.substitute(&|var| self.renames.get(&var).copied().map(Affine::from))
    }

    /// How much greater `expr` is in this instance than in the first.
    fn gain(&self, expr: &Affine) -> Affine {
        self.expr(expr) - expr
    }

    /// That both sites run, and touch the same cell.
    fn meeting(&self, first: &Site<'_>, second: &Site<'_>) -> Vec<Clause> {
        let rename = |clause: &Clause| clause.iter().map(|expr| self.expr(expr)).collect();
        let mut clauses: Vec<Clause> = second.facts.clauses().iter().map(rename).collect();
        clauses.retain(|clause| !first.facts.clauses().contains(clause));
        for (here, there) in first.cell.iter().zip(&second.cell) {
            clauses.extend(is_zero(self.expr(there) - here));
        }
        clauses
    }
}

fn is_zero(expr: Affine) -> [Clause; 2] {
    [vec![-expr.clone()], vec![expr]]
}

/// The disjoint ways in which `gains` can be lexicographically positive.
fn positive(gains: &[Affine]) -> Vec<Vec<Clause>> {
    let at_level = |level: usize| {
        let equal = gains[..level].iter().cloned().flat_map(is_zero);
        equal.chain([vec![&gains[level] - 1]]).collect()
    };
    (0..gains.len()).map(at_level).collect()
}

fn negated(gains: &[Affine]) -> Vec<Affine> {
    gains.iter().map(|gain| -gain.clone()).collect()
}

fn both(these: &[Vec<Clause>], those: &[Vec<Clause>]) -> Vec<Vec<Clause>> {
    let with =
        |this: &'_ Vec<Clause>| those.iter().map(|that| [&this[..], that].concat()).collect();
    these.iter().flat_map::<Vec<_>, _>(with).collect()
}

/// Whether `vars` follow from `time` by substitution alone, as they do for any tiling.
fn can_solve_for(vars: &[Var], time: &[Affine]) -> bool {
    let mut known: Vec<&Atom> = Vec::new();
    loop {
        let is_open = |var: Var| vars.contains(&var) && !known.contains(&&Atom::Var(var));
        let only_unknown = time.iter().find_map(|time| {
            let mut unknown =
                time.terms().filter(|(atom, _)| atom.mentions(&is_open) && !known.contains(atom));
            unknown.next().filter(|_| unknown.next().is_none())
        });
        match only_unknown {
            Some((atom, _)) => known.push(atom),
            None => return !vars.iter().copied().any(is_open),
        }
    }
}

/// Two points at which `facts` hold and `time` is the same, if `vars` can take two such values.
/// The points are empty if ISL gave up.
pub fn find_collision(
    kernel: &Kernel,
    facts: &Facts,
    vars: &[Var],
    time: &[Affine],
) -> Option<[Vec<i64>; 2]> {
    if can_solve_for(vars, time) {
        return None;
    }
    let later = Later { renames: vars.iter().map(|var| (*var, kernel.fresh_var())).collect() };
    let rename = |clause: &Clause| clause.iter().map(|expr| later.expr(expr)).collect();
    let mut same: Vec<Clause> = facts.clauses().iter().map(rename).collect();
    same.extend(time.iter().flat_map(|time| is_zero(later.gain(time))));
    let gains: Vec<Affine> = vars.iter().map(|var| later.gain(&(*var).into())).collect();
    let mut ways = positive(&gains).into_iter().map(|way| [same.as_slice(), &way].concat());
    let clauses = ways.find(|clauses| facts.allows_clauses(clauses))?;

    let wanted: Vec<Var> =
        vars.iter().chain(vars.iter().map(|var| &later.renames[var])).copied().collect();
    let clauses: Vec<&Clause> = clauses.iter().chain(facts.clauses()).collect();
    let mut first = isl::sample(&wanted, &clauses).unwrap_or_default();
    let second = first.split_off(first.len() / 2);
    Some([first, second])
}

/// Whether two sites of one block may ever touch the same cell.
pub fn may_overlap(kernel: &Kernel, first: &Site<'_>, second: &Site<'_>) -> bool {
    if first.buffer() != second.buffer() {
        return false;
    }
    // The cells of an unrolled tile differ by constants, which spares ISL most of the pairs.
    let is_apart = |axis: usize| {
        let extent = |site: &Site<'_>| match (&site.access.lanes, site.stmt) {
            (_, Stmt::Call(_)) => i64::MAX,
            (Some(lanes), _) if lanes.axis == axis => lanes.width,
            _ => 1,
        };
        let (here, there) = (&first.access.index[axis], &second.access.index[axis]);
        let gap = (there - here).as_constant().filter(|_| !here.mentions(&|var| first.binds(var)));
        gap.is_some_and(|gap| gap >= extent(first) || -gap >= extent(second))
    };
    !(0..first.cell.len()).any(is_apart)
        && first.facts.allows_clauses(&Later::of(kernel, second).meeting(first, second))
}

/// Whether two sites of one block may touch the same cell for two values of `thread`. `later` is a
/// loop around both, and the least and the most iterations of it from the first to the second.
pub fn may_race(
    kernel: &Kernel,
    first: &Site<'_>,
    second: &Site<'_>,
    thread: Var,
    later: Option<(Var, [i64; 2])>,
) -> bool {
    if first.buffer() != second.buffer() {
        return false;
    }
    let (mut other, outer) = (Later::of(kernel, second), later.map(|(var, _)| var));
    other.renames.extend(outer.into_iter().chain([thread]).map(|var| (var, kernel.fresh_var())));
    let (mut clauses, apart) = (other.meeting(first, second), other.gain(&thread.into()));
    clauses.push(vec![&apart - 1, -apart - 1]);
    if let Some((var, [least, most])) = later {
        let gain = other.gain(&var.into());
        clauses.extend([vec![&gain - least], vec![-gain + most]]);
    }
    first.facts.allows_clauses(&clauses)
}

/// Whether each iteration of the outermost loop keeps to a slice of `buffer` of its own. This
/// spares ISL the pairs of accesses in an unrolled tile.
fn is_sliced(all: &[Site<'_>], buffer: BufferId, var: Var) -> bool {
    let own = all.iter().filter(|site| site.buffer() == buffer);
    let own: Vec<Site<'_>> =
        own.map(|site| Site { loops: site.loops[1..].to_vec(), ..site.clone() }).collect();
    let is_sliced_along = |axis: usize| {
        let slice = Footprint::along(&own, axis);
        slice.is_some_and(|(start, extent)| {
            start.coefficient(var).is_some_and(|step| step.abs() >= extent)
        })
    };
    (0..own[0].cell.len()).filter(|axis| own[0].cell[*axis].uses(var)).any(is_sliced_along)
}

/// A dependence within the loop over `var` that `reordering` would break.
pub fn find_dependence(
    kernel: &Kernel,
    var: Var,
    reordering: Reordering<'_>,
) -> Option<Dependence> {
    let place = kernel.place(var);
    let nest = &kernel.block(&place)[place.position..=place.position];
    let mut all = sites(kernel, nest, &Facts::at(kernel, &place));
    if let Reordering::Concurrent { private } = reordering {
        let written: BTreeSet<BufferId> =
            all.iter().filter(|site| site.effect != Effect::Read).map(Site::buffer).collect();
        let is_shared =
            |buffer: &BufferId| !private.contains(buffer) && !is_sliced(&all, *buffer, var);
        let shared: Vec<BufferId> = written.into_iter().filter(is_shared).collect();
        all.retain(|site| shared.contains(&site.buffer()));
    }
    let commute = |first: Effect, second: Effect| match (first, second) {
        (Effect::Read, Effect::Read) => true,
        (Effect::Update(a), Effect::Update(b)) => {
            a == b && !matches!(reordering, Reordering::Concurrent { .. })
        }
        _ => false,
    };
    let numbered = || all.iter().enumerate();
    let mut pairs = numbered().flat_map(|first| numbered().map(move |second| (first, second)));
    pairs.find_map(|((first_at, first), (second_at, second))| {
        if first.buffer() != second.buffer() || commute(first.effect, second.effect) {
            return None;
        }
        broken(kernel, first, second, second_at < first_at, reordering)
    })
}

/// `backward` says that `second` stands before `first` in the text.
fn broken(
    kernel: &Kernel,
    first: &Site<'_>,
    second: &Site<'_>,
    backward: bool,
    reordering: Reordering<'_>,
) -> Option<Dependence> {
    let later = Later::of(kernel, second);
    let shared = first.loops.iter().zip(&second.loops).take_while(|(a, b)| a.var == b.var);
    let gains: Vec<Affine> = shared.map(|(each, _)| later.gain(&each.var.into())).collect();
    let ways = match reordering {
        Reordering::Concurrent { .. } => positive(&gains[..1]),
        Reordering::Arbitrary => positive(&gains),
        Reordering::Lockstep(group) => {
            let mut carried = positive(&gains[..1]);
            carried[0].extend(group.map(|size| vec![Affine::from(size - 1) - &gains[0]]));
            let inner = [negated(&gains[1..]), vec![i64::from(backward).into()]].concat();
            both(&carried, &positive(&inner))
        }
        Reordering::Schedule { depth, time } => {
            let delays: Vec<Affine> = time.iter().map(|time| later.gain(time)).collect();
            both(&positive(&gains[..depth]), &positive(&negated(&delays)))
        }
    };
    let meeting = later.meeting(first, second);
    let mut ways = ways.into_iter().map(|way| [meeting.as_slice(), &way].concat());
    let mut clauses = ways.find(|clauses| first.facts.allows_clauses(clauses))?;

    let distance: Vec<Var> = gains.iter().map(|_| kernel.fresh_var()).collect();
    clauses.extend(gains.iter().zip(&distance).flat_map(|(gain, var)| is_zero(gain - *var)));
    let clauses: Vec<&Clause> = clauses.iter().chain(first.facts.clauses()).collect();
    Some(Dependence {
        buffer: kernel.buffer(first.buffer()).name.clone(),
        first: first.effect,
        second: second.effect,
        distance: isl::sample(&distance, &clauses).unwrap_or_default(),
    })
}
