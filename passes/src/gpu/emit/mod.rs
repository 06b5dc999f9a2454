//! Writes each stage at the root, with the stages in its loops, as the program of one thread.
//!
//! A CPU's loops are cut short at the edges. Here every thread runs every loop in full, so that all
//! reach each barrier, and guards stand around the statements that touch memory.

mod combine;
mod fetch;
mod operand;
mod stage;
mod tensor_core;

use std::collections::HashMap;

use super::launch::within;
use super::mapping::Mapping;
use super::tidy::{self, Ranges};
use super::{Binding, Gpu, Launch, Program, WARP};
use crate::Refusal;
use crate::gpu;
use crate::ir::{
    Access, Affine, Block, BufferId, Kernel, Loop, Marks, Op, Scalar, Stmt, Storage, Var,
    substitute,
};
use crate::schedule::{Level, Nest, Nests};
use crate::te::TensorId;

pub fn run(mapping: &Mapping, nests: &Nests, gpu: &Gpu) -> Result<Program, Refusal> {
    let state = &mapping.state;
    // A stage with an epilogue waits for all that its reader reads.
    let roots = state.order.iter().filter(|id| state.is_root(**id));
    let launches = roots
        .filter(|id| mapping.of(**id).epilogue.is_none())
        .map(|id| Emitter::launch(mapping, nests, gpu, *id));
    Ok(Program { dag: state.dag.clone(), launches: launches.collect::<Result<_, _>>()? })
}

/// A loop that is still to be written.
#[derive(Clone, Copy)]
struct Span {
    var: Var,
    extent: i64,
    marks: Marks,
}

impl Span {
    fn of(level: &Level) -> Span {
        let is_short = level.is_vectorized && level.extent <= 16;
        let unroll = Some(if is_short { level.extent } else { level.unroll }).filter(|by| *by > 1);
        let marks = Marks { vectorize: level.is_vectorized, unroll, ..Marks::default() };
        Span { var: level.var, extent: level.extent, marks }
    }

    /// Only cells whose indices are constants can be registers.
    fn unrolled(self) -> Span {
        Span { marks: Marks { unroll: Some(self.extent), ..self.marks }, ..self }
    }

    fn vectorized(self) -> Span {
        Span { marks: Marks { vectorize: true, ..self.unrolled().marks }, ..self }
    }
}

/// `spans` go from the outside in.
fn repeat(spans: &[Span], body: Block) -> Block {
    spans.iter().rev().filter(|span| span.extent > 1).fold(body, |body, span| {
        vec![Stmt::For(Loop::new(span.var, vec![span.extent.into()], span.marks, body))]
    })
}

fn product(spans: &[Span]) -> i64 {
    spans.iter().map(|span| span.extent).fold(1, i64::saturating_mul)
}

fn indices(spans: &[Span]) -> Vec<Affine> {
    spans.iter().map(|span| span.var.into()).collect()
}

/// The number whose digits the loops' variables are, the first being the slowest.
fn joined(spans: &[Span]) -> Affine {
    spans.iter().fold(Affine::default(), |number, span| number * span.extent + span.var)
}

/// The reverse, for a `number` under `bound`. One past the last that the loops have starts anew.
fn digits(spans: &[Span], number: &Affine, bound: i64) -> HashMap<Var, Affine> {
    let digit = |(at, span): (usize, &Span)| {
        let (stride, period) = (product(&spans[at + 1..]), product(&spans[at..]));
        let laps = if period < bound { number.floor_div(period) } else { Affine::default() };
        (span.var, number.floor_div(stride) - laps * span.extent)
    };
    spans.iter().enumerate().map(digit).collect()
}

fn replaced(index: &Affine, values: &HashMap<Var, Affine>) -> Affine {
    index.substitute(&|var| values.get(&var).cloned())
}

struct Emitter<'a> {
    mapping: &'a Mapping,
    nests: &'a Nests,
    gpu: &'a Gpu,
    kernel: Kernel,
    ranges: Ranges,
    /// The stages of this launch.
    stages: Vec<TensorId>,
    buffers: HashMap<TensorId, BufferId>,
    thread: Span,
    /// Each bound loop's variable, in terms of the block or the thread.
    bound: HashMap<Var, Affine>,
    panelled: Vec<BufferId>,
}

impl<'a> Emitter<'a> {
    fn launch(
        mapping: &'a Mapping,
        nests: &'a Nests,
        gpu: &'a Gpu,
        result: TensorId,
    ) -> Result<Launch, Refusal> {
        let (kernel, root) = (Kernel::default(), mapping.absorber(result).unwrap_or(result));
        nests.extents.iter().for_each(|_| _ = kernel.fresh_var());
        let is_own = |id: &TensorId| {
            let outermost = nests.get(*id).and_then(|nest| nest.around.first());
            outermost.map_or(*id, |level| level.stage) == root
        };
        let mut emitter = Emitter {
            mapping,
            nests,
            gpu,
            thread: Span { var: kernel.fresh_var(), extent: 1, marks: Marks::default() },
            kernel,
            ranges: Ranges::new(&nests.extents),
            stages: mapping.state.order.iter().copied().filter(is_own).collect(),
            buffers: HashMap::new(),
            bound: HashMap::new(),
            panelled: Vec::new(),
        };
        emitter.thread.extent = emitter.block_size()?;
        emitter.ranges.set(emitter.thread.var, emitter.thread.extent);
        let arguments = emitter.declare_buffers(root, result);
        let grid = emitter.bound_to(Binding::Block, &emitter.nest(root).loops);
        let block = emitter.span(product(&grid));
        emitter.bound.extend(digits(&grid, &block.var.into(), block.extent));

        let body = emitter.stage(root)?;
        let Emitter { mut kernel, mut ranges, thread, bound, panelled, stages, .. } = emitter;
        let mut body = tidy::run(&kernel, body, &mut ranges);
        substitute(&mut body, &|var| bound.get(&var).cloned());
        kernel.body = [thread, block].into_iter().fold(body, |body, span| {
            let marks = Marks { parallel: true, ..Marks::default() };
            vec![Stmt::For(Loop::new(span.var, vec![span.extent.into()], marks, body))]
        });
        Ok(Launch {
            result,
            kernel,
            arguments,
            block: block.var,
            thread: thread.var,
            blocks: block.extent,
            threads: thread.extent,
            resident_blocks: stages.iter().filter_map(|id| mapping.of(*id).resident_blocks).max(),
            panelled,
        })
    }

    fn nest(&self, id: TensorId) -> &'a Nest {
        self.nests.get(id).expect("it is a stage")
    }

    fn name(&self, level: &Level) -> &'a str {
        self.mapping.state.name_of(level)
    }

    fn binding(&self, level: &Level) -> Option<Binding> {
        self.mapping.of(level.stage).bindings.get(self.name(level)).copied()
    }

    fn bound_to(&self, binding: Binding, levels: &[Level]) -> Vec<Span> {
        let bound = levels.iter().filter(|level| self.binding(level) == Some(binding));
        bound.map(|level| Span::of(level).unrolled()).collect()
    }

    /// The most threads that any stage binds. Those that a stage has no use for repeat the work of
    /// others, and store nothing.
    fn block_size(&self) -> Result<i64, Refusal> {
        let (mut most, mut group) = (1, 1);
        for id in &self.stages {
            let loops = &self.nest(*id).loops;
            let instruction = self.mapping.of(*id).instruction.as_ref();
            let each = instruction.map_or(1, |(_, instruction)| instruction.threads());
            most = most.max(product(&self.bound_to(Binding::Thread, loops)).saturating_mul(each));
            let exchanges = loops
                .iter()
                .any(|level| level.is_reduction && self.binding(level) == Some(Binding::Thread));
            group = group.max(each).max(if exchanges { WARP } else { 1 });
        }
        let threads = crate::ceil_div(most.min(1 << 40), group) * group;
        within(self.gpu, "a block", threads, "threads", self.gpu.limits.threads).map(|()| threads)
    }

    /// Returns the tensors that are in global memory.
    fn declare_buffers(&mut self, root: TensorId, result: TensorId) -> Vec<TensorId> {
        let (state, mut arguments) = (&self.mapping.state, vec![result]);
        let reads = self.stages.iter().chain([&result]).flat_map(|id| state.dag[*id].reads());
        arguments.extend(reads.map(|(read, _)| read).filter(|read| !self.stages.contains(read)));
        arguments.sort();
        arguments.dedup();
        for &id in &arguments {
            let tensor = &state.dag[id];
            let shape =
                if state.looks_up(id) { tensor.shape.clone() } else { vec![tensor.cells()] };
            let shape = Vec::from_iter(shape.into_iter().map(Some));
            let buffer = self.kernel.add_argument(&tensor.name, tensor.element, &shape, true);
            self.buffers.insert(id, buffer);
        }
        for id in self.stages.clone().into_iter().filter(|id| *id != root) {
            let nest = self.nest(id);
            let copies = self.bound_to(Binding::Virtual, &nest.around);
            let region = nest.storage.iter().map(|axis| nest.extents[*axis]);
            let shape = Vec::from_iter(copies.iter().map(|span| span.extent).chain(region));
            let storage = if self.is_in_thread(nest) { Storage::Private } else { Storage::Shared };
            let buffer = self.add(&state.dag[id].name, state.dag[id].element, &shape, storage);
            self.buffers.insert(id, buffer);
        }
        arguments
    }

    fn is_in_thread(&self, nest: &Nest) -> bool {
        !self.bound_to(Binding::Thread, &nest.around).is_empty()
    }

    fn add(&mut self, name: &str, element: Scalar, shape: &[i64], storage: Storage) -> BufferId {
        let id = self.kernel.add_local(name, element, shape);
        self.kernel.buffers[id.0].storage = storage;
        id
    }

    /// A cell of a thread's own for each iteration of the loops.
    fn registers(&mut self, name: &str, element: Scalar, cells: &[Span]) -> Access {
        let shape = Vec::from_iter(cells.iter().map(|span| span.extent));
        Access::new(self.add(name, element, &shape, Storage::Private), indices(cells))
    }

    fn span(&mut self, extent: i64) -> Span {
        let var = self.kernel.fresh_var();
        self.ranges.set(var, extent);
        Span { var, extent, marks: Marks::default() }
    }

    fn access(&self, tensor: TensorId, index: &[Affine]) -> Access {
        let buffer = self.buffers[&tensor];
        let index = match self.kernel.buffer(buffer) {
            own if own.storage != Storage::Argument => {
                let copy = indices(&self.bound_to(Binding::Virtual, &self.nest(tensor).around));
                [copy, self.nests.local_index(tensor, index)].concat()
            }
            own if own.shape.len() == 1 => {
                vec![gpu::offset(index, &self.mapping.state.dag[tensor].shape)]
            }
            _ => index.into(),
        };
        Access::new(buffer, index)
    }

    fn load(&self, block: &mut Block, cell: &Access) -> crate::ir::Value {
        self.kernel.define(block, self.kernel.buffer(cell.buffer).element, Op::Load(cell.clone()))
    }

    fn copy(&self, from: &Access, to: &Access) -> Block {
        let mut block = Block::new();
        let value = self.load(&mut block, from);
        block.push(Stmt::Store(to.clone(), value));
        block
    }

    fn fill(&self, cell: &Access, number: crate::ir::Number) -> Block {
        let (mut block, element) = (Block::new(), self.kernel.buffer(cell.buffer).element);
        let value = self.kernel.define(&mut block, element, Op::Constant(number));
        block.push(Stmt::Store(cell.clone(), value));
        block
    }
}
