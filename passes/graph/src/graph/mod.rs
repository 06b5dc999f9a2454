//! A model as values, and the nodes that compute them.

mod builtin;
pub mod known;
mod node;
mod place;

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use hopt_passes::te::{Dag, Data, Function};

use crate::Kind;
use crate::sizes::{Dim, Sizes, has_no_cells};

pub use builtin::Builtin;
use known::Ratio;
pub use node::{Call, Node, Repeat, Work};
pub use place::{Area, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub usize);

#[derive(Clone, Debug)]
pub struct Value {
    pub name: String,
    pub kind: Kind,
    pub shape: Vec<Dim>,
    /// Views share their source's, so the shape in it may be another.
    pub constant: Option<Arc<Data>>,
    /// Its cells, if they follow from the shapes of the inputs.
    pub known: Option<Arc<[Ratio]>>,
    /// Where it is at run time, once memory is planned.
    pub place: Option<Place<Dim>>,
}

impl Value {
    /// Whether its cells are constant, or follow from the shapes of the inputs.
    pub fn is_known(&self) -> bool {
        self.constant.is_some() || self.known.is_some()
    }

    pub fn cells(&self) -> Dim {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> Dim {
        self.cells() * self.kind.storage().bytes()
    }
}

/// What is compiled once, for all the nodes that compute the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Expression(Function),
    Builtin(Builtin),
}

/// An output that is an input with more positions after it, along one axis. The caller may give
/// both more room along that axis than they use, and the same memory. Their values have the shape
/// of that room.
#[derive(Clone, Debug)]
pub struct Cache {
    /// Its numbers among the inputs and the outputs.
    pub input: usize,
    pub output: usize,
    pub axis: usize,
    /// The positions that each of the two uses.
    pub lengths: [Dim; 2],
}

/// A Concat or a Split that is too wide for a formula. No piece is empty, and all have one type.
pub(crate) struct Pieces<'a> {
    pub whole: ValueId,
    pub pieces: &'a [ValueId],
    /// The product of the axes before the one that is divided.
    pub rows: Dim,
    /// The number of that axis.
    first_axis: usize,
}

impl Pieces<'_> {
    pub fn row_bytes(&self, value: &Value) -> Dim {
        value.shape[self.first_axis..].iter().product::<Dim>() * value.kind.storage().bytes()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub values: Vec<Value>,
    /// Each after those that it reads.
    pub nodes: Vec<Node>,
    pub inputs: Vec<ValueId>,
    /// The inputs that decide a shape, and so have become constants.
    pub fixed: Vec<ValueId>,
    pub outputs: Vec<(String, ValueId)>,
    /// Scalars of `i64` that must be zero, and what it means if one is not.
    pub checks: Vec<(String, ValueId)>,
    /// A graph in a node shares those of the model.
    pub sizes: Sizes,
    pub caches: Vec<Cache>,
    /// Those of the whole model, once they are numbered: each with its name, and its number of nodes.
    pub kernels: Vec<(String, Kernel, usize)>,
}

impl Graph {
    pub fn add(&mut self, name: &str, kind: Kind, shape: &[Dim]) -> ValueId {
        let (name, element) = (name.into(), kind.storage());
        let constant = has_no_cells(shape).then(|| {
            let shape = shape.iter().map(Dim::typical).collect();
            Arc::new(Data { element, shape, bytes: Vec::new() })
        });
        let shape = shape.into();
        self.values.push(Value { name, kind, shape, constant, known: None, place: None });
        ValueId(self.values.len() - 1)
    }

    pub fn add_constant(&mut self, name: &str, kind: Kind, data: impl Into<Arc<Data>>) -> ValueId {
        let data = data.into();
        let id = self.add(name, kind, &crate::dims(&data.shape));
        self[id].constant = Some(data);
        id
    }

    /// The values that are needed at the end.
    pub fn results(&self) -> impl Iterator<Item = ValueId> + '_ {
        self.outputs.iter().chain(&self.checks).map(|(_, value)| *value)
    }

    /// For each value, the numbers of the nodes that read it. A result has `usize::MAX` among them.
    pub fn users(&self) -> Vec<Vec<usize>> {
        let mut users = vec![Vec::new(); self.values.len()];
        self.nodes
            .iter()
            .enumerate()
            .for_each(|(at, node)| node.inputs.iter().for_each(|input| users[input.0].push(at)));
        self.results().for_each(|result| users[result.0].push(usize::MAX));
        users.iter_mut().for_each(Vec::dedup);
        users
    }

    /// For each value, the number of the node that computes it.
    pub fn producers(&self) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.values.len()];
        for (at, node) in self.nodes.iter().enumerate() {
            node.outputs.iter().for_each(|output| producers[output.0] = Some(at));
        }
        producers
    }

    /// Calls `visit` on this graph, and then on each within its nodes.
    pub fn for_each_graph(&mut self, visit: &mut impl FnMut(&mut Graph)) {
        visit(self);
        self.nodes.iter_mut().flat_map(Node::graphs_mut).for_each(|it| it.for_each_graph(visit));
    }

    pub(crate) fn pieces<'a>(&self, node: &'a Node) -> Option<Pieces<'a>> {
        let (whole, pieces) = match (&node.work, &node.inputs[..], &node.outputs[..]) {
            (Work::Move, &[whole], pieces @ [_, _, ..])
            | (Work::Move, pieces @ [_, _, ..], &[whole]) => (whole, pieces),
            _ => return None,
        };
        let shape = &self[whole].shape;
        let is_shared =
            |axis: &usize| pieces.iter().all(|it| self[*it].shape[*axis] == shape[*axis]);
        let first_axis = (0..shape.len()).take_while(is_shared).count();
        Some(Pieces { whole, pieces, rows: shape[..first_axis].iter().product(), first_axis })
    }

    /// Adds an input to a node's DAG that stands for `value`.
    pub(crate) fn operand(&self, dag: &mut Dag, value: ValueId) -> hopt_passes::te::TensorId {
        let (name, Value { kind, shape, .. }) = (format!("in{}", dag.tensors.len()), &self[value]);
        dag.input(&name, kind.storage(), &crate::formulas::extents(shape))
    }
}

impl Index<ValueId> for Graph {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }
}

impl IndexMut<ValueId> for Graph {
    fn index_mut(&mut self, id: ValueId) -> &mut Value {
        &mut self.values[id.0]
    }
}
