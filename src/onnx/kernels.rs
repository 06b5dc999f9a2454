//! Compiles the distinct kernels of a model, on all cores, through the cache.

use std::sync::Mutex;

use anyhow::{Context, Result};
use hopt_graph::plan;
use hopt_passes::analysis::{Digit, Facts, Layout, sites};
use hopt_passes::gpu::Gpu;
use hopt_passes::ir::{BufferId, Param, Storage};
use hopt_passes::machine::Machine;
use hopt_passes::schedule::Target;
use hopt_passes::te::{Dag, TensorId};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::cache::Cache;
use crate::codegen::gpu::{self, Entry, Routine};
use crate::codegen::llvm::Output;
use crate::codegen::pipeline::stack;
use crate::codegen::{Options, export, expression};
use crate::diagnostic::Event;
use crate::system::digest;

/// Each has a context of MLIR's, which takes time and memory.
const MAX_THREADS: usize = 8;

/// It takes an array of pointers: to its inputs, its outputs and its scratch buffers.
#[derive(Serialize, Deserialize)]
pub struct Kernel {
    pub symbol: String,
    /// The inputs that it takes packed, each with the axes and strides of its layout.
    pub packed: Vec<(usize, Vec<(usize, i64)>)>,
    /// The bytes of each scratch buffer.
    pub scratch: Vec<i64>,
    /// Its launches, if it is for a GPU.
    pub entries: Vec<Entry>,
    /// An object file, bitcode, or a GPU's code.
    #[serde(skip)]
    pub code: Vec<u8>,
}

impl plan::Routine for Kernel {
    fn scratch(&self) -> &[i64] {
        &self.scratch
    }

    fn layout(&self, input: TensorId) -> Option<Layout> {
        let (_, digits) = self.packed.iter().find(|(id, _)| *id == input.0)?;
        Some(Layout(digits.iter().map(|&(axis, stride)| Digit { axis, stride }).collect()))
    }
}

#[derive(Clone, Copy)]
pub struct Compiler<'a> {
    pub machine: Machine,
    pub options: &'a Options,
    pub cache: Option<&'a Cache>,
    pub is_bitcode: bool,
}

impl Compiler<'_> {
    fn compile_for_gpu(&self, dag: &Dag, target: &Gpu) -> Result<Kernel> {
        let tuned = expression::tuned_for(&dag.clone().into(), target, self.options)
            .map(|record| &record.schedule);
        let key = digest(format!("{target:?} {tuned:?} {dag}"));
        if let Some(kernel) = self.cache.and_then(|cache| cache.get(&key)) {
            return Ok(kernel);
        }
        let Routine { code, entries, scratch } = gpu::compile(dag, target, self.options)?;
        let compiled = Kernel { symbol: String::new(), packed: Vec::new(), scratch, entries, code };
        self.cache.inspect(|cache| cache.put(&key, &compiled));
        Ok(compiled)
    }

    fn compile(&self, dag: &Dag) -> Result<Kernel> {
        if let Some(target) = &self.options.gpu {
            return self.compile_for_gpu(dag, target);
        }
        let (machine, threads) = (&self.machine, self.options.threads);
        let target = Target::new(*machine, threads);
        let tuned = expression::tuned_for(&dag.clone().into(), &target, self.options)
            .map(|record| &record.schedule);
        let switches = [self.is_bitcode, self.options.flushes_subnormals];
        let key = digest(format!("{machine:?} {threads} {switches:?} {tuned:?} {dag}"));
        if let Some(kernel) = self.cache.and_then(|cache| cache.get(&key)) {
            return Ok(kernel);
        }
        let lowered = expression::choose_plain(dag, &target, self.options)?;
        let (mut kernel, mut scratch) = (lowered.kernel, Vec::new());
        let used: std::collections::BTreeSet<BufferId> =
            sites(&kernel, &kernel.body, &Facts::default())
                .iter()
                .map(|site| site.buffer())
                .collect();
        // What the stack has no room for is part of the workspace.
        let local = used.into_iter().filter(|id| kernel.buffer(*id).storage == Storage::Local);
        let local = Vec::from_iter(local.filter_map(|id| Some((id, kernel.buffer(id).bytes()?))));
        let on_stack = stack::buffers_that_fit(local.clone());
        for (id, bytes) in local.into_iter().filter(|buffer| !on_stack.contains(buffer)) {
            kernel.buffers[id.0].storage = Storage::Argument;
            kernel.params.push(Param::Buffer(id));
            scratch.push(bytes);
        }
        let symbol = format!("hopt.kernel.{key}");
        let unit = export::unit(
            &kernel,
            &symbol,
            &Options { cpu: Some(*machine), ..self.options.clone() },
        )?;
        unit.hide(&symbol)?;
        let digits =
            |layout: Layout| layout.0.into_iter().map(|digit| (digit.axis, digit.stride)).collect();
        let packed =
            lowered.packed.into_iter().map(|(id, layout)| (id.0, digits(layout))).collect();
        let compiled = Kernel {
            symbol,
            packed,
            scratch,
            entries: Vec::new(),
            code: if self.is_bitcode { unit.bitcode() } else { unit.emit(Output::Object)? },
        };
        self.cache.inspect(|cache| cache.put(&key, &compiled));
        Ok(compiled)
    }

    /// Each DAG comes with what messages call it.
    pub fn compile_all(&self, dags: &[(String, &Dag)]) -> Result<Vec<Kernel>> {
        let done = Mutex::new(0);
        let compile = |(name, dag): &(String, &Dag)| {
            let kernel = self.compile(dag).with_context(|| format!("cannot compile {name}"));
            let (mut done, total) = (done.lock().expect("no worker has panicked"), dags.len());
            *done += 1;
            let message = &format!("compiled {done} of {total} kernels: {name}");
            self.options.reporter.send(Event::Progress { done: *done, total, message });
            kernel
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = cores.min(dags.len()).min(MAX_THREADS);
        let keeps_order = self.options.printing.is_any() || self.options.is_explaining;
        let in_pool = || {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
            let work = || dags.par_iter().with_max_len(1).map(compile).collect();
            pool.stack_size(crate::mlir::STACK_BYTES)
                .build_scoped(rayon::ThreadBuilder::run, |pool| pool.install(work))
                .ok()
        };
        // If no thread starts, this one does it all.
        let kernels: Option<Vec<_>> = (threads > 1 && !keeps_order).then(in_pool).flatten();
        kernels.unwrap_or_else(|| dags.iter().map(compile).collect()).into_iter().collect()
    }
}
