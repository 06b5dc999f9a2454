//! Takes a model through the passes, to its kernels and its plan.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use hopt_passes::machine::Machine;
use hopt_passes::te::Dag;

use super::cache::Cache;
use super::graph::Graph;
use super::import::{self, Bindings};
use super::kernels::{Compiler, Kernel};
use super::passes::memory::Plan;
use super::passes::{self, Pass};
use super::{proto, subnormals, tensors};
use crate::cli::{input, output};
use crate::codegen::Options;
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
    #[arg(long, value_name = "PASS,...", value_delimiter = ',')]
    print_graph_after: Vec<Pass>,
    /// Write the graph after each pass to this folder, as text and as Graphviz
    #[arg(long, value_name = "DIR")]
    dump_graphs: Option<PathBuf>,
    /// Leave out these passes, to see what they gain
    #[arg(long, value_name = "PASS,...", value_delimiter = ',', value_parser = ["batch-norm", "layout", "winograd", "fuse"])]
    without: Vec<String>,
    /// Compile every kernel anew, and keep none
    #[arg(long)]
    no_cache: bool,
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
    pub kernels: Vec<Kernel>,
    pub plan: Plan,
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
        let name =
            pass.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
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
        for &pass in Pass::value_variants() {
            let is_left_out = pass
                .to_possible_value()
                .is_some_and(|value| self.without.iter().any(|name| name == value.get_name()));
            match pass {
                Pass::Memory => break,
                Pass::Import => {}
                _ if is_left_out => {}
                // These serve a CPU's vectors and caches.
                Pass::Layout | Pass::Winograd if options.gpu.is_some() => {}
                Pass::Fold => passes::fold::run(&mut graph),
                Pass::BatchNorm => passes::batch_norm::run(&mut graph),
                Pass::Prune => passes::prune::run(&mut graph),
                Pass::Layout => passes::layout::run(&mut graph, &options.cpu_or_host()),
                Pass::Winograd => passes::winograd::run(&mut graph),
                Pass::Fuse => passes::fuse::run(&mut graph),
                Pass::Share => passes::share::run(&mut graph),
            }
            self.show(pass, &graph)?;
        }
        Ok(graph)
    }
}

/// Each distinct kernel's name and DAG, and how many nodes have it.
fn distinct(graph: &Graph) -> Vec<(String, &Dag, usize)> {
    let mut found: Vec<(String, &Dag, usize)> = Vec::new();
    for (node, dag, number) in
        graph.nodes.iter().filter_map(|node| Some((node, node.dag.as_ref()?, node.kernel?)))
    {
        if number == found.len() {
            found.push((format!("{number} {}", node.operator), dag, 0));
        }
        found[number].2 += 1;
    }
    found
}

impl Model {
    /// `written` are the files that the command will write, none of which may hold its data.
    pub fn read(path: &Path, flags: &Flags, written: &[&PathBuf]) -> Result<Model> {
        let (arrays, source) = (input::read_arrays(&flags.inputs)?, proto::read(path)?);
        for file in tensors::external_files(&source, path) {
            files::check_distinct(written.iter().copied().chain([&file]))?;
        }
        let graph = import::run(&source, path, Bindings { arrays: &arrays, shapes: &flags.shapes });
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
        Ok(distinct(&graph)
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
        if !options.flushes_subnormals && options.gpu.is_none() {
            subnormals::warn(&graph, &options.reporter);
        }
        let cache = (!self.flags.no_cache && !options.printing.is_any() && !options.is_explaining)
            .then(Cache::open)
            .flatten();
        let dags: Vec<(String, &Dag)> =
            distinct(&graph).into_iter().map(|(name, dag, _)| (name, dag)).collect();
        let kernels =
            Compiler { machine, options, cache: cache.as_ref(), is_bitcode }.compile_all(&dags)?;
        let plan = passes::memory::run(&mut graph, &kernels);
        self.flags.show(Pass::Memory, &graph)?;
        graph.values.iter_mut().for_each(|value| value.constant = None);
        Ok(Compiled { graph, kernels, plan })
    }
}
