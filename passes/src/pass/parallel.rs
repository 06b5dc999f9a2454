//! `-hopt-parallel`: shares a large product among threads.
//!
//! It only hands whole iterations of a loop over rows, columns or the batch to threads. Each
//! element of C is summed by the same code in the same order, so every thread count gives the same
//! bits. Where it splits the register tiles, the threads pack each block together and share it.

use super::{Remarks, is_innermost, loops_around, loops_with};
use crate::Refusal;
use crate::analysis::Facts;
use crate::ir::{Kernel, Loop, Role, Stmt, Storage, Var, loops};
use crate::plan::ASSUMED_SIZE;
use crate::plan::prices::{FORK_WORK, MIN_SHARE};
use crate::primitives::parallelize;

/// What counts against a loop whose trip count is a guess.
const UNCERTAINTY: f64 = 0.03;

pub fn run(kernel: &mut Kernel, threads: i64) -> Result<Remarks, Refusal> {
    let noun = kernel.noun();
    let decline = |reason: &str| Ok(vec![format!("{noun} runs on one thread: {reason}")]);
    if threads < 2 {
        return decline("ask for more with --threads");
    }
    if !kernel.loops_where(|each| each.marks.parallel).is_empty() {
        return Ok(vec![format!("{noun} runs on threads already")]);
    }
    let is_adopted = kernel.is_adopted;
    let computes = |each: &Loop| match is_adopted {
        true => is_innermost(each) && !each.is(Role::Copy),
        false => each.is(Role::Depth) || each.body.iter().any(|stmt| matches!(stmt, Stmt::Call(_))),
    };
    let mut busiest = kernel.loops_where(computes);
    busiest.sort_by(|a, b| work(kernel, *a).total_cmp(&work(kernel, *b)));
    busiest.reverse();
    // A product is one sum, in many versions. A user's nest may have several parts.
    if !is_adopted {
        busiest.truncate(1);
    }
    let (mut refusals, mut refused) = (Vec::new(), Vec::new());
    for &depth in &busiest {
        if loops_around(kernel, depth).iter().any(|each| each.marks.parallel) {
            continue;
        }
        for (var, team) in candidates(kernel, depth, threads) {
            if refused.contains(&var) {
                continue;
            }
            let Err(refusal) = share(kernel, var, team) else { break };
            refused.push(var);
            refusals.push(refusal);
        }
    }
    if busiest.is_empty() || !kernel.loops_where(|each| each.marks.parallel).is_empty() {
        return Ok(Remarks::new());
    }
    match refusals.pop() {
        None => decline("it is too small to repay waking more"),
        Some(Refusal::Illegal(_)) if !is_adopted => {
            decline("only k is long enough to share, which would change the order of its sums")
        }
        Some(refusal) => decline(&refusal.to_string()),
    }
}

/// Hands the iterations of one loop to a team of threads, which also fills the buffers that it reads.
pub fn share(kernel: &mut Kernel, var: Var, team: i64) -> Result<(), Refusal> {
    let thread = parallelize(kernel, var, team)?;
    share_packing(kernel, thread, team);
    Ok(())
}

/// What the threads of a kernel share, if it has any.
pub fn describe(kernel: &Kernel) -> Option<String> {
    let teams: Vec<&Loop> =
        loops(&kernel.body).into_iter().filter(|each| each.marks.parallel).collect();
    let packs = |team: &Loop| loops(&team.body).iter().all(|each| each.is(Role::Copy));
    let team = teams.iter().find(|team| !packs(team))?;
    let what = if loops(&team.body).first()?.is(Role::Tile) {
        "the register tiles of each block"
    } else {
        "the blocks"
    };
    let packing = if teams.iter().any(|team| packs(team)) { ", and pack together" } else { "" };
    Some(format!(
        "{} threads share {what}{packing}: that leaves the busiest with the least to do",
        team.constant_trips()?
    ))
}

/// The trip count in the first iterations of the loops around it, at the sizes that the planner assumes.
fn trips(kernel: &Kernel, each: &Loop) -> i64 {
    let assumed = |var: Var| if kernel.find(var).is_some() { 0 } else { ASSUMED_SIZE };
    let guess =
        || each.spans().iter().map(|span| span.evaluate(&assumed)).min().unwrap_or(1).max(1);
    Facts::around(kernel, each.var).max_trips(each).map_or_else(guess, |most| most.min(guess()))
}

/// The multiplications in all the iterations of a loop.
fn work(kernel: &Kernel, var: Var) -> f64 {
    fn within(kernel: &Kernel, block: &[Stmt]) -> f64 {
        let each = |stmt: &Stmt| match stmt {
            Stmt::For(inner) => work(kernel, inner.var),
            Stmt::If(branch) => within(kernel, &branch.then).max(within(kernel, &branch.otherwise)),
            // A micro-kernel does a few thousand.
            Stmt::Call(_) => 2048.0,
            // A user's loops may do nothing but move data.
            Stmt::Store(..) if kernel.is_adopted => 1.0,
            Stmt::Update(..) if kernel.is_adopted && !block.iter().any(Stmt::is_product) => 1.0,
            other => f64::from(other.is_product()),
        };
        block.iter().map(each).sum()
    }
    trips(kernel, kernel.get(var)) as f64 * within(kernel, &kernel.get(var).body)
}

/// The loops around `depth` that are worth sharing, best first, each with its number of threads.
fn candidates(kernel: &Kernel, depth: Var, threads: i64) -> Vec<(Var, i64)> {
    let mut ranked = Vec::new();
    let mut nest = loops_around(kernel, depth);
    // Threads would take turns at the cells of an innermost loop whose length varies.
    let itself = Some(kernel.get(depth)).filter(|each| each.constant_trips().is_some());
    nest.extend(itself.filter(|_| kernel.is_adopted));
    nest.retain(|each| !loops(&each.body).iter().any(|inner| inner.marks.parallel));
    for each in nest {
        let (trips, work) = (trips(kernel, each), work(kernel, each.var));
        let team = threads.min(trips).min((work / MIN_SHARE) as i64);
        if team > 1 {
            let longest_share = (trips + team - 1) / team;
            let doubt = if each.upper.iter().any(|upper| upper.as_constant().is_some()) {
                0.0
            } else {
                UNCERTAINTY
            };
            ranked.push((
                longest_share as f64 / trips as f64 + FORK_WORK / work + doubt,
                each.var,
                team,
            ));
        }
    }
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    ranked.into_iter().map(|(_, var, team)| (var, team)).collect()
}

/// Shares the copies that fill the buffers which the team then reads.
fn share_packing(kernel: &mut Kernel, thread: Var, team: i64) {
    let outside = |var: &Var| {
        !loops_around(kernel, *var).iter().any(|each| each.var == thread || each.is(Role::Copy))
    };
    let cells = |var: Var| {
        let mut target = None;
        crate::ir::visit(&kernel.get(var).body, &mut |stmt| target = stmt.written().or(target));
        target
            .map(|access| kernel.buffer(access.buffer))
            .filter(|buffer| buffer.storage == Storage::Local)?
            .bytes()
    };
    let is_large = |var: &Var| cells(*var).is_some_and(|bytes| bytes as f64 >= MIN_SHARE * 2.0);
    let copies: Vec<Var> =
        loops_with(kernel, Role::Copy).into_iter().filter(outside).filter(is_large).collect();
    for copy in copies {
        if kernel.find(copy).is_some() && trips(kernel, kernel.get(copy)) >= team {
            _ = parallelize(kernel, copy, team);
        }
    }
}
