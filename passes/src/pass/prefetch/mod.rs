//! `-hopt-prefetch`: asks for C's tile and for the operands' next panels while the FMA units are
//! busy.
//!
//! A burst of requests would stall the loads behind it. So each panel or block is fetched a line
//! or two at a time, spread over the register tiles that work on the one before it.

mod given;
mod sweep;

use std::cell::RefCell;
use std::collections::HashMap;

use super::search::{loops_around, loops_with};
use crate::analysis::{Effect, Facts, Footprint, Site, sites};
use crate::ir::{
    Access, Affine, Block, Buffer, BufferId, Kernel, Locality, Loop, Packing, Param, Role, Stmt,
    Storage, Var, count, loops,
};
use crate::machine::{CACHE_LINE, Machine, Vectors};
use crate::plan::prices::MAX_ROWS_IN_TURN;
use crate::refusal::Remarks;
use crate::{Refusal, ceil_div};
use sweep::{Share, Sweep};

pub use given::at_distance;

/// The most prefetches for one operand in one place.
const MAX_LINES: i64 = 48;

/// How many vector FMAs pass while a line comes from memory, and from L2.
const MEMORY_LATENCY: i64 = 800;
const L2_LATENCY: i64 = 128;

/// With fewer rows than this, a product waits for its weights whatever is prefetched.
const SHORT_CALL_ROWS: i64 = 12;

pub fn run(kernel: &mut Kernel, machine: &Machine) -> Result<Remarks, Refusal> {
    let prefetches =
        |kernel: &Kernel| count(&kernel.body, |stmt| matches!(stmt, Stmt::Prefetch(..)));
    if prefetches(kernel) > 0 {
        return Ok(vec!["nothing more is prefetched: the loops have prefetches already".into()]);
    }
    let mut used =
        Vec::from_iter(sites(kernel, &kernel.body, &Facts::of(kernel)).iter().map(Site::buffer));
    used.sort_unstable();
    used.dedup();
    let arguments = used
        .iter()
        .map(|id| kernel.buffer(*id))
        .filter(|buffer| buffer.storage == Storage::Argument);
    let bytes =
        arguments.map(|buffer| buffer.bytes().unwrap_or(i64::MAX)).fold(0, i64::saturating_add);
    if bytes <= machine.caches[1].bytes {
        return Ok(vec!["nothing is prefetched: the operands fit in L2".into()]);
    }
    // Prefetches are planned around the innermost loop of each sum.
    let holds_another = |each: &Loop| loops(&each.body).iter().any(|inner| inner.is(Role::Depth));
    for var in kernel.loops_where(|each| each.is(Role::Depth) && holds_another(each)) {
        kernel.get_mut(var).marks.role = Some(Role::Block);
    }
    let (all, footprints) =
        (sites(kernel, &kernel.body, &Facts::of(kernel)), Footprints::default());
    let tiles = loops_with(kernel, Role::Depth)
        .into_iter()
        .filter_map(|depth| Tile::at(kernel, machine, &all, &footprints, depth));
    let additions: Vec<(Var, Block, Vec<Block>)> =
        tiles.map(|tile| (tile.depth.var, tile.output(), tile.inputs())).collect();
    for (depth, before, within) in additions {
        within.into_iter().for_each(|each| spread(each, &mut kernel.get_mut(depth).body));
        let place = kernel.place(depth);
        kernel.block_mut(&place).splice(place.position..place.position, before);
    }
    Ok(Vec::from_iter(
        (prefetches(kernel) == 0).then(|| "nothing is prefetched: the loops are not tiled".into()),
    ))
}

/// Puts the prefetches at even distances. Together they could outnumber the misses that L1 tracks.
fn spread(prefetches: Block, body: &mut Block) {
    let (count, length) = (prefetches.len(), body.len());
    for (at, prefetch) in prefetches.into_iter().enumerate().rev() {
        body.insert(at * length / count, prefetch);
    }
}

/// A loop that runs more than once, and the most times that it does. `None` has no bound.
#[derive(Clone, Copy)]
struct Level<'a> {
    of: &'a Loop,
    trips: Option<i64>,
}

/// What each loop's iteration touches of each buffer. The versions of a tile share these.
type Footprints = RefCell<HashMap<(Var, BufferId), Option<Footprint>>>;

/// One version of the register tile.
struct Tile<'a> {
    kernel: &'a Kernel,
    machine: &'a Machine,
    all: &'a [Site<'a>],
    footprints: &'a Footprints,
    /// From the outside in.
    levels: Vec<Level<'a>>,
    depth: &'a Loop,
    steps: i64,
    /// The multiplications in one step of the depth loop.
    work: i64,
}

impl<'a> Tile<'a> {
    fn at(
        kernel: &'a Kernel,
        machine: &'a Machine,
        all: &'a [Site<'a>],
        footprints: &'a Footprints,
        var: Var,
    ) -> Option<Tile<'a>> {
        let (place, depth) = (kernel.place(var), kernel.get(var));
        let mut earlier = kernel.block(&place)[..place.position].iter().filter_map(Stmt::as_loop);
        let around = loops_around(kernel, var);
        if earlier.any(|each| each.is(Role::Depth))
            || !around.iter().any(|each| each.is(Role::Tile))
        {
            return None;
        }
        let trips = |each: &Loop| Facts::around(kernel, each.var).max_trips(each);
        let levels = around.into_iter().map(|of| Level { of, trips: trips(of) });
        let levels =
            levels.filter(|level| level.trips != Some(1) && !level.of.marks.parallel).collect();
        let work = products(kernel, &depth.body)?.max(1);
        Some(Tile {
            kernel,
            machine,
            all,
            footprints,
            levels,
            depth,
            steps: trips(depth)?.max(1),
            work,
        })
    }

    /// The multiplications in one iteration of level number `at`.
    fn work_within(&self, at: usize) -> i64 {
        let trips = self.levels[at + 1..].iter().map(|level| level.trips.unwrap_or(1));
        trips.fold(self.work.saturating_mul(self.steps), i64::saturating_mul)
    }

    /// What one iteration of `level` touches of `buffer`.
    fn footprint(&self, level: &Loop, buffer: BufferId) -> Option<Footprint> {
        let within = |site: &Site<'a>| {
            let at = site.loops.iter().position(|each| each.var == level.var)?;
            Some(Site { loops: site.loops[at + 1..].to_vec(), ..site.clone() })
        };
        let own = self.all.iter().filter(|site| site.buffer() == buffer);
        let compute = || Footprint::of(&own.filter_map(within).collect::<Vec<_>>());
        self.footprints.borrow_mut().entry((level.var, buffer)).or_insert_with(compute).clone()
    }

    fn bytes(&self, buffer: BufferId, footprint: &Footprint) -> i64 {
        footprint
            .extents
            .iter()
            .copied()
            .fold(self.kernel.buffer(buffer).element.bytes(), i64::saturating_mul)
    }

    fn per_line(&self, buffer: BufferId) -> i64 {
        CACHE_LINE / self.kernel.buffer(buffer).element.bytes()
    }

    /// The tile of C or, if the depth loop ends before that would arrive, a later one.
    fn output(&self) -> Block {
        let place = self.kernel.place(self.depth.var);
        let mut written = sites(
            self.kernel,
            &self.kernel.block(&place)[place.position..],
            &Facts::at(self.kernel, &place),
        );
        written.retain(|site| {
            site.effect != Effect::Read
                && self.kernel.buffer(site.buffer()).storage == Storage::Argument
        });
        let Some(buffer) = written.first().map(Site::buffer) else { return Block::new() };
        written.retain(|site| site.buffer() == buffer);
        let is_cached = self
            .kernel
            .buffer(buffer)
            .bytes()
            .is_some_and(|bytes| bytes <= self.machine.caches[1].bytes / 2);
        let Some(mut footprint) = Footprint::of(&written).filter(|_| !is_cached) else {
            return Block::new();
        };
        if let Some(innermost) = self.levels.last() {
            let ahead = MEMORY_LATENCY / self.work.saturating_mul(self.steps);
            footprint.advance(innermost.of.var, ahead);
        }
        let (rows, columns) = footprint.matrix();
        let mut offsets: Vec<i64> = (0..columns)
            .step_by(self.per_line(buffer) as usize)
            .take(MAX_LINES as usize + 1)
            .collect();
        // A row may start anywhere in a line. The next tile along it asks for that one itself.
        let mut next = footprint.clone();
        self.levels.last().into_iter().for_each(|innermost| next.advance(innermost.of.var, 1));
        if next.corner.last() == footprint.corner.last() {
            offsets.push(columns - 1);
        } else {
            offsets.iter_mut().for_each(|offset| *offset = columns - 1 - *offset);
        }
        offsets.dedup();
        if rows.saturating_mul(offsets.len() as i64) > MAX_LINES
            || !self.kernel.buffer(buffer).unit_stride
        {
            return Block::new();
        }
        let cells = (0..rows).flat_map(|row| offsets.iter().map(move |column| (row, *column)));
        cells
            .map(|(row, column)| {
                Stmt::Prefetch(
                    cell(buffer, &footprint, row.into(), column.into()),
                    Locality::WriteL1,
                )
            })
            .collect()
    }

    /// The prefetches of each stream, for one step of the depth loop.
    fn inputs(&self) -> Vec<Block> {
        let mut added = Vec::new();
        for buffer in (0..self.kernel.buffers.len()).map(BufferId) {
            let declared = self.kernel.buffer(buffer);
            let own = || self.all.iter().filter(|site| site.buffer() == buffer);
            let is_output = declared.storage == Storage::Argument
                && own().any(|site| site.effect != Effect::Read);
            if is_output || !declared.unit_stride {
                continue;
            }
            let read_here =
                own().find(|site| site.effect == Effect::Read && site.binds(self.depth.var));
            let is_cached = |share: i64| {
                declared
                    .bytes()
                    .is_some_and(|bytes| bytes <= self.machine.caches[1].bytes * share / 4)
            };
            if declared.storage == Storage::Argument && !is_cached(1) || !is_cached(3) {
                let site = read_here
                    .or_else(|| own().next().filter(|_| declared.storage == Storage::Argument));
                added.extend(site.and_then(|site| self.next_panel(site)));
            }
            added.extend(read_here.and_then(|site| self.next_steps(site)));
        }
        added
    }

    /// For a packed block or panel that streams from L2, the lines that the depth loop reads shortly. Only
    /// where each vector is a whole line does the stream outrun L1's own prefetcher.
    fn next_steps(&self, site: &Site<'a>) -> Option<Block> {
        let (buffer, declared) = (site.buffer(), self.kernel.buffer(site.buffer()));
        let (innermost, l1) = (self.levels.last()?.of, self.machine.caches[0].bytes);
        let streams = match site.access.uses(innermost.var) {
            true => declared.bytes()? > l1,
            false => self.bytes(buffer, &self.footprint(innermost, buffer)?) > l1,
        };
        let mut footprint = self.footprint(self.depth, buffer).filter(|_| {
            streams
                && declared.storage == Storage::Local
                && (self.machine.isa.vectors == Vectors::Avx512)
        })?;
        footprint.advance(self.depth.var, L2_LATENCY / self.work + 1);
        let offsets = (0..footprint.extents.iter().product())
            .step_by(self.per_line(buffer) as usize)
            .take(MAX_LINES as usize);
        Some(
            offsets
                .map(|offset: i64| {
                    Stmt::Prefetch(
                        cell(buffer, &footprint, 0.into(), offset.into()),
                        Locality::ReadL1,
                    )
                })
                .collect(),
        )
    }

    /// The level at which the operand of `site` has to come from further away than L2, and what one
    /// iteration of it touches.
    fn arrival(&self, site: &Site<'a>) -> Option<(usize, Footprint)> {
        let moves = |at: &usize| site.access.uses(self.levels[*at].of.var);
        let touched = |at: usize| Some((at, self.footprint(self.levels[at].of, site.buffer())?));
        let innermost = (0..self.levels.len()).rfind(moves)?;
        // A loop that a size ends may well run once, and then a constant has no time to come as a block.
        let is_constant = self.kernel.buffer(site.buffer()).packing == Packing::Once;
        let repeats = |at: &usize| !(moves(at) || is_constant && self.varies(&self.levels[*at]));
        let reuse = (0..innermost).rfind(repeats);
        let block = reuse.and_then(|reuse| (0..reuse).rfind(moves)).and_then(touched);
        let stays = |(_, block): &(usize, Footprint)| {
            self.bytes(site.buffer(), block) <= self.machine.caches[1].bytes * 3 / 4
        };
        block.filter(stays).or_else(|| touched(innermost))
    }

    /// Moves a footprint to a later iteration of a level. Past the last, a short loop starts over in
    /// the next iteration of the one around it.
    fn advance(&self, footprint: &mut Footprint, at: usize, steps: i64) {
        let var = self.levels[at].of.var;
        let trips = self.levels[at].of.constant_trips().filter(|trips| *trips <= 32 * steps);
        let (Some(trips), Some(outer)) = (trips, at.checked_sub(1)) else {
            return footprint.advance(var, steps);
        };
        let (later, outer) = (Affine::from(var) + steps, self.levels[outer].of.var);
        let moved = |other: Var| match other {
            _ if other == var => Some(later.modulo(trips)),
            _ if other == outer => Some(later.floor_div(trips) + outer),
            _ => None,
        };
        footprint.corner.iter_mut().for_each(|index| *index = index.substitute(&moved));
    }

    /// Whether each call decides how often the level's loop runs.
    fn varies(&self, level: &Level<'_>) -> bool {
        let is_size = |var: Var| self.kernel.params.contains(&Param::Index(var));
        level.of.upper.iter().any(|upper| upper.mentions(&is_size))
    }

    /// Where each call decides how many tiles work on a constant's panel: how many a short call has.
    /// Those fetch all of the next panel, since a constant comes from memory.
    fn tiles_of_short_call(&self, buffer: BufferId, at: usize, panel: &Footprint) -> Option<i64> {
        let declared = self.kernel.buffer(buffer);
        let vectors = panel.extents.iter().product::<i64>() / self.machine.lanes(declared.element);
        (declared.packing == Packing::Once
            && self.levels[at + 1..].iter().any(|it| self.varies(it)))
        .then(|| ceil_div(SHORT_CALL_ROWS * vectors.max(1), self.work.saturating_mul(self.steps)))
    }

    fn next_panel(&self, site: &Site<'a>) -> Option<Block> {
        let (buffer, (at, mut footprint)) = (site.buffer(), self.arrival(site)?);
        let (mut tiles, mut position) = (1_i64, Affine::default());
        for level in &self.levels[at + 1..] {
            let trips = level.trips.filter(|trips| tiles.saturating_mul(*trips) < 1 << 20)?;
            (tiles, position) = (tiles * trips, position * trips + level.of.var);
        }
        if let Some(few) =
            self.tiles_of_short_call(buffer, at, &footprint).filter(|few| *few < tiles)
        {
            (tiles, position) = (few, position.modulo(few));
        }
        let (mut rows, mut columns) = footprint.matrix();
        let goes_on = footprint.corner.last()?.uses(self.levels[at].of.var);
        let is_whole_rows = self
            .kernel
            .buffer(buffer)
            .shape
            .last()?
            .as_constant()
            .is_some_and(|length| length <= columns);
        // It would not stay in L2, or is used so often that waiting for it once costs nothing.
        let bytes = self.bytes(buffer, &footprint);
        let is_futile = bytes > self.machine.caches[1].bytes
            || self.work_within(at) / (bytes / CACHE_LINE + 1) > 2 * MEMORY_LATENCY;
        if is_futile || goes_on && rows <= MAX_ROWS_IN_TURN {
            return None;
        }
        self.advance(&mut footprint, at, MEMORY_LATENCY / self.work_within(at) + 1);
        let mut first_row = (position.clone() * rows).floor_div(tiles);
        // A packed panel is one long row, of which each tile takes a piece.
        if is_packed(self.kernel.buffer(buffer)) || rows == 1 {
            (rows, columns) = (1, ceil_div(footprint.extents.iter().product(), tiles));
            let last = footprint.corner.last_mut()?;
            (*last, first_row) = (&*last + position * columns, Affine::default());
        }
        let (per_line, step) = (self.per_line(buffer), self.depth.var);
        // One more line, since a row may start anywhere in one.
        let reach = if columns >= 4 * per_line { columns + per_line - 1 } else { columns };

        let share = Share { rows: ceil_div(rows, tiles), columns, reach, per_line };
        let Sweep { rows, lines, down, right: column } = share.sweep(step, self.steps);
        let row = first_row + down;
        let offsets =
            (0..rows).flat_map(|down| (0..lines).map(move |line| (down, line * per_line)));

        let prefetch = |(down, right)| {
            Stmt::Prefetch(cell(buffer, &footprint, &row + down, &column + right), Locality::ReadL2)
        };
        // The hardware finds whole rows too, only later. That is better than taking a lean loop's loads.
        let most = if is_whole_rows { self.work / 4 } else { MAX_LINES };
        (rows * lines <= most).then(|| offsets.map(prefetch).collect())
    }
}

/// The most multiplications in one run of `block`.
fn products(kernel: &Kernel, block: &Block) -> Option<i64> {
    block.iter().try_fold(0_i64, |sum, stmt| {
        let own = match stmt {
            Stmt::For(inner) => Facts::around(kernel, inner.var)
                .max_trips(inner)?
                .saturating_mul(products(kernel, &inner.body)?),
            Stmt::If(branch) => {
                products(kernel, &branch.then)?.max(products(kernel, &branch.otherwise)?)
            }
            other => other.is_product().into(),
        };
        Some(sum.saturating_add(own))
    })
}

fn is_packed(buffer: &Buffer) -> bool {
    buffer.storage == Storage::Local || buffer.packing == Packing::Once
}

/// The cell that lies `down` and `right` of the footprint's corner, in the last two axes.
fn cell(buffer: BufferId, footprint: &Footprint, down: Affine, right: Affine) -> Access {
    let mut index = footprint.corner.clone();
    index.iter_mut().rev().zip([right, down]).for_each(|(index, offset)| *index = &*index + offset);
    Access::new(buffer, index)
}
