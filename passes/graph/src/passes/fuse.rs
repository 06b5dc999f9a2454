//! Joins nodes into kernels, by the four classes of TVM (arXiv 1802.04799).
//!
//! Each complex node first takes the elementwise nodes after it. Then, from the last node to the
//! first, an injective node or a reduction joins the group that has all its readers.

use std::collections::{BTreeSet, HashMap};

use hopt_passes::space::has_reuse;
use hopt_passes::te::{Dag, Expr, TensorId};

use crate::{Graph, Node, ValueId, Work};

/// The most tensors that a group's nodes have together. A larger one is slow to schedule.
const MAX_TENSORS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Each cell is a formula in a few others.
    Injective,
    Reduction,
    /// A reduction with reuse, whose output elementwise nodes can be fused to.
    Complex,
    /// A node that has no formulas, or several results.
    Opaque,
}

pub fn class(node: &Node) -> Class {
    match node.dag() {
        Some(dag) if node.outputs.len() == 1 && dag.tensors.iter().any(has_reuse) => Class::Complex,
        Some(dag)
            if node.outputs.len() == 1
                && dag.tensors.iter().any(|tensor| tensor.reduction().is_some()) =>
        {
            Class::Reduction
        }
        Some(_) if node.outputs.len() == 1 => Class::Injective,
        _ => Class::Opaque,
    }
}

fn size(node: &Node) -> usize {
    node.dag().map_or(0, |dag| dag.tensors.len())
}

/// The node's DAG, and the inputs of that which stand for `value`.
fn slots(node: &Node, value: ValueId) -> impl Iterator<Item = (&Dag, TensorId)> {
    let own = move |dag| {
        std::iter::repeat(dag)
            .zip(Dag::inputs(dag))
            .zip(&node.inputs)
            .filter(move |(_, input)| **input == value)
    };
    node.dag().into_iter().flat_map(own).map(|(slot, _)| slot)
}

/// Whether each cell of the node takes only the cell of `value` at the same place.
fn is_elementwise(node: &Node, value: ValueId) -> bool {
    let is_aligned = |(dag, id): (&Dag, TensorId)| {
        let mut stages = dag.tensors.iter().filter(|tensor| tensor.compute().is_some());
        stages.all(|stage| {
            stage.shape == dag[id].shape
                && stage.reads().iter().all(|(read, index)| {
                    *read != id && dag[*read].compute().is_none() || stage.is_identity(index)
                })
        })
    };
    class(node) == Class::Injective && slots(node, value).all(is_aligned) && !looks_up(node, value)
}

/// A tensor that is indexed by values has to be an input of its kernel.
pub(super) fn looks_up(node: &Node, value: ValueId) -> bool {
    slots(node, value).any(|(dag, id)| {
        dag.tensors
            .iter()
            .filter_map(|tensor| tensor.compute())
            .any(|compute| compute.body.looks_up(id))
    })
}

/// Whether it only renames axes, so that a product can read through it.
pub(super) fn is_transposition(node: &Node) -> bool {
    let is_axis = |index: &hopt_passes::ir::Affine| {
        index.terms().count() <= 1
            && index
                .terms()
                .all(|(atom, factor)| factor == 1 && matches!(atom, hopt_passes::ir::Atom::Var(_)))
    };
    let body =
        node.dag().filter(|dag| dag.tensors.len() == 2).and_then(|dag| dag.tensors[1].compute());
    body.is_some_and(|compute| {
        compute.reduction.is_none()
            && matches!(&compute.body, Expr::Load(_, index) if index.iter().all(is_axis))
    })
}

/// The longest run of elementwise nodes after `anchor` that has a single result.
fn epilogue(
    nodes: &[Node],
    users: &[Vec<usize>],
    groups: &[Option<usize>],
    anchor: usize,
) -> Vec<usize> {
    let (mut members, mut closed, mut tensors) = (vec![anchor], 1, size(&nodes[anchor]));
    let mut readers: BTreeSet<usize> = users[nodes[anchor].outputs[0].0].iter().copied().collect();
    while let Some(next) = readers.pop_first().filter(|next| groups.get(*next) == Some(&None)) {
        tensors += size(&nodes[next]);
        if tensors > MAX_TENSORS
            || class(&nodes[next]) != Class::Injective
            || !members.iter().all(|member| is_elementwise(&nodes[next], nodes[*member].outputs[0]))
        {
            break;
        }
        members.push(next);
        closed = if readers.is_empty() { members.len() } else { closed };
        readers.extend(&users[nodes[next].outputs[0].0]);
    }
    members.truncate(closed);
    members
}

/// For each node, the number of the last node of its group.
fn group(nodes: &[Node], users: &[Vec<usize>]) -> Vec<usize> {
    let (mut groups, mut tensors, mut is_complex) =
        (vec![None; nodes.len()], vec![0; nodes.len()], vec![false; nodes.len()]);
    for anchor in (0..nodes.len()).filter(|at| class(&nodes[*at]) == Class::Complex) {
        let members = epilogue(nodes, users, &groups, anchor);
        let last = members[members.len() - 1];
        members.iter().for_each(|member| groups[*member] = Some(last));
        (tensors[last], is_complex[last]) =
            (members.iter().map(|member| size(&nodes[*member])).sum(), true);
    }
    for (at, node) in nodes.iter().enumerate().rev() {
        if groups[at].is_some() {
            continue;
        }
        let readers = &users[node.outputs[0].0];
        let accepts = |last: &usize| {
            let is_member = |reader: &usize| {
                groups.get(*reader) == Some(&Some(*last))
                    && !looks_up(&nodes[*reader], node.outputs[0])
            };
            let suits = if is_complex[*last] {
                is_transposition(node)
            } else {
                ![class(node), class(&nodes[*last])].contains(&Class::Opaque)
            };
            suits && readers.iter().all(is_member) && tensors[*last] + size(node) <= MAX_TENSORS
        };
        let last =
            readers.first().and_then(|reader| *groups.get(*reader)?).filter(accepts).unwrap_or(at);
        groups[at] = Some(last);
        tensors[last] += size(node);
    }
    groups.into_iter().flatten().collect()
}

/// One node for a group. Its tensors get names by their places, so that equal groups have equal DAGs.
pub fn merge(members: &[&Node]) -> Node {
    let (last, mut merged, mut inputs) = (members[members.len() - 1], Dag::default(), Vec::new());
    let mut known: HashMap<ValueId, TensorId> = HashMap::new();
    for (node, dag) in members.iter().filter_map(|node| Some((node, node.dag()?))) {
        let (mut ids, mut read, mut written) =
            (Vec::<TensorId>::new(), node.inputs.iter(), node.outputs.iter());
        for mut tensor in dag.tensors.iter().cloned() {
            let id = TensorId(merged.tensors.len());
            if let Some(compute) = tensor.compute_mut() {
                compute.body.rename_tensors(|read| ids[read.0]);
                known.extend(
                    tensor.is_output.then(|| written.next()).flatten().map(|value| (*value, id)),
                );
                tensor.is_output &= std::ptr::eq(*node, last);
                tensor.name = format!("t{}", id.0 - inputs.len());
            } else {
                let value = *read.next().expect("each input has a value");
                let first = *known.entry(value).or_insert(id);
                if first != id {
                    ids.push(first);
                    continue;
                }
                tensor.name = format!("in{}", inputs.len());
                inputs.push(value);
            }
            ids.push(id);
            merged.tensors.push(tensor);
        }
    }
    let operators: Vec<&str> = members.iter().map(|node| node.operator.as_str()).collect();
    let main = members.iter().find(|node| class(node) == Class::Complex).unwrap_or(&last);
    Node::new(
        &main.name,
        &operators.join("+"),
        inputs,
        last.outputs.clone(),
        Work::Formulas(merged),
    )
}

pub fn run(graph: &mut Graph) {
    let mut members = vec![Vec::new(); graph.nodes.len()];
    group(&graph.nodes, &graph.users())
        .into_iter()
        .zip(&graph.nodes)
        .for_each(|(last, node)| members[last].push(node));
    let join = |members: Vec<&Node>| {
        if members.len() > 1 {
            Some(merge(&members))
        } else {
            members.first().map(|only| (*only).clone())
        }
    };
    graph.nodes = members.into_iter().filter_map(join).collect();
}
