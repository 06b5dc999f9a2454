//! A model as a plan for a GPU.

use anyhow::Result;
use hopt_graph::Graph;
use hopt_passes::gpu::Gpu;

use super::compile::{Compiled, Model};
use super::kernels::Kernel;
use super::runtime;
use crate::codegen::Options;
use crate::codegen::gpu::{Plan, Routine};
use crate::execute::Arrays;
use crate::execute::device::{OnGpu, Queue};

fn plan_of(Compiled { graph, plan }: Compiled) -> (Plan, Graph) {
    let routine = |Kernel { code, entries, scratch, .. }| Routine { code, entries, scratch };
    (plan.map_routines(routine), graph)
}

impl Model {
    fn compile_for(self, gpu: &Gpu, options: &Options) -> Result<(Plan, Graph)> {
        let options = Options { gpu: Some(*gpu), ..options.clone() };
        self.compile(options.cpu_or_host(), &options, false).map(plan_of)
    }

    pub fn plan(self, gpu: &Gpu, options: &Options) -> Result<Plan> {
        self.compile_for(gpu, options).map(|(plan, _)| plan)
    }

    pub fn on_gpu(self, queue: &Queue, seed: u64, options: &Options) -> Result<OnGpu> {
        let (values, path) = (runtime::input_values(&self, seed)?, self.path.clone());
        let (plan, graph) = self.compile_for(&queue.gpu, options)?;
        let (ports, inputs) = (plan.ports.clone(), values.clone());
        let verify = move |found: &Arrays| runtime::verify(&path, &ports, inputs.clone(), found);
        OnGpu::new(queue, plan, &values, Some(graph.operations()), Box::new(verify))
    }
}
