//! Estimates the cycles that a schedule takes, from its loops and its accesses.
//!
//! It takes any loops, where the planner knows only its own, but the prices are the planner's.
//! The terms double as the features of the tuner's learned model.

mod arithmetic;
mod traffic;

use std::hash::{DefaultHasher, Hash, Hasher};

use self::traffic::{Stream, misses};
use crate::ir::{Access, Affine, BufferId};
use crate::machine::{Machine, Prices};
use crate::plan::prices::{self, Copying, FORK, STREAMED, STRIDED};
use crate::schedule::{Cache, Level, Location, Nest, Nests, Schedule, State};
use crate::te::{Dag, TensorId};
use crate::{Refusal, ceil_div};

/// The bytes in a run that the hardware's prefetchers follow.
const LONG_RUN: f64 = 512.0;

#[derive(Clone, Debug)]
pub struct Estimate {
    pub cycles: f64,
    pub features: Vec<f64>,
    /// It is the same for two schedules that differ only in loops that run once.
    pub fingerprint: u64,
}

pub fn estimate(
    dag: &Dag,
    schedule: &Schedule,
    machine: &Machine,
    threads: i64,
) -> Result<Estimate, Refusal> {
    let state = State::after(dag, &schedule.steps).map_err(|refused| refused.refusal)?;
    let (nests, mut hasher) = (Nests::infer(&state)?, DefaultHasher::new());
    let is_whole = |id: &TensorId| {
        nests.get(*id).map_or(
            dag.tensors.get(id.0).is_some_and(|tensor| tensor.compute().is_none()),
            |nest| nest.around.is_empty(),
        )
    };
    let working_set = state.dag.ids().filter(is_whole).map(|id| state.dag[id].bytes() as f64).sum();
    let (mut costs, prices) = (Vec::new(), prices::expected(machine));
    for &id in &state.order {
        let nest = nests.get(id).expect("it is a stage");
        if nest.chain().filter(|level| level.is_parallel).count() > 1 {
            return Err(Refusal::unsupported("a parallel loop is inside another"));
        }
        let chain = nest.chain().filter(|level| level.extent > 1).collect();
        let stage =
            Stage { state: &state, nests: &nests, machine, prices, id, nest, chain, working_set };
        stage.fingerprint(&mut hasher);
        costs.push(stage.cost(threads));
    }
    costs.sort_by(|a, b| b.cycles.total_cmp(&a.cycles));
    let cycles: f64 = costs.iter().map(|cost| cost.cycles).sum();
    let others =
        [cycles, cycles - costs[0].cycles, costs.get(1).map_or(0.0, |second| second.executions)];
    let features = costs[0].features.iter().chain(&others).map(|value| value.ln_1p()).collect();
    Ok(Estimate { cycles, features, fingerprint: hasher.finish() })
}

struct Cost {
    cycles: f64,
    executions: f64,
    features: Vec<f64>,
}

/// A load of the formula.
struct Operand {
    index: Vec<Affine>,
    shape: Vec<i64>,
    bytes: i64,
    /// How many of the loops are outside its copy, and how it is made.
    copy: Option<(usize, Copying)>,
    is_packed: bool,
    is_fused: bool,
    resident: f64,
}

struct Stage<'a> {
    state: &'a State,
    nests: &'a Nests,
    machine: &'a Machine,
    prices: Prices,
    id: TensorId,
    nest: &'a Nest,
    /// Without the loops that run once.
    chain: Vec<&'a Level>,
    /// The bytes of the tensors that are stored whole.
    working_set: f64,
}

fn trips(levels: &[&Level]) -> f64 {
    levels.iter().map(|level| level.trips).product()
}

impl Stage<'_> {
    fn depth(&self, among_all: usize) -> usize {
        self.nest.chain().take(among_all).filter(|level| level.extent > 1).count()
    }

    fn fingerprint(&self, hasher: &mut DefaultHasher) {
        (self.id, self.depth(self.nest.around.len()), self.state.prefetches(self.id)).hash(hasher);
        for level in &self.chain {
            let slopes: Vec<_> =
                self.nest.point.iter().map(|index| index.coefficient(level.var)).collect();
            (level.extent, level.unroll, level.is_vectorized, level.is_parallel, slopes)
                .hash(hasher);
        }
        for cache in self.state.caches(self.id) {
            let digits = cache
                .layout
                .iter()
                .flat_map(|layout| &layout.0)
                .map(|digit| (digit.axis, digit.stride));
            (
                cache.tensor,
                cache.is_fused,
                self.depth(self.nests.depth_of(self.nest, cache)),
                Vec::from_iter(digits),
            )
                .hash(hasher);
        }
    }

    fn operand(&self, id: TensorId, index: &[Affine], cache: Option<&Cache>) -> Operand {
        let (tensor, own) = (&self.state.dag[id], self.nests.get(id));
        let shape = own.map_or(tensor.shape.clone(), |nest| {
            nest.storage.iter().map(|axis| nest.extents[*axis]).collect()
        });
        let bytes =
            shape.iter().fold(tensor.element.bytes() as f64, |bytes, size| bytes * *size as f64);
        let is_partial = own.is_some_and(|nest| !nest.around.is_empty());
        let resident = if is_partial { bytes } else { self.working_set };
        let mut operand = Operand {
            index: self.nests.local_index(id, index),
            shape,
            bytes: tensor.element.bytes(),
            copy: None,
            is_packed: false,
            is_fused: cache.is_some_and(|cache| cache.is_fused),
            resident,
        };
        operand.copy = cache.filter(|cache| cache.location != Location::Nowhere).map(|cache| {
            let innermost = self
                .chain
                .iter()
                .rfind(|level| operand.index.iter().any(|index| index.uses(level.var)));
            let is_straight = innermost.is_none_or(|level| operand.runs_along(level));
            let mut depth = self.depth(self.nests.depth_of(self.nest, cache));
            if cache.is_fused {
                depth += self.chain[depth..].iter().take_while(|level| operand.uses(level)).count();
            }
            let straight = if cache.is_fused { Copying::Fused } else { Copying::Straight };
            (depth, if is_straight { straight } else { Copying::Transposed })
        });
        operand.is_packed = cache.is_some();
        if operand.is_fused && operand.copy.is_some_and(|(_, kind)| kind == Copying::Transposed) {
            // It would gather a lane at a time.
            operand.is_packed = false;
        }
        operand
    }

    fn cost(&self, threads: i64) -> Cost {
        let (machine, chain, rank) =
            (self.machine, &self.chain, self.state.dag[self.id].shape.len());
        let mut reads = Vec::from_iter(self.nest.body.reads().into_iter().zip(0..));
        reads.sort();
        reads.dedup_by_key(|(read, _)| *read);
        let operand =
            |((id, index), at)| self.operand(id, index, self.state.cache_of_read(self.id, at));
        let operands = Vec::from_iter(reads.into_iter().map(operand));
        let result = self.operand(self.id, &self.nest.point[..rank], None);
        let (each_point, tile) = self.arithmetic(&operands, &result);
        let executions = trips(&chain[..self.depth(self.nest.around.len())]);
        let arithmetic = each_point * trips(chain) + 4.0 * executions;

        let patches = |operand: &Operand, packed| {
            Stream::patches(chain, &operand.index, &operand.shape, operand.bytes, packed, machine)
        };
        let stream = |(operand, is_written): (&Operand, bool)| {
            let packed = operand
                .is_packed
                .then(|| operand.copy.map_or((0, false), |(depth, _)| (depth, true)));
            let patches = patches(operand, packed);
            let resident =
                operand.copy.map_or(operand.resident, |(depth, _)| patches[depth].lines * 64.0);
            Stream { patches, resident, is_written }
        };
        let streams: Vec<Stream> = operands
            .iter()
            .map(|operand| (operand, false))
            .chain([(&result, true)])
            .map(stream)
            .collect();
        let is_prefetched = self.state.prefetches(self.id);
        let [from_l2, from_l3, from_memory] = self.prices.map(|price| price.cycles());
        let (mut lines, mut stalls, mut distant) = ([0.0; 3], 0.0, 0.0);
        for (stream, misses) in streams.iter().zip(misses(chain, &streams, machine, &self.prices)) {
            let weight = if stream.is_written { 2.0 } else { 1.0 };
            let is_long = |cache: usize| (misses[cache].run / LONG_RUN).min(1.0);
            let far =
                weight * (misses[1].lines * from_l3 + misses[2].lines * (from_memory - from_l3));
            stalls +=
                weight * misses[0].lines * (STRIDED + (STREAMED * from_l2 - STRIDED) * is_long(0));
            stalls += far
                * if is_prefetched {
                    0.15 + 0.5 * (1.0 - is_long(1))
                } else {
                    0.3 + 1.5 * (1.0 - is_long(1))
                };
            distant += far * (1.0 + 2.0 * (1.0 - is_long(1)));
            (0..3).for_each(|cache| lines[cache] += weight * misses[cache].lines);
        }
        let mut packing = 0.0;
        for (operand, (depth, kind)) in
            operands.iter().filter_map(|operand| Some((operand, operand.copy?)))
        {
            let source = patches(operand, None)[depth];
            let is_beyond = |at: &usize| {
                operand.resident > self.prices[*at].share() * machine.caches[*at].bytes as f64
            };
            // Prefetches bring in a fused copy's pieces while the panel before is in use.
            let scatter = if operand.is_fused && is_prefetched { 0.5 } else { 1.2 };
            let fetch = (1..3).rfind(is_beyond).map_or(0.0, |at| self.prices[at].cycles())
                * (0.4 + scatter * (1.0 - (source.run / LONG_RUN).min(1.0)));
            // Every loop in the first pass that does not move the operand copies it again.
            let idle = chain[depth..].iter().filter(|level| {
                !operand.uses(level) && level.unroll < level.extent && !level.is_vectorized
            });
            let passes: f64 = if operand.is_fused {
                idle.skip(1).map(|level| level.trips).product()
            } else {
                1.0
            };
            packing += trips(&chain[..depth])
                * passes
                * (source.lines * (kind.each_line() + fetch) + 20.0);
        }
        let bookkeeping = if is_prefetched { 1.004 } else { 1.0 };
        let alone =
            ((arithmetic * bookkeeping + stalls).max(lines[0] * from_l2) + packing).max(distant);

        let shared = chain.iter().position(|level| level.is_parallel).filter(|_| threads > 1);
        let (share, forks) = shared.map_or((1.0, 0.0), |at| {
            let extent = chain[at].extent;
            (
                ceil_div(extent, threads) as f64 / chain[at].trips,
                if chain[at].stage == self.id { trips(&chain[..at]) } else { 0.0 },
            )
        });
        let blocks = streams
            .iter()
            .flat_map(|stream| [1, 2].map(|third| stream.patches[chain.len() * third / 3].lines));
        let terms = [
            arithmetic,
            stalls,
            packing,
            distant,
            executions,
            share,
            forks,
            f64::from(is_prefetched),
        ];
        let copies = (0..2).flat_map(|at| {
            let copy = operands.get(at).and_then(|operand| operand.copy);
            copy.map_or([0.0; 3], |(depth, kind)| {
                [
                    streams[at].patches[depth].lines,
                    trips(&chain[..depth]),
                    1.0 + f64::from(kind as u8),
                ]
            })
        });
        let outer = chain
            .iter()
            .rev()
            .filter(|level| !level.is_vectorized && level.unroll < level.extent)
            .flat_map(|level| {
                [
                    level.trips,
                    operands
                        .iter()
                        .zip([1.0, 2.0])
                        .filter(|(operand, _)| operand.uses(level))
                        .map(|(_, bit)| bit)
                        .sum(),
                ]
            });
        let padded = |values: Vec<f64>, count: usize| {
            values.into_iter().chain(std::iter::repeat(0.0)).take(count)
        };
        let features = terms
            .into_iter()
            .chain(tile)
            .chain(lines)
            .chain(copies)
            .chain(padded(blocks.collect(), 6))
            .chain(padded(outer.collect(), 12));
        Cost { cycles: alone * share + forks * FORK, executions, features: features.collect() }
    }
}

impl Operand {
    fn uses(&self, level: &Level) -> bool {
        self.index.iter().any(|index| index.uses(level.var))
    }

    fn runs_along(&self, level: &Level) -> bool {
        Access::new(BufferId(0), self.index.clone()).axis_stepped_by(level.var)
            == self.index.len().checked_sub(1)
    }

    /// Whether its vectors may start anywhere in a cache line.
    fn straddles(&self, level: &Level, lanes: i64) -> bool {
        let (Some(last), Some(size)) = (self.index.last(), self.shape.last()) else { return false };
        let is_off = (last - level.var).terms().any(|(_, factor)| factor % lanes != 0)
            || last.constant_term() % lanes != 0;
        is_off || self.shape.len() > 1 && size % lanes != 0
    }
}
