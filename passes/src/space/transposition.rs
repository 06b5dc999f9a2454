//! Stages that read an operand across its rows. A constant is transposed beforehand. For any other,
//! both contiguous axes are tiled, and [`crate::primitives::interleave`] turns the tile in registers.

use super::Sketch;
use crate::ir::{Access, Affine, BufferId, Var};
use crate::machine::CACHE_LINE;
use crate::primitives::SEGMENT_BYTES;
use crate::te::{Definition, TensorId, axes, interval};

/// How far a strip of tiles runs along the source's rows. Each step touches another row of the
/// result, so a longer one outruns the TLB, and a shorter one the prefetchers.
const STRIPS: [i64; 4] = [256, 128, 64, 32];
/// A formula of more work than this hides its stores, and is not worth copying for each vector.
const MAX_COPIED_WORK: f64 = 32.0;

/// Whether the stage may have this tensor in a layout of its own.
fn is_own_constant(sketch: &Sketch, id: TensorId, read: TensorId) -> bool {
    let dag = &sketch.state.dag;
    dag[read].definition == Definition::Constant
        && sketch.state.readers(read).len() == 1
        && !sketch.state.looks_up(read)
        && dag[id].reads().iter().filter(|(other, _)| *other == read).count() == 1
}

/// Lays out each constant that vectors along `vector` would cross so that they run along it.
pub fn pack_constants(sketch: &mut Sketch, id: TensorId, vector: usize) {
    let (dag, var) = (&sketch.state.dag, Var(vector as u32));
    let mut lines = Vec::new();
    for (read, index) in dag[id].reads() {
        let is_crossed = index.iter().any(|it| it.uses(var)) && !index[index.len() - 1].uses(var);
        if is_crossed && dag[id].reduction().is_none() && is_own_constant(sketch, id, read) {
            let pace = |axis: &usize| {
                let fastest =
                    (0..dag[id].shape.len() as u32).rfind(|own| index[*axis].uses(Var(*own)));
                (index[*axis].uses(var), fastest)
            };
            let mut order = Vec::from_iter(0..index.len());
            order.sort_by_key(pace);
            let digits = Vec::from_iter(order.iter().map(usize::to_string)).join(" ");
            lines.push(format!(
                "cache_read {} {} once layout {digits}",
                dag[id].name, dag[read].name
            ));
        }
    }
    sketch.template.lines.extend(lines);
}

/// The axis of a read that the reader's `axis` steps through, within each run of `run` steps. That of
/// a blocked layout does so only there.
fn stepped_axis(index: &[Affine], extents: &[i64], axis: usize, run: i64) -> Option<usize> {
    let (step, mut point) = (Var(extents.len() as u32), axes(0..extents.len()));
    point[axis] = Var(axis as u32) * run + step;
    let mut extents = [extents, &[run]].concat();
    extents[axis] = crate::ceil_div(extents[axis], run);
    let local = |index: &Affine| {
        interval::simplify(&index.substitute(&|var| Some(point[var.0 as usize].clone())), &extents)
    };
    Access::new(BufferId(0), index.iter().map(local).collect()).axis_stepped_by(step)
}

/// A stage whose last axis goes down the columns of an operand.
struct Transposition {
    /// The stage's axis that runs along the operand's rows.
    along: usize,
    /// How many steps of that a tile may take, the fewest first.
    runs: Vec<i64>,
}

impl Transposition {
    fn find(sketch: &Sketch, id: TensorId) -> Option<Transposition> {
        let (dag, lanes) = (&sketch.state.dag, sketch.lanes(id));
        let (tensor, last) = (&dag[id], dag[id].shape.len().checked_sub(1)?);
        let extents = &tensor.shape;
        if tensor.reduction().is_some()
            || tensor.compute()?.body.has_conditions()
            || extents[last] == 1
        {
            return None;
        }
        let of_read = |(read, index): (TensorId, &[Affine])| {
            let row = Some(index.len().checked_sub(1)?);
            let is_crossed =
                stepped_axis(index, extents, last, lanes).is_some_and(|axis| Some(axis) != row);
            if !is_crossed || sketch.state.looks_up(read) || is_own_constant(sketch, id, read) {
                return None;
            }
            // A result whose rows do not fill a vector has its vectors along the operand's.
            let segment = (SEGMENT_BYTES / dag[read].element.bytes()).min(lanes);
            let runs = if extents[last] < lanes { vec![lanes] } else { vec![segment, 2 * segment] };
            (0..last).rev().find_map(|along| {
                let fits = |run: &i64| {
                    extents[along] >= *run && stepped_axis(index, extents, along, *run) == row
                };
                let runs = Vec::from_iter(runs.iter().copied().filter(fits));
                (!runs.is_empty()).then_some(Transposition { along, runs })
            })
        };
        tensor.reads().into_iter().find_map(of_read)
    }
}

/// Arranges the stage's loops if it is a transposition. Gives its vectorized axis, and the loops
/// around a strip of tiles.
pub fn tile(sketch: &mut Sketch, id: TensorId) -> Option<(usize, Vec<String>)> {
    let Transposition { along, runs } = Transposition::find(sketch, id)?;
    let (tensor, compute) = (&sketch.state.dag[id], sketch.state.compute(id));
    let (stage, lanes, last) = (sketch.name(id), sketch.lanes(id), tensor.shape.len() - 1);
    let (row, column) = (&compute.axes[along], &compute.axes[last]);
    let others = (0..last).filter(|axis| *axis != along && tensor.shape[*axis] > 1);
    let mut outer = Vec::from_iter(others.map(|axis| compute.axes[axis].clone()));
    outer.push(format!("{row}.0"));

    let template = &mut sketch.template;
    let sizes = STRIPS.iter().flat_map(|strip| runs.iter().map(move |run| [strip / run, *run]));
    let sizes =
        sizes.filter(|[tiles, _]| *tiles > 0).map(|sizes| sizes.map(|size| size.to_string()));
    let [tiles, run] = template.knob(
        [&format!("{stage}_tiles"), &format!("{stage}_run")],
        sizes.collect::<Vec<_>>(),
        &[0],
    );
    template.lines.push(format!("split {stage} {row} {tiles} {run}"));
    let (vector, unrolled, vectorized) = if tensor.shape[last] < lanes {
        (along, column.clone(), format!("{row}.2"))
    } else {
        // A line that is written whole need not stay in the cache, where rows of 4 KiB collide.
        let line = (CACHE_LINE / tensor.element.bytes()).clamp(lanes, 4 * lanes);
        let width = if compute.body.work() > MAX_COPIED_WORK { lanes } else { line };
        template.lines.push(format!("split {stage} {column} {width}"));
        outer.push(format!("{column}.0"));
        (last, format!("{row}.2"), format!("{column}.1"))
    };
    template.lines.extend([
        format!("reorder {stage} {} {row}.1 {unrolled} {vectorized}", outer.join(" ")),
        format!("unroll {stage} {unrolled}"),
        format!("vectorize {stage} {vectorized}"),
    ]);
    Some((vector, outer))
}
