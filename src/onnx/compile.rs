//! Takes a model through the passes, to its kernels and its plan.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use hopt_graph::onnx::{self, Bindings, proto};
use hopt_graph::passes::{self, Pass};
use hopt_graph::plan::Plan;
use hopt_graph::{Graph, subnormals};
use hopt_passes::machine::{CACHE_LINE, Machine};
use hopt_passes::te::Dag;

use super::cache::Cache;
use super::kernels::{Compiler, Kernel};
use crate::cli::{input, output};
use crate::codegen::{Options, gpu};
use crate::npy::Array;
use crate::system::files;
use crate::tune::Workload;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "ONNX models")]
#[group(id = "model")]
pub struct Flags {
    /// An input's value; may be repeated. One that decides a shape is compiled in as a constant
    #[arg(long = "input", value_name = "NAME=FILE.npy", value_parser = input::named::<PathBuf>)]
    pub inputs: Vec<(String, PathBuf)>,
    /// An input's shape, such as x=1x3x224x224; may be repeated
    #[arg(long = "shape", value_name = "NAME=AxBx...", value_parser = shape)]
    pub shapes: Vec<(String, Vec<i64>)>,
    /// Print the graph on standard error after these passes
    #[arg(long, value_name = "PASS,...", value_delimiter = ',', value_parser = pass(|_| true))]
    print_graph_after: Vec<Pass>,
    /// Write the graph after each pass to this folder, as text and as Graphviz
    #[arg(long, value_name = "DIR")]
    dump_graphs: Option<PathBuf>,
    /// Leave out these passes, to see what they gain
    #[arg(long, value_name = "PASS,...", value_delimiter = ',', value_parser = pass(Pass::is_optional))]
    without: Vec<Pass>,
    /// Compile every kernel anew, and keep none
    #[arg(long)]
    no_cache: bool,
}

fn pass(is_offered: fn(Pass) -> bool) -> impl TypedValueParser<Value = Pass> {
    let offered = Pass::TABLE.into_iter().filter(|(pass, ..)| is_offered(*pass));
    PossibleValuesParser::new(
        offered.map(|(_, name, summary)| PossibleValue::new(name).help(summary)),
    )
    .map(|name| Pass::named(&name).expect("it is in the table"))
}

fn shape(text: &str) -> Result<(String, Vec<i64>), String> {
    let (name, sizes): (String, String) = input::named(text)?;
    let sizes = sizes
        .split(['x', 'X', ','])
        .filter(|_| !sizes.is_empty())
        .map(|size| size.parse().ok().filter(|size| *size >= 0));
    Ok((
        name,
        sizes
            .collect::<Option<_>>()
            .ok_or("a shape is sizes with x between them, such as 1x3x224x224")?,
    ))
}

/// A model that is imported for one shape of each input.
#[derive(Clone)]
pub struct Model {
    pub(super) graph: Graph,
    pub(super) flags: Flags,
    pub(super) path: PathBuf,
    /// The values that were given.
    pub(super) arrays: Vec<(String, Array)>,
}

pub(super) struct Compiled {
    pub graph: Graph,
    pub plan: Plan<Kernel>,
}

impl Flags {
    /// Refuses two values for one input, whether or not the command goes on to use them.
    pub fn check(&self) -> Result<()> {
        for (at, (name, _)) in self.inputs.iter().enumerate() {
            let is_first = self.inputs[..at].iter().all(|(other, _)| other != name);
            ensure!(is_first, "the input '{name}' is given twice");
        }
        for (name, shape) in &self.shapes {
            for (_, other) in self.shapes.iter().filter(|(other, _)| other == name) {
                ensure!(
                    other == shape,
                    "the input '{name}' is given two shapes, {shape:?} and {other:?}"
                );
            }
        }
        Ok(())
    }

    fn show(&self, pass: Pass, graph: &Graph) -> Result<()> {
        let name = pass.name();
        if self.print_graph_after.contains(&pass) {
            output::note(&format!("# after {name}\n{}", graph.text()));
        }
        if let Some(folder) = &self.dump_graphs {
            std::fs::create_dir_all(folder)
                .with_context(|| format!("cannot make '{}'", folder.display()))?;
            for (extension, text) in [("txt", graph.text()), ("dot", graph.graphviz())] {
                output::write(
                    &folder.join(format!("{}-{name}.{extension}", pass as usize)),
                    &text,
                )?;
            }
        }
        Ok(())
    }

    fn optimize(&self, mut graph: Graph, options: &Options) -> Result<Graph> {
        let cpu = options.gpu.is_none().then(|| options.cpu_or_host());
        passes::optimize(&mut graph, cpu.as_ref(), &self.without, |pass, graph| {
            self.show(pass, graph)
        })?;
        Ok(graph)
    }
}

impl Model {
    /// `written` are the files that the command will write, none of which may hold its data.
    pub fn read(path: &Path, flags: &Flags, written: &[&PathBuf]) -> Result<Model> {
        let (arrays, source) = (input::read_arrays(&flags.inputs)?, proto::read(path)?);
        for file in onnx::external_files(&source, path) {
            files::check_distinct(written.iter().copied().chain([&file]))?;
        }
        let graph =
            onnx::import(&source, path, Bindings { arrays: &arrays, shapes: &flags.shapes });
        Ok(Model {
            graph: graph.with_context(|| path.display().to_string())?,
            flags: flags.clone(),
            path: path.into(),
            arrays,
        })
    }

    /// What there is to tune, each with its name and its weight.
    pub fn workloads(self, options: &Options) -> Result<Vec<(String, Workload, f64)>> {
        let graph = self.flags.optimize(self.graph, options)?;
        Ok(graph
            .kernels()
            .into_iter()
            .map(|(name, dag, count)| (name, Workload::Expression(dag.clone()), count as f64))
            .collect())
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
        let mut graph = self.flags.optimize(self.graph, options)?;
        if !options.flushes_subnormals
            && options.gpu.is_none()
            && let Some(warning) = subnormals::warning(&graph)
        {
            options.reporter.warn(warning);
        }
        let cache = (!self.flags.no_cache && !options.printing.is_any() && !options.is_explaining)
            .then(Cache::open)
            .flatten();
        let dags: Vec<(String, &Dag)> =
            graph.kernels().into_iter().map(|(name, dag, _)| (name, dag)).collect();
        let kernels =
            Compiler { machine, options, cache: cache.as_ref(), is_bitcode }.compile_all(&dags)?;
        let alignment = if options.gpu.is_some() { gpu::BUFFER_ALIGNMENT } else { CACHE_LINE };
        let plan = passes::memory::run(&mut graph, kernels, alignment);
        self.flags.show(Pass::Memory, &graph)?;
        graph.values.iter_mut().for_each(|value| value.constant = None);
        Ok(Compiled { graph, plan })
    }
}
