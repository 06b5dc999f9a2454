//! Bound inference: the region that each stage computes where it stands, and the loops over it.
//!
//! A stage in a loop of another computes the box around what its readers take from it in one
//! iteration of that loop. So stages are worked out from the last to the first.
//!
//! A symbolic extent is taken at its upper bound, and a constraint ends its loops where the size does.

mod regions;

use super::state::{Relation, Stage, Sweep, read_too_soon};
use super::{Cache, Location, State};
use crate::ir::{Affine, Var};
use crate::te::{Expr, Size, TensorId, interval};
use crate::{Refusal, ceil_div};

/// The most copies that unrolling may make of one formula.
const MAX_COPIES: i64 = 1024;
/// A loop of a symbolic extent is unrolled fully only if its bound is at most this.
const MAX_UNROLLED_BOUND: i64 = 16;

/// A loop that runs from 0, and is cut short where its stage's constraints say so.
#[derive(Clone, Debug)]
pub struct Level {
    pub stage: TensorId,
    pub(super) number: usize,
    pub var: Var,
    /// For a symbolic loop, its upper bound.
    pub extent: i64,
    /// Its extent in terms of the sizes.
    pub(super) size: Affine,
    /// The mean trip count, at the typical sizes.
    pub trips: f64,
    pub is_reduction: bool,
    pub is_vectorized: bool,
    pub is_parallel: bool,
    /// At most the extent.
    pub unroll: i64,
    pub(super) starts_partial_sum: bool,
}

impl Level {
    /// Whether each call decides its extent.
    pub fn is_symbolic(&self) -> bool {
        self.size.as_constant().is_none()
    }
}

impl State {
    pub(crate) fn name_of(&self, level: &Level) -> &str {
        &self.stages[level.stage.0].axes[level.number].name
    }
}

#[derive(Clone, Debug)]
pub struct Nest {
    /// The loops of other stages that are around it, from the outside in.
    pub around: Vec<Level>,
    pub loops: Vec<Level>,
    /// The value of each of the tensor's axes, in terms of all those loops.
    pub point: Vec<Affine>,
    /// The formula at that point.
    pub body: Expr,
    /// The loops run where these are at least zero.
    pub constraints: Vec<Affine>,
    /// The same, for the terms of a reduction that has a domain.
    pub domain: Vec<Affine>,
    /// The region, which is all that its buffer holds.
    pub corner: Vec<Affine>,
    pub extents: Vec<i64>,
    /// The tensor's axes in the order of its buffer's.
    pub storage: Vec<usize>,
}

impl Nest {
    /// The loops around its formula.
    pub fn chain(&self) -> impl DoubleEndedIterator<Item = &Level> + Clone {
        self.around.iter().chain(&self.loops)
    }

    /// How many of those are outside a place that is among them.
    pub fn depth_of(&self, location: Location) -> Option<usize> {
        let Location::At(stage, number) = location else { return Some(0) };
        self.chain()
            .position(|level| (level.stage, level.number) == (stage, number))
            .map(|at| at + 1)
    }

    /// The position in `loops` from which on all are vectorized or fully unrolled, and the vectorized
    /// one is short enough for that. They are the register tile.
    pub fn tile_start(&self, lanes: i64) -> usize {
        let has_depth = self.loops.iter().any(|level| level.is_reduction && !level.is_vectorized);
        let most = lanes * if has_depth { 32 } else { 4 };
        let is_register = |level: &Level| {
            level.unroll == level.extent || level.is_vectorized && level.extent <= most
        };
        let start = self
            .loops
            .iter()
            .rposition(|level| !is_register(level) || level.is_parallel)
            .map_or(0, |at| at + 1);
        // A reduction that is unrolled around the tile is a loop that the tile's registers outlive.
        let sums = self.loops[start..]
            .iter()
            .take_while(|level| level.extent == 1 || level.is_reduction && !level.is_vectorized);
        start + sums.count()
    }
}

/// What only lowering needs to know of a nest.
#[derive(Clone, Debug, Default)]
pub(super) struct Detail {
    /// The extents of the region, in terms of the sizes.
    pub sizes: Vec<Affine>,
    /// Those that were around the term, which counts only where they are at least zero.
    pub conditions: Vec<Affine>,
    /// Those of them and of the domain that a cell's first term may fail.
    pub late: Vec<Affine>,
    /// The reduction is empty unless these are at least zero.
    pub has_terms: Vec<Affine>,
    /// A register tile may be left out unless these are at least zero somewhere in it.
    pub needed: Vec<Affine>,
}

pub struct Nests {
    nests: Vec<Option<(Nest, Detail)>>,
    /// Of each variable, by its number. The first are the sizes, each with one more than its bound.
    pub extents: Vec<i64>,
}

/// The part of one axis that a region covers.
#[derive(Clone)]
struct Span {
    corner: Affine,
    length: Length,
}

/// How long an axis or a loop is.
#[derive(Clone, Default)]
struct Length {
    most: i64,
    size: Affine,
    mean: f64,
}

impl Length {
    fn fixed(extent: i64, mean: f64) -> Length {
        Length { most: extent, size: extent.into(), mean }
    }

    fn is_symbolic(&self) -> bool {
        self.size.as_constant().is_none()
    }
}

impl Nests {
    pub fn infer(state: &State) -> Result<Nests, Refusal> {
        let extents = state.overlay.sizes.iter().map(|size| size.most + 1).collect();
        let mut nests = Nests { nests: vec![None; state.stages.len()], extents };
        for &id in state.order.iter().rev() {
            let (nest, detail) = nests.nest(state, id)?;
            if state.caches(id).iter().any(|cache| nest.depth_of(cache.location).is_none()) {
                return Err(Refusal::Invalid(format!(
                    "{} is not inside the loop at which it packs",
                    state.dag[id].name
                )));
            }
            nests.nests[id.0] = Some((nest, detail));
        }
        Ok(nests)
    }

    pub(super) fn detail(&self, id: TensorId) -> &Detail {
        &self.nests[id.0].as_ref().expect("it is a stage").1
    }

    /// `None` for an input.
    pub fn get(&self, id: TensorId) -> Option<&Nest> {
        self.nests[id.0].as_ref().map(|(nest, _)| nest)
    }

    /// The index of a cell in its buffer.
    pub fn local_index(&self, id: TensorId, index: &[Affine]) -> Vec<Affine> {
        match self.get(id) {
            Some(nest) => {
                nest.storage.iter().map(|axis| &index[*axis] - &nest.corner[*axis]).collect()
            }
            None => index.into(),
        }
    }

    /// How many of the loops around a stage are outside a copy that it reads. A copy of an input
    /// leaves the loops that do not move it, unless they run on threads. A fused copy stays, since
    /// it takes a whole iteration of the loop that it stands before.
    pub fn depth_of(&self, nest: &Nest, cache: &Cache) -> usize {
        let (mut depth, chain) =
            (nest.depth_of(cache.location).unwrap_or(0), Vec::from_iter(nest.chain()));
        let reads = nest.body.reads();
        let indices =
            || reads.iter().filter(|(read, _)| *read == cache.tensor).flat_map(|(_, index)| *index);
        let is_idle =
            |level: &Level| !level.is_parallel && !indices().any(|index| index.uses(level.var));
        let may_leave = self.get(cache.tensor).is_none() && !cache.is_fused;
        while may_leave && depth > 0 && is_idle(chain[depth - 1]) {
            depth -= 1;
        }
        depth
    }

    fn nest(&mut self, state: &State, id: TensorId) -> Result<(Nest, Detail), Refusal> {
        let (tensor, stage) = (&state.dag[id], &state.stages[id.0]);
        let (rank, sizes) = (tensor.shape.len(), state.overlay.extents(&state.dag, id));
        let whole = |(most, size): (i64, &Affine)| {
            let length =
                Length { most, size: size.clone(), mean: state.overlay.typical(size) as f64 };
            Span { corner: Affine::default(), length }
        };
        let mut spans: Vec<Span> = tensor.extents().into_iter().zip(&sizes).map(whole).collect();
        let (mut around, mut kept) = (Vec::new(), None);
        if let Location::At(host, _) = stage.location {
            let Some(nest) = self.get(host) else {
                return Err(read_too_soon(
                    &state.dag,
                    id,
                    &format!("a stage after {}", state.dag[host].name),
                ));
            };
            around.extend(nest.chain().take(nest.depth_of(stage.location).unwrap_or(0)).cloned());
            match &stage.running {
                Some(running) => kept = Some(self.follow(state, id, running, &around, &mut spans)?),
                None => self.narrow(state, id, &around, &mut spans[..rank])?,
            }
        }

        let lengths = lengths(stage, &spans)?;
        let mut loops = Vec::from_iter(
            stage.order.iter().map(|number| self.level(id, stage, *number, &lengths[*number])),
        );
        share_longest_of_unfused(stage, &mut loops);
        let copies =
            around.iter().chain(&loops).map(|level| level.unroll).fold(1, i64::saturating_mul);
        if copies > MAX_COPIES {
            return Err(Refusal::Limit(format!(
                "{} would be unrolled past the limit of {MAX_COPIES} copies",
                tensor.name
            )));
        }
        let Values { values, mut constraints, mut domain } = self.values(stage, &loops, &lengths);
        let mut point: Vec<Affine> =
            spans.iter().zip(&values).map(|(span, value)| &span.corner + value).collect();
        if let Some(Sweep { axis, is_reversed: true, .. }) = stage.sweep {
            point[axis] = &sizes[axis] - &point[axis] - 1;
        }
        let before_end = |axis: usize| &sizes[axis] - &point[axis] - 1;
        constraints.extend((0..rank).flat_map(|axis| [point[axis].clone(), before_end(axis)]));
        let symbolic_terms = (rank..sizes.len()).filter(|axis| spans[*axis].length.is_symbolic());
        let symbolic_terms = Vec::from_iter(symbolic_terms).into_iter();
        domain.extend(symbolic_terms.clone().map(before_end));
        if let Some(kept) = kept {
            domain.push(before_end(rank));
            let room =
                |(span, point): (&Span, &Affine)| &span.corner + &span.length.size - point - 1;
            constraints.extend(kept.iter().zip(&point).map(room));
            spans.splice(..rank, kept);
        }
        let at_point = |index: &Affine| {
            let value = |var: Var| match Size::named_by(var) {
                Some(number) => Some(Var(number as u32).into()),
                None => Some(point[var.0 as usize].clone()),
            };
            interval::simplify(&index.substitute(&value), &self.extents)
        };
        domain.extend(stage.domain.iter().map(at_point));
        let mut conditions = Vec::from_iter(stage.guard.conditions.iter().map(at_point));
        let given = stage.domain.iter().chain(&stage.guard.conditions);
        let mut late =
            Vec::from_iter(given.filter(|it| !holds_at_first(state, id, it)).map(at_point));
        let mut needed = Vec::from_iter(stage.guard.needed.iter().map(at_point));
        for list in [&mut constraints, &mut domain, &mut conditions, &mut late, &mut needed] {
            list.retain(|constraint| interval::range(constraint, &self.extents).0 < 0);
            list.sort();
            list.dedup();
        }
        let may_be_empty = symbolic_terms.filter(|axis| state.overlay.range(&sizes[*axis]).0 < 1);
        let has_terms = may_be_empty.map(|axis| &sizes[axis] - 1).collect();

        // Sums are loaded and stored again and again, so their vectors had better be contiguous.
        let mut storage: Vec<usize> = (0..tensor.shape.len()).collect();
        if let Some(level) = loops
            .iter()
            .find(|level| level.is_vectorized)
            .filter(|_| tensor.reduction().is_some() && !tensor.is_output)
        {
            storage.sort_by_key(|axis| point[*axis].uses(level.var));
        }
        spans.truncate(rank);
        let extents = spans.iter().map(|span| span.length.most).collect();
        let (corner, sizes) = spans.into_iter().map(|span| (span.corner, span.length.size)).unzip();
        let body = state.compute(id).body.map_indices(at_point);
        let nest =
            Nest { around, loops, point, body, constraints, domain, corner, extents, storage };
        Ok((nest, Detail { sizes, conditions, late, has_terms, needed }))
    }

    /// Gives one of a stage's loops its variable.
    fn level(&mut self, id: TensorId, stage: &Stage, number: usize, length: &Length) -> Level {
        let (axis, extent) = (&stage.axes[number], length.most);
        self.extents.push(extent);
        let is_endless = length.is_symbolic() && extent > MAX_UNROLLED_BOUND;
        let unroll = axis.unroll.filter(|factor| *factor < extent || !is_endless);
        Level {
            stage: id,
            number,
            var: Var(self.extents.len() as u32 - 1),
            extent,
            size: if extent == 1 { 1.into() } else { length.size.clone() },
            trips: length.mean,
            is_reduction: axis.is_reduction,
            is_vectorized: axis.is_vectorized && extent > 1,
            is_parallel: axis.is_parallel && extent > 1,
            unroll: unroll.unwrap_or(1).min(extent),
            starts_partial_sum: axis.starts_partial_sum,
        }
    }

    fn values(&self, stage: &Stage, loops: &[Level], lengths: &[Length]) -> Values {
        let mut values = vec![Affine::default(); lengths.len()];
        let (mut constraints, mut domain) = (Vec::new(), Vec::new());
        loops
            .iter()
            .filter(|level| level.extent > 1)
            .for_each(|level| values[level.number] = level.var.into());
        for relation in stage.relations.iter().rev() {
            match *relation {
                Relation::Split { whole, first, ref factors } => {
                    let parts = first..=first + factors.len();
                    values[whole] = parts.fold(Affine::default(), |sum, part| {
                        sum * lengths[part].most + &values[part]
                    });
                    // A sum without terms still has its cell cleared.
                    let bounds_terms =
                        stage.axes[whole].is_reduction && lengths[whole].is_symbolic();
                    let list = if bounds_terms { &mut domain } else { &mut constraints };
                    list.push(&lengths[whole].size - &values[whole] - 1);
                }
                Relation::Fuse { outer, inner, fused } => {
                    let (value, size) = (values[fused].clone(), lengths[inner].most);
                    values[outer] = interval::simplify(&value.floor_div(size), &self.extents);
                    values[inner] = interval::simplify(&value.modulo(size), &self.extents);
                }
            }
        }
        Values { values, constraints, domain }
    }
}

/// The value of each axis of a stage in terms of its loops, and what its splits require of those.
struct Values {
    values: Vec<Affine>,
    constraints: Vec<Affine>,
    domain: Vec<Affine>,
}

/// Whether a constraint on a stage's axes holds for the first term of every cell.
fn holds_at_first(state: &State, id: TensorId, constraint: &Affine) -> bool {
    let (dag, overlay) = (&state.dag, &state.overlay);
    let is_term = |var: Var| var.0 as usize >= dag[id].shape.len() && Size::named_by(var).is_none();
    let first = constraint.substitute(&|var| is_term(var).then(Affine::default));
    interval::range(&first, &overlay.limits(dag, id)).0 >= 0
        || overlay.facts(dag, id).implies(&first)
}

/// Of the loops that a `fuse` had to leave apart, the threads get the one that is typically longest.
fn share_longest_of_unfused(stage: &Stage, loops: &mut [Level]) {
    let Some(at) = loops.iter().position(|level| stage.axes[level.number].is_parallel) else {
        return;
    };
    let is_unfused = |level: &&Level| stage.axes[level.number].is_unfused && !level.is_reduction;
    let first = at - loops[..at].iter().rev().take_while(is_unfused).count();
    let longest = (first..=at).rev().max_by(|a, b| loops[*a].trips.total_cmp(&loops[*b].trips));
    if let Some(longest) = longest.filter(|longest| *longest != at) {
        loops[at].is_parallel = false;
        loops[longest].is_parallel = loops[longest].extent > 1;
    }
}

/// Of each axis of a stage. The outermost part of a split takes what is symbolic.
fn lengths(stage: &Stage, spans: &[Span]) -> Result<Vec<Length>, Refusal> {
    let mut lengths = Vec::from_iter(spans.iter().map(|span| span.length.clone()));
    lengths.resize(stage.axes.len(), Length::default());
    for relation in &stage.relations {
        match *relation {
            Relation::Split { whole, first, ref factors } => {
                let Length { most: mut count, mut mean, .. } = lengths[whole];
                let mut stride = 1;
                for (at, factor) in factors.iter().enumerate().rev() {
                    let extent = count.min(*factor);
                    let groups = ceil_div(count, extent);
                    let mean_groups = (groups as f64 * mean / count as f64).max(1.0);
                    lengths[first + 1 + at] = Length::fixed(extent, mean / mean_groups);
                    (count, mean, stride) = (groups, mean_groups, stride * extent);
                }
                lengths[first] =
                    Length { most: count, size: lengths[whole].size.ceil_div(stride), mean };
            }
            Relation::Fuse { outer, inner, fused } => {
                let (outer, inner) = (&lengths[outer], &lengths[inner]);
                let bits = if outer.is_symbolic() { 52 } else { 40 };
                let most = outer.most.checked_mul(inner.most).filter(|most| *most < 1 << bits);
                let most = most.ok_or_else(|| {
                    Refusal::Limit(format!("a fused loop is past the limit of 2^{bits} iterations"))
                })?;
                let size = outer.size.clone() * inner.most;
                lengths[fused] = Length { most, size, mean: outer.mean * inner.mean };
            }
        }
    }
    Ok(lengths)
}
