//! What the steps so far have made of a DAG on a GPU: its loops, and what runs each of them.

use std::collections::HashMap;

use super::{Binding, Instruction, Share, Step};
use crate::Refusal;
use crate::schedule::{self, State};
use crate::te::{Dag, TensorId};

/// The block of a stage that no step has arranged.
const PLAIN_THREADS: i64 = 128;
const MAX_COPIES: i64 = 8;
const MAX_RESIDENT_BLOCKS: i64 = 16;

/// What a GPU's steps have said of one stage. Loops are known by their names.
#[derive(Clone, Debug, Default)]
pub struct Arrangement {
    pub bindings: HashMap<String, Binding>,
    pub shares: Vec<Share>,
    pub pipelines: HashMap<String, i64>,
    pub instruction: Option<(String, &'static Instruction)>,
    pub epilogue: Option<TensorId>,
    pub resident_blocks: Option<i64>,
}

impl Arrangement {
    fn uses(&self, axis: &str) -> bool {
        self.bindings.contains_key(axis)
            || self.shares.iter().any(|share| share.axis == axis)
            || self.instruction.as_ref().is_some_and(|(depth, _)| depth == axis)
    }
}

pub struct Mapping {
    pub state: State,
    /// Of each tensor.
    arrangements: Vec<Arrangement>,
}

fn invalid<T>(reason: String) -> Result<T, Refusal> {
    Err(Refusal::Invalid(reason))
}

/// The steps that make one loop of some neighbours, and its name. They go from the inside out, so
/// that each axis is one division away from it.
pub fn fusing(stage: &str, axes: &[String]) -> Option<(Vec<schedule::Step>, String)> {
    let (last, others) = axes.split_last()?;
    let (mut steps, mut name) = (Vec::new(), last.clone());
    for outer in others.iter().rev() {
        let inner = std::mem::replace(&mut name, format!("{outer}+"));
        name += &inner;
        steps.push(schedule::Step::Fuse { stage: stage.into(), outer: outer.clone(), inner });
    }
    Some((steps, name))
}

impl Mapping {
    pub fn after(dag: &Dag, steps: &[Step], threads: i64) -> Result<Mapping, Refusal> {
        let state = State::new(dag).with_scans_in_blocks();
        let arrangements = vec![Arrangement::default(); state.dag.tensors.len()];
        let mut mapping = Mapping { state, arrangements };
        steps.iter().try_for_each(|step| mapping.apply(step))?;
        for id in mapping.state.order.clone() {
            mapping.check_epilogue(id)?;
            if mapping.is_plain(id) && mapping.absorber(id).is_none() {
                mapping.give_each_cell_a_thread(id, threads.min(PLAIN_THREADS))?;
            }
        }
        Ok(mapping)
    }

    pub fn of(&self, stage: TensorId) -> &Arrangement {
        &self.arrangements[stage.0]
    }

    /// The stage that computes this one as its epilogue.
    pub fn absorber(&self, stage: TensorId) -> Option<TensorId> {
        self.state.order.iter().copied().find(|id| self.of(*id).epilogue == Some(stage))
    }

    /// Whether it stands at the root, with its loops as they came.
    fn is_plain(&self, id: TensorId) -> bool {
        let (name, own) = (&self.state.dag[id].name, self.of(id));
        self.state.is_root(id)
            && self.state.untouched(name).is_ok()
            && !self.state.loops(id).iter().any(|axis| own.uses(axis))
    }

    fn give_each_cell_a_thread(&mut self, id: TensorId, threads: i64) -> Result<(), Refusal> {
        let stage = self.state.dag[id].name.clone();
        let axes = self.state.compute(id).axes[..self.state.dag[id].shape.len()].to_vec();
        let Some((steps, cell)) = fusing(&stage, &axes) else { return Ok(()) };
        steps.iter().try_for_each(|step| self.state.apply(step))?;
        let factors = vec![threads];
        self.state.apply(&schedule::Step::Split { stage, axis: cell.clone(), factors })?;
        let bound = [(format!("{cell}.0"), Binding::Block), (format!("{cell}.1"), Binding::Thread)];
        self.arrangements[id.0].bindings.extend(bound);
        Ok(())
    }

    /// The arrangement of a stage that has these loops.
    fn with_loops(&mut self, stage: &str, axes: &[&String]) -> Result<&mut Arrangement, Refusal> {
        axes.iter().try_for_each(|axis| self.state.place(stage, axis).map(drop))?;
        self.state.find(stage).map(|id| &mut self.arrangements[id.0])
    }

    fn apply(&mut self, step: &Step) -> Result<(), Refusal> {
        match step {
            Step::Common(step) => self.apply_common(step)?,
            Step::Bind { stage, binding, axes } => {
                for axis in axes {
                    let bindings = &mut self.with_loops(stage, &[axis])?.bindings;
                    if bindings.insert(axis.clone(), *binding).is_some() {
                        return invalid(format!("the loop '{axis}' is bound already"));
                    }
                }
            }
            Step::Share { stage, share } => {
                self.state.operand(stage, &share.tensor)?;
                let shares = &mut self.with_loops(stage, &[&share.axis])?.shares;
                if shares.iter().any(|other| other.tensor == share.tensor) {
                    return invalid(format!("{} is shared already", share.tensor));
                }
                if ![1, 2, 4, 8, 16].contains(&share.vector) {
                    return invalid("a vector has 1, 2, 4, 8 or 16 cells".into());
                }
                shares.push(share.clone());
            }
            Step::Pipeline { stage, axis, copies } => {
                let own = self.with_loops(stage, &[axis])?;
                if !own.shares.iter().any(|share| share.axis == *axis) {
                    return invalid(format!("no earlier step shares anything at '{axis}'"));
                }
                if *copies > MAX_COPIES {
                    return Err(Refusal::Limit(format!("the limit is {MAX_COPIES} copies")));
                }
                own.pipelines.insert(axis.clone(), *copies);
            }
            Step::Epilogue { stage, reader } => {
                let reader = self.state.find(reader)?;
                self.with_loops(stage, &[])?.epilogue = Some(reader);
            }
            Step::Occupy { blocks, .. } if *blocks > MAX_RESIDENT_BLOCKS => {
                return Err(Refusal::Limit(format!("the limit is {MAX_RESIDENT_BLOCKS} blocks")));
            }
            Step::Occupy { stage, blocks } => {
                self.with_loops(stage, &[])?.resident_blocks = Some(*blocks)
            }
        }
        Ok(())
    }

    fn apply_common(&mut self, step: &schedule::Step) -> Result<(), Refusal> {
        use schedule::Step::*;
        let for_cpus =
            |instead: &str| invalid(format!("it is a step for CPUs; a GPU has {instead}"));
        match step {
            Parallel { .. } => return for_cpus("bind"),
            CacheRead { .. } => return for_cpus("share"),
            Prefetch { .. } | PrefetchAll { .. } => return for_cpus("pipeline"),
            Tensorize { stage, axis, routine } => {
                let names = Vec::from_iter(Instruction::TABLE.iter().map(|each| each.name));
                let Some(at) = names.iter().position(|name| name == routine) else {
                    return invalid(format!("a GPU's instructions are {}", names.join(", ")));
                };
                self.with_loops(stage, &[axis])?.instruction =
                    Some((axis.clone(), &Instruction::TABLE[at]));
                return Ok(());
            }
            _ => {}
        }
        let used = |mapping: &Mapping| {
            let of_stage = |id: &TensorId| {
                let loops = mapping.state.loops(*id).into_iter();
                loops.filter(|axis| mapping.of(*id).uses(axis)).count()
            };
            mapping.state.order.iter().map(of_stage).sum::<usize>()
        };
        let before = used(self);
        self.state.apply(step)?;
        self.arrangements.resize(self.state.dag.tensors.len(), Arrangement::default());
        if used(self) < before {
            return invalid(
                "an earlier step uses a loop that it replaces; it must come first".into(),
            );
        }
        Ok(())
    }

    fn check_epilogue(&self, id: TensorId) -> Result<(), Refusal> {
        let (dag, Some(reader)) = (&self.state.dag, self.of(id).epilogue) else { return Ok(()) };
        let (stage, name) = (&dag[id].name, &dag[reader].name);
        if dag[id].reduction().is_none() {
            return invalid(format!("{stage} has no sums; compute_inline puts it into {name}"));
        }
        if self.state.elementwise_reader(id) != Some(reader) {
            return invalid(format!(
                "{name} must be the only use of {stage}, and take each cell to its own of the same index"
            ));
        }
        if !self.state.is_root(id) || !self.is_plain(reader) || self.absorber(reader) != Some(id) {
            return invalid(format!(
                "{stage} must stand at the root, and no other step may arrange {name}"
            ));
        }
        Ok(())
    }
}
