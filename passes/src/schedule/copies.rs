//! Takes `cache_read` to `-hopt-copy`, one read at a time.
//!
//! That pass packs all the reads of a buffer in one box. So while it runs, each read has a buffer of
//! its own: `A[i, k] * A[j, k]` gets two panels, as it would of two tensors.

use super::finish::Part;
use super::state::without_offsets;
use super::{Cache, Location, Nest};
use crate::Refusal;
use crate::ir::{Affine, BufferId, Kernel, Op, Stmt, visit_mut};
use crate::pass::Remarks;
use crate::pass::copy::{Copying, pack_reads};

struct Read<'a> {
    cache: &'a Cache,
    /// It stands for the tensor's buffer in this read alone.
    alias: BufferId,
    /// How many loops are outside the copy.
    level: usize,
}

pub fn pack(kernel: &mut Kernel, part: &Part<'_>) -> Result<Remarks, Refusal> {
    let (first_alias, mut reads, mut remarks) = (kernel.buffers.len(), Vec::new(), Remarks::new());
    let mut sources = Vec::new();
    for (id, nest) in &part.stages {
        let numbers = &part.state.stages[id.0].cached_reads;
        for (cache, number) in part.state.caches(*id).iter().zip(numbers) {
            if cache.location == Location::Nowhere {
                continue;
            }
            let depth = part.nests.depth_of(nest, cache);
            if part.nests.get(cache.tensor).is_some_and(|own| own.around.len() > depth) {
                let name = &part.state.dag[cache.tensor].name;
                remarks.push(format!("{name} is not packed: it is computed inside that loop"));
                continue;
            }
            let outside = nest.chain().take(depth).filter(|each| kernel.find(each.var).is_some());
            let level = outside.count();
            for at in part.state.distinct_reads(*id, cache.tensor, *number) {
                let index = part.nests.local_index(cache.tensor, nest.body.reads()[at].1);
                let source = part.buffer(cache.tensor);
                let mut words =
                    part.words.iter().filter(|(stage, it)| stage == id && it.source == source);
                let alias = match words
                    .find(|(_, it)| without_offsets(it.index()) == without_offsets(&index))
                {
                    Some((_, words)) => words.buffer,
                    None => {
                        sources.push(source);
                        separate(kernel, nest, source, &index)
                    }
                };
                reads.push(Read { cache, alias, level });
            }
        }
    }

    // A fused copy doubles the loops inside it, so it comes last.
    reads.sort_by_key(|read| (read.cache.is_fused, read.level));
    for Read { cache, alias, level } in reads {
        let copying =
            Copying { source: alias, layout: cache.layout.as_ref(), is_fused: cache.is_fused };
        pack_reads(kernel, &copying, |_| level)?;
    }
    rejoin(kernel, first_alias, &sources);
    Ok(remarks)
}

/// Gives the stage's loads at `index`, or a constant distance from it, a new name for `source`.
fn separate(kernel: &mut Kernel, nest: &Nest, source: BufferId, index: &[Affine]) -> BufferId {
    let (alias, wanted) = (BufferId(kernel.buffers.len()), without_offsets(index));
    kernel.buffers.push(kernel.buffer(source).clone());
    let outermost = nest.loops.iter().find(|level| kernel.find(level.var).is_some());
    let scope = outermost.or(nest.around.iter().rfind(|level| kernel.find(level.var).is_some()));
    let Some(scope) = scope else { return alias };
    visit_mut(&mut kernel.get_mut(scope.var).body, &mut |stmt| match stmt {
        Stmt::Let(_, Op::Load(access))
            if access.buffer == source && without_offsets(&access.index) == wanted =>
        {
            access.buffer = alias;
        }
        _ => {}
    });
    alias
}

/// Removes the aliases, which are the buffers from `first` on, one for each of `sources`.
fn rejoin(kernel: &mut Kernel, first: usize, sources: &[BufferId]) {
    kernel.buffers.drain(first..first + sources.len());
    visit_mut(&mut kernel.body, &mut |stmt| {
        for access in stmt.accesses_mut() {
            if let Some(past) = access.buffer.0.checked_sub(first) {
                access.buffer = sources
                    .get(past)
                    .copied()
                    .unwrap_or_else(|| BufferId(access.buffer.0 - sources.len()));
            }
        }
    });
}
