//! Lets a decoder's cache grow in place.
//!
//! A decoder returns each cache that it is given, with the new positions after the old. The caller
//! may give such a pair more room along that axis than it uses, and one buffer for both. A step
//! then writes only what is new.

use hopt_passes::te::axes;

use crate::{Cache, Dim, Graph, Node, ValueId, Work};

/// The cache that the output of this number is, and the number of the node that computes it.
fn find(graph: &Graph, output: usize) -> Option<(Cache, usize)> {
    let present = graph.outputs[output].1;
    let at = graph.nodes.iter().position(|node| node.outputs == [present])?;
    let node = Some(&graph.nodes[at]).filter(|it| it.operator == "Concat" && it.dag().is_some())?;
    let [past, new] = node.inputs[..] else { return None };
    let input = graph.inputs.iter().position(|input| *input == past)?;
    let (before, after) = (&graph[past].shape, &graph[present].shape);
    let axis = (0..before.len()).find(|axis| before[*axis] != after[*axis])?;
    let times_returned = |value| graph.outputs.iter().filter(|(_, it)| *it == value).count();
    let has_room = |value: ValueId| {
        graph
            .caches
            .iter()
            .any(|it| [graph.inputs[it.input], graph.outputs[it.output].1].contains(&value))
    };
    let is_cache = before[axis].fixed().is_none()
        && &before[axis] + &graph[new].shape[axis] == after[axis]
        && [past, present].map(times_returned) == [0, 1]
        && [past, new].iter().all(|it| graph[*it].kind == graph[present].kind && !has_room(*it))
        && past != new;
    let lengths = [before[axis].clone(), after[axis].clone()];
    is_cache.then_some((Cache { input, output, axis, lengths }, at))
}

/// Gives a value the shape of its room. A formula then reads the part that is in use, and any other
/// node, but for the cache's own, a copy of that.
fn make_room(graph: &mut Graph, value: ValueId, axis: usize, capacity: &Dim) {
    let (own, number) = (graph[value].clone(), graph.caches.len());
    let length = &own.shape[axis];
    let [given, used] = [capacity, length].map(Dim::by_inputs);
    let message = format!("{given} must be 0, or at least {used}");
    graph.sizes.demand(&[capacity.clone(), -capacity.min(length - capacity)], message);
    let room = length + (capacity - length).max(0);
    graph[value].shape[axis] = room.clone();
    let mut dense = None;
    for mut node in std::mem::take(&mut graph.nodes) {
        let slots = Vec::from_iter((0..node.inputs.len()).filter(|at| node.inputs[*at] == value));
        for slot in slots {
            match &mut node.work {
                Work::Append(cache) if *cache == number => {}
                Work::Formulas(dag) => {
                    let tensor = dag.inputs()[slot];
                    dag[tensor].shape[axis] = room.as_extent();
                }
                _ => {
                    node.inputs[slot] = *dense.get_or_insert_with(|| {
                        let copy = graph.add(&format!("{}/dense", own.name), own.kind, &own.shape);
                        let cell = |given: &[hopt_passes::te::TensorId]| {
                            given[0].at(axes(0..own.shape.len()))
                        };
                        graph.nodes.push(Node::mapping(graph, "Slice", &[value], copy, cell));
                        copy
                    });
                }
            }
        }
        graph.nodes.push(node);
    }
}

pub fn run(graph: &mut Graph) {
    if graph.inputs.iter().all(|input| crate::fixed(&graph[*input].shape).is_some()) {
        return;
    }
    for output in 0..graph.outputs.len() {
        let Some((cache, at)) = find(graph, output) else { continue };
        graph.nodes[at].work = Work::Append(graph.caches.len());
        let (past, (name, present)) = (graph.inputs[cache.input], graph.outputs[output].clone());
        let capacities = [
            graph.sizes.capacity(cache.input, &graph[past].name),
            graph.sizes.capacity(graph.inputs.len() + output, &name),
        ];
        for (value, capacity) in [past, present].into_iter().zip(capacities) {
            make_room(graph, value, cache.axis, &capacity);
        }
        graph.caches.push(cache);
    }
}
