//! Compiles the distinct kernels of a model, on all cores, through the cache.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use hopt_passes::analysis::{Digit, Facts, Layout, sites};
use hopt_passes::gpu::Gpu;
use hopt_passes::ir::{BufferId, Param, Storage};
use hopt_passes::machine::Machine;
use hopt_passes::te::{Dag, TensorId};
use serde::{Deserialize, Serialize};

use super::cache::Cache;
use crate::cli::output::StatusLine;
use crate::codegen::gpu::{self, Entry, Routine};
use crate::codegen::llvm::Output;
use crate::codegen::pipeline::stack;
use crate::codegen::{Options, export, expression};
use crate::diagnostic;
use crate::system::digest;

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

impl Kernel {
    pub fn layout(&self, input: TensorId) -> Option<Layout> {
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
        let tuned = expression::tuned_for(dag, target, self.options).map(|record| &record.schedule);
        let key = digest(format!("{target:?} {tuned:?} {dag}"));
        if let Some(kernel) = self.cache.and_then(|cache| cache.get(&key)) {
            return Ok(kernel);
        }
        let Routine { code, entries, scratch } =
            diagnostic::capture(|| Ok(gpu::compile(dag, target, self.options)))??;
        let compiled = Kernel { symbol: String::new(), packed: Vec::new(), scratch, entries, code };
        self.cache.inspect(|cache| cache.put(&key, &compiled));
        Ok(compiled)
    }

    fn compile(&self, dag: &Dag) -> Result<Kernel> {
        if let Some(target) = &self.options.gpu {
            return self.compile_for_gpu(dag, target);
        }
        let (machine, threads) = (&self.machine, self.options.threads);
        let tuned = expression::tuned(dag, machine, self.options).map(|record| &record.schedule);
        let switches = [self.is_bitcode, self.options.flushes_subnormals];
        let key = digest(format!("{machine:?} {threads} {switches:?} {tuned:?} {dag}"));
        if let Some(kernel) = self.cache.and_then(|cache| cache.get(&key)) {
            return Ok(kernel);
        }
        let lowered = diagnostic::capture(|| expression::choose(dag, machine, self.options))?;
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
        let (next, done) = (AtomicUsize::new(0), Mutex::new((Vec::new(), StatusLine::delayed())));
        let work = || {
            while let Some((at, (name, dag))) =
                Some(next.fetch_add(1, Ordering::Relaxed)).and_then(|at| Some(at).zip(dags.get(at)))
            {
                let kernel = self.compile(dag).with_context(|| format!("cannot compile {name}"));
                let (kernels, status) = &mut *done.lock().expect("no worker has panicked");
                kernels.push((at, kernel));
                diagnostic::take()
                    .iter()
                    .for_each(|warning| status.interrupt(&format!("{warning}\n")));
                status.show(&format!(
                    "compiled {} of {} kernels: {name}",
                    kernels.len(),
                    dags.len()
                ));
            }
        };
        let cores = if self.options.printing.is_any() || self.options.is_explaining {
            1
        } else {
            std::thread::available_parallelism().map_or(1, usize::from)
        };
        std::thread::scope(|scope| {
            // If no thread starts, this one does it all.
            (1..cores.min(dags.len()).min(8)).for_each(|_| {
                _ = std::thread::Builder::new()
                    .stack_size(crate::mlir::STACK_BYTES)
                    .spawn_scoped(scope, work)
            });
            work();
        });
        let (mut kernels, _) = done.into_inner().expect("no worker has panicked");
        kernels.sort_by_key(|(at, _)| *at);
        kernels.into_iter().map(|(_, kernel)| kernel).collect()
    }
}
