//! One step of a model.

use hopt_passes::te::{Compute, Dag, Expr, TensorId};

use crate::{Builtin, Dim, Graph, ValueId, formulas};

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// ONNX's name for it or, after fusion, those of its parts.
    pub operator: String,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    pub work: Work,
    /// Once the kernels are numbered.
    pub call: Option<Call>,
}

#[derive(Clone, Debug)]
pub enum Work {
    /// Its inputs and outputs are the node's, in order. Its extents may be stand-ins, and its
    /// indices may have symbols in them; see [`Dim::as_extent`].
    Formulas(Dag),
    Builtin(Builtin),
    /// It only moves bytes. It is a view, which has the same ones in another shape, or has pieces.
    Move,
    /// It puts its second input after its first, for the graph's cache of this number.
    Append(usize),
    /// It runs the first graph if its first input is true, and else the second. Each takes the
    /// other inputs, and gives the outputs.
    Branch(Box<[Graph; 2]>),
    Repeat(Box<Repeat>),
}

/// A loop. The node and its body have the same inputs: those that are carried from one iteration to
/// the next, those of which each takes one slice, and those that all take whole. Their outputs are
/// those that are carried, and then those to which each iteration adds one slice.
#[derive(Clone, Debug)]
pub struct Repeat {
    pub body: Graph,
    /// The most iterations.
    pub count: Dim,
    /// Whether it ends once the first carried value is false.
    pub has_condition: bool,
    pub carried: usize,
    pub sliced: usize,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// Its number among the model's kernels.
    pub kernel: usize,
    /// What the kernel takes before its operands.
    pub sizes: Vec<Dim>,
    /// If one of these is 0, the outputs are empty, and the kernel must not be called.
    pub unless_zero: Vec<Dim>,
}

impl Node {
    pub fn new(
        name: &str,
        operator: &str,
        inputs: Vec<ValueId>,
        outputs: Vec<ValueId>,
        work: Work,
    ) -> Node {
        let (name, operator) = (name.into(), operator.into());
        let mut node = Node { name, operator, inputs, outputs, work, call: None };
        node.drop_unused();
        node
    }

    /// One whose `output` has a formula in the cells of `inputs`.
    pub fn mapping(
        graph: &Graph,
        operator: &str,
        inputs: &[ValueId],
        output: ValueId,
        formula: impl FnOnce(&[TensorId]) -> Expr,
    ) -> Node {
        let (mut dag, value) = (Dag::default(), &graph[output]);
        let operands = Vec::from_iter(inputs.iter().map(|input| graph.operand(&mut dag, *input)));
        let body = formula(&operands).cast(value.kind.storage());
        let compute = Compute::numbered(value.shape.len(), None, body);
        let result = dag.define("t0", &formulas::extents(&value.shape), compute);
        dag.output(result);
        Node::new(&value.name, operator, inputs.into(), vec![output], Work::Formulas(dag))
    }

    pub fn dag(&self) -> Option<&Dag> {
        if let Work::Formulas(dag) = &self.work { Some(dag) } else { None }
    }

    pub fn dag_mut(&mut self) -> Option<&mut Dag> {
        if let Work::Formulas(dag) = &mut self.work { Some(dag) } else { None }
    }

    pub fn is_view(&self) -> bool {
        matches!((&self.work, self.inputs.len(), self.outputs.len()), (Work::Move, 1, 1))
    }

    pub fn graphs(&self) -> &[Graph] {
        match &self.work {
            Work::Branch(sides) => &sides[..],
            Work::Repeat(repeat) => std::slice::from_ref(&repeat.body),
            _ => &[],
        }
    }

    pub fn graphs_mut(&mut self) -> &mut [Graph] {
        match &mut self.work {
            Work::Branch(sides) => &mut sides[..],
            Work::Repeat(repeat) => std::slice::from_mut(&mut repeat.body),
            _ => &mut [],
        }
    }

    /// Removes the tensors and the inputs that no output depends on.
    pub fn drop_unused(&mut self) {
        let Work::Formulas(dag) = &mut self.work else { return };
        let needed = dag.needed();
        let kept = dag.inputs().into_iter().zip(&self.inputs).filter(|(id, _)| needed[id.0]);
        self.inputs = kept.map(|(_, value)| *value).collect();
        *dag = dag.retain(|id| needed[id.0]);
    }
}
