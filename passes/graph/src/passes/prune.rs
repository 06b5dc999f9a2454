//! Removes the nodes that repeat an earlier one, and those that no result depends on.

use std::collections::HashMap;

use crate::{Graph, ValueId, Work};

/// Constants up to this size are compared, since exporters repeat them.
const MAX_COMPARED_BYTES: usize = 1 << 16;

pub fn run(graph: &mut Graph) {
    let (mut constants, mut earlier) = (HashMap::new(), HashMap::new());
    let mut same: Vec<ValueId> = (0..graph.values.len()).map(ValueId).collect();
    for (value, same) in graph.values.iter().zip(&mut same) {
        if let Some(data) =
            value.constant.as_ref().filter(|it| it.bytes.len() <= MAX_COMPARED_BYTES)
        {
            *same = *constants.entry((value.kind, &value.shape, &data.bytes)).or_insert(*same);
        }
    }
    for mut node in std::mem::take(&mut graph.nodes) {
        node.inputs.iter_mut().for_each(|input| *input = same[input.0]);
        let types: Vec<_> = node
            .outputs
            .iter()
            .map(|output| (graph[*output].kind, graph[*output].shape.clone()))
            .collect();
        if let Work::Formulas(_) | Work::Move = node.work {
            let first = earlier
                .entry((node.dag().cloned(), node.inputs.clone(), types))
                .or_insert(node.outputs.clone());
            node.outputs.iter().zip(first).for_each(|(own, first)| same[own.0] = *first);
        }
        graph.nodes.push(node);
    }
    graph.outputs.iter_mut().chain(&mut graph.checks).for_each(|(_, value)| *value = same[value.0]);
    drop_unneeded(graph);
}

pub fn drop_unneeded(graph: &mut Graph) {
    let mut is_needed = vec![false; graph.values.len()];
    graph.results().for_each(|value| is_needed[value.0] = true);
    for mut node in std::mem::take(&mut graph.nodes).into_iter().rev() {
        if let Work::Formulas(dag) = &mut node.work {
            dag.outputs()
                .into_iter()
                .zip(&node.outputs)
                .for_each(|(id, value)| dag[id].is_output = is_needed[value.0]);
        }
        if node.outputs.iter().any(|value| is_needed[value.0]) {
            // A piece is found by the sizes of those before it.
            let keeps_all = node.dag().is_none();
            node.outputs.retain(|value| is_needed[value.0] || keeps_all);
            node.drop_unused();
            node.inputs.iter().for_each(|input| is_needed[input.0] = true);
            graph.nodes.push(node);
        }
    }
    graph.nodes.reverse();
    for (value, _) in graph.values.iter_mut().zip(is_needed).filter(|(_, is_needed)| !is_needed) {
        value.constant.take_if(|data| data.bytes.len() > MAX_COMPARED_BYTES);
    }
}
