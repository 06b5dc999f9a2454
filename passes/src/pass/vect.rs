//! `-hopt-vect`: vectorizes one loop of the product, and the loops that pack and scale.
//!
//! A full register tile gets a version of its own, without masks. The edges are masked.

use super::{Remarks, copy_loops, enclosing, has_vectors, loops_around, new_loops};
use crate::Refusal;
use crate::analysis::Facts;
use crate::ir::{Kernel, Loop, Op, Role, Scalar, Stmt, Var, count, visit};
use crate::machine::{Isa, Machine};
use crate::primitives::{
    Region, Tail, simplify, trip_counts, vectorize, version_by_lower_bound, version_by_trips,
};

/// Up to this many different widths of a tile, each gets a version with constant masks.
const MAX_EXACT_WIDTHS: usize = 3;

const TOO_LATE: &str =
    "its tile is unrolled already; run -hopt-vect before -hopt-unroll and -hopt-scalrep";

pub fn run(kernel: &mut Kernel, machine: &Machine) -> Result<Remarks, Refusal> {
    let mut reason =
        Refusal::unsupported("no loop steps through its operands one element at a time");
    let mut has_acted = false;
    let is_sum = |stmt: &Stmt| matches!(stmt, Stmt::Update(..));
    for innermost in kernel.loops_where(|each| each.body.iter().any(is_sum)) {
        if kernel.find(innermost).is_none() {
            continue;
        }
        if has_vectors(&kernel.get(innermost).body) {
            reason = Refusal::unsupported("it is vector code already");
            continue;
        }
        if kernel.get(innermost).body.iter().filter(|stmt| is_sum(stmt)).count() > 1 {
            reason = Refusal::unsupported(TOO_LATE);
        }
        for var in candidates(kernel, innermost) {
            let mut trial = kernel.clone();
            match vectorize_loop(&mut trial, var, machine) {
                Ok(()) => {
                    (*kernel, has_acted) = (trial, true);
                    break;
                }
                Err(refusal) => reason = refusal,
            }
        }
    }
    if has_acted || count(&kernel.body, is_sum) == 0 {
        copy_loops::vectorize_all(kernel, machine);
        simplify(kernel);
    }
    Ok(if has_acted {
        Remarks::new()
    } else {
        vec![format!("the product is not vectorized: {reason}")]
    })
}

/// The loops worth trying, best first: the marked one, then those along which every access is
/// contiguous or fixed, from the inside out.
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
    nest.retain(|each| {
        each.constant_trips() != Some(1) && (each.marks.vectorize || is_contiguous(each))
    });
    nest.reverse();
    nest.sort_by_key(|each| !each.marks.vectorize);
    nest.into_iter().map(|each| each.var).collect()
}

/// The lanes that the loop's widest values fit in a vector, or fewer if the loop is short.
pub(crate) fn width(kernel: &Kernel, var: Var, machine: &Machine) -> i64 {
    let (target, mut lanes) = (kernel.get(var), i64::MAX);
    visit(&target.body, &mut |stmt| {
        let values = stmt.defined().into_iter().chain(stmt.operands());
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
    let widens = trips == 2 && machine.isa != Isa::Neon && count(&target.body, computes) > 0;
    if widens { 4 } else { (trips as u64).next_power_of_two() as i64 }
}

fn vectorize_loop(kernel: &mut Kernel, var: Var, machine: &Machine) -> Result<(), Refusal> {
    let (target, width) = (kernel.get(var), width(kernel, var, machine));
    let most = Facts::around(kernel, var).max_trips(target);
    let is_register = target.is(Role::Register);
    let depth = enclosing(kernel, var, Role::Depth).filter(|_| is_register);
    let has_several_starts = target.lower.len() > 1;

    // Versions have new names, so the mark is how they are found.
    kernel.get_mut(var).marks.vectorize = true;
    let mut versioned = |rewrite: &dyn Fn(&mut Kernel) -> Result<(), Refusal>| {
        new_loops(kernel, |each| each.marks.vectorize, rewrite).unwrap_or(vec![var])
    };
    let versions = match depth {
        _ if has_several_starts => {
            versioned(&|kernel| version_by_lower_bound(kernel, var, Region::Loop(var)))
        }
        Some(depth) => versioned(&|kernel| {
            let counts = trip_counts(kernel, var, most.unwrap_or(0)).unwrap_or_default();
            let exact = if counts.len() <= MAX_EXACT_WIDTHS { &counts[..] } else { &counts[..1] };
            version_by_trips(kernel, var, Region::BlockOf(depth), exact)
        }),
        None => vec![var],
    };
    let tail = if is_register { Tail::Mask } else { Tail::Peel };
    versions.into_iter().try_for_each(|version| vectorize(kernel, version, width, tail).map(drop))
}
