//! A model as values with static shapes, and the nodes that compute them.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use hopt_passes::te::{self, Dag, Data};

use crate::Kind;
use crate::plan::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub usize);

#[derive(Clone, Debug)]
pub struct Value {
    pub name: String,
    pub kind: Kind,
    pub shape: Vec<i64>,
    /// Views share their source's, so the shape in it may be another.
    pub constant: Option<Arc<Data>>,
    /// Where it is at run time, once memory is planned.
    pub place: Option<Place>,
}

impl Value {
    pub fn cells(&self) -> i64 {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> i64 {
        self.cells() * self.kind.storage().bytes()
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// ONNX's name for it or, after fusion, those of its parts.
    pub operator: String,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    /// Its inputs and outputs are the node's, in order. `None` for a node that only moves bytes: a
    /// view, which has the same ones in another shape, or one that has [`Pieces`].
    pub dag: Option<Dag>,
    /// The number that it shares with all nodes that compute the same.
    pub kernel: Option<usize>,
}

/// A Concat or a Split that is too wide for a formula. No piece is empty, and all have one type.
pub(crate) struct Pieces<'a> {
    pub whole: ValueId,
    pub pieces: &'a [ValueId],
    /// The product of the axes before the one that is divided.
    pub rows: i64,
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
}

impl Graph {
    pub fn add(&mut self, name: &str, kind: Kind, shape: &[i64]) -> ValueId {
        let (name, element) = (name.into(), kind.storage());
        let constant = shape
            .contains(&0)
            .then(|| Arc::new(Data { element, shape: shape.into(), bytes: Vec::new() }));
        self.values.push(Value { name, kind, shape: shape.into(), constant, place: None });
        ValueId(self.values.len() - 1)
    }

    pub fn add_constant(&mut self, name: &str, kind: Kind, data: Data) -> ValueId {
        let id = self.add(name, kind, &data.shape);
        self[id].constant = Some(Arc::new(data));
        id
    }

    /// The arithmetic operations in one run.
    pub fn operations(&self) -> f64 {
        // An empty `sum` would be -0.
        self.nodes
            .iter()
            .filter_map(|node| node.dag.as_ref())
            .map(Dag::operations)
            .fold(0.0, |sum, each| sum + each)
    }

    /// The nodes that run a kernel, once those are numbered. Each comes with its DAG and that number.
    pub fn calls(&self) -> impl Iterator<Item = (&Node, &Dag, usize)> {
        self.nodes.iter().filter_map(|node| Some((node, node.dag.as_ref()?, node.kernel?)))
    }

    /// Each distinct kernel's name and DAG, and how many nodes have it.
    pub fn kernels(&self) -> Vec<(String, &Dag, usize)> {
        let mut found: Vec<(String, &Dag, usize)> = Vec::new();
        for (node, dag, number) in self.calls() {
            if number == found.len() {
                found.push((format!("{number} {}", node.operator), dag, 0));
            }
            found[number].2 += 1;
        }
        found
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

    pub(crate) fn pieces<'a>(&self, node: &'a Node) -> Option<Pieces<'a>> {
        let (whole, pieces) = match (&node.dag, &node.inputs[..], &node.outputs[..]) {
            (None, &[whole], pieces @ [_, _, ..]) | (None, pieces @ [_, _, ..], &[whole]) => {
                (whole, pieces)
            }
            _ => return None,
        };
        let sizes = self[whole].shape.iter().zip(&self[pieces[0]].shape);
        let rows = sizes.take_while(|(all, own)| all == own).map(|(all, _)| all).product();
        Some(Pieces { whole, pieces, rows })
    }

    /// The outputs of a node that has pieces. Row by row, they have the bytes of its inputs.
    fn move_bytes(&self, inputs: &[Arc<Data>], outputs: &[ValueId], rows: usize) -> Vec<Data> {
        let empty = |output: &ValueId| Data {
            element: inputs[0].element,
            shape: self[*output].shape.clone(),
            bytes: Vec::new(),
        };
        let mut results = Vec::from_iter(outputs.iter().map(empty));
        for row in 0..rows {
            let own = inputs
                .iter()
                .filter_map(|data| data.bytes.chunks(data.bytes.len() / rows).nth(row));
            let mut bytes = own.flatten();
            for (data, output) in results.iter_mut().zip(outputs) {
                data.bytes.extend(bytes.by_ref().take(self[*output].bytes() as usize / rows));
            }
        }
        results
    }

    /// Makes a node's outputs constants. Says if it could: all its inputs have to be.
    pub fn evaluate(&mut self, node: &Node) -> bool {
        let Some(inputs) = node
            .inputs
            .iter()
            .map(|input| self[*input].constant.clone())
            .collect::<Option<Vec<_>>>()
        else {
            return false;
        };
        if node.outputs.iter().any(|output| self[*output].constant.is_none()) {
            let shared = |all: Vec<Data>| all.into_iter().map(Arc::new).collect();
            let results = match (&node.dag, self.pieces(node)) {
                (Some(dag), _) => {
                    shared(te::evaluate(dag, &Vec::from_iter(inputs.iter().map(Arc::as_ref))))
                }
                (_, Some(Pieces { rows, .. })) => {
                    shared(self.move_bytes(&inputs, &node.outputs, rows as usize))
                }
                _ => inputs,
            };
            node.outputs
                .iter()
                .zip(results)
                .for_each(|(output, data)| self[*output].constant = Some(data));
        }
        true
    }
}

impl Node {
    pub fn computing(
        name: &str,
        operator: &str,
        inputs: Vec<ValueId>,
        outputs: Vec<ValueId>,
        dag: Dag,
    ) -> Node {
        let mut node = Node {
            name: name.into(),
            operator: operator.into(),
            inputs,
            outputs,
            dag: Some(dag),
            kernel: None,
        };
        node.drop_unused();
        node
    }

    /// Removes the tensors and the inputs that no output depends on.
    pub fn drop_unused(&mut self) {
        let Some(dag) = &mut self.dag else { return };
        let needed = dag.needed();
        let kept = dag.inputs().into_iter().zip(&self.inputs).filter(|(id, _)| needed[id.0]);
        self.inputs = kept.map(|(_, value)| *value).collect();
        *dag = dag.retain(|id| needed[id.0]);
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
