//! Compiles a model with the evaluator for its kernels, and takes the steps of its plan on bytes.

use std::convert::Infallible;
use std::path::Path;

use hopt_graph::onnx::{self, Bindings, reference};
use hopt_graph::passes::{self, Pass, memory};
use hopt_graph::plan::{Area, Place, Plan, Routine, Step};
use hopt_graph::{Array, Graph};
use hopt_passes::machine::Machine;
use hopt_passes::te::{self, Dag, Data};

use crate::net::Net;

/// What memory holds before it is written. As floats, these bytes are NaN.
const STALE: u8 = 0xff;
const SCRATCH_BYTES: i64 = 100;

pub struct Evaluated(pub Dag);

impl Routine for Evaluated {
    fn scratch(&self) -> &[i64] {
        &[SCRATCH_BYTES]
    }
}

pub struct Compiled {
    pub graph: Graph,
    pub plan: Plan<Evaluated>,
}

struct Memory {
    ports: Vec<Vec<u8>>,
    weights: Vec<u8>,
    workspace: Vec<u8>,
}

impl Memory {
    fn at(&mut self, Place { area, offset }: Place, bytes: i64) -> &mut [u8] {
        let all = match area {
            Area::Port(number) => &mut self.ports[number],
            Area::Weights => &mut self.weights,
            Area::Workspace => &mut self.workspace,
        };
        &mut all[offset as usize..][..bytes as usize]
    }

    /// The outputs and the scratch are spoiled first, so an input that overlaps them shows.
    fn call(&mut self, dag: &Dag, operands: &[Place]) {
        assert!(operands.iter().all(|place| place.offset % 16 == 0), "{operands:?}");
        let (read, written) = operands.split_at(dag.inputs().len());
        let (scratch, written) = written.split_last().unwrap();
        for (id, place) in dag.outputs().into_iter().zip(written) {
            self.at(*place, dag[id].bytes()).fill(STALE);
        }
        self.at(*scratch, SCRATCH_BYTES).fill(STALE);
        let inputs = Vec::from_iter(dag.inputs().into_iter().zip(read).map(|(id, place)| Data {
            element: dag[id].element,
            shape: dag[id].shape.clone(),
            bytes: self.at(*place, dag[id].bytes()).into(),
        }));
        for (data, place) in te::evaluate(dag, &Vec::from_iter(&inputs)).iter().zip(written) {
            self.at(*place, data.bytes.len() as i64).copy_from_slice(&data.bytes);
        }
    }
}

impl Compiled {
    pub fn new(net: &Net, without: &[Pass]) -> Compiled {
        let bindings = Bindings { arrays: &net.inputs, shapes: &[] };
        let mut graph = onnx::import(&net.model, Path::new("net.onnx"), bindings).unwrap();
        let machine = Machine::named("haswell").unwrap();
        let Ok(()) =
            passes::optimize(&mut graph, Some(&machine), without, |_, _| Ok::<_, Infallible>(()));
        let kernels =
            Vec::from_iter(graph.kernels().into_iter().map(|(_, dag, _)| Evaluated(dag.clone())));
        kernels.iter().for_each(|Evaluated(dag)| dag.check().unwrap());
        let plan = memory::run(&mut graph, kernels, 64);
        Compiled { graph, plan }
    }

    /// The operators of the nodes that run a kernel.
    pub fn calls(&self) -> Vec<&str> {
        self.graph.calls().map(|(node, ..)| node.operator.as_str()).collect()
    }

    pub fn copies(&self) -> usize {
        self.plan.steps.iter().filter(|step| matches!(step, Step::Copy(_))).count()
    }

    /// The outputs, or the message of the check that failed.
    pub fn run(&self, net: &Net) -> Result<Vec<Array>, &str> {
        let plan = &self.plan;
        let (count, given) =
            (net.inputs.len(), net.inputs.iter().map(|(_, array)| &array.data.bytes));
        let outputs = plan.ports[count..].iter().map(|port| vec![STALE; port.bytes() as usize]);
        let mut memory = Memory {
            ports: given.clone().cloned().chain(outputs).collect(),
            weights: plan.joined_weights(),
            workspace: vec![STALE; plan.workspace_bytes as usize],
        };
        for step in &plan.steps {
            match *step {
                Step::Call { routine, ref operands, .. } => {
                    memory.call(&plan.routines[routine].0, operands)
                }
                Step::Copy(transfer) => {
                    for (from, to) in transfer.each_row() {
                        memory.at(to, transfer.bytes).fill(STALE);
                        let moved = memory.at(from, transfer.bytes).to_vec();
                        memory.at(to, transfer.bytes).copy_from_slice(&moved);
                    }
                }
                Step::Check { number, flag } if memory.at(flag, 8) != [0; 8] => {
                    return Err(&plan.checks[number]);
                }
                Step::Check { .. } => {}
            }
        }
        assert!(given.eq(&memory.ports[..count]), "an input was written");
        assert!(memory.weights == plan.joined_weights(), "the weights were written");
        let outputs = plan.ports.iter().zip(memory.ports).skip(count).map(|(port, bytes)| Array {
            kind: port.kind,
            data: Data { element: port.kind.storage(), shape: port.shape.clone(), bytes },
        });
        Ok(outputs.collect())
    }
}

/// Compiles the model, whose results must be the reference's.
pub fn verified(net: &Net, without: &[Pass]) -> Compiled {
    let compiled = Compiled::new(net, without);
    let names = Vec::from_iter(compiled.graph.outputs.iter().map(|(name, _)| name.as_str()));
    let expected =
        reference::evaluate(&net.model, Path::new("net.onnx"), net.inputs.clone(), &names).unwrap();
    for ((found, expected), name) in compiled.run(net).unwrap().iter().zip(expected).zip(names) {
        assert_eq!(found.data.shape, expected.shape, "the shape of {name}");
        assert_eq!(found.difference(expected), None, "in {name} of\n{}", compiled.graph.text());
    }
    compiled
}
