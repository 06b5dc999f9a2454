//! Writes the planner's plan for a contraction as the steps of a schedule.
//!
//! The loops are those that `-hopt` gives `hop.matmul`: the batch, the blocks of one side, of the
//! depth and of the other side, the tiles, the depth within a block, and the register tile. A block
//! or a tile takes the innermost axes of its group whole, and a part of the next.

use super::Sketch;
use super::row_blocks;
use super::rules::{fusable_reader, inline_all};
use super::sketch::Fused;
use crate::ceil_div;
use crate::ir::Packing;
use crate::machine::Machine;
use crate::plan::{self, Contraction, Plan};
use crate::product::{Axis, Request};
use crate::schedule::{Placement, State, Step};
use crate::te::{Function, Scan, TensorId};

/// An epilogue of up to this many instructions for a vector is unrolled, and so reads the tile's
/// registers. A longer one would only grow the code.
const MAX_UNROLLED_WORK: f64 = 8.0;
/// Only a tile of narrow integers has more.
const MAX_UNROLLED_CELLS: i64 = 512;

/// A place in the nest, from the outside in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Band {
    Batch,
    OuterBlock,
    DepthBlock,
    InnerBlock,
    OuterTile,
    InnerTile,
    Depth,
    Register,
}

/// One loop. A loop that would run once is left out.
#[derive(Clone, Copy)]
struct Part {
    axis: usize,
    band: Band,
    trips: i64,
}

/// Symbolic loops count at their bounds, whose product may pass any integer.
fn iterations<'a>(parts: impl Iterator<Item = &'a Part>) -> i64 {
    parts.map(|part| part.trips).fold(1, i64::saturating_mul)
}

/// The parts of a group of axes. `counts` are the iterations that each band but the outermost should
/// have in all, from the inside out.
fn cut(axes: &[usize], extents: &[i64], bands: &[Band], counts: &[i64]) -> Vec<Part> {
    let mut left = Vec::from_iter(axes.iter().map(|axis| extents[*axis]));
    let mut parts = Vec::new();
    for (band, mut count) in bands.iter().zip(counts.iter().copied().chain([i64::MAX])) {
        for (axis, left) in axes.iter().zip(&mut left).rev() {
            // The planner has made the blocks of a single axis even itself.
            let is_evened = axes.len() > 1 && *band != Band::Register;
            let trips = count.min(*left);
            let trips = if is_evened { ceil_div(*left, ceil_div(*left, trips)) } else { trips };
            count = if trips == *left { count / trips } else { 1 };
            *left = ceil_div(*left, trips);
            parts.extend((trips > 1).then_some(Part { axis: *axis, band: *band, trips }));
        }
    }
    parts.reverse();
    parts
}

/// Every loop of the plan, from the outside in. The one for the vectors is last in its band.
fn parts(contraction: &Contraction, plan: &Plan) -> Vec<Part> {
    let (tiles, inner, extents) = (plan.tiles, plan.resident as usize, &contraction.limits);
    let size = |axes: &[usize]| axes.iter().map(|axis| extents[*axis]).fold(1, i64::saturating_mul);
    let mut all = cut(&contraction.batch, extents, &[Band::Batch], &[]);
    let depth = if tiles.kc >= size(&contraction.depth) { i64::MAX } else { tiles.kc };
    all.extend(cut(&contraction.depth, extents, &[Band::Depth, Band::DepthBlock], &[depth]));
    for side in if plan.vectorize == Axis::I { [1, 0] } else { [0, 1] } {
        let axes = &contraction.sides[side];
        let (tile, block) = ([tiles.mr, tiles.nr][side], [tiles.mc, tiles.nc][side]);
        let bands = match side == inner {
            true => [Band::Register, Band::InnerTile, Band::InnerBlock],
            false => [Band::Register, Band::OuterTile, Band::OuterBlock],
        };
        let count = if block >= size(axes) { i64::MAX } else { ceil_div(block, tile) };
        all.extend(cut(axes, extents, &bands, &[tile, count]));
    }
    all.sort_by_key(|part| {
        (part.band, part.band == Band::Depth && part.axis == contraction.innermost)
    });
    all
}

/// A part, as the loop of a stage.
struct Named {
    part: Part,
    stage: String,
    name: String,
}

/// The steps that give a stage these loops, in this order.
fn arrange_loops(state: &State, id: TensorId, parts: &[Part], steps: &mut Vec<Step>) -> Vec<Named> {
    let (stage, axes) = (&state.dag[id].name, &state.compute(id).axes);
    let own = |axis: usize| parts.iter().filter(move |part| part.axis == axis);
    for (at, axis) in axes.iter().enumerate().filter(|(at, _)| own(*at).count() > 1) {
        let factors = own(at).skip(1).map(|part| part.trips).collect();
        steps.push(Step::Split { stage: stage.clone(), axis: axis.clone(), factors });
    }
    let named = |part: &Part| {
        let (axis, number) =
            (&axes[part.axis], own(part.axis).filter(|it| it.band < part.band).count());
        let name =
            if own(part.axis).count() > 1 { format!("{axis}.{number}") } else { axis.clone() };
        Named { part: *part, stage: stage.clone(), name }
    };
    let loops = Vec::from_iter(parts.iter().map(named));
    // The loops that run once go first, where they come between no others.
    let idle =
        (0..axes.len()).filter(|axis| own(*axis).count() == 0).map(|axis| axes[axis].clone());
    let order = Vec::from_iter(idle.chain(loops.iter().map(|each| each.name.clone())));
    if !order.iter().eq(axes) {
        steps.push(Step::Reorder { stage: stage.clone(), axes: order });
    }
    loops
}

impl Named {
    fn vectorize(&self) -> Step {
        Step::Vectorize { stage: self.stage.clone(), axis: self.name.clone() }
    }

    fn unroll(&self, factor: Option<i64>) -> Step {
        Step::Unroll { stage: self.stage.clone(), axis: self.name.clone(), factor }
    }
}

/// The outermost of the loops that leave the busiest thread the least to do, at the typical `shape`.
fn best_to_share<'a>(
    loops: &'a [Named],
    parts: &[Part],
    shape: &[i64],
    team: i64,
) -> Option<&'a Named> {
    let share = |Named { part, .. }: &Named| {
        let inside = parts.iter().filter(|other| other.axis == part.axis && other.band > part.band);
        let step = iterations(inside);
        let cells = shape[part.axis].min(step.saturating_mul(part.trips));
        (ceil_div(ceil_div(cells, step), team) * step).min(cells) as f64 / cells as f64
    };
    loops.iter().filter(|_| team > 1).min_by(|a, b| share(a).total_cmp(&share(b)))
}

/// Asks for all that decides how `general` lays out its constants.
fn keep_layouts(request: &mut Request, general: &Plan) {
    let (theirs, own) = (general.tiles, &mut request.tiles);
    if general.packing[0] == Packing::Once {
        (own.mr, own.mc) = (Some(theirs.mr), Some(theirs.mc));
    }
    if general.packing[1] == Packing::Once {
        (own.nr, own.nc) = (Some(theirs.nr), Some(theirs.nc));
    }
    if general.packing.contains(&Packing::Once) {
        own.kc = Some(theirs.kc);
        (request.resident, request.vectorize) = (Some(general.resident), Some(general.vectorize));
    }
}

/// A contraction, the reader that finishes its cells, and its plan.
pub struct Planned {
    pub stage: TensorId,
    pub contraction: Contraction,
    pub reader: Option<TensorId>,
    pub plan: Plan,
}

impl Planned {
    /// `general` is the plan of a variant whose packed constants this one has to read too.
    fn of(
        function: &Function,
        sketch: &Sketch,
        stage: TensorId,
        general: Option<&Plan>,
    ) -> Option<Planned> {
        let mut contraction = Contraction::of(function, &sketch.state.dag, stage)?;
        if let Some(general) = general {
            keep_layouts(&mut contraction.request, general);
        }
        let (reader, machine) = (fusable_reader(sketch, stage), &sketch.machine);
        contraction.product.nesting.has_epilogue = reader.is_some();
        let Contraction { product, request, .. } = &contraction;
        let alone = plan::try_plan(product, request, machine)?;
        let plan = plan::for_threads(alone, product, request, machine, sketch.threads);
        Some(Planned { stage, contraction, reader, plan })
    }

    /// Adds its steps to the sketch.
    fn arrange(&self, sketch: &mut Sketch) {
        let (state, stage, mut steps) = (&sketch.state, sketch.name(self.stage), Vec::new());
        let parts = parts(&self.contraction, &self.plan);
        // The reader takes the loops around the whole sum, and finishes what each iteration gives.
        let is_around = |part: &&Part| part.band != Band::DepthBlock && part.band < Band::Depth;
        let reader = self.reader.filter(|_| parts.first().is_some_and(|part| is_around(&part)));
        let hosted = reader.map_or(0, |_| parts.iter().take_while(is_around).count());
        let mut loops = Vec::new();
        if let Some(reader) = reader {
            loops = self.arrange_reader(state, reader, parts.split_at(hosted), &mut steps);
        }
        loops.extend(arrange_loops(state, self.stage, &parts[hosted..], &mut steps));
        if let Some(Named { stage: host, name, .. }) = loops[..hosted].last() {
            steps.push(Step::ComputeAt {
                stage: stage.clone(),
                host: host.clone(),
                axis: name.clone(),
            });
        }
        self.mark_tile(&loops[hosted..], &mut steps);
        let own = &self.contraction.product;
        let own = if self.plan.vectorize == Axis::I { &own.transposed() } else { own };
        let fit = plan::instruction(own, &sketch.machine);
        let depth = loops.iter().rfind(|each| each.part.band == Band::Depth);
        steps.extend(fit.zip(depth).map(|(fit, depth)| Step::Tensorize {
            stage: stage.clone(),
            axis: depth.name.clone(),
            routine: fit.instruction.name.into(),
        }));
        let outermost_copy = self.pack(state, &loops, &mut steps);
        steps.push(Step::PrefetchAll { stage: stage.clone() });
        let Contraction { product, request, .. } = &self.contraction;
        let batch = product.batch.flatten().unwrap_or(1);
        if hosted > 0 && parts[hosted].band == Band::DepthBlock {
            // Each thread needs its own block of sums, so only the loops outside that can be shared.
            let team = plan::team(product, request, &sketch.machine, sketch.threads, batch);
            let shared =
                best_to_share(&loops[..hosted], &parts, &state.dag[self.stage].shape, team);
            steps.extend(
                shared.map(|each| Step::Parallel {
                    stage: each.stage.clone(),
                    axis: each.name.clone(),
                }),
            );
        } else if sketch.threads > 1 {
            steps.push(Step::Parallel { stage, axis: String::new() });
        }

        // What it reads may be computed for one block at a time, but not after it is packed, nor
        // if it is read in words.
        let is_place = |each: &&Named| each.part.band <= outermost_copy && fit.is_none();
        let places =
            loops.iter().take_while(is_place).map(|each| format!("{} {}", each.stage, each.name));
        let places = Vec::from_iter(places);
        if let Some(reader) = reader {
            sketch.arranged.insert(reader, places.iter().take(hosted).cloned().collect());
        }
        sketch.arranged.insert(self.stage, places);
        sketch.pending.retain(|id| *id != self.stage && Some(*id) != reader);
        sketch.template.lines.extend(steps.iter().map(Step::to_string));
    }

    /// Returns the loops that it shares with the contraction.
    fn arrange_reader(
        &self,
        state: &State,
        reader: TensorId,
        (shared, rest): (&[Part], &[Part]),
        steps: &mut Vec<Step>,
    ) -> Vec<Named> {
        let cells = |axis: usize| {
            let trips = iterations(rest.iter().filter(|part| part.axis == axis));
            (trips > 1).then_some(Part { axis, band: Band::Register, trips })
        };
        let mut own = Vec::from_iter((0..state.dag[reader].shape.len()).filter_map(cells));
        let is_tile = rest.iter().all(|part| part.band >= Band::Depth);
        if is_tile {
            own = rest.iter().copied().filter(|part| part.band == Band::Register).collect();
        }
        let mut loops = arrange_loops(state, reader, &[shared, &own].concat(), steps);
        if let Some((vector, others)) = loops[shared.len()..].split_last() {
            let is_light = state.compute(reader).body.work() <= MAX_UNROLLED_WORK;
            if is_tile && is_light && iterations(own.iter()) <= MAX_UNROLLED_CELLS {
                steps.extend(others.iter().chain([vector]).map(|each| each.unroll(None)));
            }
            steps.push(vector.vectorize());
        }
        loops.truncate(shared.len());
        loops
    }

    fn mark_tile(&self, loops: &[Named], steps: &mut Vec<Step>) {
        let group = match self.plan.vectorize {
            Axis::K => &self.contraction.depth,
            side => &self.contraction.sides[side as usize],
        };
        let in_band = |band: Band| loops.iter().filter(move |each| each.part.band == band);
        let is_vector = |each: &Named| group.last() == Some(&each.part.axis);
        let tile = in_band(Band::Register);
        steps.extend(
            tile.map(|each| if is_vector(each) { each.vectorize() } else { each.unroll(None) }),
        );
        if let Some(depth) = in_band(Band::Depth).next_back() {
            steps.extend(is_vector(depth).then(|| depth.vectorize()));
            steps.extend((self.plan.tiles.ku > 1).then(|| depth.unroll(Some(self.plan.tiles.ku))));
        }
    }

    /// Returns the last band that is outside every copy.
    fn pack(&self, state: &State, loops: &[Named], steps: &mut Vec<Step>) -> Band {
        let mut outermost = Band::InnerBlock;
        for (side, packing) in self.plan.packing.into_iter().enumerate() {
            let is_inner = side == self.plan.resident as usize;
            let outside = match packing {
                Packing::Fused if !is_inner => Band::OuterTile,
                _ if is_inner => Band::InnerBlock,
                _ => Band::DepthBlock,
            };
            let last = loops.iter().rfind(|each| each.part.band <= outside);
            let placement = match packing {
                Packing::Never => continue,
                Packing::Once => Placement::Once,
                Packing::Block | Packing::Fused => {
                    outermost = outermost.min(outside);
                    let place = last.map(|each| (each.stage.clone(), each.name.clone()));
                    Placement::At { place, is_fused: packing == Packing::Fused }
                }
            };
            let tensor = state.name_of_read(self.stage, self.contraction.reads[side]);
            let stage = state.dag[self.stage].name.clone();
            steps.push(Step::CacheRead { stage, tensor, placement, layout: None });
        }
        for place in &self.contraction.companions {
            let (stage, tensor) =
                (state.dag[self.stage].name.clone(), state.name_of_read(self.stage, *place));
            steps.push(Step::CacheRead { stage, tensor, placement: Placement::Once, layout: None });
        }
        outermost
    }
}

/// A sketch in which all that is worth inlining is inlined, and each contraction has its plan. Those
/// are listed from the last to the first. `general` is that list for the variant that takes any call.
pub fn start(
    function: &Function,
    machine: &Machine,
    threads: i64,
    general: &[Planned],
) -> (Sketch, Vec<Planned>) {
    let (mut sketch, mut all) = (Sketch::new(function.typical(), machine, threads), Vec::new());
    inline_all(&mut sketch);
    for stage in sketch.pending.clone().into_iter().rev() {
        if let Some((fused, chain)) = row_blocks::fuse(&sketch, stage, false)
            && chain.pays(&fused.state.dag)
        {
            sketch = fused;
            sketch
                .fused
                .push(Fused { products: [chain.first, chain.second], rows: chain.row_axis() });
        }
    }
    for stage in sketch.pending.clone().into_iter().rev() {
        let general = general.iter().find(|planned| planned.stage == stage).map(|it| &it.plan);
        if Scan::of(&sketch.state.dag, stage).is_some() {
            // Lowering gives it loops of its own.
            sketch.arranged.insert(stage, Vec::new());
            sketch.pending.retain(|id| *id != stage);
        } else if let Some(planned) = Planned::of(function, &sketch, stage, general) {
            planned.arrange(&mut sketch);
            all.push(planned);
        }
    }
    (sketch, all)
}
