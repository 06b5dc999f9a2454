//! What one call does, and where in memory. A model comes to this, as an expression or a function
//! for a GPU does. The plan then runs in this process, or becomes a library.
//!
//! Its sizes, `S`, are numbers, or [`Dim`]s that each call decides.

use std::sync::Arc;

use hopt_passes::analysis::Layout;
use hopt_passes::schedule::packing_dag;
use hopt_passes::te::{Dag, Data, Tensor, TensorId};

use crate::evaluate::evaluate;
pub use crate::graph::{Area, Place};
use crate::{Dim, Kind};

/// An array of the caller's.
#[derive(Clone, Debug)]
pub struct Port<S = i64> {
    pub name: String,
    pub kind: Kind,
    pub shape: Vec<S>,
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

/// Rows of bytes to copy. Their old places and their new ones are the same, or do not overlap.
#[derive(Clone, Copy, Debug)]
pub struct Transfer<S = i64> {
    pub from: Place<S>,
    pub to: Place<S>,
    /// Of each row.
    pub bytes: S,
    pub rows: Rows<S>,
}

#[derive(Clone, Copy, Debug)]
pub struct Rows<S = i64> {
    pub count: S,
    /// The bytes from one row to the next, on each side.
    pub from_stride: S,
    pub to_stride: S,
}

impl<S: From<i64>> Rows<S> {
    pub fn one() -> Rows<S> {
        Rows { count: 1.into(), from_stride: 0.into(), to_stride: 0.into() }
    }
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
pub enum Step<S = i64> {
    Call {
        routine: usize,
        sizes: Vec<S>,
        /// Its inputs, its outputs and its scratch buffers.
        operands: Vec<Place<S>>,
        /// It is left out if one of these is 0.
        unless_zero: Vec<S>,
        /// What a profile calls it.
        label: String,
    },
    Copy(Transfer<S>),
    /// Ends the call if the `i64` there is not zero. The number is that of the plan's check.
    Check {
        number: usize,
        flag: Place<S>,
    },
    /// Takes the first steps if the byte at `flag` is not zero, and else the second.
    Branch {
        flag: Place<S>,
        sides: [Vec<Step<S>>; 2],
    },
    /// Takes the steps `count` times, but only while the byte at `flag` is not zero.
    Repeat {
        count: S,
        flag: Option<Place<S>>,
        /// Copies that come before the body in each iteration, and after it. Of the first kind the
        /// source moves on by its own length each time, and of the second the target.
        slices: [Vec<Transfer<S>>; 2],
        body: Vec<Step<S>>,
    },
}

/// Takes steps to other sizes and places.
pub(crate) struct Mapping<'a, S, T> {
    pub size: &'a dyn Fn(&S) -> T,
    pub place: &'a dyn Fn(&Place<S>) -> Place<T>,
}

impl<S, T> Mapping<'_, S, T> {
    fn transfer(&self, Transfer { from, to, bytes, rows }: &Transfer<S>) -> Transfer<T> {
        let [bytes, count, from_stride, to_stride] =
            [bytes, &rows.count, &rows.from_stride, &rows.to_stride].map(self.size);
        let [from, to] = [from, to].map(self.place);
        Transfer { from, to, bytes, rows: Rows { count, from_stride, to_stride } }
    }

    pub fn steps(&self, steps: &[Step<S>]) -> Vec<Step<T>> {
        let step = |step: &Step<S>| match step {
            Step::Call { routine, sizes, operands, unless_zero, label } => Step::Call {
                routine: *routine,
                sizes: sizes.iter().map(self.size).collect(),
                operands: operands.iter().map(self.place).collect(),
                unless_zero: unless_zero.iter().map(self.size).collect(),
                label: label.clone(),
            },
            Step::Copy(transfer) => Step::Copy(self.transfer(transfer)),
            Step::Check { number, flag } => {
                Step::Check { number: *number, flag: (self.place)(flag) }
            }
            Step::Branch { flag, sides } => Step::Branch {
                flag: (self.place)(flag),
                sides: sides.each_ref().map(|side| self.steps(side)),
            },
            Step::Repeat { count, flag, slices, body } => Step::Repeat {
                count: (self.size)(count),
                flag: flag.as_ref().map(self.place),
                slices: slices
                    .each_ref()
                    .map(|all| all.iter().map(|it| self.transfer(it)).collect()),
                body: self.steps(body),
            },
        };
        steps.iter().map(step).collect()
    }
}

/// What a plan has to know of the code for one kernel.
pub trait Routine {
    /// The bytes of each scratch buffer, in a call with these sizes.
    fn scratch(&self, sizes: &[Dim]) -> Vec<Dim>;

    /// How it takes a constant, if not in row-major order.
    fn layout(&self, _input: TensorId) -> Option<Layout> {
        None
    }
}

/// A constant, which is packed only when its bytes are asked for. So a large model never has all
/// its weights in both forms.
#[derive(Clone)]
pub struct Weight {
    pub offset: i64,
    data: Arc<Data>,
    /// The tensor that a kernel sees, and the layout that it takes that in.
    packing: Option<(Tensor, Layout)>,
}

impl Weight {
    pub fn into_data(self) -> Arc<Data> {
        match self.packing {
            Some((tensor, layout)) => {
                evaluate(&packing_dag(&tensor, &layout), &[&self.data]).remove(0).into()
            }
            None => self.data,
        }
    }
}

pub struct Plan<R, S = i64> {
    pub ports: Vec<Port<S>>,
    pub routines: Vec<R>,
    pub steps: Vec<Step<S>>,
    /// In the order of their offsets.
    pub weights: Vec<Weight>,
    pub weight_bytes: i64,
    pub workspace_bytes: S,
    /// What it means if each fails.
    pub checks: Vec<String>,
    pub(crate) alignment: i64,
}

impl<R, S: Default> Plan<R, S> {
    /// One with no steps. Its buffers will start at multiples of `alignment`.
    pub fn new(ports: Vec<Port<S>>, alignment: i64) -> Plan<R, S> {
        Plan {
            ports,
            routines: Vec::new(),
            steps: Vec::new(),
            weights: Vec::new(),
            weight_bytes: 0,
            workspace_bytes: S::default(),
            checks: Vec::new(),
            alignment,
        }
    }

    /// The room that a buffer takes.
    pub(crate) fn aligned(&self, bytes: i64) -> i64 {
        (bytes + self.alignment - 1) / self.alignment * self.alignment
    }

    /// Returns its offset among the weights.
    pub fn add_weights(&mut self, data: Arc<Data>, packing: Option<(Tensor, Layout)>) -> i64 {
        let bytes = packing.as_ref().map_or(data.bytes.len() as i64, |(tensor, layout)| {
            layout.shape(&tensor.shape).iter().product::<i64>() * tensor.element.bytes()
        });
        let offset = self.weight_bytes;
        self.weight_bytes += self.aligned(bytes);
        self.weights.push(Weight { offset, data, packing });
        offset
    }

    /// All the weights, each at its offset.
    pub fn joined_weights(&self) -> Vec<u8> {
        let mut all = vec![0; self.weight_bytes as usize];
        write_weights(self.weights.clone(), &mut all);
        all
    }
}

/// Puts each at its offset, and frees it.
pub fn write_weights(weights: Vec<Weight>, memory: &mut [u8]) {
    for weight in weights {
        let (offset, data) = (weight.offset as usize, weight.into_data());
        memory[offset..][..data.bytes.len()].copy_from_slice(&data.bytes);
    }
}

impl<R> Plan<R, Dim> {
    /// The plan of the call in which each size has this `value`, with the routines in another form.
    pub fn at<T>(self, value: &dyn Fn(&Dim) -> i64, convert: impl FnMut(R) -> T) -> Plan<T> {
        let place = |place: &Place<Dim>| Place { area: place.area, offset: value(&place.offset) };
        let port = |Port { name, kind, shape, is_written }: Port<Dim>| Port {
            name,
            kind,
            shape: shape.iter().map(value).collect(),
            is_written,
        };
        Plan {
            ports: self.ports.into_iter().map(port).collect(),
            routines: self.routines.into_iter().map(convert).collect(),
            steps: Mapping { size: value, place: &place }.steps(&self.steps),
            weights: self.weights,
            weight_bytes: self.weight_bytes,
            workspace_bytes: value(&self.workspace_bytes),
            checks: self.checks,
            alignment: self.alignment,
        }
    }
}

impl<R> Plan<R> {
    pub fn reserve(&mut self, bytes: i64) -> Place {
        let offset = self.workspace_bytes;
        self.workspace_bytes += self.aligned(bytes);
        Place { area: Area::Workspace, offset }
    }

    /// Adds a routine without sizes, and a call of it. `operands` are its inputs and outputs.
    pub fn call(&mut self, routine: R, mut operands: Vec<Place>, scratch: &[i64], label: String) {
        operands.extend(scratch.iter().map(|bytes| self.reserve(*bytes)));
        let (sizes, unless_zero) = Default::default();
        self.steps.push(Step::Call {
            routine: self.routines.len(),
            sizes,
            operands,
            unless_zero,
            label,
        });
        self.routines.push(routine);
    }
}
