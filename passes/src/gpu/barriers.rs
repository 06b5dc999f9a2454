//! Puts a barrier between any two accesses to a shared cell by different threads, and few others.

use crate::Refusal;
use crate::analysis::{Dependence, Effect, Facts, Site, may_race, sites};
use crate::ir::{Block, IntrinsicKind, Kernel, Stmt, Storage, Var, visit};

use super::Launch;

pub fn insert(launch: &mut Launch) -> Result<(), Refusal> {
    let (kernel, thread) = (&launch.kernel, launch.thread);
    let facts = Facts::around(kernel, thread).inside(kernel.get(thread));
    let body = Placer { kernel, thread }.block(launch.body(), &facts, None, true)?;
    launch.kernel.get_mut(thread).body = body;
    Ok(())
}

struct Placer<'a> {
    kernel: &'a Kernel,
    thread: Var,
}

/// The places that would separate two accesses, each by the statement that it stands before.
struct Hazard {
    gaps: Vec<usize>,
    dependence: Dependence,
}

/// A few gaps, among which each hazard has one.
fn cover(mut hazards: Vec<Hazard>, gaps: usize) -> Vec<usize> {
    let mut chosen = Vec::new();
    while !hazards.is_empty() {
        let served = |gap: &usize| hazards.iter().filter(|each| each.gaps.contains(gap)).count();
        let best = (0..gaps).rev().max_by_key(served).expect("a hazard has a gap");
        hazards.retain(|each| !each.gaps.contains(&best));
        chosen.push(best);
    }
    chosen
}

impl Placer<'_> {
    /// A fetch writes when it starts, for all that it knows, and again when it is awaited.
    fn shared_sites<'a>(&self, stmt: &'a Stmt, facts: &Facts) -> Vec<Site<'a>> {
        let mut found = sites(self.kernel, std::slice::from_ref(stmt), facts);
        found.retain(|site| self.kernel.buffer(site.buffer()).storage == Storage::Shared);
        visit(std::slice::from_ref(stmt), &mut |nested| {
            let Some(IntrinsicKind::Await { landed, .. }) = nested.as_intrinsic() else { return };
            found.extend(landed.iter().map(|access| Site {
                stmt: nested,
                access,
                effect: Effect::Write,
                loops: Vec::new(),
                // From outside its loop, it stands for every copy.
                cell: if std::ptr::eq(nested, stmt) { access.index.clone() } else { Vec::new() },
                spread: Vec::new(),
                facts: facts.clone(),
            }));
        });
        found
    }

    /// `later` is a loop, and by how many of its iterations the second sites follow the first.
    fn conflict(
        &self,
        firsts: &[Site<'_>],
        seconds: &[Site<'_>],
        later: Option<(Var, [i64; 2])>,
    ) -> Option<Dependence> {
        let is_await = |site: &Site<'_>| site.stmt.as_intrinsic().is_some();
        let mut pairs = firsts.iter().flat_map(|first| seconds.iter().map(move |it| (first, it)));
        let (first, second) = pairs.find(|(first, second)| {
            let matters = match is_await(first) {
                true => second.effect == Effect::Read,
                false => !is_await(second) && [first.effect, second.effect] != [Effect::Read; 2],
            };
            matters && may_race(self.kernel, first, second, self.thread, later)
        })?;
        let buffer = self.kernel.buffer(first.buffer()).name.clone();
        Some(Dependence {
            buffer,
            first: first.effect,
            second: second.effect,
            distance: Vec::new(),
        })
    }

    fn hazards(&self, touched: &[Vec<Site<'_>>], repeated: Option<Var>) -> Vec<Hazard> {
        let mut hazards = Vec::new();
        for (from, firsts) in touched.iter().enumerate() {
            for (to, seconds) in touched.iter().enumerate() {
                let mut add = |later, gaps: Vec<usize>| {
                    let found = self.conflict(firsts, seconds, later);
                    hazards.extend(found.map(|dependence| Hazard { gaps, dependence }));
                };
                if from < to {
                    add(None, (from + 1..=to).collect());
                }
                if let Some(var) = repeated {
                    add(Some((var, [1, 1])), (from + 1..touched.len()).chain(0..=to).collect());
                    add(Some((var, [2, i64::from(i32::MAX)])), (0..touched.len()).collect());
                }
            }
        }
        hazards
    }

    /// `repeated` is the loop that this is the body of. A barrier may stand in it only if it
    /// `is_uniform`: reached by all threads, with no multiplication under way.
    fn block(
        &self,
        block: &Block,
        facts: &Facts,
        repeated: Option<Var>,
        is_uniform: bool,
    ) -> Result<Block, Refusal> {
        let touched = Vec::from_iter(block.iter().map(|stmt| self.shared_sites(stmt, facts)));
        if touched.iter().flatten().all(|site| site.effect == Effect::Read) {
            return Ok(block.clone());
        }
        let hazards = self.hazards(&touched, repeated);
        if let Some(hazard) = hazards.first().filter(|_| !is_uniform) {
            return Err(Refusal::Illegal(hazard.dependence.clone()));
        }
        let (gaps, mut out) = (cover(hazards, block.len()), Block::new());
        for (at, stmt) in block.iter().enumerate() {
            out.extend(gaps.contains(&at).then(|| IntrinsicKind::Barrier.alone()));
            if stmt.blocks().is_empty()
                && let Some(dependence) = self.conflict(&touched[at], &touched[at], None)
            {
                return Err(Refusal::Illegal(dependence));
            }
            let stays_uniform = match stmt {
                Stmt::If(branch) => !branch.conditions.iter().any(|each| each.uses(self.thread)),
                Stmt::For(inner) => !inner.bounds_use(self.thread),
                _ => false,
            };
            let mut placed = stmt.clone();
            for (which, nested) in placed.blocks_mut().into_iter().enumerate() {
                let (inside, var) = (facts.entering(stmt, which), stmt.as_loop().map(|it| it.var));
                *nested = self.block(nested, &inside, var, is_uniform && stays_uniform)?;
            }
            out.push(placed);
        }
        Ok(out)
    }
}
