//! What a caller chooses for the compilation of a model, a function or a contraction.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use hopt_graph::onnx::Bound;
use hopt_graph::sizes::MAX_SIZE;

use super::Error;
use super::background::{self, Observer, while_compiling};
use crate::codegen::log::{Log, report_damage};
use crate::codegen::{MAX_THREADS, Options, target};
use crate::diagnostic::Reporter;
use crate::execute::memory::NoMemory;
use crate::onnx::Settings;
use crate::system::process;

/// The stacks and the heaps of the compiler's threads. An allocation that fails in LLVM or in Rust
/// ends the process, so work that would not have this much is refused.
const ROOM_TO_COMPILE: u64 = 768 << 20;

#[derive(Clone, Default)]
enum Records {
    #[default]
    None,
    File(PathBuf),
    Read(Arc<Log>),
}

/// Compiles for this CPU: a [`Model`](super::Model), a [`Function`](super::Function) or an
/// [`einsum`](Compiler::einsum). It holds only choices, and is cheap to make.
#[derive(Clone, Default)]
#[must_use]
pub struct Compiler {
    threads: Option<usize>,
    records: Records,
    dimensions: Vec<(String, Bound)>,
    bypasses_cache: bool,
    flushes_subnormals: bool,
    pub(super) entry: Option<String>,
    pub(super) trusts_mlir: bool,
    observer: Option<Arc<dyn Observer>>,
}

/// The cores that this process may use, or as many as OpenMP is told to use if those are fewer.
fn available_threads() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let cores = process::cores();
        let told = std::env::var("OMP_NUM_THREADS").ok();
        let told = told.and_then(|list| list.split(',').next()?.trim().parse().ok());
        told.unwrap_or(cores).clamp(1, cores.min(MAX_THREADS as usize))
    });
    *COUNT
}

impl Compiler {
    pub fn new() -> Compiler {
        Compiler::default()
    }

    /// The most threads that one call uses, which is 1 unless it is set. With 0, it is one for each
    /// core. `OMP_NUM_THREADS` lowers either.
    pub fn threads(self, count: usize) -> Compiler {
        Compiler { threads: Some(if count == 0 { available_threads() } else { count }), ..self }
    }

    /// A tuning log, whose best record for each kernel is applied.
    pub fn log(self, log: impl Into<Arc<Log>>) -> Compiler {
        Compiler { records: Records::Read(log.into()), ..self }
    }

    /// The same, from a file that is read when something is compiled.
    pub fn log_file(self, path: impl Into<PathBuf>) -> Compiler {
        Compiler { records: Records::File(path.into()), ..self }
    }

    fn bound(&mut self, name: &str) -> &mut Bound {
        let at = self.dimensions.partition_point(|(known, _)| known.as_str() < name);
        if self.dimensions.get(at).is_none_or(|(known, _)| known != name) {
            self.dimensions.insert(at, (name.into(), Bound::default()));
        }
        &mut self.dimensions[at].1
    }

    /// Bounds a dimension of a model, or fixes it as `1..=1` does. One without a name is `INPUT:AXIS`.
    pub fn dimension(mut self, name: &str, sizes: RangeInclusive<i64>) -> Compiler {
        self.bound(name).range = Some([*sizes.start(), *sizes.end()]);
        self
    }

    /// The size of a model's dimension that its kernels are planned for.
    pub fn typical(mut self, name: &str, size: i64) -> Compiler {
        self.bound(name).typical = Some(size);
        self
    }

    /// Whether models are taken from the cache on disk and put there, as they are by default.
    pub fn disk_cache(self, is_used: bool) -> Compiler {
        Compiler { bypasses_cache: !is_used, ..self }
    }

    /// Whether calls treat subnormal numbers as zero.
    pub fn flush_subnormals(self, flushes_subnormals: bool) -> Compiler {
        Compiler { flushes_subnormals, ..self }
    }

    /// Lets [`Compiler::function`] take MLIR.
    ///
    /// # Safety
    ///
    /// Nothing checks that code. In each call, it must stay within its arguments and its own memory,
    /// and write every cell of its results.
    pub unsafe fn trusting_mlir(self) -> Compiler {
        Compiler { trusts_mlir: true, ..self }
    }

    /// Which public function of an MLIR module to compile, if it has several and none is `main`.
    pub fn entry(self, name: &str) -> Compiler {
        Compiler { entry: Some(name.into()), ..self }
    }

    pub fn observer(self, observer: Arc<dyn Observer>) -> Compiler {
        Compiler { observer: Some(observer), ..self }
    }

    /// What decides the code of a contraction, beside its operands.
    pub(super) fn switches(&self) -> [i64; 2] {
        [self.threads.unwrap_or(1) as i64, self.flushes_subnormals.into()]
    }

    pub(super) fn without_log(&self) -> Compiler {
        Compiler { records: Records::None, ..self.clone() }
    }

    /// For what it compiles later, with the records that `options` has read.
    pub(super) fn settled(&self, options: &Options) -> Compiler {
        self.clone().log(options.log.clone())
    }

    pub(super) fn settings(&self) -> Result<Settings, Error> {
        for (name, Bound { range, .. }) in &self.dimensions {
            let [least, most] = range.unwrap_or_default();
            if !(0 <= least && least <= most && most <= MAX_SIZE) {
                return Err(Error::Input(format!(
                    "the dimension '{name}' must be within 0 to {MAX_SIZE}, but is from {least} to {most}"
                )));
            }
        }
        let (dimensions, bypasses_cache) = (self.dimensions.clone(), self.bypasses_cache);
        Ok(Settings { dimensions, bypasses_cache, ..Settings::default() })
    }

    fn options(&self, reporter: Reporter) -> Result<Options> {
        let (machine, threads) = (target::host(), self.threads.unwrap_or(1));
        ensure!(threads <= MAX_THREADS as usize, "the threads must be at most {MAX_THREADS}");
        let log = match &self.records {
            Records::None => Arc::default(),
            Records::Read(log) => log.clone(),
            Records::File(path) => {
                let (log, damage) = Log::read_with_damage(path)?;
                report_damage(path, &damage, &reporter);
                Arc::new(log)
            }
        };
        if !log.records.is_empty() && !log.has_target(&machine, threads as i64) {
            let cpu = machine.name;
            reporter.warn(format!("the log has no record for {cpu} with threads={threads}"));
        }
        let flushes_subnormals = self.flushes_subnormals;
        Ok(Options { log, reporter, flushes_subnormals, ..Options::new(machine, threads as i64) })
    }

    /// Does work that may be long, on a thread of its own.
    pub(super) fn in_background<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Options) -> Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        check_room(0).map_err(Error::of_work)?;
        let compiler = self.clone();
        let work = move |reporter| work(&compiler.options(reporter)?);
        background::observed(self.observer.as_deref(), work)
    }

    /// The same for work that no fork may come in the midst of.
    pub(super) fn compile<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Options) -> Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.in_background(|options| {
            let _running = while_compiling();
            work(options)
        })
    }
}

/// Refuses to compile if the limits of the process leave too little memory for that and `bytes` more.
pub(super) fn check_room(bytes: u64) -> Result<()> {
    let bytes = bytes.saturating_add(ROOM_TO_COMPILE);
    let lack = NoMemory(format!("compiling needs about {} MiB", bytes >> 20));
    ensure!(process::has_room_for(bytes as usize), lack);
    Ok(())
}
