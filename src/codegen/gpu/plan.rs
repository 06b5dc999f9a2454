//! What one call does on a device, and where in its memory. An expression, a function and a model
//! all come to this, which then runs in this process or becomes a library.

use hopt_passes::te::{Dag, TensorId};

use super::generate::Routine;
use crate::npy::Kind;

/// What `Workspace` and `Weights` keep their buffers apart by.
const BUFFER_ALIGNMENT: i64 = 256;

/// An array of the caller's.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub kind: Kind,
    pub shape: Vec<i64>,
    pub is_written: bool,
}

impl Port {
    pub fn bytes(&self) -> i64 {
        self.shape.iter().product::<i64>() * self.kind.storage().bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Port(usize),
    /// At this many bytes into memory that stays on the device, or that one call has to itself.
    Weights(i64),
    Workspace(i64),
}

#[derive(Clone, Debug)]
pub enum Step {
    Call {
        routine: usize,
        operands: Vec<Place>,
        /// What a profile calls it.
        label: String,
    },
    Copy {
        from: Place,
        to: Place,
        bytes: i64,
    },
    /// Ends the call if the `i64` there is not zero. The number is that of the plan's check.
    Check {
        number: usize,
        flag: Place,
    },
}

#[derive(Default)]
pub struct Plan {
    pub ports: Vec<Port>,
    pub routines: Vec<Routine>,
    pub steps: Vec<Step>,
    pub weights: Vec<u8>,
    pub workspace_bytes: i64,
    /// What it means if each fails.
    pub checks: Vec<String>,
}

fn aligned(bytes: i64) -> i64 {
    (bytes + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT
}

impl Plan {
    /// The DAG's inputs, and then its outputs.
    pub fn ports_of(dag: &Dag) -> Vec<Port> {
        let port = |id: TensorId| Port {
            name: dag[id].name.clone(),
            kind: Kind::Plain(dag[id].element),
            shape: dag[id].shape.clone(),
            is_written: dag[id].is_output,
        };
        dag.inputs().into_iter().chain(dag.outputs()).map(port).collect()
    }

    pub fn of_expression(dag: &Dag, routine: Routine) -> Plan {
        let ports = Plan::ports_of(dag);
        let operands = (0..ports.len()).map(Place::Port).collect();
        let mut plan = Plan { ports, ..Plan::default() };
        plan.call(routine, operands);
        plan
    }

    pub fn reserve(&mut self, bytes: i64) -> Place {
        let offset = self.workspace_bytes;
        self.workspace_bytes += aligned(bytes);
        Place::Workspace(offset)
    }

    pub fn add_weights(&mut self, bytes: &[u8]) -> Place {
        let offset = aligned(self.weights.len() as i64);
        self.weights.resize(offset as usize, 0);
        self.weights.extend(bytes);
        Place::Weights(offset)
    }

    /// `operands` are the routine's inputs and outputs.
    pub fn call(&mut self, routine: Routine, mut operands: Vec<Place>) {
        operands.extend(routine.scratch.iter().map(|bytes| self.reserve(*bytes)));
        let label = Vec::from_iter(routine.entries.iter().map(|it| it.result.as_str())).join(", ");
        self.steps.push(Step::Call { routine: self.routines.len(), operands, label });
        self.routines.push(routine);
    }
}
