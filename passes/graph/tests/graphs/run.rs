//! Compiles a model with the evaluator for its kernels, and takes the steps of its plan on bytes.

use std::path::Path;

use hopt_graph::onnx::{self, Bindings, reference};
use hopt_graph::passes::{self, Pass, memory};
use hopt_graph::plan::{Area, Place, Plan, Port, Routine, Step, Transfer};
use hopt_graph::sizes::Symbol;
use hopt_graph::{Array, Dim, Graph, Kernel};
use hopt_passes::machine::Machine;
use hopt_passes::te::{self, Data, Function};

use crate::net::Net;

/// What memory holds before it is written. As floats, these bytes are NaN.
const STALE: u8 = 0xff;
pub const ALIGNMENT: i64 = 64;

#[derive(Clone)]
pub struct Evaluated(pub Function);

/// It grows with the sizes, as a real kernel's may.
pub fn scratch_bytes(sizes: &[Dim]) -> Dim {
    sizes.iter().sum::<Dim>() * 4 + 100
}

impl Routine for Evaluated {
    fn scratch(&self, sizes: &[Dim]) -> Vec<Dim> {
        vec![scratch_bytes(sizes)]
    }
}

pub struct Compiled {
    pub graph: Graph,
    pub plan: Plan<Evaluated, Dim>,
}

/// How a call gives its caches.
#[derive(Clone, Copy, Debug)]
pub enum Caches {
    Apart,
    /// One buffer of this capacity serves the input and the output.
    InPlace(i64),
}

struct Memory<'a> {
    plan: &'a Plan<Evaluated>,
    ports: Vec<Vec<u8>>,
    /// For each port, the one whose bytes it uses.
    owners: Vec<usize>,
    weights: Vec<u8>,
    workspace: Vec<u8>,
}

impl Memory<'_> {
    fn at(&mut self, Place { area, offset }: Place, bytes: i64) -> &mut [u8] {
        let all = match area {
            Area::Port(number) => &mut self.ports[self.owners[number]],
            Area::Weights => &mut self.weights,
            Area::Workspace => &mut self.workspace,
        };
        &mut all[offset as usize..][..bytes as usize]
    }

    /// The outputs and the scratch are spoiled first, so an input that overlaps them shows.
    fn call(&mut self, function: &Function, sizes: &[i64], operands: &[Place]) {
        assert!(operands.iter().all(|place| place.offset % 16 == 0), "{operands:?}");
        function.check_sizes(sizes).unwrap();
        let dag = function.at(sizes);
        let (read, written) = operands.split_at(dag.inputs().len());
        let (scratch, written) = written.split_last().unwrap();
        for (id, place) in dag.outputs().into_iter().zip(written) {
            self.at(*place, dag[id].bytes()).fill(STALE);
        }
        self.at(*scratch, scratch_bytes(&hopt_graph::dims(sizes)).typical()).fill(STALE);
        let inputs = Vec::from_iter(dag.inputs().into_iter().zip(read).map(|(id, place)| Data {
            element: dag[id].element,
            shape: dag[id].shape.clone(),
            bytes: self.at(*place, dag[id].bytes()).into(),
        }));
        for (data, place) in te::evaluate(&dag, &Vec::from_iter(&inputs)).iter().zip(written) {
            self.at(*place, data.bytes.len() as i64).copy_from_slice(&data.bytes);
        }
    }

    fn copy(&mut self, transfer: Transfer) {
        for (from, to) in transfer.each_row() {
            if self.at(from, 0).as_ptr() != self.at(to, 0).as_ptr() {
                self.at(to, transfer.bytes).fill(STALE);
                let moved = self.at(from, transfer.bytes).to_vec();
                self.at(to, transfer.bytes).copy_from_slice(&moved);
            }
        }
    }

    fn take(&mut self, steps: &[Step]) -> Result<(), String> {
        let plan = self.plan;
        for step in steps {
            match step {
                Step::Call { unless_zero, .. } if unless_zero.contains(&0) => {}
                Step::Call { routine, sizes, operands, .. } => {
                    self.call(&plan.routines[*routine].0, sizes, operands)
                }
                Step::Copy(transfer) => self.copy(*transfer),
                Step::Check { number, flag } if self.at(*flag, 8) != [0; 8] => {
                    return Err(plan.checks[*number].clone());
                }
                Step::Check { .. } => {}
                Step::Branch { flag, sides: [then, otherwise] } => {
                    let holds = self.at(*flag, 1) != [0];
                    self.take(if holds { then } else { otherwise })?;
                }
                Step::Repeat { count, flag, slices: [taken, given], body } => {
                    for done in 0..*count {
                        if flag.is_some_and(|flag| self.at(flag, 1) == [0]) {
                            break;
                        }
                        for it in taken {
                            self.copy(Transfer { from: it.from.plus(done * it.bytes), ..*it });
                        }
                        self.take(body)?;
                        for it in given {
                            self.copy(Transfer { to: it.to.plus(done * it.bytes), ..*it });
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// The bytes of a cache with room for `to` positions along `axis`, in place of `from`.
fn with_capacity(bytes: &[u8], port: &Port, axis: usize, [from, to]: [i64; 2]) -> Vec<u8> {
    let position = port.shape[axis + 1..].iter().product::<i64>() * port.kind.storage().bytes();
    let row = |number: i64| {
        let old = &bytes[(number * from * position) as usize..][..(from * position) as usize];
        old.iter().copied().chain(std::iter::repeat(STALE)).take((to * position) as usize)
    };
    (0..port.shape[..axis].iter().product()).flat_map(row).collect()
}

impl Compiled {
    pub fn new(net: &Net, without: &[Pass]) -> Compiled {
        let mut graph =
            onnx::import(net.model.clone(), Path::new("net.onnx"), Bindings::default()).unwrap();
        let machine = Machine::named("haswell").unwrap();
        passes::optimize(&mut graph, Some(&machine), without, None, |_, _| Ok(())).unwrap();
        let kernels = Vec::from_iter(graph.kernels.iter().map(|(name, kernel, _)| match kernel {
            Kernel::Expression(function) => Evaluated(function.clone()),
            Kernel::Builtin(_) => unimplemented!("no test has {name}"),
        }));
        kernels.iter().for_each(|Evaluated(function)| function.typical().check().unwrap());
        let plan = memory::run(&mut graph, kernels, ALIGNMENT);
        Compiled { graph, plan }
    }

    /// The operators of the nodes that run a kernel.
    pub fn calls(&self) -> Vec<&str> {
        let calls = self.graph.nodes.iter().filter(|node| node.call.is_some());
        calls.map(|node| node.operator.as_str()).collect()
    }

    pub fn copies(&self) -> usize {
        self.plan.steps.iter().filter(|step| matches!(step, Step::Copy(_))).count()
    }

    /// The plan of one call, or the message of the first requirement that it fails.
    fn plan_for(&self, net: &Net, caches: Caches) -> Result<Plan<Evaluated>, String> {
        let given = |symbol: &Symbol| match (symbol, caches) {
            (Symbol::Axis(axis), _) => net.inputs[axis.port].1.data.shape[axis.number],
            (_, Caches::InPlace(capacity)) => capacity,
            (_, Caches::Apart) => 0,
        };
        for requirement in self.graph.sizes.requirements() {
            if requirement.conditions.iter().any(|it| it.evaluate(&given) < 0) {
                return Err(requirement.message);
            }
        }
        let mut plan = Plan::new(self.plan.ports.clone(), ALIGNMENT);
        plan.routines.clone_from(&self.plan.routines);
        plan.steps.clone_from(&self.plan.steps);
        plan.checks.clone_from(&self.plan.checks);
        plan.workspace_bytes.clone_from(&self.plan.workspace_bytes);
        Ok(plan.at(&|size| size.evaluate(&given), |routine| routine))
    }

    /// The outputs, or the message of the requirement or the check that failed.
    pub fn run(&self, net: &Net, caches: Caches) -> Result<Vec<Array>, String> {
        let plan = self.plan_for(net, caches)?;
        let count = net.inputs.len();
        let given = net.inputs.iter().map(|(_, array)| array.data.bytes.clone());
        let outputs = plan.ports[count..].iter().map(|port| vec![STALE; port.bytes() as usize]);
        let mut memory = Memory {
            plan: &plan,
            ports: given.clone().chain(outputs).collect(),
            owners: (0..plan.ports.len()).collect(),
            weights: self.plan.joined_weights(),
            workspace: vec![STALE; plan.workspace_bytes as usize],
        };
        let shared = Vec::from_iter(self.graph.caches.iter().filter_map(|cache| match caches {
            Caches::InPlace(room) => Some(([cache.input, count + cache.output], cache.axis, room)),
            Caches::Apart => None,
        }));
        for &([past, present], axis, room) in &shared {
            let port = &plan.ports[past];
            memory.ports[present] =
                with_capacity(&memory.ports[past], port, axis, [port.shape[axis], room]);
            memory.owners[past] = present;
        }
        memory.take(&plan.steps)?;
        for &([_, present], axis, room) in &shared {
            let port = &plan.ports[present];
            memory.ports[present] =
                with_capacity(&memory.ports[present], port, axis, [room, port.shape[axis]]);
        }
        assert!(given.eq(memory.ports.drain(..count)), "an input was written");
        assert!(memory.weights == self.plan.joined_weights(), "the weights were written");
        let outputs = plan.ports[count..].iter().zip(memory.ports).map(|(port, bytes)| Array {
            kind: port.kind,
            data: Data { element: port.kind.storage(), shape: port.shape.clone(), bytes },
        });
        Ok(outputs.collect())
    }

    /// Its results on the net's present inputs must be the reference's.
    pub fn verify(&self, net: &Net, caches: Caches) {
        let names = Vec::from_iter(self.graph.outputs.iter().map(|(name, _)| name.as_str()));
        let expected =
            reference::evaluate(&net.model, Path::new("net.onnx"), net.inputs.clone(), &names);
        let found = self.run(net, caches).unwrap();
        for ((found, expected), name) in found.iter().zip(expected.unwrap()).zip(names) {
            assert_eq!(found.data.shape, expected.shape, "the shape of {name}");
            assert_eq!(found.difference(expected), None, "in {name} of\n{}", self.graph.text());
        }
    }
}

pub fn verified(net: &Net, without: &[Pass]) -> Compiled {
    let compiled = Compiled::new(net, without);
    compiled.verify(net, Caches::Apart);
    compiled
}
