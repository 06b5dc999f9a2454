//! Runs a compiled model in this process.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use hopt_graph::onnx::reference;
use hopt_graph::plan::{Area, Place, Port, Step, Transfer};
use hopt_graph::{Graph, Value};
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Cells, Data};

use super::compile::{Compiled, Model};
use crate::codegen::{Options, llvm};
use crate::execute::Arrays;
use crate::execute::callable::{Callable, Profile, Profiled, time_steps};
use crate::execute::jit::Program;
use crate::execute::memory::{Array, Placement};
use crate::execute::reference::Reference;
use crate::{execute, npy};

pub struct Session {
    graph: Graph,
    code: Program,
    ports: Vec<Port>,
    /// Each with the addresses of its places.
    steps: Vec<(Step, Vec<u64>)>,
    inputs: Vec<Array>,
    outputs: Vec<Array>,
    /// The weights and the workspace.
    memory: [Array; 2],
    path: PathBuf,
}

/// The value given for each input. One that has only a shape gets random floats, or ones.
pub(super) fn input_values(model: &Model, seed: u64) -> Result<Vec<Data>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let value = |input: &Value| {
        let (name, element) = (&input.name, input.kind.storage());
        if let Some((_, array)) = model.arrays.iter().find(|(given, _)| given == name) {
            return array.clone().into_data(input.kind, name);
        }
        model.settings.shapes.iter().find(|(given, _)| given == name).with_context(|| {
            format!("the input '{name}' has no value; give it with --input {name}=FILE.npy")
        })?;
        execute::check_memory(16 * input.cells())?;
        let cells = (0..input.cells())
            .map(|_| if element.is_float() { 2.0 * random.f64() - 1.0 } else { 1.0 });
        Ok(Data::new(element, &input.shape, Cells::Floats(cells.collect())))
    };
    model.graph.inputs.iter().map(|input| &model.graph[*input]).map(value).collect()
}

/// Holds a model's outputs against what the reference makes of its file. `inputs` are of the first ports.
pub(super) fn verify(path: &Path, ports: &[Port], inputs: Vec<Data>, found: &Arrays) -> Result<()> {
    let outputs = Vec::from_iter(ports[inputs.len()..].iter().map(|port| port.name.as_str()));
    let named =
        |(port, data): (&Port, Data)| (port.name.clone(), npy::Array { kind: port.kind, data });
    let expected = reference::run(path, ports.iter().zip(inputs).map(named).collect(), &outputs)?;
    Ok(Reference::of_values(expected).check(found)?)
}

fn bytes(count: i64) -> Result<Array> {
    Array::dense(Scalar::I8, &[count], Placement::Start).inspect(Array::prefer_huge_pages)
}

impl Session {
    pub fn new(model: Model, seed: u64, options: &Options) -> Result<Session> {
        let machine = options.cpu_or_host();
        let path = model.path.clone();
        let inputs = input_values(&model, seed)?
            .into_iter()
            .enumerate()
            .map(|(at, data)| Array::of(&data, Placement::staggered(at)));
        let inputs: Vec<Array> = inputs.collect::<Result<_>>()?;
        let Compiled { graph, plan } = model.compile(machine, options, false)?;
        let (objects, symbols): (Vec<&[u8]>, Vec<&str>) =
            plan.routines.iter().map(|kernel| (&kernel.code[..], kernel.symbol.as_str())).unzip();
        let code = Program::load(&objects, &symbols, &llvm::Options::new(machine))?;

        let results = || graph.outputs.iter().map(|(_, output)| &graph[*output]);
        execute::check_memory(
            plan.weight_bytes
                + plan.workspace_bytes
                + 3 * results().map(|value| value.bytes()).sum::<i64>(),
        )?;
        let outputs: Vec<Array> = results()
            .map(|value| Array::dense(value.kind.storage(), &value.shape, Placement::Lines(7)))
            .collect::<Result<_>>()?;
        let (mut weights, workspace) = (bytes(plan.weight_bytes)?, bytes(plan.workspace_bytes)?);
        for (offset, data) in plan.weights {
            weights.bytes_mut()[offset as usize..][..data.bytes.len()].copy_from_slice(&data.bytes);
        }
        let ports = Vec::from_iter(inputs.iter().chain(&outputs));
        let address = |place: &Place| {
            let array = match place.area {
                Area::Port(at) => ports[at],
                Area::Weights => &weights,
                Area::Workspace => &workspace,
            };
            array.view.start().wrapping_add(place.offset as usize) as u64
        };
        let resolve = |step: Step| {
            let addresses = match &step {
                Step::Call { operands, .. } => operands.iter().map(address).collect(),
                Step::Copy(transfer) => vec![address(&transfer.from), address(&transfer.to)],
                Step::Check { flag, .. } => vec![address(flag)],
            };
            (step, addresses)
        };
        let steps = plan.steps.into_iter().map(resolve).collect();
        let (ports, memory) = (plan.ports, [weights, workspace]);
        Ok(Session { graph, code, ports, steps, inputs, outputs, memory, path })
    }

    fn take(&self, (step, addresses): &(Step, Vec<u64>)) -> Result<()> {
        let pointer = |at: usize| addresses[at] as *mut u8;
        // SAFETY: the plan gave each place room for its value, in memory that the session owns.
        unsafe {
            match *step {
                Step::Call { routine, .. } => _ = self.code.call(routine, addresses),
                Step::Copy(Transfer { bytes, rows, .. }) => {
                    for row in 0..rows.count {
                        let from = pointer(0).add((row * rows.from_stride) as usize);
                        let to = pointer(1).add((row * rows.to_stride) as usize);
                        std::ptr::copy_nonoverlapping(from, to, bytes as usize);
                    }
                }
                Step::Check { number, .. } if pointer(0).cast::<i64>().read() != 0 => {
                    bail!("{}", self.graph.checks[number].0)
                }
                Step::Check { .. } => {}
            }
        }
        Ok(())
    }
}

impl Callable for Session {
    fn call(&mut self) -> Result<()> {
        self.steps.iter().try_for_each(|step| self.take(step))
    }

    fn outputs(&mut self) -> Arrays {
        let named = self.graph.outputs.iter().zip(&self.outputs);
        named
            .map(|((name, value), array)| {
                (
                    name.clone(),
                    npy::Array { kind: self.graph[*value].kind, data: array.view.data() },
                )
            })
            .collect()
    }

    fn verify(&mut self, outputs: &Arrays) -> Result<()> {
        let inputs = self.inputs.iter().map(|array| array.view.data());
        verify(&self.path, &self.ports, inputs.collect(), outputs)
    }

    fn operations(&self) -> Option<f64> {
        Some(self.graph.operations())
    }

    fn profile(&mut self, reps: u32) -> Result<Profile> {
        let times = time_steps(self.steps.len(), reps, |step| {
            let started = Instant::now();
            self.take(&self.steps[step]).map(|()| started.elapsed().as_secs_f64())
        })?;
        let calls = self
            .steps
            .iter()
            .zip(&times)
            .filter(|((step, _), _)| matches!(step, Step::Call { .. }));
        let kernels = calls.zip(self.graph.calls()).map(|((_, &seconds), (node, dag, number))| {
            let details = vec![
                format!("{:.1}", dag.operations() / seconds / 1e9),
                format!("{:?}", self.graph[node.outputs[0]].shape),
                format!("{} ({})", node.operator, node.name),
            ];
            Profiled { number, seconds, details }
        });
        let [weights, workspace] =
            self.memory.each_ref().map(|array| array.view.sizes[0] as f64 / f64::from(1 << 20));
        Ok(Profile {
            titles: &["GFLOPS", "result", "node"],
            kernels: kernels.collect(),
            seconds: times.iter().sum(),
            remark: format!(
                "with {weights:.1} MiB of weights and a workspace of {workspace:.1} MiB"
            ),
        })
    }
}
