//! Ansor's six rules, and the questions about accesses that decide where each applies.

use super::annotate::case_axis;
use super::moves;
use super::repeats::evaluations;
use super::tiling::{self, Order};
use super::{Outcome, Rule, Sketch};
use crate::ir::{Affine, Atom};
use crate::plan::has_reuse;
use crate::schedule::{State, Step};
use crate::te::{Expr, Tensor, TensorId};

pub const RULES: [&dyn Rule; 6] = [&Inline, &Factorize, &TileAndFuse, &CacheStage, &Tile, &Skip];

/// A formula of more parts than this is not copied into its readers.
pub(crate) const MAX_INLINED_PARTS: usize = 160;

/// A cell's trip through memory takes about as long as this much work.
const WORK_OF_A_STORE: f64 = 4.0;

/// Whether the stage reads some cell again at another point.
pub(crate) fn rereads(reader: &Tensor, index: &[Affine]) -> bool {
    let extents = reader.extents();
    let is_idle = |axis: usize| extents[axis] > 1 && !moves(index, axis);
    let overlaps = |index: &Affine| {
        let mut slopes: Vec<i64> = index.terms().map(|(_, slope)| slope.abs()).collect();
        slopes.sort_unstable();
        reader.reduction().is_some() && slopes.len() > 1 && slopes[1] <= 2
    };
    (0..extents.len()).any(is_idle) || index.iter().any(overlaps)
}

pub(super) fn fusable_reader(sketch: &Sketch, id: TensorId) -> Option<TensorId> {
    sketch.state.elementwise_reader(id).filter(|reader| !sketch.arranged.contains_key(reader))
}

/// Leaves a stage to plain vector loops.
struct Skip;

impl Rule for Skip {
    fn name(&self) -> &str {
        "skip"
    }

    fn apply(&self, sketch: &Sketch, _: TensorId) -> Outcome {
        Outcome::Only(vec![sketch.clone()])
    }
}

struct Inline;

impl Inline {
    fn applied(sketch: &Sketch, id: TensorId) -> Option<Sketch> {
        let (tensor, step) =
            (&sketch.state.dag[id], Step::ComputeInline { stage: sketch.name(id) });
        if tensor.is_output || tensor.reduction().is_some() || !Inline::pays(&sketch.state, id) {
            return None;
        }
        let mut next = sketch.clone();
        next.restructure(&step, step.to_string()).ok().map(|()| next)
    }

    /// Whether a copy in each reader costs no more than a trip through memory.
    fn pays(state: &State, id: TensorId) -> bool {
        let (dag, body) = (&state.dag, &state.compute(id).body);
        let readers = state.readers(id);
        let reads = || {
            readers.iter().flat_map(|reader| {
                dag[*reader]
                    .reads()
                    .into_iter()
                    .filter(|(read, _)| *read == id)
                    .map(move |(_, index)| (&dag[*reader], index))
            })
        };
        let is_linear =
            |index: &Affine| index.terms().all(|(atom, _)| matches!(atom, Atom::Var(_)));
        let is_view = matches!(body, Expr::Load(_, index) if index.iter().all(is_linear));
        let is_repeated = reads().any(|(reader, index)| rereads(reader, index));
        let (work, parts) = (body.work(), body.parts().len());
        let is_small = readers.iter().all(|reader| {
            let own = &state.compute(*reader).body;
            own.parts().len() + parts * reads().count() <= MAX_INLINED_PARTS
                && own.cases() * body.cases() <= 8
        });
        let is_cheap = match () {
            () if is_repeated || body.has_conditions() => {
                is_view
                    || !is_repeated
                        && reads().count() == 1
                        && reads().all(|(reader, _)| reader.reduction().is_none())
            }
            () => readers.len() == 1 || work <= WORK_OF_A_STORE,
        };
        let all: f64 = readers.iter().map(|reader| evaluations(&dag[*reader], id)).sum();
        let is_wasteful = work * (all / dag[id].cells() as f64 - 1.0) > WORK_OF_A_STORE;
        let divides = |index: &[Affine]| !index.iter().all(is_linear);
        let would_nest = reads().any(|(_, index)| divides(index))
            && body.reads().iter().any(|(_, index)| divides(index));
        is_small && is_cheap && !is_wasteful && !would_nest && case_axis(&dag[id]).is_none()
    }
}

impl Rule for Inline {
    fn name(&self) -> &str {
        "inline"
    }

    fn apply(&self, sketch: &Sketch, id: TensorId) -> Outcome {
        Inline::applied(sketch, id).map_or(Outcome::Pass, |next| Outcome::Only(vec![next]))
    }
}

/// Applies that rule to every stage, so that the others are seen with the reads that they will have.
pub(super) fn inline_all(sketch: &mut Sketch) {
    for id in sketch.pending.clone().into_iter().rev() {
        if let Some(next) = Inline::applied(sketch, id) {
            *sketch = next;
            sketch.pending.retain(|other| *other != id);
        }
    }
}

/// Where the result is too small to fill the vectors or the threads, the reduction has to.
struct Factorize;

impl Rule for Factorize {
    fn name(&self) -> &str {
        "factorize the reduction"
    }

    fn apply(&self, sketch: &Sketch, id: TensorId) -> Outcome {
        let (tensor, lanes, stage) = (&sketch.state.dag[id], sketch.lanes(id), sketch.name(id));
        let extents = tensor.extents();
        let long =
            || (tensor.shape.len()..extents.len()).filter(|axis| extents[*axis] >= 16 * lanes);
        let factorized = |axis: usize, is_outer: bool, choices: [i64; 3]| {
            let (mut next, axis) = (sketch.clone(), sketch.state.compute(id).axes[axis].clone());
            let parts = next.template.choice(&format!("{stage}_parts"), choices, &[0]);
            let line =
                format!("rfactor {stage} {axis} {parts}{}", if is_outer { " outer" } else { "" });
            next.restructure(
                &Step::Rfactor { stage: stage.clone(), axis, parts: choices[0], is_outer },
                line,
            )
            .ok()?;
            next.pending.pop();
            Some(next)
        };
        if tensor.cells() >= lanes * sketch.threads {
            return Outcome::Pass;
        }
        let across_lanes = long()
            .next_back()
            .and_then(|axis| factorized(axis, false, [4, 8, 2].map(|each| each * lanes)));
        let across_threads = long()
            .next()
            .filter(|_| sketch.threads > 1)
            .and_then(|axis| factorized(axis, true, [1, 2, 4].map(|each| each * sketch.threads)));
        Outcome::Also(across_lanes.into_iter().chain(across_threads).collect())
    }
}

/// A result of one row or column is as well served by plain loops, with vectors along the sum.
fn tiled(sketch: &Sketch, id: TensorId, derived: Vec<Sketch>) -> Outcome {
    let is_vector = sketch.state.dag[id].shape.iter().filter(|size| **size > 1).count() < 2;
    if is_vector || derived.is_empty() { Outcome::Also(derived) } else { Outcome::Only(derived) }
}

struct TileAndFuse;

impl Rule for TileAndFuse {
    fn name(&self) -> &str {
        "tile, with its reader fused"
    }

    fn apply(&self, sketch: &Sketch, id: TensorId) -> Outcome {
        match fusable_reader(sketch, id).filter(|_| has_reuse(&sketch.state.dag[id])) {
            Some(reader) => tiled(
                sketch,
                id,
                Order::ALL
                    .into_iter()
                    .flat_map(|order| tiling::derive(sketch, id, Some(reader), order))
                    .collect(),
            ),
            None => Outcome::Pass,
        }
    }
}

/// Gives a stage a reader to fuse with, so that it sums in a small buffer.
struct CacheStage;

impl Rule for CacheStage {
    fn name(&self) -> &str {
        "add a cache stage"
    }

    fn apply(&self, sketch: &Sketch, id: TensorId) -> Outcome {
        let (mut next, step) = (sketch.clone(), Step::CacheWrite { stage: sketch.name(id) });
        if !has_reuse(&sketch.state.dag[id])
            || fusable_reader(sketch, id).is_some()
            || next.restructure(&step, step.to_string()).is_err()
        {
            return Outcome::Pass;
        }
        let Some(local) = next.pending.pop() else { return Outcome::Pass };
        Outcome::Also(tiling::derive(&next, local, Some(id), Order::Ssrsrs))
    }
}

struct Tile;

impl Rule for Tile {
    fn name(&self) -> &str {
        "tile"
    }

    fn apply(&self, sketch: &Sketch, id: TensorId) -> Outcome {
        if !has_reuse(&sketch.state.dag[id]) || fusable_reader(sketch, id).is_some() {
            return Outcome::Pass;
        }
        tiled(
            sketch,
            id,
            Order::ALL
                .into_iter()
                .flat_map(|order| tiling::derive(sketch, id, None, order))
                .collect(),
        )
    }
}
