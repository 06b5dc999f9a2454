//! A model as a plan for a GPU.

use anyhow::{Result, bail};
use hopt_graph::plan::Routine as _;
use hopt_graph::{Dim, Graph, Work};
use hopt_passes::gpu::Gpu;

use super::blueprint::Described;
use super::compile::{Compiled, Model};
use super::kernels::Kernel;
use super::session;
use crate::codegen::Options;
use crate::codegen::gpu::{Plan, Routine};
use crate::execute::Arrays;
use crate::execute::device::{OnGpu, Queue};

/// A GPU's plan is a list of launches of fixed sizes.
pub(super) fn check(graph: &Graph) -> Result<()> {
    let mut sizes = graph.inputs.iter().flat_map(|input| &graph[*input].shape);
    if let Some(size) = sizes.find(|size| size.fixed().is_none()) {
        bail!("a GPU takes only fixed shapes, so fix {size} with --dim, --shape or --input");
    }
    match graph.nodes.iter().find(|node| !matches!(node.work, Work::Formulas(_) | Work::Move)) {
        Some(node) => bail!("the {} '{}' cannot run on a GPU", node.operator, node.name),
        None => Ok(()),
    }
}

impl Model {
    fn compile_for(&self, gpu: &Gpu, options: &Options) -> Result<(Plan, Vec<Described>, f64)> {
        let options = Options { gpu: Some(*gpu), ..options.clone() };
        let Compiled { graph, plan, .. } = self.compile(options.cpu_or_host(), &options, false)?;
        let inputs = plan.ports[..graph.inputs.len()].iter().map(Described::new).collect();
        let dags = graph.nodes.iter().filter_map(|node| node.dag());
        // An empty `sum` would be -0.
        let operations = dags.fold(0.0, |sum, dag| sum + dag.operations());
        let routine = |kernel: Kernel| {
            let scratch = kernel.scratch(&[]).iter().map(Dim::typical).collect();
            Routine { code: kernel.code, entries: kernel.entries, scratch }
        };
        Ok((plan.at(&Dim::typical, routine), inputs, operations))
    }

    pub fn plan(&self, gpu: &Gpu, options: &Options) -> Result<Plan> {
        self.compile_for(gpu, options).map(|(plan, ..)| plan)
    }

    pub fn on_gpu(self, queue: &Queue, seed: u64, options: &Options) -> Result<OnGpu> {
        let (plan, inputs, operations) = self.compile_for(&queue.gpu, options)?;
        let inputs = session::input_values(&self, &inputs, seed, options)?;
        let values = Vec::from_iter(inputs.iter().map(|(_, array)| array.data.clone()));
        let verify = move |found: &Arrays| session::verify(&self.path, inputs.clone(), found);
        OnGpu::new(queue, plan, &values, Some(operations), Box::new(verify))
    }
}
