//! The prefetches that a schedule places itself.

use super::MAX_LINES;
use crate::analysis::Footprint;
use crate::ir::{Access, BufferId, Kernel, Locality, Stmt, Var};
use crate::machine::CACHE_LINE;
use crate::pass::copy::sites_of;

/// Asks for the first lines of what the loop reads of `source`, `distance` iterations later.
pub fn at_distance(kernel: &mut Kernel, source: BufferId, var: Var, distance: i64) {
    let mut reads = sites_of(kernel, source);
    reads.retain(|site| site.binds(var));
    for site in &mut reads {
        site.loops.drain(..=site.loops.iter().position(|each| each.var == var).unwrap_or(0));
    }
    let Some(mut footprint) =
        Footprint::of(&reads).filter(|footprint| !footprint.extents.is_empty())
    else {
        return;
    };
    footprint.advance(var, distance);
    let (per_line, last) =
        (CACHE_LINE / kernel.buffer(source).element.bytes(), footprint.extents.len() - 1);
    footprint.extents[last] = crate::ceil_div(footprint.extents[last], per_line);
    let line = |mut number: i64| {
        let mut index = footprint.corner.clone();
        for axis in (0..=last).rev() {
            index[axis] = &index[axis]
                + number % footprint.extents[axis] * if axis == last { per_line } else { 1 };
            number /= footprint.extents[axis];
        }
        Stmt::Prefetch(Access::new(source, index), Locality::ReadL2)
    };
    let lines = footprint.extents.iter().copied().fold(1, i64::saturating_mul).min(MAX_LINES);
    kernel.get_mut(var).body.splice(0..0, (0..lines).map(line));
}
