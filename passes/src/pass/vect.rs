//! `-hopt-vect`: vectorizes the loops that are marked for it, or else one loop of each sum, and the
//! loops that pack and scale.
//!
//! A full register tile gets a version of its own, without masks. The edges are masked.

use super::{Remarks, copy_loops, edges, has_vectors, loops_around, sums};
use crate::Refusal;
use crate::analysis::{Facts, Reordering, find_dependence};
use crate::ir::{Access, Kernel, Loop, Op, Role, Scalar, Stmt, Unary, Var, count, visit};
use crate::machine::{Machine, Vectors};
use crate::primitives::{
    Home, Region, Tail, demote, partition, peel, simplify, vectorize, version_by_lower_bound,
};

/// The most pieces that the conditions of one nest cut its vector loops into.
const MAX_CUTS: usize = 512;

/// The most registers in one vector.
const SIDE_BY_SIDE: i64 = 4;

const TOO_LATE: &str =
    "its tile is unrolled already; run -hopt-vect before -hopt-unroll and -hopt-scalrep";

pub fn run(kernel: &mut Kernel, machine: &Machine) -> Result<Remarks, Refusal> {
    // In a user's loops, any store may be the work.
    let is_adopted = kernel.is_adopted;
    let is_sum = |stmt: &Stmt| match stmt {
        Stmt::Store(..) => is_adopted,
        Stmt::If(branch) if is_adopted => {
            [&branch.then, &branch.otherwise].iter().any(|side| has_writes(side))
        }
        _ => matches!(stmt, Stmt::Update(..)),
    };
    let mut reason =
        Refusal::unsupported("no loop steps through its operands one element at a time");
    let mut has_acted = false;
    let mut attempt = |kernel: &mut Kernel, mark: Option<Var>, reason: &mut Refusal| {
        let mut trial = kernel.clone();
        if let Some(var) = mark.filter(|var| is_adopted && !kernel.get(*var).carried.is_empty()) {
            demote(&mut trial, var, Home::Anywhere);
            sums::find(&mut trial);
        }
        mark.into_iter().for_each(|var| trial.get_mut(var).marks.vectorize = true);
        match vectorize_marked(&mut trial, machine).pop() {
            None => (*kernel, has_acted) = (trial, true),
            // A dependence says more than the form of some loop further out.
            Some(_) if is_adopted && matches!(reason, Refusal::Illegal(_)) => {}
            Some(refusal) => *reason = refusal,
        }
    };
    if marked(kernel).iter().any(|var| kernel.get(*var).constant_trips() != Some(1)) {
        attempt(kernel, None, &mut reason);
    }
    marked(kernel).into_iter().for_each(|var| kernel.get_mut(var).marks.vectorize = false);

    let mut working = kernel.loops_where(|each| {
        let is_work = each.body.iter().any(is_sum) || !each.carried.is_empty() && is_adopted;
        is_work && !(is_adopted && each.is(Role::Copy))
    });
    if is_adopted {
        // A statement beside a loop runs less often than those in it.
        working.reverse();
    }
    for innermost in working {
        let is_scalar = |kernel: &Kernel| {
            kernel.find(innermost).is_some() && !has_vectors(&kernel.get(innermost).body)
        };
        if !is_scalar(kernel) {
            reason = Refusal::unsupported("it is vector code already");
            continue;
        }
        let cells = kernel.get(innermost).body.iter().filter(|stmt| is_sum(stmt)).count();
        if cells > 1 && !is_adopted {
            reason = Refusal::unsupported(TOO_LATE);
        }
        for var in candidates(kernel, innermost) {
            if is_scalar(kernel) {
                attempt(kernel, Some(var), &mut reason);
            }
        }
    }
    if has_acted || count(&kernel.body, is_sum) == 0 {
        copy_loops::vectorize_all(kernel, machine);
        simplify(kernel);
    }
    if has_acted {
        return Ok(Remarks::new());
    }
    let is_held_back = matches!(reason, Refusal::Illegal(_)) && sums::are_kept_in_order(kernel);
    let hint = if is_held_back { ", and --strict-loops keeps the order of its sums" } else { "" };
    Ok(vec![format!("{} is not vectorized: {reason}{hint}", kernel.noun())])
}

/// Whether `block` writes outside its loops.
fn has_writes(block: &[Stmt]) -> bool {
    block.iter().any(|stmt| match stmt {
        Stmt::If(branch) => has_writes(&branch.then) || has_writes(&branch.otherwise),
        other => other.written().is_some(),
    })
}

/// The same without choosing: a loop that is not marked stays scalar. It fails if a mark is illegal.
pub fn run_on_marks(kernel: &mut Kernel, machine: &Machine) -> Result<Remarks, Refusal> {
    let mut remarks = Remarks::new();
    for refusal in vectorize_marked(kernel, machine) {
        if let Refusal::Illegal(_) = refusal {
            return Err(refusal);
        }
        remarks.push(format!("a loop is not vectorized: {refusal}"));
    }
    remarks.dedup();
    copy_loops::vectorize_all(kernel, machine);
    simplify(kernel);
    Ok(remarks)
}

fn marked(kernel: &Kernel) -> Vec<Var> {
    kernel.loops_where(|each| each.marks.vectorize)
}

/// Leaves no mark, and returns why each loop that is still scalar is so.
fn vectorize_marked(kernel: &mut Kernel, machine: &Machine) -> Vec<Refusal> {
    for _ in 0..MAX_CUTS {
        if !marked(kernel).into_iter().any(|var| partition(kernel, var).unwrap_or(false)) {
            break;
        }
        simplify(kernel);
    }
    edges::version_vector_sides(kernel);
    let mut refusals = Vec::new();
    while let Some(&var) = marked(kernel).last() {
        let has_several_starts = kernel.get(var).lower.len() > 1;
        if !has_several_starts || version_by_lower_bound(kernel, var, Region::Loop(var)).is_err() {
            kernel.get_mut(var).marks.vectorize = false;
            refusals.extend(vectorize_loop(kernel, var, machine).err());
        }
    }
    refusals
}

fn vectorize_loop(kernel: &mut Kernel, var: Var, machine: &Machine) -> Result<(), Refusal> {
    let width = width(kernel, var, machine);
    if !(2..i64::MAX).contains(&width) {
        return Ok(());
    }
    if let Some(rests) = vectorize_side_by_side(kernel, var, width) {
        let rest = |var: Var| vectorize_plainly(kernel, var, width);
        return rests.into_iter().try_for_each(rest);
    }
    vectorize_plainly(kernel, var, width)
}

/// A function such as `exp` is one long chain of operations, of which a CPU overlaps too few. The
/// chains of a vector of several registers come out interleaved. Returns the loops for what is left.
fn vectorize_side_by_side(kernel: &mut Kernel, var: Var, width: i64) -> Option<Vec<Var>> {
    let target = kernel.get(var);
    let is_chain = |stmt: &Stmt| {
        let is_long = |op: &Op| matches!(op, Op::Unary(Unary::Exp | Unary::Erf | Unary::Tanh, _));
        matches!(stmt, Stmt::Let(value, op) if is_long(op) && value.ty.element == Scalar::F32)
    };
    let is_plain = |stmt: &Stmt| {
        let is_in_line = |access: &Access| {
            let axis = access.axis_stepped_by(var);
            !access.uses(var)
                || axis.is_some_and(|it| kernel.buffer(access.buffer).is_contiguous_along(it))
        };
        matches!(stmt, Stmt::Let(..) | Stmt::Store(..)) && stmt.access().is_none_or(is_in_line)
    };
    let is_due = count(&target.body, is_chain) == 1
        && target.body.iter().all(is_plain)
        && !kernel.is_adopted;
    let most = is_due.then(|| Facts::around(kernel, var).max_trips(target).unwrap_or(i64::MAX))?;
    let fits = |wide: &i64| match target.constant_trips() {
        _ if !target.is(Role::Register) => most >= 2 * wide,
        trips => trips.is_some_and(|trips| trips % wide == 0),
    };
    let wide = [SIDE_BY_SIDE * width, 2 * width].into_iter().find(fits)?;
    let mut trial = kernel.clone();
    let rests = peel(&mut trial, var, wide).ok()?;
    vectorize(&mut trial, var, wide, Tail::Peel).ok()?;
    *kernel = trial;
    Some(rests)
}

fn vectorize_plainly(kernel: &mut Kernel, var: Var, width: i64) -> Result<(), Refusal> {
    // Loads that go lane by lane cannot be masked.
    if kernel.get(var).is(Role::Register) && vectorize(kernel, var, width, Tail::Mask).is_ok() {
        return Ok(());
    }
    match vectorize(kernel, var, width, Tail::Peel) {
        // A user can change the form of a loop, but only in vain if there is a dependence too.
        Err(form @ Refusal::Unsupported(_)) if kernel.is_adopted => {
            let dependence = find_dependence(kernel, var, Reordering::Lockstep(Some(width)));
            Err(dependence.map_or(form, Refusal::Illegal))
        }
        other => other.map(drop),
    }
}

/// The loops along which every access is contiguous or fixed, from the inside out.
fn candidates(kernel: &Kernel, innermost: Var) -> Vec<Var> {
    let mut nest = loops_around(kernel, innermost);
    nest.push(kernel.get(innermost));
    let is_contiguous = |each: &Loop| {
        let (mut moved, mut strided) = (false, false);
        visit(&each.body, &mut |stmt| {
            if let Some(access) = stmt.access().filter(|access| access.uses(each.var)) {
                let axis = access.axis_stepped_by(each.var);
                moved = true;
                strided |= !axis
                    .is_some_and(|axis| kernel.buffer(access.buffer).is_contiguous_along(axis));
            }
        });
        moved && !strided
    };
    nest.retain(|each| each.constant_trips() != Some(1) && is_contiguous(each));
    nest.reverse();
    nest.into_iter().map(|each| each.var).collect()
}

/// The lanes that the loop's widest values fit in a vector, or fewer if the loop is short.
fn width(kernel: &Kernel, var: Var, machine: &Machine) -> i64 {
    let (target, mut lanes) = (kernel.get(var), i64::MAX);
    // An index that all lanes share is converted as a scalar, and so needs no room in a vector.
    let mut shared = Vec::new();
    visit(&target.body, &mut |stmt| {
        if let Stmt::Let(value, Op::Index(index)) = stmt {
            shared.extend((!index.uses(var)).then_some(*value));
        }
        let values = stmt.defined().into_iter().chain(stmt.operands());
        let values = values.filter(|value| !shared.contains(value));
        lanes = values.map(|value| machine.lanes(value.ty.element)).fold(lanes, i64::min);
    });
    let most = Facts::around(kernel, var).max_trips(target);
    most.filter(|most| *most < lanes).map_or(lanes, |most| short_width(target, most, machine))
}

/// The fewest lanes that serve a loop of at most `trips` iterations.
pub(super) fn short_width(target: &Loop, trips: i64, machine: &Machine) -> i64 {
    // x86 computes on a pair of `f32` in four lanes. Only a mask keeps the others from raising flags.
    let computes = |stmt: &Stmt| match stmt {
        Stmt::Let(_, Op::Load(_) | Op::Constant(_) | Op::Widen(_)) => false,
        Stmt::Let(value, _) => value.ty.element == Scalar::F32,
        _ => false,
    };
    let widens =
        trips == 2 && machine.isa.vectors != Vectors::Neon && count(&target.body, computes) > 0;
    if widens { 4 } else { (trips as u64).next_power_of_two() as i64 }
}
