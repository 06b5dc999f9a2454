//! Joins a product, the stages that work along its rows, and the product after them in one kernel.
//!
//! The kernel's schedule then goes by blocks of rows, so the scores never reach memory. This pass
//! also gives it the form that suits such a schedule: the products read their operands where those
//! lie, and a softmax divides the result and not the scores.

mod masks;
mod operands;
mod repeats;

use std::collections::BTreeSet;

use hopt_passes::ir::{Affine, Binary, Comparison};
use hopt_passes::te::{Expr, TensorId, axes};

use super::fuse::{Class, class, is_transposition, merge};
use crate::{Graph, Node, ValueId};

/// The most nodes between the two products.
const MAX_NODES: usize = 20;

/// A product of two values that are not weights, with a sum along one axis.
fn is_product(graph: &Graph, node: &Node) -> bool {
    let Some([.., sum]) = node.dag().map(|dag| &dag.tensors[..]) else { return false };
    class(node) == Class::Complex
        && node.dag().is_some_and(|dag| dag.tensors.len() == 3)
        && sum.extents().len() == sum.shape.len() + 1
        && sum.shape.len() >= 2
        && node.inputs.len() == 2
        && node.inputs.iter().all(|input| graph[*input].constant.is_none())
}

/// The numbers of the nodes from the product `first` on, if they end in a single result. The
/// second is the place among them of the other product.
fn chain(graph: &Graph, users: &[Vec<usize>], first: usize) -> Option<(Vec<usize>, usize)> {
    let readers_of =
        |at: usize| graph.nodes[at].outputs.iter().flat_map(|it| &users[it.0]).copied();
    let (mut members, mut readers) = (vec![first], BTreeSet::from_iter(readers_of(first)));
    let (mut second, mut has_reduction) = (None, false);
    while members.len() < MAX_NODES {
        let at = readers.pop_first()?;
        let node = graph.nodes.get(at)?;
        let is_member =
            |value: &&ValueId| members.iter().any(|it| graph.nodes[*it].outputs.contains(value));
        if node.inputs.iter().filter(is_member).any(|value| super::fuse::looks_up(node, *value)) {
            return None;
        }
        match class(node) {
            Class::Injective => {}
            Class::Reduction if second.is_none() => has_reduction = true,
            Class::Complex if second.is_none() && has_reduction && is_product(graph, node) => {
                second = Some(members.len());
            }
            _ => return None,
        }
        members.push(at);
        if let Some(second) = second.filter(|_| readers.is_empty()) {
            if let [next] = users[node.outputs[0].0][..] {
                members.extend(graph.nodes.get(next).is_some_and(is_transposition).then_some(next));
            }
            return Some((members, second));
        }
        readers.extend(readers_of(at));
    }
    None
}

/// Whether the nodes are `Where(IsNaN(x), 0, x)`, which PyTorch writes for rows that are all masked.
fn clears_nan(nodes: &[Node], x: ValueId) -> bool {
    let [test, choice] = nodes else { return false };
    let last = choice.dag().and_then(|dag| dag.tensors.last()?.compute());
    let is_zero = |cell: &Expr| matches!(cell, Expr::Cast(_, number) if **number == 0.0.into());
    (test.operator.as_str(), &test.inputs[..]) == ("IsNaN", &[x][..])
        && (choice.operator.as_str(), &choice.inputs[..]) == ("Where", &[test.outputs[0], x][..])
        && last.is_some_and(|it| matches!(&it.body, Expr::Select(_, all) if is_zero(&all[3])))
}

/// Has the second product sum a softmax's powers, and multiplies its result by their factor.
/// `members[second]` is that product.
fn divide_last(graph: &mut Graph, members: &mut Vec<Node>, second: usize) -> Option<()> {
    let at = members[..second].iter().rposition(|node| node.operator == "Softmax")?;
    let (weights, between) = (members[at].outputs[0], &members[at + 1..second]);
    let is_cleared = clears_nan(between, weights);
    let (product, read) = (&members[second], members[second - 1].outputs[0]);
    let is_read_later = members[second + 1..]
        .iter()
        .any(|it| it.inputs.contains(&weights) || it.inputs.contains(&read));
    let is_direct =
        product.operator == "MatMul" && product.inputs[0] == read && product.inputs[1] != read;
    if !(between.is_empty() || is_cleared)
        || !is_direct
        || is_read_later
        || product.inputs[1] == weights
    {
        return None;
    }
    let (mut softmax, result) = (members[at].clone(), product.outputs[0]);
    let dag = softmax.dag_mut()?;
    let Expr::Binary(Binary::Mul, pair) = &dag.tensors.last()?.compute()?.body else { return None };
    let [Expr::Load(powers, _), Expr::Load(factors, _)] = **pair else { return None };
    let (rank, kind) = (dag[powers].shape.len(), graph[weights].kind);
    let is_by_rows = dag[factors].shape == [&dag[powers].shape[..rank - 1], &[1]].concat();
    let (rows, own) = (graph.sizes.of_extents(&dag[factors].shape), graph[result].clone());
    if !is_by_rows || own.shape.len() != rank || own.shape[..rank - 1] != rows[..rank - 1] {
        return None;
    }
    dag.tensors.pop();
    [powers, factors].into_iter().for_each(|id| dag.output(id));
    let factors = graph.add(&format!("{}/factors", own.name), kind, &rows);
    let sums = graph.add(&format!("{}/sums", own.name), own.kind, &own.shape);
    softmax.outputs.push(factors);
    let product =
        Node { inputs: vec![weights, product.inputs[1]], outputs: vec![sums], ..product.clone() };
    let scaled = Node::mapping(graph, "Mul", &[sums, factors], result, |given: &[TensorId]| {
        let factor = given[1].at([axes(0..rank - 1), vec![Affine::default()]].concat());
        // A row's powers sum to at least 1. Without keys they sum to 0, and 0 / 0 would be NaN.
        let cell = given[0].at(axes(0..rank)) * factor.clone().min(1.0);
        // One weight of a row is NaN only if all are, and then so is its factor.
        if is_cleared { factor.clone().select(Comparison::Equal, factor, cell, 0.0) } else { cell }
    });
    members.splice(at..=second, [softmax, product, scaled]);
    Some(())
}

pub fn run(graph: &mut Graph) {
    let (users, producers) = (graph.users(), graph.producers());
    let mut replacements: Vec<Option<Option<Node>>> = vec![None; graph.nodes.len()];
    for first in 0..graph.nodes.len() {
        let found = is_product(graph, &graph.nodes[first]).then(|| chain(graph, &users, first));
        let is_free =
            |(numbers, _): &(Vec<usize>, _)| numbers.iter().all(|at| replacements[*at].is_none());
        let Some((numbers, second)) = found.flatten().filter(is_free) else { continue };
        let mut members = Vec::from_iter(numbers.iter().map(|at| graph.nodes[*at].clone()));
        let is_outside =
            |value: ValueId| producers[value.0].is_none_or(|at| !numbers.contains(&at));
        for (at, may_scale) in [(0, true), (second, false)] {
            operands::read_in_place(graph, &producers, &mut members[at], &is_outside, may_scale);
        }
        divide_last(graph, &mut members, second);
        let joined = Node { operator: "Attention".into(), ..merge(&Vec::from_iter(&members)) };
        numbers.iter().for_each(|at| replacements[*at] = Some(None));
        replacements[numbers[numbers.len() - 1]] = Some(Some(joined));
    }
    if replacements.iter().any(Option::is_some) {
        let nodes = std::mem::take(&mut graph.nodes).into_iter().zip(replacements);
        graph.nodes = nodes.filter_map(|(node, other)| other.unwrap_or(Some(node))).collect();
        masks::compute_in_place(graph);
        super::prune::run(graph);
        repeats::drop_all(graph);
    }
}
