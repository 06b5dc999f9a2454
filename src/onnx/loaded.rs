//! A compiled model in this process. It runs the code that a library of it would.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use hopt_graph::plan::write_weights;
use hopt_passes::ir::Scalar;
use serde::{Deserialize, Serialize};

use super::blueprint::{Blueprint, Described};
use super::cache::{Cache, checksum, checksum_of_file};
use super::compile::{Compiled, Model};
use super::declared::Declared;
use super::engine::{Engine, Refusal, Tensor};
use super::library::RUNTIME;
use super::program::Mode;
use crate::codegen::llvm::{self, Output};
use crate::codegen::target;
use crate::codegen::{Options, export};
use crate::diagnostic::{Diagnostic, Event, Severity};
use crate::execute;
use crate::execute::jit::Program;
use crate::execute::memory::{Array, Placement};

/// The entries of the runtime. Its routine that copies is last, since the kernels follow that.
const ENTRIES: [&str; 3] = ["hopt.model.shapes", "hopt.model.run", "hopt.model.copy"];

/// It hears of each call of a kernel, once that is over: its number, and the words that it took.
pub type Watcher<'a> = &'a mut dyn FnMut(Option<usize>, *const i64);

/// What the cache has of a model, beside its code.
#[derive(Serialize, Deserialize)]
struct Stored {
    blueprint: Blueprint,
    declared: Vec<Declared>,
    /// Of each object file.
    lengths: Vec<usize>,
    /// Checksums of all that the key lacks: the external data, and the values that are compiled in.
    files: Vec<(PathBuf, Option<String>)>,
    values: Vec<Option<String>>,
    weights: String,
    /// What compiling has said, and whether each was a warning.
    notices: Vec<(bool, String)>,
}

pub struct Loaded {
    pub blueprint: Blueprint,
    /// Its inputs, as the file states them.
    pub declared: Vec<Declared>,
    code: Program,
    routines: Vec<usize>,
    weights: Array,
    threads: usize,
}

// Nothing writes its weights once it is made.
unsafe impl Sync for Loaded {}

pub fn memory(bytes: i64) -> Result<Array> {
    Array::dense(Scalar::I8, &[bytes], Placement::Start).inspect(Array::prefer_huge_pages)
}

impl Model {
    /// All that decides what it compiles to, but for what [`Stored`] has.
    fn key(&self, options: &Options) -> Option<String> {
        let (machine, settings) = (options.cpu_or_host(), &self.settings);
        let is_quiet = settings.shown.is_empty()
            && settings.dump_folder.is_none()
            && options.schedule.is_none();
        let contents = match &self.bytes {
            _ if !is_quiet || !settings.uses_cache(options) => return None,
            Some(bytes) => checksum((**bytes).as_ref()),
            // The folder decides which external data it has.
            None => {
                let path = std::path::absolute(&self.path).ok()?;
                format!("{} {path:?}", checksum_of_file(&self.path)?)
            }
        };
        let given =
            Vec::from_iter(self.arrays.iter().map(|(name, it)| (name, it.kind, &it.data.shape)));
        let records = options.log.on(machine.name, options.threads).0;
        let log = checksum(format!("{records:?}").as_bytes());
        let (shapes, dimensions, without) =
            (&settings.shapes, &settings.dimensions, &settings.without);
        let (threads, flushes, weights) =
            (options.threads, options.flushes_subnormals, settings.weights);
        Some(format!(
            "{contents} {machine:?} {threads} {flushes} {log} {given:?} {shapes:?} {dimensions:?} {without:?} {weights:?}"
        ))
    }

    fn fixed_values(&self, blueprint: &Blueprint) -> Vec<Option<String>> {
        let value = |number: &usize| {
            self.array(&blueprint.inputs[*number].name).map(|it| checksum(&it.data.bytes))
        };
        blueprint.fixed.iter().map(value).collect()
    }
}

impl Loaded {
    fn link(
        (blueprint, declared): (Blueprint, Vec<Declared>),
        objects: &[&[u8]],
        weights: Array,
        options: &Options,
    ) -> Result<Loaded> {
        let symbols =
            Vec::from_iter(ENTRIES.into_iter().chain(blueprint.symbols.iter().map(String::as_str)));
        target::check_features(&options.cpu_or_host(), &blueprint.features())?;
        let code = Program::load(objects, &symbols, &llvm::Options::new(options.cpu_or_host()))?;
        let routines =
            (ENTRIES.len() - 1..symbols.len()).map(|entry| code.address(entry)).collect();
        let threads = code.threads(options.threads);
        Ok(Loaded { blueprint, declared, code, routines, weights, threads })
    }

    fn restore(
        model: &Model,
        cache: &Cache,
        key: &str,
        options: &Options,
    ) -> Option<Result<Loaded>> {
        let (stored, code): (Stored, _) = cache.get(key)?;
        let is_current = stored.files.iter().all(|(path, known)| checksum_of_file(path) == *known)
            && model.fixed_values(&stored.blueprint) == stored.values
            && model.check_unwritten(stored.files.iter().map(|(path, _)| path)).is_ok();
        let mut weights = is_current.then(|| memory(stored.blueprint.weight_bytes).ok())??;
        cache.get_weights(&stored.weights, weights.bytes_mut())?;
        let mut rest = &code[..];
        let objects: Vec<&[u8]> =
            stored.lengths.iter().map(|it| rest.split_off(..*it)).collect::<Option<_>>()?;
        for (is_warning, message) in stored.notices {
            let severity = if is_warning { Severity::Warning } else { Severity::Remark };
            options.reporter.report(Diagnostic::new(severity, None, message));
        }
        Some(Loaded::link((stored.blueprint, stored.declared), &objects, weights, options))
    }

    /// Compiles a model, unless the cache has it.
    pub fn new(model: &Model, options: &Options) -> Result<Loaded> {
        let cache = model.key(options).and_then(|key| Some((Cache::open("models")?, key)));
        if let Some(loaded) =
            cache.as_ref().and_then(|(cache, key)| Loaded::restore(model, cache, key, options))
        {
            return loaded;
        }
        let notices = Arc::new(Mutex::new(Vec::new()));
        let (heard, listener) = (notices.clone(), options.reporter.clone());
        let reporter = options.reporter.with_listener(move |event| {
            if let Event::Diagnostic(Diagnostic { severity, message, .. }) = &event {
                heard
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push((*severity == Severity::Warning, message.clone()));
            }
            listener.send(event);
        });
        let machine = options.cpu_or_host();
        let Compiled { graph, plan, files, declared } =
            model.compile(machine, &Options { reporter, ..options.clone() }, false)?;
        let mut blueprint = Blueprint::new(&graph, &plan);
        let runtime = export::unit_of_text(RUNTIME, machine)?;
        runtime.optimize()?;
        let runtime = runtime.emit(Output::Object)?;
        let objects = Vec::from_iter(
            plan.routines.iter().map(|kernel| &kernel.code[..]).chain([&runtime[..]]),
        );
        execute::check_memory(plan.weight_bytes)?;
        let mut weights = memory(plan.weight_bytes)?;
        write_weights(plan.weights, weights.bytes_mut());
        if let Some((cache, key)) = cache.inspect(|(cache, _)| cache.trim())
            && let Some(weights) = cache.put_weights(weights.bytes_mut())
        {
            let stored = Stored {
                lengths: objects.iter().map(|object| object.len()).collect(),
                files: files
                    .into_iter()
                    .map(|path| (path.clone(), checksum_of_file(&path)))
                    .collect(),
                values: model.fixed_values(&blueprint),
                notices: std::mem::take(
                    &mut notices.lock().unwrap_or_else(PoisonError::into_inner),
                ),
                blueprint,
                declared: declared.clone(),
                weights,
            };
            cache.put(&key, &stored, &objects.concat());
            blueprint = stored.blueprint;
        }
        Loaded::link((blueprint, declared), &objects, weights, options)
    }

    /// Calls an entry of the runtime on the model, and then `words`.
    unsafe fn enter(&self, entry: usize, words: &[u64]) -> Result<(), Refusal> {
        let program = &self.blueprint.program;
        let model = [
            program.words.as_ptr() as u64,
            self.routines.as_ptr() as u64,
            self.weights.view.start() as u64,
            program.register_bytes as u64,
        ];
        let mut all = [model.as_ptr() as u64; 8];
        all[1..=words.len()].copy_from_slice(words);
        let status = unsafe { self.code.call(entry, &all) } as i64;
        Refusal::of(status, || program.message(status).into())
    }

    /// # Safety
    ///
    /// As for [`Engine::run`].
    pub unsafe fn run_watched(
        &self,
        inputs: &[Tensor],
        outputs: &[Tensor],
        workspace: &mut [u8],
        mut watcher: Option<Watcher<'_>>,
    ) -> Result<(), Refusal> {
        extern "C" fn tell(watcher: &mut Watcher<'_>, call: i64, words: *const i64) {
            watcher(usize::try_from(call).ok(), words);
        }
        assert_eq!([inputs.len(), outputs.len()], self.ports().map(<[_]>::len));
        let [listener, context] = watcher
            .as_mut()
            .map_or([0; 2], |it| [tell as *const () as u64, std::ptr::from_mut(it) as u64]);
        let [inputs, outputs] = [inputs, outputs].map(|all| all.as_ptr() as u64);
        let (start, bytes) = (workspace.as_mut_ptr() as u64, workspace.len() as u64);
        unsafe {
            self.enter(1, &[inputs, outputs, start, bytes, Mode::Call as u64, listener, context])
        }
    }
}

impl Engine for Loaded {
    fn ports(&self) -> [&[Described]; 2] {
        [&self.blueprint.inputs, &self.blueprint.outputs]
    }

    fn threads(&self) -> usize {
        self.threads
    }

    fn shapes(&self, inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<i64, Refusal> {
        assert_eq!([inputs.len(), outputs.len()], self.ports().map(<[_]>::len));
        let mut bytes = 0;
        let words = [inputs.as_ptr() as u64, outputs.as_mut_ptr() as u64, &raw mut bytes as u64];
        // SAFETY: a query follows no tensor's pointer, and there is a tensor for each port.
        unsafe { self.enter(0, &words) }?;
        Ok(bytes)
    }

    unsafe fn run(
        &self,
        inputs: &[Tensor],
        outputs: &[Tensor],
        workspace: &mut [u8],
    ) -> Result<(), Refusal> {
        unsafe { self.run_watched(inputs, outputs, workspace, None) }
    }
}
