//! Compiles the distinct kernels of a model, on all cores, through the cache.

use std::sync::Mutex;

use anyhow::{Context, Result};
use hopt_graph::{Builtin, Dim, Kernel as Source, plan};
use hopt_passes::analysis::{Digit, Layout};
use hopt_passes::gpu::Gpu;
use hopt_passes::machine::Machine;
use hopt_passes::schedule::Target;
use hopt_passes::te::{Function, TensorId};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::builtins;
use super::cache::Cache;
use super::scratch::Scratch;
use crate::codegen::gpu::{self, Entry, Routine};
use crate::codegen::llvm::{Output, Unit};
use crate::codegen::{Options, export, expression, target};
use crate::diagnostic::Event;
use crate::system::{digest, process};

/// Each has a context of MLIR's, which takes time and memory.
const MAX_THREADS: usize = 8;

/// It takes an array of words: its sizes, and pointers to its inputs, its outputs and its scratch buffers.
#[derive(Default, Serialize, Deserialize)]
pub struct Kernel {
    pub symbol: String,
    /// The inputs that it takes packed, each with the axes and strides of its layout.
    pub packed: Vec<(usize, Vec<(usize, i64)>)>,
    scratch: Scratch,
    /// The names of the CPU's features that it uses.
    pub features: Vec<String>,
    /// Its launches, if it is for a GPU.
    pub entries: Vec<Entry>,
    /// An object file, bitcode, or a GPU's code.
    #[serde(skip)]
    pub code: Vec<u8>,
}

impl plan::Routine for Kernel {
    fn scratch(&self, sizes: &[Dim]) -> Vec<Dim> {
        self.scratch.bytes(sizes)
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
    fn compile_for_gpu(&self, function: &Function, target: &Gpu) -> Result<Kernel> {
        let Routine { code, entries, scratch } =
            gpu::compile(function.typical(), target, self.options)?;
        Ok(Kernel { scratch: Scratch::of_bytes(&scratch), entries, code, ..Kernel::default() })
    }

    fn finish(&self, unit: Unit, symbol: String) -> Result<Kernel> {
        unit.hide(&symbol)?;
        let code = if self.is_bitcode { unit.bitcode() } else { unit.emit(Output::Object)? };
        let features = unit.features.iter().map(|feature| feature.name().into()).collect();
        Ok(Kernel { symbol, features, code, ..Kernel::default() })
    }

    fn compile_builtin(&self, builtin: Builtin, symbol: String) -> Result<Kernel> {
        let unit = export::unit_of_text(
            &builtins::source(builtin, &symbol),
            target::baseline(self.machine.isa),
        )?;
        unit.optimize()?;
        self.finish(unit, symbol)
    }

    fn compile_function(
        &self,
        function: &Function,
        target: &Target<'_>,
        symbol: String,
    ) -> Result<Kernel> {
        let mut variants = expression::choose_for(function, target, self.options)?;
        let packed = variants[variants.len() - 1].lowered.packed.clone();
        // A variant that took the weights in another layout would need a copy of them.
        variants.retain(|variant| variant.lowered.packed == packed);
        let (bounds, mut scratch) = (expression::bounds(function, &variants), Scratch::default());
        let mut kernels =
            Vec::from_iter(variants.into_iter().map(|variant| variant.lowered.kernel));
        kernels.iter_mut().for_each(|kernel| scratch.take_from(kernel));
        let options = Options { cpu: Some(self.machine), ..self.options.clone() };
        let unit = export::unit(&kernels, &bounds, &symbol, &options)?;
        let digits =
            |layout: Layout| layout.0.into_iter().map(|digit| (digit.axis, digit.stride)).collect();
        let packed = packed.into_iter().map(|(id, layout)| (id.0, digits(layout))).collect();
        Ok(Kernel { packed, scratch, ..self.finish(unit, symbol)? })
    }

    fn compile(&self, source: &Source) -> Result<Kernel> {
        let Options { threads, gpu, flushes_subnormals, .. } = self.options;
        let target = Target::new(self.machine, *threads);
        let (text, tuned) = match (source, gpu) {
            (Source::Builtin(builtin), _) => (format!("{builtin:?}"), None),
            (Source::Expression(it), Some(gpu)) => {
                (it.to_string(), expression::tuned_for(it, gpu, self.options))
            }
            (Source::Expression(it), None) => {
                (it.to_string(), expression::tuned_for(it, &target, self.options))
            }
        };
        let (switches, tuned) =
            ([self.is_bitcode, *flushes_subnormals], tuned.map(|record| &record.schedule));
        let key =
            digest(format!("{:?} {gpu:?} {threads} {switches:?} {tuned:?} {text}", self.machine));
        if let Some((kernel, code)) = self.cache.and_then(|cache| cache.get(&key)) {
            return Ok(Kernel { code, ..kernel });
        }
        let symbol = format!("hopt.kernel.{key}");
        let compiled = match (source, gpu) {
            (Source::Builtin(builtin), _) => self.compile_builtin(*builtin, symbol),
            (Source::Expression(function), Some(gpu)) => self.compile_for_gpu(function, gpu),
            (Source::Expression(function), None) => {
                self.compile_function(function, &target, symbol)
            }
        }?;
        self.cache.inspect(|cache| cache.put(&key, &compiled, &compiled.code));
        Ok(compiled)
    }

    /// Each comes with what messages call it, and its number of nodes.
    pub fn compile_all(&self, sources: &[(String, Source, usize)]) -> Result<Vec<Kernel>> {
        let done = Mutex::new(0);
        let compile = |(name, source, _): &(String, Source, usize)| {
            self.options.reporter.check()?;
            let kernel = self.compile(source).with_context(|| format!("cannot compile {name}"));
            let (mut done, total) = (done.lock().expect("no worker has panicked"), sources.len());
            *done += 1;
            let message = &format!("compiled {done} of {total} kernels: {name}");
            self.options.reporter.send(Event::Progress { done: *done, total, message });
            kernel
        };
        let threads = process::cores().min(sources.len()).min(MAX_THREADS);
        let keeps_order = self.options.printing.is_any() || self.options.is_explaining;
        let in_pool = || {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
            let work = || sources.par_iter().with_max_len(1).map(compile).collect();
            pool.stack_size(crate::mlir::STACK_BYTES)
                .build_scoped(rayon::ThreadBuilder::run, |pool| pool.install(work))
                .ok()
        };
        // If no thread starts, this one does it all.
        let kernels: Option<Vec<_>> = (threads > 1 && !keeps_order).then(in_pool).flatten();
        kernels.unwrap_or_else(|| sources.iter().map(compile).collect()).into_iter().collect()
    }
}
