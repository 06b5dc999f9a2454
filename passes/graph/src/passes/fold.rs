//! Constant folding, of the arithmetic on shapes as of that on weights.

use hopt_passes::te::Expr;

use crate::graph::known::listing;
use crate::{Graph, Node, ValueId, Work, fixed};

/// A node whose result is larger than this, and than its inputs, is cheaper to run than to store.
const MAX_GROWN_BYTES: i64 = 1 << 20;
/// The evaluator is slow, and this much takes it seconds.
const MAX_OPERATIONS: f64 = 1e9;

pub fn run(graph: &mut Graph) {
    // A product that reads quantized weights itself leaves the node that would widen them unused.
    super::prune::drop_unneeded(graph);
    let mut readers = Vec::from_iter(graph.users().into_iter().map(|users| users.len()));
    for mut node in std::mem::take(&mut graph.nodes) {
        let is_known = node.outputs.iter().all(|output| graph[*output].constant.is_some());
        if is_known || is_cheap(graph, &node) && graph.evaluate(&node) {
            release(graph, node, &mut readers);
        } else if let Some(nodes) = listings(graph, &node) {
            graph.nodes.extend(nodes);
        } else {
            inline_numbers(graph, &mut node);
            pass_constants_in(graph, &mut node);
            graph.nodes.push(node);
        }
    }
}

fn is_cheap(graph: &Graph, node: &Node) -> bool {
    if node.inputs.iter().any(|input| graph[*input].constant.is_none()) {
        return false;
    }
    let bytes =
        |all: &[ValueId]| all.iter().map(|it| graph[*it].bytes().fixed()).sum::<Option<i64>>();
    let sizes = bytes(&node.inputs).zip(bytes(&node.outputs));
    sizes.is_some_and(|(read, written)| written <= MAX_GROWN_BYTES.max(4 * read))
        && node.dag().is_none_or(|dag| dag.operations() <= MAX_OPERATIONS)
}

/// Frees the weights that nothing else will read, so that a model is never there twice.
fn release(graph: &mut Graph, mut folded: Node, readers: &mut [usize]) {
    folded.inputs.sort_unstable();
    folded.inputs.dedup();
    for input in folded.inputs {
        readers[input.0] -= 1;
        graph[input].constant.take_if(|data| readers[input.0] == 0 && !data.bytes.is_empty());
    }
}

/// Nodes that write the outputs straight from the sizes of the call, if they follow from those.
fn listings(graph: &Graph, node: &Node) -> Option<Vec<Node>> {
    let of_output = |output: &ValueId| {
        let value = &graph[*output];
        let cells = value.known.as_ref().filter(|_| !value.kind.storage().is_float())?;
        let formula = listing(cells, &fixed(&value.shape)?);
        Some(Node::mapping(graph, "Shape", &[], *output, |_| formula))
    };
    node.outputs.iter().map(of_output).collect()
}

/// The formula for a value of one cell, if that is a constant or a size.
fn number(graph: &Graph, value: ValueId) -> Option<Expr> {
    let (value, element) = (&graph[value], graph[value].kind.storage());
    let formula = match (&value.constant, value.known.as_deref()) {
        (Some(data), _) if data.bytes.len() as i64 == element.bytes() => {
            let number = data.floats()[0];
            (element.is_float() || number.abs() < 2.0_f64.powi(53)).then_some(number)?.into()
        }
        (_, Some([size])) if !element.is_float() => Expr::Index(size.top.affine().clone()),
        _ => return None,
    };
    Some(formula.cast(element.arithmetic()))
}

/// Writes each such value into the formulas that read it.
fn inline_numbers(graph: &Graph, node: &mut Node) {
    let Work::Formulas(dag) = &mut node.work else { return };
    for (id, value) in dag.inputs().into_iter().zip(&node.inputs) {
        let Some(number) = number(graph, *value) else { continue };
        for compute in dag.tensors.iter_mut().filter_map(|tensor| tensor.compute_mut()) {
            compute.body.rewrite(&mut |part| {
                if matches!(part, Expr::Load(read, _) if *read == id) {
                    *part = number.clone();
                }
            });
        }
    }
    node.drop_unused();
}

/// Makes each constant that a node hands whole to its graphs a constant of those.
fn pass_constants_in(graph: &Graph, node: &mut Node) {
    let (first, skipped) = match &node.work {
        Work::Branch(_) => (1, 1),
        Work::Repeat(repeat) => (repeat.carried + repeat.sliced, 0),
        _ => return,
    };
    for at in (first..node.inputs.len()).rev() {
        let Some(data) = &graph[node.inputs[at]].constant else { continue };
        node.inputs.remove(at);
        for inner in node.graphs_mut() {
            let value = inner.inputs.remove(at - skipped);
            inner[value].constant = Some(data.clone());
        }
    }
}
