//! `-hopt-prefetch`: asks for C's tile and the next panels while the FMA units are busy.

use std::collections::BTreeSet;

use super::{Remarks, loops_around, loops_with};
use crate::Refusal;
use crate::analysis::{Effect, Facts, Footprint, Site, sites};
use crate::ir::{Access, Affine, Block, BufferId, Kernel, Locality, Role, Stmt, Var, count};
use crate::machine::{CACHE_LINE, Machine};

/// The most prefetches for one operand in one place.
const MAX_LINES: usize = 64;

pub fn run(kernel: &mut Kernel, _: &Machine) -> Result<Remarks, Refusal> {
    let prefetches =
        |kernel: &Kernel| count(&kernel.body, |stmt| matches!(stmt, Stmt::Prefetch(..)));
    if prefetches(kernel) > 0 {
        return Ok(vec!["nothing more is prefetched: the loops have prefetches already".into()]);
    }
    for depth in loops_with(kernel, Role::Depth) {
        let place = kernel.place(depth);
        let is_remainder = kernel.block(&place)[..place.position]
            .iter()
            .filter_map(Stmt::as_loop)
            .any(|each| each.is(Role::Depth));
        let tiles: Vec<Var> = loops_around(kernel, depth)
            .iter()
            .filter(|each| each.is(Role::Tile))
            .map(|each| each.var)
            .collect();
        if is_remainder || tiles.is_empty() {
            continue;
        }
        let facts = Facts::at(kernel, &place);
        let tile = sites(kernel, &kernel.block(&place)[place.position..], &facts);
        let before: Block = footprints(&tile, |site| matches!(site.effect, Effect::Update(_)))
            .flat_map(|(buffer, footprint)| lines(kernel, buffer, &footprint, true))
            .map(|line| Stmt::Prefetch(line, Locality::WriteL1))
            .collect();
        let step = sites(kernel, &kernel.get(depth).body, &facts.inside(kernel.get(depth)));
        let mut within = Block::new();
        for (buffer, footprint) in footprints(&step, |site| site.effect == Effect::Read) {
            let moves = |var: &Var| footprint.corner.iter().any(|index| index.uses(*var));
            let (var, distance, locality) = match tiles.iter().rposition(moves) {
                Some(level) if level + 1 < tiles.len() => (tiles[level], 1, Locality::ReadL2),
                _ => (depth, 3, Locality::ReadL1),
            };
            for mut line in lines(kernel, buffer, &footprint, false) {
                line.index
                    .iter_mut()
                    .for_each(|index| *index = index.with(var, Affine::from(var) + distance));
                within.push(Stmt::Prefetch(line, locality));
            }
        }
        kernel.get_mut(depth).body.splice(0..0, within);
        kernel.block_mut(&place).splice(place.position..place.position, before);
    }
    Ok(if prefetches(kernel) > 0 {
        Remarks::new()
    } else {
        vec!["nothing is prefetched: the loops are not tiled".into()]
    })
}

fn footprints<'a>(
    all: &'a [Site<'a>],
    wanted: impl Fn(&Site<'_>) -> bool + 'a,
) -> impl Iterator<Item = (BufferId, Footprint)> + 'a {
    let buffers: BTreeSet<BufferId> =
        all.iter().filter(|site| wanted(site)).map(Site::buffer).collect();
    buffers.into_iter().filter_map(move |buffer| {
        let own: Vec<Site<'_>> =
            all.iter().filter(|site| site.buffer() == buffer && wanted(site)).cloned().collect();
        Some((buffer, Footprint::of(&own)?))
    })
}

/// One cell in each cache line of a box. With `to_the_end`, the last cell of each row too, since
/// the row may start anywhere in a line.
fn lines(
    kernel: &Kernel,
    buffer: BufferId,
    footprint: &Footprint,
    to_the_end: bool,
) -> Vec<Access> {
    let per_line = CACHE_LINE / kernel.buffer(buffer).element.bytes();
    let last = footprint.extents.len() - 1;
    let mut cells = vec![Access::new(buffer, footprint.corner.clone())];
    for (axis, &extent) in footprint.extents.iter().enumerate() {
        let mut offsets: Vec<i64> = (0..extent)
            .step_by(if axis == last { per_line as usize } else { 1 })
            .take(MAX_LINES + 1)
            .collect();
        if axis == last && to_the_end && offsets.last() != Some(&(extent - 1)) {
            offsets.push(extent - 1);
        }
        let shifted = |cell: &Access, offset: i64| {
            let mut cell = cell.clone();
            cell.index[axis] = &cell.index[axis] + offset;
            cell
        };
        cells = cells
            .iter()
            .flat_map(|cell| offsets.iter().map(|offset| shifted(cell, *offset)))
            .collect();
        if cells.len() > MAX_LINES {
            return Vec::new();
        }
    }
    cells
}
