//! A model as a plan for a GPU.

use anyhow::Result;
use hopt_passes::gpu::Gpu;

use super::compile::{Compiled, Model};
use super::graph::{Graph, Place, ValueId};
use super::passes::memory::Step;
use super::{reference, runtime};
use crate::codegen::Options;
use crate::codegen::gpu::{self, Plan, Port, Routine};
use crate::execute::device::{OnGpu, Queue};
use crate::npy;

fn plan_of(compiled: Compiled) -> (Plan, Graph) {
    let Compiled { graph, kernels, plan } = compiled;
    let port = |name: &String, value: ValueId, is_written| Port {
        name: name.clone(),
        kind: graph[value].kind,
        shape: graph[value].shape.clone(),
        is_written,
    };
    let inputs = graph.inputs.iter().map(|input| port(&graph[*input].name, *input, false));
    let outputs = graph.outputs.iter().map(|(name, output)| port(name, *output, true));
    let place = |place: Place| match place {
        Place::Input(at) => gpu::Place::Port(at),
        Place::Output(at) => gpu::Place::Port(graph.inputs.len() + at),
        Place::Weights(offset) => gpu::Place::Weights(offset),
        Place::Workspace(offset) => gpu::Place::Workspace(offset),
    };
    let step = |step: &Step| match *step {
        Step::Call { node, kernel, ref operands } => gpu::Step::Call {
            routine: kernel,
            operands: operands.iter().copied().map(place).collect(),
            label: format!("{} ({})", graph.nodes[node].operator, graph.nodes[node].name),
        },
        Step::Copy { from, to, bytes } => {
            gpu::Step::Copy { from: place(from), to: place(to), bytes }
        }
        Step::Check { number, flag } => gpu::Step::Check { number, flag: place(flag) },
    };
    let routines = kernels.into_iter().map(|kernel| Routine {
        code: kernel.code,
        entries: kernel.entries,
        scratch: kernel.scratch,
    });
    let plan = Plan {
        ports: inputs.chain(outputs).collect(),
        routines: routines.collect(),
        steps: plan.steps.iter().map(step).collect(),
        workspace_bytes: plan.workspace_bytes,
        weights: plan.joined_weights(),
        checks: graph.checks.iter().map(|(message, _)| message.clone()).collect(),
    };
    (plan, graph)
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
        let ports = plan.ports.clone();
        let reference = move |values: &[_], _: &[_]| {
            let (inputs, outputs) = ports.split_at(values.len());
            let named = inputs.iter().zip(values.to_vec());
            let inputs =
                named.map(|(port, data)| (port.name.clone(), npy::Array { kind: port.kind, data }));
            reference::run(
                &path,
                inputs.collect(),
                &Vec::from_iter(outputs.iter().map(|it| it.name.as_str())),
            )
        };
        OnGpu::new(queue, plan, values, Some(graph.operations()), Box::new(reference))
    }
}
