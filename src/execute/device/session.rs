//! Runs a plan on a device. Its weights and buffers stay there from call to call.

use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use hopt_graph::plan::{Area, Place, Port, Step};
use hopt_passes::te::Data;

use super::driver::{Address, Kernels, Memory, Queue};
use crate::codegen::gpu::Plan;
use crate::npy;

/// The arrays of a plan's ports, on the device. Plans with the same ports can share them.
pub struct Arguments {
    ports: Vec<Port>,
    memory: Vec<Memory>,
}

impl Arguments {
    /// `values` are those of the first ports. The others start as bytes that are NaN.
    pub fn new(queue: &Queue, ports: &[Port], values: &[Data]) -> Result<Arguments> {
        let memory = ports.iter().map(|port| queue.allocate(port.bytes()));
        let arguments = Arguments { ports: ports.into(), memory: memory.collect::<Result<_>>()? };
        for ((port, memory), value) in ports.iter().zip(&arguments.memory).zip(values) {
            ensure!(value.bytes.len() as i64 == port.bytes(), "'{}' has another size", port.name);
            memory.write(&value.bytes)?;
        }
        arguments.spoil(values.len()).map(|()| arguments)
    }

    /// Fills the ports from this one on with bytes that are NaN.
    pub fn spoil(&self, first: usize) -> Result<()> {
        let mut rest = self.ports.iter().zip(&self.memory).skip(first);
        rest.try_for_each(|(port, memory)| memory.write(&vec![0xff; port.bytes() as usize]))
    }

    /// The ports that are written.
    pub fn results(&self) -> Result<Vec<(String, npy::Array)>> {
        let read = |(port, memory): (&Port, &Memory)| {
            let (element, shape) = (port.kind.storage(), port.shape.clone());
            let data = Data { element, shape, bytes: memory.read(0, port.bytes())? };
            Ok((port.name.clone(), npy::Array { kind: port.kind, data }))
        };
        self.ports.iter().zip(&self.memory).filter(|(port, _)| port.is_written).map(read).collect()
    }
}

pub struct Session {
    pub queue: Queue,
    pub plan: Plan,
    pub arguments: Rc<Arguments>,
    kernels: Vec<Kernels>,
    weights: Memory,
    workspace: Memory,
}

impl Session {
    pub fn new(queue: &Queue, mut plan: Plan, arguments: Rc<Arguments>) -> Result<Session> {
        let sizes = |ports: &[Port]| Vec::from_iter(ports.iter().map(Port::bytes));
        assert_eq!(sizes(&plan.ports), sizes(&arguments.ports), "the arguments are another plan's");
        let kernels =
            plan.routines.iter().map(|routine| queue.load(&routine.code, &routine.entries));
        let kernels = kernels.collect::<Result<_>>()?;
        let weights = queue.allocate(plan.weight_bytes)?;
        weights.write(&plan.joined_weights())?;
        plan.weights.clear();
        let workspace = queue.allocate(plan.workspace_bytes)?;
        Ok(Session { queue: queue.clone(), plan, arguments, kernels, weights, workspace })
    }

    fn locate(&self, place: Place) -> (&Memory, i64) {
        let memory = match place.area {
            Area::Port(at) => &self.arguments.memory[at],
            Area::Weights => &self.weights,
            Area::Workspace => &self.workspace,
        };
        (memory, place.offset)
    }

    fn address(&self, place: Place) -> Address {
        let (memory, offset) = self.locate(place);
        memory.address(offset)
    }

    /// Puts a step of the plan in the queue. Only a check waits.
    pub fn start(&self, step: usize) -> Result<()> {
        // SAFETY: the plan gave each place room for its value, in memory that the session keeps.
        match self.plan.steps[step] {
            Step::Call { routine, ref operands, .. } => {
                let operands = Vec::from_iter(operands.iter().map(|place| self.address(*place)));
                unsafe { self.kernels[routine].launch(&operands) }
            }
            Step::Copy(transfer) => transfer.each_row().try_for_each(|(from, to)| unsafe {
                self.queue.copy(self.address(from), self.address(to), transfer.bytes as usize)
            }),
            Step::Branch { .. } | Step::Repeat { .. } => unreachable!("a GPU is refused those"),
            Step::Check { number, flag } => {
                let (memory, offset) = self.locate(flag);
                if memory.read(offset, 8)? != [0; 8] {
                    bail!("{}", self.plan.checks[number]);
                }
                Ok(())
            }
        }
    }

    /// Makes so many calls, and gives the seconds that the device took for them.
    pub fn run(&self, calls: u64) -> Result<f64> {
        let call = |_| (0..self.plan.steps.len()).try_for_each(|step| self.start(step));
        self.queue.time(|| (0..calls).try_for_each(call))
    }
}
