//! Bound inference: the region that each stage computes where it stands, and the loops over it.
//!
//! A stage in a loop of another computes the box around what its readers take from it in one
//! iteration of that loop. So stages are worked out from the last to the first.

use super::state::{Relation, Stage, read_too_soon};
use super::{Cache, Location, State};
use crate::ir::{Affine, Var};
use crate::te::{Expr, TensorId, interval};
use crate::{Refusal, ceil_div};

/// The most copies that unrolling may make of one formula.
const MAX_COPIES: i64 = 1024;

/// A loop that runs from 0, and is cut short where its stage's constraints say so.
#[derive(Clone, Debug)]
pub struct Level {
    pub stage: TensorId,
    pub(super) number: usize,
    pub var: Var,
    pub extent: i64,
    /// The mean trip count.
    pub trips: f64,
    pub is_reduction: bool,
    pub is_vectorized: bool,
    pub is_parallel: bool,
    /// At most the extent.
    pub unroll: i64,
    pub(super) starts_partial_sum: bool,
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

pub struct Nests {
    nests: Vec<Option<Nest>>,
    /// Of each variable, by its number.
    pub extents: Vec<i64>,
}

/// Where a region starts along one axis, its extent, and the share of that which is used on average.
type Span = (Affine, i64, f64);

impl Nests {
    pub fn infer(state: &State) -> Result<Nests, Refusal> {
        let mut nests = Nests { nests: vec![None; state.stages.len()], extents: Vec::new() };
        for &id in state.order.iter().rev() {
            let nest = nests.nest(state, id)?;
            if state.caches(id).iter().any(|cache| nest.depth_of(cache.location).is_none()) {
                return Err(Refusal::Invalid(format!(
                    "{} is not inside the loop at which it packs",
                    state.dag[id].name
                )));
            }
            nests.nests[id.0] = Some(nest);
        }
        Ok(nests)
    }

    /// `None` for an input.
    pub fn get(&self, id: TensorId) -> Option<&Nest> {
        self.nests[id.0].as_ref()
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
    /// leaves the loops that do not move it, unless they run on threads.
    pub fn depth_of(&self, nest: &Nest, cache: &Cache) -> usize {
        let (mut depth, chain) =
            (nest.depth_of(cache.location).unwrap_or(0), Vec::from_iter(nest.chain()));
        let reads = nest.body.reads();
        let indices =
            || reads.iter().filter(|(read, _)| *read == cache.tensor).flat_map(|(_, index)| *index);
        let is_idle =
            |level: &Level| !level.is_parallel && !indices().any(|index| index.uses(level.var));
        while self.get(cache.tensor).is_none() && depth > 0 && is_idle(chain[depth - 1]) {
            depth -= 1;
        }
        depth
    }

    fn nest(&mut self, state: &State, id: TensorId) -> Result<Nest, Refusal> {
        let (tensor, stage) = (&state.dag[id], &state.stages[id.0]);
        let whole = |extent: &i64| (Affine::default(), *extent, 1.0);
        let mut spans: Vec<Span> = tensor.extents().iter().map(whole).collect();
        let mut around = Vec::new();
        if let Location::At(host, _) = stage.location {
            let Some(nest) = self.get(host) else {
                return Err(read_too_soon(
                    &state.dag,
                    id,
                    &format!("a stage after {}", state.dag[host].name),
                ));
            };
            around.extend(nest.chain().take(nest.depth_of(stage.location).unwrap_or(0)).cloned());
            self.narrow(state, id, &around, &mut spans[..tensor.shape.len()])?;
        }

        let (extents, trips) = extents(stage, &spans)?;
        let mut level = |number: &usize| {
            let (axis, var, extent) =
                (&stage.axes[*number], Var(self.extents.len() as u32), extents[*number]);
            self.extents.push(extent);
            Level {
                stage: id,
                number: *number,
                var,
                extent,
                trips: trips[*number],
                is_reduction: axis.is_reduction,
                is_vectorized: axis.is_vectorized && extent > 1,
                is_parallel: axis.is_parallel && extent > 1,
                unroll: axis.unroll.unwrap_or(1).min(extent),
                starts_partial_sum: axis.starts_partial_sum,
            }
        };
        let loops: Vec<Level> = stage.order.iter().map(&mut level).collect();
        let copies =
            around.iter().chain(&loops).map(|level| level.unroll).fold(1, i64::saturating_mul);
        if copies > MAX_COPIES {
            return Err(Refusal::Limit(format!(
                "{} would be unrolled past the limit of {MAX_COPIES} copies",
                tensor.name
            )));
        }
        let (values, mut constraints) = self.values(stage, &loops, &extents);
        let point: Vec<Affine> =
            spans.iter().zip(&values).map(|((corner, ..), value)| corner + value).collect();
        constraints.extend(
            point
                .iter()
                .zip(&tensor.shape)
                .flat_map(|(at, size)| [at.clone(), Affine::from(size - 1) - at]),
        );
        let at_point = |index: &Affine| {
            interval::simplify(
                &index.substitute(&|var| Some(point[var.0 as usize].clone())),
                &self.extents,
            )
        };
        let mut domain: Vec<Affine> = stage.domain.iter().map(at_point).collect();
        for list in [&mut constraints, &mut domain] {
            list.retain(|constraint| interval::range(constraint, &self.extents).0 < 0);
            list.sort();
            list.dedup();
        }

        // Sums are loaded and stored again and again, so their vectors had better be contiguous.
        let mut storage: Vec<usize> = (0..tensor.shape.len()).collect();
        if let Some(level) = loops
            .iter()
            .find(|level| level.is_vectorized)
            .filter(|_| tensor.reduction().is_some() && !tensor.is_output)
        {
            storage.sort_by_key(|axis| point[*axis].uses(level.var));
        }
        let (corner, extents) = spans
            .into_iter()
            .take(tensor.shape.len())
            .map(|(corner, extent, _)| (corner, extent))
            .unzip();
        let body = state.compute(id).body.map_indices(at_point);
        Ok(Nest { around, loops, point, body, constraints, domain, corner, extents, storage })
    }

    /// Cuts each of `spans` down to what one iteration of the loops `around` reads.
    fn narrow(
        &self,
        state: &State,
        id: TensorId,
        around: &[Level],
        spans: &mut [Span],
    ) -> Result<(), Refusal> {
        let mut reads = Vec::new();
        for reader in state.readers(id) {
            let nest = self.get(reader).expect("readers come later");
            if !nest
                .chain()
                .any(|level| Some(level.var) == around.last().map(|innermost| innermost.var))
            {
                return Err(read_too_soon(
                    &state.dag,
                    id,
                    &format!("{}, outside that loop,", state.dag[reader].name),
                ));
            }
            reads.extend(
                nest.body
                    .reads()
                    .into_iter()
                    .filter(|(read, _)| *read == id)
                    .map(|(_, index)| (nest, index)),
            );
        }
        let is_inner = |var: Var| !around.iter().any(|level| level.var == var);
        for (axis, span) in spans.iter_mut().enumerate() {
            let (nest, first) = (reads[0].0, &reads[0].1[axis]);
            let base = first.filter(|atom| !atom.mentions(&is_inner));
            let ranges = reads
                .iter()
                .map(|(_, index)| interval::range(&(&index[axis] - &base), &self.extents));
            let (least, most) =
                ranges.fold((i64::MAX, i64::MIN), |all, one| (all.0.min(one.0), all.1.max(one.1)));
            if most - least + 1 < span.1 {
                let moving =
                    nest.chain().filter(|level| is_inner(level.var) && first.uses(level.var));
                *span = (
                    base + least,
                    most - least + 1,
                    moving.map(|level| level.trips / level.extent as f64).product(),
                );
            }
        }
        Ok(())
    }

    /// The value of each axis of a stage in terms of its loops, and the constraints on those.
    fn values(
        &self,
        stage: &Stage,
        loops: &[Level],
        extents: &[i64],
    ) -> (Vec<Affine>, Vec<Affine>) {
        let (mut values, mut constraints) = (vec![Affine::default(); extents.len()], Vec::new());
        loops
            .iter()
            .filter(|level| level.extent > 1)
            .for_each(|level| values[level.number] = level.var.into());
        for relation in stage.relations.iter().rev() {
            match *relation {
                Relation::Split { whole, first, ref factors } => {
                    let parts = first..=first + factors.len();
                    values[whole] = parts
                        .fold(Affine::default(), |sum, part| sum * extents[part] + &values[part]);
                    constraints.push(Affine::from(extents[whole] - 1) - &values[whole]);
                }
                Relation::Fuse { outer, inner, fused } => {
                    let (value, size) = (values[fused].clone(), extents[inner]);
                    values[outer] = interval::simplify(&value.floor_div(size), &self.extents);
                    values[inner] = interval::simplify(&value.modulo(size), &self.extents);
                }
            }
        }
        (values, constraints)
    }
}

/// The extent and the mean trip count of each axis of a stage.
fn extents(stage: &Stage, spans: &[Span]) -> Result<(Vec<i64>, Vec<f64>), Refusal> {
    let (mut extents, mut trips) = (vec![1; stage.axes.len()], vec![1.0; stage.axes.len()]);
    for (axis, (_, extent, share)) in spans.iter().enumerate() {
        (extents[axis], trips[axis]) = (*extent, *extent as f64 * share);
    }
    for relation in &stage.relations {
        match *relation {
            Relation::Split { whole, first, ref factors } => {
                let (mut count, mut mean) = (extents[whole], trips[whole]);
                for (at, factor) in factors.iter().enumerate().rev() {
                    let extent = count.min(*factor);
                    let groups = ceil_div(count, extent);
                    let mean_groups = (groups as f64 * mean / count as f64).max(1.0);
                    (extents[first + 1 + at], trips[first + 1 + at]) = (extent, mean / mean_groups);
                    (count, mean) = (groups, mean_groups);
                }
                (extents[first], trips[first]) = (count, mean);
            }
            Relation::Fuse { outer, inner, fused } => {
                let extent =
                    extents[outer].checked_mul(extents[inner]).filter(|extent| *extent < 1 << 40);
                extents[fused] = extent.ok_or_else(|| {
                    Refusal::Limit("a fused loop is past the limit of 2^40 iterations".into())
                })?;
                trips[fused] = trips[outer] * trips[inner];
            }
        }
    }
    Ok((extents, trips))
}
