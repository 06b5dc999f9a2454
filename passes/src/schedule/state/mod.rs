//! What the steps so far have made of a DAG: its stages, their loops, and where each stands.

mod caches;
mod conditions;
mod restructure;
mod running;
mod scans;
mod symbols;

use super::{Refused, Step};
use crate::Refusal;
use crate::analysis::{Dependence, Effect, Layout};
use crate::ir::Affine;
use crate::te::{Compute, Dag, Overlay, TensorId};

pub(super) use caches::without_offsets;
pub(super) use conditions::Guard;
pub(super) use running::Running;
pub(super) use scans::Sweep;

/// The most loops that one stage may have.
const MAX_LOOPS: usize = 64;

/// A loop, or one that has been split or fused. A stage's first few are its tensor's axes.
#[derive(Clone, Debug, Default)]
pub(super) struct Axis {
    pub name: String,
    pub is_reduction: bool,
    pub is_vectorized: bool,
    pub is_parallel: bool,
    /// `i64::MAX` for all of it.
    pub unroll: Option<i64>,
    /// Whether it and the loops in it sum from zero, apart from the terms before them.
    pub starts_partial_sum: bool,
    /// Whether a `fuse` had to leave it outside the loop that has the fused name.
    pub is_unfused: bool,
}

/// How new loops came from old ones, all by their numbers in the stage.
#[derive(Clone, Debug)]
pub(super) enum Relation {
    /// The parts are `first` and those after it, one more than there are factors.
    Split {
        whole: usize,
        first: usize,
        factors: Vec<i64>,
    },
    Fuse {
        outer: usize,
        inner: usize,
        fused: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// Before the stages that read it, and whole.
    Root,
    /// In a loop of another stage.
    At(TensorId, usize),
    /// It is an input, is inlined, or is not needed.
    Nowhere,
}

#[derive(Clone, Debug)]
pub struct Cache {
    pub tensor: TensorId,
    /// [`Location::Nowhere`] if it is packed ahead of the calls.
    pub location: Location,
    pub is_fused: bool,
    pub layout: Option<Layout>,
}

#[derive(Clone, Debug)]
pub(super) struct Stage {
    /// The tensor of the expression that it computes, or computes a part of.
    pub origin: TensorId,
    pub axes: Vec<Axis>,
    pub relations: Vec<Relation>,
    /// The loops, from the outside in.
    pub order: Vec<usize>,
    /// A point of the reduction counts only where these are at least zero.
    pub domain: Vec<Affine>,
    pub guard: Guard,
    pub sweep: Option<Sweep>,
    pub running: Option<Running>,
    pub location: Location,
    pub caches: Vec<Cache>,
    /// For each of those, the one read of its tensor that it packs, if it does not pack them all.
    pub cached_reads: Vec<Option<usize>>,
    /// A tensor, a loop and a distance.
    pub prefetches: Vec<(TensorId, usize, i64)>,
    pub prefetches_all: bool,
    /// Whether the rules of `-hopt-parallel` choose its parallel loop.
    pub chooses_threads: bool,
    pub routine: Option<(usize, String)>,
}

/// New stages are added at the end of its DAG, so it has an order of its own.
#[derive(Clone, Debug)]
pub struct State {
    pub dag: Dag,
    pub(super) stages: Vec<Stage>,
    /// The tensors that are computed by loops, each after those that it reads.
    pub order: Vec<TensorId>,
    pub(super) overlay: Overlay,
}

fn invalid<T>(reason: String) -> Result<T, Refusal> {
    Err(Refusal::Invalid(reason))
}

/// That `reader` would not find the cells of `tensor` written.
pub(super) fn read_too_soon(dag: &Dag, tensor: TensorId, reader: &str) -> Refusal {
    let buffer = format!("{}, which {reader} reads", dag[tensor].name);
    Refusal::Illegal(Dependence {
        buffer,
        first: Effect::Write,
        second: Effect::Read,
        distance: Vec::new(),
    })
}

impl Stage {
    fn new(dag: &Dag, id: TensorId, location: Location) -> Stage {
        let names = dag[id].compute().map_or(&[][..], |compute| &compute.axes);
        let axis = |(at, name): (usize, &String)| Axis {
            name: name.clone(),
            is_reduction: at >= dag[id].shape.len(),
            ..Axis::default()
        };
        Stage {
            origin: id,
            axes: names.iter().enumerate().map(axis).collect(),
            relations: Vec::new(),
            order: (0..names.len()).collect(),
            domain: Vec::new(),
            guard: Guard::default(),
            sweep: None,
            running: None,
            location,
            caches: Vec::new(),
            cached_reads: Vec::new(),
            prefetches: Vec::new(),
            prefetches_all: false,
            chooses_threads: false,
            routine: None,
        }
    }

    pub fn retain_caches(&mut self, mut keep: impl FnMut(&Cache) -> bool) {
        let all = self.caches.drain(..).zip(self.cached_reads.drain(..));
        (self.caches, self.cached_reads) = all.filter(|(cache, _)| keep(cache)).unzip();
    }

    fn names(&self) -> Vec<&str> {
        self.order.iter().map(|axis| self.axes[*axis].name.as_str()).collect()
    }

    /// The position of a loop in `order`.
    fn position(&self, name: &str) -> Result<usize, Refusal> {
        self.order.iter().position(|axis| self.axes[*axis].name == name).ok_or_else(|| {
            Refusal::Invalid(format!(
                "the stage has no loop '{name}'; its loops are {}",
                self.names().join(", ")
            ))
        })
    }

    fn find(&self, name: &str) -> Result<usize, Refusal> {
        Ok(self.order[self.position(name)?])
    }

    fn axis(&mut self, name: &str) -> Result<&mut Axis, Refusal> {
        self.find(name).map(|axis| &mut self.axes[axis])
    }
}

impl State {
    pub fn new(dag: &Dag) -> State {
        let needed = dag.needed();
        let order: Vec<TensorId> =
            dag.ids().filter(|id| needed[id.0] && dag[*id].compute().is_some()).collect();
        let stage = |id| {
            Stage::new(
                dag,
                id,
                if order.contains(&id) { Location::Root } else { Location::Nowhere },
            )
        };
        let stages = dag.ids().map(stage).collect();
        State { dag: dag.clone(), stages, order, overlay: Overlay::default() }
    }

    pub fn after(dag: &Dag, steps: &[Step]) -> Result<State, Refused> {
        State::new(dag).taking(steps)
    }

    pub(crate) fn taking(mut self, steps: &[Step]) -> Result<State, Refused> {
        for (step, each) in steps.iter().enumerate() {
            self.apply(each).map_err(|refusal| Refused {
                step,
                text: each.to_string(),
                refusal,
            })?;
        }
        self.find_running();
        Ok(self)
    }

    /// The stages that read a tensor.
    pub fn readers(&self, tensor: TensorId) -> Vec<TensorId> {
        let reads = |id: &TensorId| self.dag[*id].reads().iter().any(|(read, _)| *read == tensor);
        self.order.iter().copied().filter(reads).collect()
    }

    /// Whether any stage indexes a tensor by values.
    pub fn looks_up(&self, tensor: TensorId) -> bool {
        self.order.iter().any(|id| self.compute(*id).body.looks_up(tensor))
    }

    /// The names of a stage's loops, from the outside in.
    pub fn loops(&self, stage: TensorId) -> Vec<&str> {
        self.stages[stage.0].names()
    }

    pub fn caches(&self, stage: TensorId) -> &[Cache] {
        &self.stages[stage.0].caches
    }

    pub fn prefetches(&self, stage: TensorId) -> bool {
        self.stages[stage.0].prefetches_all || !self.stages[stage.0].prefetches.is_empty()
    }

    pub(crate) fn is_root(&self, stage: TensorId) -> bool {
        self.stages[stage.0].location == Location::Root
    }

    /// The one use of a tensor, if that is a stage which takes each cell to its own of the same index.
    pub(crate) fn elementwise_reader(&self, id: TensorId) -> Option<TensorId> {
        let (dag, [reader]) = (&self.dag, &self.readers(id)[..]) else { return None };
        let mut reads = dag[*reader].reads().into_iter();
        let is_elementwise = reads.all(|(read, index)| read != id || dag[id].is_identity(index))
            && dag[*reader].reduction().is_none();
        (is_elementwise && dag[*reader].shape == dag[id].shape && !dag[id].is_output)
            .then_some(*reader)
    }

    pub(crate) fn find(&self, name: &str) -> Result<TensorId, Refusal> {
        self.order.iter().copied().find(|id| self.dag[*id].name == name).ok_or_else(|| {
            let names: Vec<&str> =
                self.order.iter().map(|id| self.dag[*id].name.as_str()).collect();
            Refusal::Invalid(format!(
                "there is no stage '{name}'; the stages are {}",
                names.join(", ")
            ))
        })
    }

    fn stage(&mut self, name: &str) -> Result<&mut Stage, Refusal> {
        self.find(name).map(|id| &mut self.stages[id.0])
    }

    pub(crate) fn place(&self, host: &str, axis: &str) -> Result<Location, Refusal> {
        let host = self.find(host)?;
        Ok(Location::At(host, self.stages[host.0].find(axis)?))
    }

    pub(crate) fn operand(&self, stage: &str, name: &str) -> Result<TensorId, Refusal> {
        let mut read = self.dag[self.find(stage)?].reads().into_iter().map(|(read, _)| read);
        read.find(|read| self.dag[*read].name == name)
            .ok_or_else(|| Refusal::Invalid(format!("{stage} does not read '{name}'")))
    }

    /// Whether a step has marked this loop, or put something in it.
    fn is_used(&self, id: TensorId, number: usize) -> bool {
        let (stage, here) = (&self.stages[id.0], Location::At(id, number));
        let axis = &stage.axes[number];
        let holds = |other: &Stage| {
            other.location == here || other.caches.iter().any(|cache| cache.location == here)
        };
        axis.is_vectorized
            || axis.is_parallel
            || axis.unroll.is_some()
            || stage.prefetches.iter().any(|(_, at, _)| *at == number)
            || stage.routine.as_ref().is_some_and(|(at, _)| *at == number)
            || self.stages.iter().any(holds)
    }

    /// The position of a loop that may still be split or fused.
    fn unused(&self, id: TensorId, name: &str) -> Result<usize, Refusal> {
        let position = self.stages[id.0].position(name)?;
        if self.is_used(id, self.stages[id.0].order[position]) {
            return invalid(format!(
                "an earlier step uses the loop '{name}'; split and fuse first"
            ));
        }
        Ok(position)
    }

    /// A stage whose formula may still change.
    pub(crate) fn untouched(&self, name: &str) -> Result<TensorId, Refusal> {
        let id = self.find(name)?;
        let stage = &self.stages[id.0];
        let is_plain =
            stage.relations.is_empty() && stage.caches.is_empty() && stage.order.is_sorted();
        if !is_plain || stage.order.iter().any(|axis| self.is_used(id, *axis)) {
            return invalid(format!(
                "earlier steps have changed the loops of {name}; this one must come before them"
            ));
        }
        Ok(id)
    }

    pub fn apply(&mut self, step: &Step) -> Result<(), Refusal> {
        match step {
            Step::Split { stage, axis, factors } => self.split(stage, axis, factors)?,
            Step::Tile { stage, axes } => {
                axes.iter().try_for_each(|(axis, factor)| self.split(stage, axis, &[*factor]))?;
                let level = |level| axes.iter().map(move |(axis, _)| format!("{axis}.{level}"));
                self.reorder(stage, &level(0).chain(level(1)).collect::<Vec<_>>())?;
            }
            Step::Fuse { stage, outer, inner } => self.fuse(stage, outer, inner)?,
            Step::Reorder { stage, axes } => self.reorder(stage, axes)?,
            Step::Vectorize { stage, axis } => {
                let stage = self.stage(stage)?;
                if stage.axes.iter().any(|axis| axis.is_vectorized) {
                    return invalid("the stage has a vectorized loop already".into());
                }
                stage.axis(axis)?.is_vectorized = true;
            }
            Step::Unroll { factor: Some(..=0), .. } => {
                return invalid("a factor must be positive".into());
            }
            Step::Unroll { stage, axis, factor } => {
                self.stage(stage)?.axis(axis)?.unroll = Some(factor.unwrap_or(i64::MAX))
            }
            Step::Parallel { stage, axis } if axis.is_empty() => {
                self.stage(stage)?.chooses_threads = true
            }
            Step::Parallel { stage, axis } => self.stage(stage)?.axis(axis)?.is_parallel = true,
            Step::ComputeAt { stage, host, axis } => {
                let (id, location) = (self.intermediate(stage)?, self.place(host, axis)?);
                self.stages[id.0].location = location;
            }
            Step::ComputeInline { stage } => self.inline(stage)?,
            Step::CacheRead { stage, tensor, placement, layout } => {
                self.cache_read(stage, tensor, placement, layout.clone())?
            }
            Step::CacheWrite { stage } => self.cache_write(stage)?,
            Step::Rfactor { stage, axis, parts, is_outer } => {
                self.rfactor(stage, axis, *parts, *is_outer)?
            }
            Step::PrefetchAll { stage } => self.stage(stage)?.prefetches_all = true,
            Step::Prefetch { stage, tensor, axis, distance } => {
                let (tensor, stage) = (self.operand(stage, tensor)?, self.stage(stage)?);
                stage.prefetches.push((tensor, stage.find(axis)?, (*distance).clamp(0, 1 << 16)));
            }
            Step::Tensorize { stage, axis, routine } => {
                let stage = self.stage(stage)?;
                stage.routine = Some((stage.find(axis)?, routine.clone()));
            }
        }
        Ok(())
    }

    fn intermediate(&self, name: &str) -> Result<TensorId, Refusal> {
        let id = self.find(name)?;
        if self.dag[id].is_output {
            return invalid(format!(
                "{name} is an output, so it is computed whole; cache_write gives it a stage that can move"
            ));
        }
        Ok(id)
    }

    fn split(&mut self, stage: &str, axis: &str, factors: &[i64]) -> Result<(), Refusal> {
        let id = self.find(stage)?;
        let (position, stage) = (self.unused(id, axis)?, &mut self.stages[id.0]);
        if factors.iter().any(|factor| *factor < 1) {
            return invalid("a factor must be positive".into());
        }
        if stage.axes.len() + factors.len() >= 2 * MAX_LOOPS
            || stage.order.len() + factors.len() > MAX_LOOPS
        {
            return Err(Refusal::Limit(format!(
                "the stage would have more than the limit of {MAX_LOOPS} loops"
            )));
        }
        let (whole, first) = (stage.order[position], stage.axes.len());
        let is_reduction = stage.axes[whole].is_reduction;
        stage.axes.extend((0..=factors.len()).map(|part| Axis {
            name: format!("{axis}.{part}"),
            is_reduction,
            ..Axis::default()
        }));
        stage.order.splice(position..=position, first..stage.axes.len());
        stage.relations.push(Relation::Split { whole, first, factors: factors.into() });
        Ok(())
    }

    fn fuse(&mut self, stage: &str, outer: &str, inner: &str) -> Result<(), Refusal> {
        let (id, name) = (self.find(stage)?, format!("{outer}+{inner}"));
        let (first, second) = (self.unused(id, outer)?, self.unused(id, inner)?);
        let is_symbolic = self.is_symbolic(id, self.stages[id.0].order[second]);
        let stage = &mut self.stages[id.0];
        let between = stage.order.get(first + 1..second);
        if !between.is_some_and(|between| between.iter().all(|axis| stage.axes[*axis].is_unfused)) {
            return invalid(format!(
                "'{inner}' is not the loop right inside '{outer}'; reorder them first"
            ));
        }
        let (outer, inner, fused) = (stage.order[first], stage.order[second], stage.axes.len());
        let is_reduction = stage.axes[outer].is_reduction;
        if is_reduction != stage.axes[inner].is_reduction {
            return invalid("only one of the two is a loop of the reduction".into());
        }
        // A division by a symbolic extent is not affine, so the inner loop stands in for the two.
        if is_symbolic || second > first + 1 {
            (stage.axes[outer].is_unfused, stage.axes[inner].name) = (true, name);
            return Ok(());
        }
        stage.axes.push(Axis { name, is_reduction, ..Axis::default() });
        stage.order.splice(first..=second, [fused]);
        stage.relations.push(Relation::Fuse { outer, inner, fused });
        Ok(())
    }

    fn reorder(&mut self, stage: &str, axes: &[String]) -> Result<(), Refusal> {
        let stage = self.stage(stage)?;
        let mut positions: Vec<usize> =
            axes.iter().map(|axis| stage.position(axis)).collect::<Result<_, _>>()?;
        let moved: Vec<usize> = positions.iter().map(|position| stage.order[*position]).collect();
        positions.sort_unstable();
        if positions.windows(2).any(|pair| pair[0] == pair[1]) {
            return invalid("it names a loop twice".into());
        }
        positions.into_iter().zip(moved).for_each(|(position, axis)| stage.order[position] = axis);
        Ok(())
    }

    pub fn compute(&self, id: TensorId) -> &Compute {
        self.dag[id].compute().expect("a stage computes its tensor")
    }
}
