//! Takes a model through the passes, to its kernels and its plan.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hopt_graph::onnx::{self, Bindings, proto};
use hopt_graph::passes::{self, Pass};
use hopt_graph::plan::Plan;
use hopt_graph::{Graph, subnormals};
use hopt_passes::machine::{CACHE_LINE, Machine};
use hopt_passes::te::Dag;

use super::cache::Cache;
use super::kernels::{Compiler, Kernel};
use crate::codegen::log::key;
use crate::codegen::{Options, gpu};
use crate::diagnostic::{Diagnostic, Severity, one_line};
use crate::npy::{self, Array};
use crate::system::files;

/// How a model is imported and compiled.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Values for inputs. One that decides a shape is compiled in as a constant.
    pub inputs: Vec<(String, PathBuf)>,
    pub shapes: Vec<(String, Vec<i64>)>,
    /// The reporter is shown the graph after these passes.
    pub shown: Vec<Pass>,
    /// Gets the graph after each pass, as text and as Graphviz.
    pub dump_folder: Option<PathBuf>,
    pub without: Vec<Pass>,
    pub bypasses_cache: bool,
}

/// A model that is imported for one shape of each input.
#[derive(Clone)]
pub struct Model {
    pub(super) graph: Graph,
    pub(super) settings: Settings,
    pub(super) path: PathBuf,
    /// The values that were given.
    pub(super) arrays: Vec<(String, Array)>,
}

pub(super) struct Compiled {
    pub graph: Graph,
    pub plan: Plan<Kernel>,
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

    fn optimize(&self, mut graph: Graph, options: &Options) -> Result<Graph> {
        let cpu = options.gpu.is_none().then(|| options.cpu_or_host());
        passes::optimize(&mut graph, cpu.as_ref(), &self.without, |pass, graph| {
            self.show(pass, graph, options)
        })?;
        Ok(graph)
    }
}

/// Names the kernels of models that the log has records of, and that this model does not have.
fn report_unused_records(kernels: &[(String, &Dag)], machine: &Machine, options: &Options) {
    const MAX_NAMED: usize = 8;
    let processor = options.gpu.map_or(machine.name.into(), |gpu| gpu.name());
    let records = options.log.on(&processor, options.threads).0;
    if records.is_empty() {
        return;
    }
    let present = Vec::from_iter(kernels.iter().map(|(_, dag)| key::of_expression(dag)));
    let mut known: HashSet<&String> = present.iter().collect();
    // A log may serve expressions and products too. A model's kernels are named by their numbers.
    let is_of_model =
        |name: &str| name.split_once(' ').is_some_and(|(it, _)| it.parse::<u32>().is_ok());
    let unused = records.iter().filter(|it| is_of_model(&it.name) && known.insert(&it.workload));
    let names = Vec::from_iter(unused.map(|record| format!("'{:.60}'", one_line(&record.name))));
    if !names.is_empty() {
        let rest =
            (names.len() > MAX_NAMED).then(|| format!(" and {} more", names.len() - MAX_NAMED));
        let message = format!(
            "the log's records of {}{} are unused, since the model has no such kernel",
            names[..names.len().min(MAX_NAMED)].join(", "),
            rest.unwrap_or_default()
        );
        options.reporter.report(Diagnostic::new(Severity::Remark, None, message));
    }
}

impl Model {
    /// `written` are the files that the command will write, none of which may hold its data.
    pub fn read(path: &Path, settings: &Settings, written: &[&PathBuf]) -> Result<Model> {
        let (arrays, source) = (npy::read_all(&settings.inputs)?, proto::read(path)?);
        for file in onnx::external_files(&source, path) {
            files::check_distinct(written.iter().copied().chain([&file]))?;
        }
        let graph =
            onnx::import(&source, path, Bindings { arrays: &arrays, shapes: &settings.shapes });
        Ok(Model {
            graph: graph.with_context(|| path.display().to_string())?,
            settings: settings.clone(),
            path: path.into(),
            arrays,
        })
    }

    /// Each distinct kernel, with its name and how often it is called.
    pub fn kernels(self, options: &Options) -> Result<Vec<(String, Dag, usize)>> {
        let graph = self.settings.optimize(self.graph, options)?;
        let owned = |(name, dag, calls): (_, &Dag, _)| (name, dag.clone(), calls);
        Ok(graph.kernels().into_iter().map(owned).collect())
    }

    pub(super) fn compile(
        self,
        machine: Machine,
        options: &Options,
        is_bitcode: bool,
    ) -> Result<Compiled> {
        ensure!(
            options.schedule.is_none(),
            "a model has many kernels, so it takes schedules from --log, not from --schedule"
        );
        let mut graph = self.settings.optimize(self.graph, options)?;
        if !options.flushes_subnormals
            && options.gpu.is_none()
            && let Some(warning) = subnormals::warning(&graph)
        {
            options.reporter.warn(warning);
        }
        let cache =
            (!self.settings.bypasses_cache && !options.printing.is_any() && !options.is_explaining)
                .then(Cache::open)
                .flatten();
        let dags: Vec<(String, &Dag)> =
            graph.kernels().into_iter().map(|(name, dag, _)| (name, dag)).collect();
        report_unused_records(&dags, &machine, options);
        let kernels =
            Compiler { machine, options, cache: cache.as_ref(), is_bitcode }.compile_all(&dags)?;
        let alignment = if options.gpu.is_some() { gpu::BUFFER_ALIGNMENT } else { CACHE_LINE };
        let plan = passes::memory::run(&mut graph, kernels, alignment);
        self.settings.show(Pass::Memory, &graph, options)?;
        graph.values.iter_mut().for_each(|value| value.constant = None);
        Ok(Compiled { graph, plan })
    }
}
