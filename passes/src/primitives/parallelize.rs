//! Shares a loop's iterations among threads.

use super::{check_order, check_plain, single_lower_bound};
use crate::Refusal;
use crate::analysis::{Facts, Reordering, is_scratch, sites};
use crate::ir::{Affine, BufferId, Kernel, Loop, Marks, Stmt, Storage, Var};
use crate::ir::{substitute, visit_mut};

/// Puts a parallel loop of `threads` iterations around the loop over `var`, and returns it.
///
/// Each thread gets one run of consecutive iterations or, where the trip count is not constant,
/// every `threads`-th. A local buffer that each iteration fills before it reads is replicated.
pub fn parallelize(kernel: &mut Kernel, var: Var, threads: i64) -> Result<Var, Refusal> {
    let mut target = kernel.get(var).clone();
    check_plain(&target)?;
    let (lower, spans) = (single_lower_bound(&target)?, target.spans());
    let private = scratch_buffers(kernel, var);
    check_order(kernel, var, Reordering::Concurrent { private: &private })?;
    let thread = kernel.fresh_var();
    let iteration = match target.constant_trips() {
        Some(trips) => {
            let start = |thread: Affine| (thread * trips).floor_div(threads);
            target.upper = vec![start(Affine::from(thread) + 1) - start(thread.into())];
            lower + start(thread.into()) + var
        }
        None => {
            target.upper = spans.iter().map(|span| (span - thread).ceil_div(threads)).collect();
            lower + var * threads + thread
        }
    };
    target.lower = vec![Affine::default()];
    substitute(&mut target.body, &|other| (other == var).then(|| iteration.clone()));

    let marks = Marks { parallel: true, ..Marks::default() };
    kernel.replace(
        var,
        vec![Stmt::For(Loop::new(thread, vec![threads.into()], marks, vec![Stmt::For(target)]))],
    );
    private.into_iter().for_each(|buffer| privatize(kernel, buffer, thread));
    Ok(thread)
}

/// The local buffers that are used only inside the loop, and that each iteration fills for itself.
fn scratch_buffers(kernel: &Kernel, var: Var) -> Vec<BufferId> {
    let all = sites(kernel, &kernel.body, &Facts::of(kernel));
    let is_private = |id: &BufferId| {
        let own = Vec::from_iter(all.iter().filter(|site| site.buffer() == *id).cloned());
        kernel.buffer(*id).storage == Storage::Local && is_scratch(kernel, &own, var)
    };
    (0..kernel.buffers.len()).map(BufferId).filter(is_private).collect()
}

/// Gives each iteration of the parallel loop over `thread` its own copy of a local buffer.
pub(super) fn privatize(kernel: &mut Kernel, buffer: BufferId, thread: Var) {
    let threads = kernel.get(thread).constant_trips().expect("a team has a constant size");
    kernel.buffers[buffer.0].shape.insert(0, threads.into());
    visit_mut(&mut kernel.get_mut(thread).body, &mut |stmt| {
        for access in stmt.accesses_mut().into_iter().filter(|access| access.buffer == buffer) {
            access.index.insert(0, thread.into());
            access.lanes.iter_mut().for_each(|lanes| lanes.axis += 1);
        }
    });
}
