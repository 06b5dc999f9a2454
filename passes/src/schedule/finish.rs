//! Takes the scalar loops of a schedule through the primitives, each of which has ISL check it.

use super::emit::Emitted;
use super::{Cache, Level, Location, Lowered, Nest, Nests, State, Target, micro_kernel};
use crate::Refusal;
use crate::analysis::{Facts, Footprint, Layout, Site, sites};
use crate::ir::{Access, Affine, BufferId, Kernel, Locality, Packing, Role, Stmt, Var, visit_mut};
use crate::machine::{CACHE_LINE, Machine};
use crate::pass::copy::{MAX_PACKED_BYTES, sites_of, source_order};
use crate::pass::unroll::{attempt, unroll_tiles};
use crate::pass::{self, Remarks, copy_loops, loops_around};
use crate::primitives::{
    self, Copies, Fill, Region, Staging, Tail, simplify, trip_counts, version_by_trips,
};
use crate::te::{Compute, Dag, Tensor, interval};

/// The most lines that one iteration prefetches of one tensor.
const MAX_PREFETCHES: i64 = 64;
/// The most pieces that the conditions of one kernel cut its vector loops into.
const MAX_CUTS: usize = 512;

pub fn run(
    emitted: Emitted,
    state: &State,
    nests: &Nests,
    target: &Target<'_>,
) -> Result<Lowered, Refusal> {
    let Emitted { mut kernel, buffers } = emitted;
    let (machine, mut packed) = (&target.machine, Vec::new());
    check_regions(&kernel, state, &buffers)?;
    let stages = || state.order.iter().filter_map(|id| Some((*id, nests.get(*id)?)));
    let mut caches: Vec<(&Nest, &Cache)> = stages()
        .flat_map(|(id, nest)| state.caches(id).iter().map(move |cache| (nest, cache)))
        .collect();
    // A fused copy doubles the loops inside it, so it comes last.
    caches.sort_by_key(|(nest, cache)| {
        (cache.location != Location::Nowhere, cache.is_fused, nests.depth_of(nest, cache))
    });
    for (nest, cache) in caches {
        let source = buffers[cache.tensor.0].expect("it is read");
        if cache.location == Location::Nowhere {
            packed.extend(
                pack_once(&mut kernel, source, nest, cache, nests)
                    .map(|layout| (cache.tensor, layout)),
            );
        } else {
            pack(&mut kernel, source, nest, cache, nests.depth_of(nest, cache))?;
        }
    }
    for (id, nest) in stages() {
        let (stage, var) = (&state.stages[id.0], |number: usize| {
            nest.loops.iter().find(|level| level.number == number).map(|level| level.var)
        });
        for (tensor, number, distance) in &stage.prefetches {
            if let Some(var) = var(*number).filter(|var| kernel.find(*var).is_some()) {
                prefetch(&mut kernel, buffers[tensor.0].expect("it is read"), var, *distance);
            }
        }
        if let Some((number, name)) = &stage.routine {
            let routine = target.routines().iter().find(|routine| routine.name() == name);
            let routine = routine.ok_or_else(|| {
                Refusal::Invalid(format!("no micro-kernel is registered as '{name}'"))
            })?;
            let depth = var(*number).filter(|var| kernel.find(*var).is_some());
            micro_kernel::call(
                &mut kernel,
                depth.ok_or_else(|| Refusal::unsupported("the loop runs only once"))?,
                *routine,
                machine,
            )?;
        }
        for level in nest.loops.iter().filter(|level| level.is_parallel) {
            parallelize(&mut kernel, nest, level, target.threads)?;
        }
    }

    let remarks = vectorize(&mut kernel, machine)?;
    copy_loops::vectorize_all(&mut kernel, machine);
    unroll(&mut kernel)?;
    pass::scalrep::run(&mut kernel, machine)?;
    if state.order.iter().any(|id| state.stages[id.0].prefetches_all) {
        // Prefetches are planned around the innermost loop of each sum.
        let holds_another = |each: &crate::ir::Loop| {
            crate::ir::loops(&each.body).iter().any(|inner| inner.is(Role::Depth))
        };
        for var in kernel.loops_where(|each| each.is(Role::Depth) && holds_another(each)) {
            kernel.get_mut(var).marks.role = Some(Role::Block);
        }
        pass::prefetch::run(&mut kernel, machine)?;
    }
    Ok(Lowered { kernel, packed, remarks })
}

/// Has ISL confirm that each read lies in the region that its stage computes.
fn check_regions(
    kernel: &Kernel,
    state: &State,
    buffers: &[Option<BufferId>],
) -> Result<(), Refusal> {
    let all = sites(kernel, &kernel.body, &Facts::of(kernel));
    for id in state.order.iter().filter(|id| state.stages[id.0].location != Location::Root) {
        for site in all.iter().filter(|site| Some(site.buffer()) == buffers[id.0]) {
            let is_inside = |(index, size): (&Affine, &Affine)| {
                site.facts.implies(index) && site.facts.implies(&(size - index - 1))
            };
            if !site.cell.iter().zip(&kernel.buffer(site.buffer()).shape).all(is_inside) {
                return Err(super::state::read_too_soon(&state.dag, *id, "a later stage"));
            }
        }
    }
    Ok(())
}

/// The layout in which the stage reads the buffer front to back, within the loop over `around`.
fn reading_order(
    kernel: &Kernel,
    source: BufferId,
    nest: &Nest,
    around: Option<Var>,
) -> Option<Layout> {
    let innermost = nest.chain().rfind(|level| level.extent > 1)?.var;
    let mut site: Site<'_> =
        sites_of(kernel, source).into_iter().find(|site| site.binds(innermost))?;
    site.loops.drain(..site.loops.iter().position(|each| Some(each.var) == around).unwrap_or(0));
    Some(Layout::read_in_order_by(&site))
}

fn pack(
    kernel: &mut Kernel,
    source: BufferId,
    nest: &Nest,
    cache: &Cache,
    depth: usize,
) -> Result<(), Refusal> {
    let mut inside = nest.chain().skip(depth).filter(|level| kernel.find(level.var).is_some());
    let reads = nest.body.reads();
    let moves = |level: &Level| {
        reads.iter().any(|(read, index)| {
            *read == cache.tensor && index.iter().any(|index| index.uses(level.var))
        })
    };
    let around = if cache.is_fused { inside.find(|level| !moves(level)) } else { inside.next() };
    // With no loop inside, each cell is read once, and a copy would gain nothing.
    let Some(around) = around.map(|level| level.var) else { return Ok(()) };
    let Some(layout) =
        cache.layout.clone().or_else(|| reading_order(kernel, source, nest, Some(around)))
    else {
        return Ok(());
    };
    let traversal = source_order(&layout, kernel.buffer(source).shape.len());
    let fill = if cache.is_fused { Fill::FirstIteration } else { Fill::Before(&traversal) };
    primitives::pack(
        kernel,
        around,
        &Staging { source, layout: &layout, fill, max_bytes: MAX_PACKED_BYTES },
    )
    .map(drop)
}

/// Makes the kernel take a constant in another layout.
fn pack_once(
    kernel: &mut Kernel,
    source: BufferId,
    nest: &Nest,
    cache: &Cache,
    nests: &Nests,
) -> Option<Layout> {
    let extents = kernel.buffer(source).static_shape()?;
    let derived = || Some(reading_order(kernel, source, nest, None)?.with_less_padding(&extents));
    let layout = cache.layout.clone().or_else(derived)?;
    let buffer = &mut kernel.buffers[source.0];
    let shape = layout.shape(&extents);
    if shape.iter().copied().fold(1, i64::saturating_mul) > crate::te::MAX_CELLS
        || shape.len() > crate::te::MAX_RANK
    {
        return None;
    }
    (buffer.shape, buffer.packing) = (shape.into_iter().map(Affine::from).collect(), Packing::Once);
    visit_mut(&mut kernel.body, &mut |stmt| {
        for access in stmt.accesses_mut().into_iter().filter(|access| access.buffer == source) {
            access.index = layout
                .index(&access.index)
                .iter()
                .map(|index| interval::simplify(index, &nests.extents))
                .collect();
        }
    });
    Some(layout)
}

/// The DAG that gives a constant the layout that a kernel takes it in. Cells past its edges are zero.
pub fn packing_dag(tensor: &Tensor, layout: &Layout) -> Dag {
    let (shape, mut index) =
        (layout.shape(&tensor.shape), vec![Affine::default(); tensor.shape.len()]);
    for (digit, at) in layout.0.iter().zip(0..) {
        index[digit.axis] = &index[digit.axis] + Var(at) * digit.stride;
    }
    let inside =
        index.iter().zip(&tensor.shape).map(|(index, size)| Affine::from(size - 1) - index);
    let inside = inside.filter(|condition| interval::range(condition, &shape).0 < 0).collect();
    let mut dag = Dag::default();
    let body = dag
        .input("given", tensor.element, &tensor.shape)
        .at(index)
        .where_inside(inside, 0.0)
        .cast(tensor.element);
    let packed = dag.define("packed", &shape, Compute::numbered(shape.len(), None, body));
    dag.output(packed);
    dag
}

/// Asks for the first lines of what the loop reads of `source`, `distance` iterations later.
fn prefetch(kernel: &mut Kernel, source: BufferId, var: Var, distance: i64) {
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
    let lines = footprint.extents.iter().copied().fold(1, i64::saturating_mul).min(MAX_PREFETCHES);
    kernel.get_mut(var).body.splice(0..0, (0..lines).map(line));
}

fn parallelize(
    kernel: &mut Kernel,
    nest: &Nest,
    level: &Level,
    threads: i64,
) -> Result<(), Refusal> {
    if level.is_vectorized || nest.chain().filter(|other| other.is_parallel).count() > 1 {
        return Err(Refusal::unsupported(
            "a parallel loop can be neither vectorized nor inside another",
        ));
    }
    match kernel.find(level.var) {
        None => Ok(()),
        // A schedule is as legal on one thread as it is on several.
        Some(_) if threads == 1 => {
            primitives::parallelize(&mut kernel.clone(), level.var, 2).map(drop)
        }
        Some(_) => primitives::parallelize(kernel, level.var, threads.min(level.extent)).map(drop),
    }
}

/// Gives each size of a ragged register tile its own version of the sums around it.
fn make_tiles_constant(kernel: &mut Kernel) {
    let mut given_up = Vec::new();
    loop {
        let ragged = kernel.loops_where(|each| {
            each.is(Role::Register)
                && each.constant_trips().is_none()
                && !given_up.contains(&each.var)
        });
        let Some(&var) = ragged.first() else { return };
        let around = loops_around(kernel, var).into_iter().rev();
        let outermost = around
            .take_while(|each| each.is(Role::Register) || each.is(Role::Depth))
            .last()
            .map_or(var, |each| each.var);
        let counts =
            trip_counts(kernel, var, 1 << 12).filter(|counts| (1..=4).contains(&counts.len()));
        let mut regions = [Region::BlockOf(outermost), Region::Loop(var)].into_iter();
        if counts.is_some_and(|counts| {
            regions.any(|region| version_by_trips(kernel, var, region, &counts).is_ok())
        }) {
            simplify(kernel);
        } else {
            given_up.push(var);
        }
    }
}

fn vectorize(kernel: &mut Kernel, machine: &Machine) -> Result<Remarks, Refusal> {
    let marked = |kernel: &Kernel| kernel.loops_where(|each| each.marks.vectorize);
    for _ in 0..MAX_CUTS {
        if !marked(kernel)
            .into_iter()
            .any(|var| primitives::partition(kernel, var).unwrap_or(false))
        {
            break;
        }
        simplify(kernel);
    }
    simplify(kernel);
    make_tiles_constant(kernel);
    let mut remarks = Remarks::new();
    while let Some(&var) = marked(kernel).last() {
        if kernel.get(var).lower.len() > 1
            && primitives::version_by_lower_bound(kernel, var, Region::Loop(var)).is_ok()
        {
            continue;
        }
        kernel.get_mut(var).marks.vectorize = false;
        let width = pass::vect::width(kernel, var, machine);
        let is_register = kernel.get(var).is(Role::Register);
        let mut outcome = Ok(());
        // Loads that go lane by lane cannot be masked.
        for tail in [Tail::Mask, Tail::Peel]
            .into_iter()
            .skip(usize::from(!is_register))
            .filter(|_| (2..i64::MAX).contains(&width))
        {
            outcome = primitives::vectorize(kernel, var, width, tail).map(drop);
            if outcome.is_ok() {
                break;
            }
        }
        match outcome {
            Err(illegal @ Refusal::Illegal(_)) => return Err(illegal),
            Err(refusal) => remarks.push(format!("a loop is not vectorized: {refusal}")),
            Ok(()) => {}
        }
    }
    remarks.dedup();
    simplify(kernel);
    Ok(remarks)
}

fn unroll(kernel: &mut Kernel) -> Result<(), Refusal> {
    unroll_tiles(kernel)?;
    while let Some(&var) = kernel.loops_where(|each| each.marks.unroll.is_some()).last() {
        let wanted = kernel.get_mut(var).marks.unroll.take().unwrap_or(1);
        let factor = Facts::around(kernel, var)
            .max_trips(kernel.get(var))
            .map_or(wanted, |most| wanted.min(most));
        if factor > 1 && attempt(primitives::peel(kernel, var, factor))? {
            attempt(primitives::unroll(kernel, var, factor, Copies::InSequence))?;
        }
    }
    simplify(kernel);
    Ok(())
}
