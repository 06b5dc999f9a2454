//! `-hopt-copy`: packs each operand's block into a buffer that the micro-kernel reads in order.
//!
//! Rows that lie far apart compete for a few cache sets and TLB entries; the packed block is
//! contiguous and aligned. The copy pays only if the block is used again, so a nest without tiles
//! is left alone.

use super::{Remarks, copy_loops, has_vectors};
use crate::Refusal;
use crate::analysis::{Effect, Facts, Layout, Site, sites};
use crate::ir::{BufferId, Kernel, Packing, Role, Storage, Var};
use crate::machine::Machine;
use crate::primitives::{Fill, Staging, pack};

/// The largest buffer that is allocated for one block.
pub(crate) const MAX_PACKED_BYTES: i64 = 256 << 20;

pub fn run(kernel: &mut Kernel, machine: &Machine) -> Result<Remarks, Refusal> {
    let mut remarks = Remarks::new();
    let is_vectorized = has_vectors(&kernel.body);
    for source in (0..kernel.buffers.len()).map(BufferId) {
        let buffer = kernel.buffer(source).clone();
        let own = sites_of(kernel, source);
        if buffer.storage != Storage::Argument
            || buffer.packing == Packing::Once
            || kernel.is_adopted && (buffer.shape.is_empty() || own.is_empty())
            || own.iter().any(|site| site.effect != Effect::Read)
        {
            continue;
        }
        match pack_operand(kernel, source, buffer.packing) {
            Ok(copies) if is_vectorized => copies
                .into_iter()
                .for_each(|copy| copy_loops::vectorize_nest(kernel, copy, machine)),
            Ok(_) => {}
            Err(refusal) => remarks.push(format!("{} is not packed: {refusal}", buffer.name)),
        }
    }
    Ok(remarks)
}

pub(crate) fn sites_of(kernel: &Kernel, buffer: BufferId) -> Vec<Site<'_>> {
    let mut all = sites(kernel, &kernel.body, &Facts::of(kernel));
    all.retain(|site| site.buffer() == buffer);
    all
}

/// How many of the loops around `site` stay outside its block: all up to the innermost block loop
/// that moves it.
pub(super) fn block_level(site: &Site<'_>) -> usize {
    let moves =
        site.loops.iter().rposition(|each| each.is(Role::Block) && site.access.uses(each.var));
    moves.map_or(0, |level| level + 1)
}

/// Returns the copy nests.
fn pack_operand(
    kernel: &mut Kernel,
    source: BufferId,
    packing: Packing,
) -> Result<Vec<Var>, Refusal> {
    if packing == Packing::Never {
        return Err(Refusal::unsupported("its attributes say so"));
    }
    for site in sites_of(kernel, source) {
        if site.loops.iter().any(|each| each.is(Role::Copy)) {
            return Err(Refusal::unsupported("it is packed already"));
        }
        if !site.loops.iter().any(|each| each.is(Role::Tile) || each.is(Role::Block)) {
            return Err(Refusal::unsupported("the loops are not tiled"));
        }
    }
    let copying = Copying { source, layout: None, is_fused: packing == Packing::Fused };
    if kernel.is_adopted {
        return pack_where_reused(kernel, &copying);
    }
    let copies = pack_reads(kernel, &copying, block_level)?;
    copies.ok_or_else(|| Refusal::unsupported("no loop reads it"))
}

/// A user's loops need not have a block for each operand. Where a block has no constant size, a
/// smaller piece is packed, as long as some loop around the tiles reads that again.
fn pack_where_reused(kernel: &mut Kernel, copying: &Copying<'_>) -> Result<Vec<Var>, Refusal> {
    let mut reason = Refusal::unsupported("no other tile reads the same cells");
    for deeper in 0.. {
        let level = |site: &Site<'_>| block_level(site) + deeper;
        let is_reused = |site: &Site<'_>| {
            site.loops.iter().skip(level(site)).any(|each| {
                (each.is(Role::Tile) || each.is(Role::Block))
                    && each.constant_trips() != Some(1)
                    && !site.access.uses(each.var)
            })
        };
        if !sites_of(kernel, copying.source).iter().any(is_reused) {
            break;
        }
        match pack_reads(kernel, copying, level) {
            Ok(copies) => return Ok(copies.unwrap_or_default()),
            Err(refusal) => reason = refusal,
        }
    }
    Err(reason)
}

/// One buffer's copy.
pub struct Copying<'a> {
    pub source: BufferId,
    /// `None` for the one that its loops read front to back.
    pub layout: Option<&'a Layout>,
    /// Whether the first pass over the data stores what it loads, where that can be done.
    pub is_fused: bool,
}

/// Packs what is read of a buffer inside the first `level` loops around each read. Returns the copy
/// nests, or `None` if no loop is left inside, so that a copy would gain nothing.
pub fn pack_reads(
    kernel: &mut Kernel,
    copying: &Copying<'_>,
    level: impl Fn(&Site<'_>) -> usize,
) -> Result<Option<Vec<Var>>, Refusal> {
    let Copying { source, layout, is_fused } = *copying;
    let mut places: Vec<(Var, Layout)> = Vec::new();
    for mut site in sites_of(kernel, source) {
        let mut level = level(&site).min(site.loops.len());
        if is_fused {
            let is_reuse = |at: &usize| {
                let each = site.loops[*at];
                each.is(Role::Tile)
                    && each.constant_trips() != Some(1)
                    && !site.access.uses(each.var)
            };
            level = (level..site.loops.len()).find(is_reuse).unwrap_or(level);
        }
        site.loops.drain(..level);
        let is_covered = places.iter().any(|(around, _)| site.binds(*around));
        if let Some(around) = site.loops.first().filter(|_| !is_covered) {
            let layout = layout.cloned().unwrap_or_else(|| Layout::read_in_order_by(&site));
            places.push((around.var, layout));
        }
    }
    if places.is_empty() {
        return Ok(None);
    }

    let (mut trial, mut copies) = (kernel.clone(), Vec::new());
    for (around, layout) in places {
        if trial.find(around).is_none() {
            continue;
        }
        let traversal = source_order(&layout, trial.buffer(source).shape.len());
        let staging = |fill| Staging { source, layout: &layout, fill, max_bytes: MAX_PACKED_BYTES };
        if !is_fused || pack(&mut trial, around, &staging(Fill::FirstIteration)).is_err() {
            copies.extend(pack(&mut trial, around, &staging(Fill::Before(&traversal)))?.copies);
        }
    }
    *kernel = trial;
    Ok(Some(copies))
}

/// The order in which to copy. Where the packed rows are pieces of the source's rows, that is the
/// source's own order, which the hardware prefetches. A transposition goes panel by panel.
pub(super) fn source_order(layout: &Layout, rank: usize) -> Layout {
    let mut digits = layout.0.clone();
    if digits.last().is_some_and(|digit| digit.axis + 1 == rank) {
        digits.sort_by_key(|digit| digit.axis);
    }
    Layout(digits)
}
