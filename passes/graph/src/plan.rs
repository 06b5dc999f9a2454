//! What one call does, and where in memory. A model comes to this, as an expression or a function
//! for a GPU does. The plan then runs in this process, or becomes a library.

use std::sync::Arc;

use hopt_passes::analysis::Layout;
use hopt_passes::te::{Dag, Data, TensorId};

use crate::Kind;

/// An array of the caller's.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub kind: Kind,
    pub shape: Vec<i64>,
    pub is_written: bool,
}

impl Port {
    /// The DAG's inputs, and then its outputs.
    pub fn all_of(dag: &Dag) -> Vec<Port> {
        let port = |id: TensorId| Port {
            name: dag[id].name.clone(),
            kind: Kind::Plain(dag[id].element),
            shape: dag[id].shape.clone(),
            is_written: dag[id].is_output,
        };
        dag.inputs().into_iter().chain(dag.outputs()).map(port).collect()
    }

    pub fn bytes(&self) -> i64 {
        self.shape.iter().product::<i64>() * self.kind.storage().bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Port(usize),
    /// It stays from call to call, and is only read.
    Weights,
    /// One call has it to itself.
    Workspace,
}

/// So many bytes into an area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub area: Area,
    pub offset: i64,
}

impl Place {
    pub fn port(number: usize) -> Place {
        Place { area: Area::Port(number), offset: 0 }
    }

    pub fn plus(self, bytes: i64) -> Place {
        Place { offset: self.offset + bytes, ..self }
    }
}

/// Rows of bytes to copy. Their old places and their new ones never overlap.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub from: Place,
    pub to: Place,
    /// Of each row.
    pub bytes: i64,
    pub rows: Rows,
}

#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// At least 1.
    pub count: i64,
    /// The bytes from one row to the next, on each side.
    pub from_stride: i64,
    pub to_stride: i64,
}

impl Rows {
    pub const ONE: Rows = Rows { count: 1, from_stride: 0, to_stride: 0 };
}

impl Transfer {
    /// The old and the new place of each row that has any bytes.
    pub fn each_row(self) -> impl Iterator<Item = (Place, Place)> {
        let Transfer { from, to, bytes, rows } = self;
        let count = if bytes > 0 { rows.count } else { 0 };
        (0..count)
            .map(move |row| (from.plus(row * rows.from_stride), to.plus(row * rows.to_stride)))
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Call {
        routine: usize,
        /// Its inputs, its outputs and its scratch buffers.
        operands: Vec<Place>,
        /// What a profile calls it.
        label: String,
    },
    Copy(Transfer),
    /// Ends the call if the `i64` there is not zero. The number is that of the plan's check.
    Check {
        number: usize,
        flag: Place,
    },
}

/// What a plan has to know of the code for one expression.
pub trait Routine {
    /// The bytes of each scratch buffer.
    fn scratch(&self) -> &[i64];

    /// How it takes a constant, if not in row-major order.
    fn layout(&self, _input: TensorId) -> Option<Layout> {
        None
    }
}

pub struct Plan<R> {
    pub ports: Vec<Port>,
    pub routines: Vec<R>,
    pub steps: Vec<Step>,
    /// Each with its offset.
    pub weights: Vec<(i64, Arc<Data>)>,
    pub weight_bytes: i64,
    pub workspace_bytes: i64,
    /// What it means if each fails.
    pub checks: Vec<String>,
    alignment: i64,
}

impl<R> Plan<R> {
    /// One with no steps. Its buffers will start at multiples of `alignment`.
    pub fn new(ports: Vec<Port>, alignment: i64) -> Plan<R> {
        Plan {
            ports,
            routines: Vec::new(),
            steps: Vec::new(),
            weights: Vec::new(),
            weight_bytes: 0,
            workspace_bytes: 0,
            checks: Vec::new(),
            alignment,
        }
    }

    /// The same steps, with the routines in another form.
    pub fn map_routines<T>(self, convert: impl FnMut(R) -> T) -> Plan<T> {
        Plan {
            ports: self.ports,
            routines: self.routines.into_iter().map(convert).collect(),
            steps: self.steps,
            weights: self.weights,
            weight_bytes: self.weight_bytes,
            workspace_bytes: self.workspace_bytes,
            checks: self.checks,
            alignment: self.alignment,
        }
    }

    /// The room that a buffer takes.
    pub(crate) fn aligned(&self, bytes: i64) -> i64 {
        (bytes + self.alignment - 1) / self.alignment * self.alignment
    }

    pub fn reserve(&mut self, bytes: i64) -> Place {
        let offset = self.workspace_bytes;
        self.workspace_bytes += self.aligned(bytes);
        Place { area: Area::Workspace, offset }
    }

    pub fn add_weights(&mut self, data: Arc<Data>) -> Place {
        let offset = self.weight_bytes;
        self.weight_bytes += self.aligned(data.bytes.len() as i64);
        self.weights.push((offset, data));
        Place { area: Area::Weights, offset }
    }

    /// All the weights, each at its offset.
    pub fn joined_weights(&self) -> Vec<u8> {
        let mut all = vec![0; self.weight_bytes as usize];
        for (offset, data) in &self.weights {
            all[*offset as usize..][..data.bytes.len()].copy_from_slice(&data.bytes);
        }
        all
    }
}

impl<R: Routine> Plan<R> {
    /// Adds a routine and a call of it. `operands` are its inputs and outputs.
    pub fn call(&mut self, routine: R, mut operands: Vec<Place>, label: String) {
        operands.extend(routine.scratch().iter().map(|bytes| self.reserve(*bytes)));
        self.steps.push(Step::Call { routine: self.routines.len(), operands, label });
        self.routines.push(routine);
    }
}
