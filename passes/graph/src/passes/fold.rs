//! Constant folding, of the arithmetic on shapes as of that on weights.

use hopt_passes::te::Expr;

use crate::graph::{Graph, Node};

/// A node whose result is larger than this, and than its inputs, is cheaper to run than to store.
const MAX_GROWN_BYTES: i64 = 1 << 20;
/// The evaluator is slow, and this much takes it seconds.
const MAX_OPERATIONS: f64 = 1e9;

pub fn run(graph: &mut Graph) {
    for mut node in std::mem::take(&mut graph.nodes) {
        let [read, written] = [&node.inputs, &node.outputs]
            .map(|values| values.iter().map(|value| graph[*value].bytes()).sum::<i64>());
        let is_known = node.outputs.iter().all(|output| graph[*output].constant.is_some());
        let is_cheap = written <= MAX_GROWN_BYTES.max(4 * read)
            && node.dag.as_ref().is_none_or(|dag| dag.operations() <= MAX_OPERATIONS);
        if !(is_known || is_cheap && graph.evaluate(&node)) {
            inline_numbers(graph, &mut node);
            graph.nodes.push(node);
        }
    }
}

/// Writes each constant of one cell into the formulas that read it.
fn inline_numbers(graph: &Graph, node: &mut Node) {
    let Some(dag) = &mut node.dag else { return };
    for (id, value) in dag.inputs().into_iter().zip(&node.inputs) {
        let Some(data) = graph[*value].constant.as_ref().filter(|_| graph[*value].cells() == 1)
        else {
            continue;
        };
        let number = data.floats()[0];
        if data.element.is_float() || number.abs() < 2.0_f64.powi(53) {
            for compute in dag.tensors.iter_mut().filter_map(|tensor| tensor.compute_mut()) {
                compute.body.rewrite(&mut |part| {
                    if matches!(part, Expr::Load(read, _) if *read == id) {
                        *part = Expr::from(number).cast(data.element.arithmetic());
                    }
                });
            }
        }
    }
    node.drop_unused();
}
