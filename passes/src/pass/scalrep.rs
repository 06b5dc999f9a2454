//! `-hopt-scalrep`: keeps the tile of C in registers across k, and loads each operand once.

use super::{Remarks, is_innermost, loops_around, loops_with};
use crate::Refusal;
use crate::analysis::Facts;
use crate::ir::{Kernel, Loop, Role, Stmt, Var};
use crate::machine::Machine;
use crate::plan::prices::MAX_SHORT_SUM;
use crate::primitives::{
    Start, forward_stores, hoist_invariants, interleave, narrow_masked_writes, promote,
    remove_dead_values, remove_repeats, simplify,
};

pub fn run(kernel: &mut Kernel, machine: &Machine) -> Result<Remarks, Refusal> {
    // Only a cell that has a name of its own can be a register.
    if !loops_with(kernel, Role::Register).is_empty() {
        super::unroll::unroll_tiles(kernel)?;
        simplify(kernel);
    }
    hoist_invariants(kernel);
    remove_repeats(kernel);
    let mut reason = "no loop updates it".to_owned();
    let is_carried = |each: &Loop| each.is(Role::Depth) && !each.carried.is_empty();
    let mut has_acted = kernel.is_adopted && !kernel.loops_where(is_carried).is_empty();
    for run in runs(kernel) {
        let (mut start, chains) = accumulation(kernel, run[0], machine);
        // Registers that start from memory can be handed on to the sums around this one.
        let around = loops_around(kernel, run[0]).into_iter().rev();
        let outer: Vec<Var> =
            around.take_while(|each| each.is(Role::Depth)).map(|each| each.var).collect();
        if !outer.is_empty() {
            start = Start::Memory;
        }
        let mut results = vec![promote(kernel, &run, start, chains)];
        if results[0].is_err() && run.len() > 1 {
            results = run.iter().map(|var| promote(kernel, &[*var], start, chains)).collect();
        }
        _ = outer.into_iter().try_for_each(|var| promote(kernel, &[var], start, 1).map(drop));
        for result in results {
            match result {
                Ok(_) => has_acted = true,
                Err(refusal) => reason = refusal.to_string(),
            }
        }
    }
    forward_stores(kernel);
    interleave(kernel);
    if !machine.isa.has_mask_registers() {
        narrow_masked_writes(kernel);
    }
    remove_dead_values(kernel);
    if !kernel.loops_where(|each| each.is(Role::Register)).is_empty() {
        reason = "its tile has no constant size".into();
    }
    Ok(if has_acted {
        Remarks::new()
    } else {
        vec![format!("the result is not kept in registers: {reason}")]
    })
}

/// A short sum starts from C, which saves an addition for each cell, and the next tile hides its
/// latency. A long one starts from zero, and needs enough chains to keep the FMA units busy.
fn accumulation(kernel: &Kernel, var: Var, machine: &Machine) -> (Start, usize) {
    let depth = kernel.get(var);
    let updates: Vec<_> = depth.body.iter().filter_map(Stmt::written).collect();
    let repeats = updates.iter().filter(|access| **access == updates[0]).count() as i64;
    match Facts::around(kernel, var).max_trips(depth) {
        Some(trips) if trips.saturating_mul(repeats) <= MAX_SHORT_SUM => (Start::Memory, 1),
        _ => (Start::Identity, (machine.fma_latency * machine.fma_ports) as usize),
    }
}

/// The loops that sum, in groups of neighbours: an unrolled loop and the loops for its remainder.
fn runs(kernel: &Kernel) -> Vec<Vec<Var>> {
    // A sum whose order has to be kept is a store to one cell.
    let sums = |each: &Loop| {
        each.body.iter().any(|stmt| match stmt {
            Stmt::Store(cell, _) => kernel.is_adopted && !cell.uses(each.var),
            other => matches!(other, Stmt::Update(..)),
        })
    };
    let vars =
        kernel.loops_where(|each| is_innermost(each) && sums(each) && !each.is(Role::Register));
    let are_neighbours = |first: &Var, second: &Var| {
        let (first, second) = (kernel.place(*first), kernel.place(*second));
        first.steps == second.steps && first.position + 1 == second.position
    };
    vars.chunk_by(are_neighbours).map(<[Var]>::to_vec).collect()
}
