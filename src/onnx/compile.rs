//! Takes a model through the passes, to its kernels and its plan.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hopt_graph::onnx::{self, Bindings, Bound, proto};
use hopt_graph::passes::{self, Pass, Precision};
use hopt_graph::plan::Plan;
use hopt_graph::{Dim, Graph, subnormals};
use hopt_passes::machine::{CACHE_LINE, Machine};
use hopt_passes::te::Function;

use super::cache::Cache;
use super::declared::Declared;
use super::kernels::{Compiler, Kernel};
use super::wording::first_few;
use crate::codegen::log::key;
use crate::codegen::{Options, gpu};
use crate::diagnostic::{Diagnostic, Severity, one_line};
use crate::execute::Arrays;
use crate::npy::Array;
use crate::system::files;

/// How a model is imported and compiled.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub shapes: Vec<(String, Vec<i64>)>,
    pub dimensions: Vec<(String, Bound)>,
    /// The reporter is shown the graph after these passes.
    pub shown: Vec<Pass>,
    /// Gets the graph after each pass, as text and as Graphviz.
    pub dump_folder: Option<PathBuf>,
    pub without: Vec<Pass>,
    /// What its weights are rounded to.
    pub weights: Option<Precision>,
    pub bypasses_cache: bool,
}

pub type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// A model's file, and all that the user says of it. It is read when it is compiled.
#[derive(Clone)]
pub struct Model {
    pub(super) path: PathBuf,
    /// What it holds, if it is in memory. The path then only names it in messages.
    pub(super) bytes: Option<Bytes>,
    pub(super) settings: Settings,
    /// Values for inputs. One that decides a shape is compiled in as a constant.
    pub(super) arrays: Arrays,
    /// The flag that gives those, for messages.
    pub(super) input_flag: &'static str,
    /// The files that the command will write, none of which may hold its data.
    written: Vec<PathBuf>,
}

pub(super) struct Compiled {
    pub graph: Graph,
    pub plan: Plan<Kernel, Dim>,
    /// Those of its external data.
    pub files: BTreeSet<PathBuf>,
    /// Its inputs, as the file states them.
    pub declared: Vec<Declared>,
}

impl Settings {
    fn show(&self, pass: Pass, graph: &Graph, options: &Options) -> Result<()> {
        let name = pass.name();
        if self.shown.contains(&pass) {
            options.reporter.show(&format!("# after {name}\n{}", graph.text()));
        }
        if let Some(folder) = &self.dump_folder {
            std::fs::create_dir_all(folder)
                .with_context(|| format!("cannot make '{}'", folder.display()))?;
            for (extension, text) in [("txt", graph.text()), ("dot", graph.graphviz())] {
                let path = folder.join(format!("{}-{name}.{extension}", pass as usize));
                files::write_together(&[(&path, text.as_bytes())])?;
            }
        }
        Ok(())
    }

    pub(super) fn uses_cache(&self, options: &Options) -> bool {
        !self.bypasses_cache && !options.printing.is_any() && !options.is_explaining
    }
}

/// Each of a graph's kernels that is an expression, with its name and how many nodes have it.
fn functions(graph: &Graph) -> impl Iterator<Item = (&String, &Function, usize)> {
    graph.kernels.iter().filter_map(|(name, kernel, nodes)| match kernel {
        hopt_graph::Kernel::Expression(function) => Some((name, function, *nodes)),
        hopt_graph::Kernel::Builtin(_) => None,
    })
}

/// Names the kernels of models that the log has records of, and that this model does not have.
fn report_unused_records(graph: &Graph, machine: &Machine, options: &Options) {
    const MAX_NAMED: usize = 8;
    let processor = options.gpu.map_or(machine.name.into(), |gpu| gpu.name());
    let records = options.log.on(&processor, options.threads).0;
    if records.is_empty() {
        return;
    }
    let present =
        Vec::from_iter(functions(graph).map(|(_, function, _)| key::of_function(function)));
    let mut known: HashSet<&String> = present.iter().collect();
    // A log may serve expressions and products too. A model's kernels are named by their numbers.
    let is_of_model =
        |name: &str| name.split_once(' ').is_some_and(|(it, _)| it.parse::<u32>().is_ok());
    let unused = records.iter().filter(|it| is_of_model(&it.name) && known.insert(&it.workload));
    let names = Vec::from_iter(unused.map(|record| format!("'{:.60}'", one_line(&record.name))));
    if !names.is_empty() {
        let message = format!(
            "the log's records of {} are unused, since the model has no such kernel",
            first_few(&names, MAX_NAMED)
        );
        options.reporter.report(Diagnostic::new(Severity::Remark, None, message));
    }
}

impl Model {
    pub fn new(path: &Path, settings: Settings, arrays: Arrays, written: &[&PathBuf]) -> Model {
        Model {
            path: path.into(),
            bytes: None,
            settings,
            arrays,
            input_flag: "--input",
            written: written.iter().copied().cloned().collect(),
        }
    }

    pub(crate) fn of_bytes(name: &Path, bytes: Bytes, settings: Settings) -> Model {
        Model { bytes: Some(bytes), ..Model::new(name, settings, Vec::new(), &[]) }
    }

    /// The same model, for one call.
    pub(crate) fn given(&self, arrays: Arrays) -> Model {
        Model { arrays, ..self.clone() }
    }

    /// Its length, and when its file last changed.
    pub(crate) fn stamp(&self) -> (u64, Option<std::time::SystemTime>) {
        match &self.bytes {
            Some(bytes) => ((**bytes).as_ref().len() as u64, None),
            None => self.path.metadata().map_or((0, None), |it| (it.len(), it.modified().ok())),
        }
    }

    fn read(&self) -> Result<proto::Model> {
        let Some(bytes) = &self.bytes else { return proto::read(&self.path) };
        let source = proto::decode((**bytes).as_ref())?;
        ensure!(
            onnx::external_files(&source, &self.path).is_empty(),
            "the model has external data, so give its path and not its bytes"
        );
        Ok(source)
    }

    fn bindings(&self) -> Bindings<'_> {
        let Settings { shapes, dimensions, .. } = &self.settings;
        Bindings { arrays: &self.arrays, shapes, dimensions, ..Bindings::default() }
    }

    /// For a model that does not compile: its ports, if it may once it has the arrays of a call. Its
    /// file may be gone by then, so it is kept in memory unless it has external data.
    pub(crate) fn defer(&mut self) -> Option<[Vec<Declared>; 2]> {
        let source = self.read().ok()?;
        let (ports, is_whole) =
            (Declared::ports(&source), onnx::external_files(&source, &self.path).is_empty());
        onnx::may_suit_one_call(source, &self.path, self.bindings()).then_some(())?;
        if is_whole && self.bytes.is_none() {
            self.bytes = Some(Arc::new(std::fs::read(&self.path).ok()?));
        }
        Some(ports)
    }

    pub(super) fn array(&self, name: &str) -> Option<&Array> {
        self.arrays.iter().find(|(given, _)| given == name).map(|(_, array)| array)
    }

    pub(super) fn check_unwritten<'a>(
        &'a self,
        read: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<()> {
        read.into_iter()
            .try_for_each(|file| files::check_distinct(self.written.iter().chain([file])))
    }

    /// The graph after all passes but the last, and the files of its external data.
    fn optimize(
        &self,
        source: proto::Model,
        options: &Options,
    ) -> Result<(Graph, BTreeSet<PathBuf>)> {
        let (files, settings) = (onnx::external_files(&source, &self.path), &self.settings);
        self.check_unwritten(&files)?;
        let cpu = options.gpu.is_none().then(|| options.cpu_or_host());
        let bindings = Bindings { cpu: cpu.map(|machine| machine.isa), ..self.bindings() };
        let mut graph = onnx::import(source, &self.path, bindings)
            .with_context(|| self.path.display().to_string())?;
        passes::optimize(
            &mut graph,
            cpu.as_ref(),
            &settings.without,
            settings.weights,
            |pass, graph| {
                options.reporter.check()?;
                (pass == Pass::Prune && cpu.is_none())
                    .then(|| super::on_gpu::check(graph))
                    .transpose()?;
                settings.show(pass, graph, options)
            },
        )?;
        Ok((graph, files))
    }

    /// Each distinct kernel that has a schedule, with its name and how many nodes have it.
    pub fn kernels(&self, options: &Options) -> Result<Vec<(String, Function, usize)>> {
        let (graph, _) = self.optimize(self.read()?, options)?;
        Ok(functions(&graph)
            .map(|(name, function, nodes)| (name.clone(), function.clone(), nodes))
            .collect())
    }

    pub(super) fn compile(
        &self,
        machine: Machine,
        options: &Options,
        is_bitcode: bool,
    ) -> Result<Compiled> {
        ensure!(
            options.schedule.is_none(),
            "a model has many kernels, so it takes schedules from --log, not from --schedule"
        );
        let source = self.read()?;
        let [declared, _] = Declared::ports(&source);
        let (mut graph, files) = self.optimize(source, options)?;
        if !options.flushes_subnormals
            && options.gpu.is_none()
            && let Some(warning) = subnormals::warning(&graph)
        {
            options.reporter.warn(warning);
        }
        let cache = self.settings.uses_cache(options).then(|| Cache::open("kernels")).flatten();
        cache.iter().for_each(Cache::trim);
        report_unused_records(&graph, &machine, options);
        let kernels = Compiler { machine, options, cache: cache.as_ref(), is_bitcode }
            .compile_all(&graph.kernels)?;
        let alignment = if options.gpu.is_some() { gpu::BUFFER_ALIGNMENT } else { CACHE_LINE };
        let plan = passes::memory::run(&mut graph, kernels, alignment);
        self.settings.show(Pass::Memory, &graph, options)?;
        graph.for_each_graph(&mut |each| {
            each.values.iter_mut().for_each(|value| value.constant = None)
        });
        Ok(Compiled { graph, plan, files, declared })
    }
}
