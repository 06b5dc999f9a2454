//! Gives every value its place. Buffers that are not live at the same time share the workspace.

use std::collections::HashMap;
use std::sync::Arc;

use hopt_passes::analysis::Layout;
use hopt_passes::schedule::packing_dag;
use hopt_passes::te::{self, Tensor};

use crate::graph::{Graph, ValueId};
use crate::plan::{Area, Place, Plan, Port, Routine, Step};

/// A constant as a kernel takes it: the shape that it sees, and the layout of that.
type Packing = (Vec<i64>, Layout);

/// The bytes of a buffer, and the first and the last node at which it is live.
type Lifetime = (i64, usize, usize);

/// From the largest on, each buffer takes the lowest gap among those that it is live with.
fn offsets(buffers: &[Lifetime]) -> Vec<i64> {
    let (mut order, mut offsets) = (Vec::from_iter(0..buffers.len()), vec![0; buffers.len()]);
    order.sort_by_key(|at| -buffers[*at].0);
    for (placed, &at) in order.iter().enumerate() {
        let (bytes, first, last) = buffers[at];
        let rivals = order[..placed]
            .iter()
            .filter(|other| buffers[**other].1 <= last && first <= buffers[**other].2);
        let mut taken: Vec<(i64, i64)> =
            rivals.map(|other| (offsets[*other], offsets[*other] + buffers[*other].0)).collect();
        taken.sort_unstable();
        offsets[at] = taken
            .into_iter()
            .fold(0, |start, (from, to)| if start + bytes <= from { start } else { start.max(to) });
    }
    offsets
}

/// The graph's inputs, and then its outputs.
fn ports(graph: &Graph) -> Vec<Port> {
    let port = |name: &String, value: ValueId, is_written| Port {
        name: name.clone(),
        kind: graph[value].kind,
        shape: graph[value].shape.clone(),
        is_written,
    };
    let inputs = graph.inputs.iter().map(|input| port(&graph[*input].name, *input, false));
    inputs.chain(graph.outputs.iter().map(|(name, output)| port(name, *output, true))).collect()
}

/// `kernels` are the compiled forms of [`Graph::kernels`]. Buffers start at multiples of `alignment`.
pub fn run<R: Routine>(graph: &mut Graph, kernels: Vec<R>, alignment: i64) -> Plan<R> {
    let mut plan = Plan::new(ports(graph), alignment);
    plan.checks = graph.checks.iter().map(|(message, _)| message.clone()).collect();
    let output_port = |at: usize| Place::port(graph.inputs.len() + at);
    let workspace = |offset: i64| Place { area: Area::Workspace, offset };
    let mut roots: Vec<ValueId> = (0..graph.values.len()).map(ValueId).collect();
    graph
        .nodes
        .iter()
        .filter(|node| node.dag.is_none())
        .for_each(|view| roots[view.outputs[0].0] = roots[view.inputs[0].0]);
    let mut places: HashMap<ValueId, Place> =
        graph.inputs.iter().enumerate().map(|(at, input)| (*input, Place::port(at))).collect();
    for (at, (_, output)) in graph
        .outputs
        .iter()
        .enumerate()
        .filter(|(_, (_, output))| graph[roots[output.0]].constant.is_none())
    {
        places.entry(roots[output.0]).or_insert(output_port(at));
    }

    let (mut buffers, mut numbers, mut scratch) =
        (Vec::<Lifetime>::new(), HashMap::<ValueId, usize>::new(), vec![0..0; graph.nodes.len()]);
    let calls =
        || graph.nodes.iter().enumerate().filter_map(|(at, node)| Some((at, node, node.kernel?)));
    for (at, node, kernel) in calls() {
        node.inputs
            .iter()
            .filter_map(|input| numbers.get(&roots[input.0]))
            .for_each(|number| buffers[*number].2 = at);
        for output in node.outputs.iter().filter(|output| !places.contains_key(output)) {
            numbers.insert(*output, buffers.len());
            buffers.push((plan.aligned(graph[*output].bytes()), at, at));
        }
        scratch[at] = buffers.len()..buffers.len() + kernels[kernel].scratch().len();
        buffers
            .extend(kernels[kernel].scratch().iter().map(|bytes| (plan.aligned(*bytes), at, at)));
    }
    let offsets = offsets(&buffers);
    plan.workspace_bytes =
        offsets.iter().zip(&buffers).map(|(offset, (bytes, ..))| offset + bytes).max().unwrap_or(0);
    places.extend(numbers.iter().map(|(value, number)| (*value, workspace(offsets[*number]))));

    let mut stored: Vec<(ValueId, Option<Packing>, Place)> = Vec::new();
    let mut place = |plan: &mut Plan<R>, value: ValueId, packing: Option<(&Tensor, &Layout)>| {
        let (root, key) = (
            roots[value.0],
            packing.map(|(tensor, layout)| (tensor.shape.clone(), layout.clone())),
        );
        let Some(data) = graph[value].constant.as_ref().or(graph[root].constant.as_ref()) else {
            return places[&root];
        };
        stored
            .iter()
            .find(|(other, layout, _)| (*other, layout) == (root, &key))
            .map(|(.., place)| *place)
            .unwrap_or_else(|| {
                let packed = packing.map(|(tensor, layout)| {
                    te::evaluate(&packing_dag(tensor, layout), &[data]).remove(0)
                });
                stored.push((root, key, plan.add_weights(packed.map_or(data.clone(), Arc::new))));
                stored[stored.len() - 1].2
            })
    };
    for (number, (_, flag)) in
        graph.checks.iter().enumerate().filter(|(_, (_, flag))| graph[*flag].constant.is_some())
    {
        let flag = place(&mut plan, *flag, None);
        plan.steps.push(Step::Check { number, flag });
    }
    for (at, node, kernel) in calls() {
        let (dag, mut operands) = (node.dag.as_ref().expect("a kernel has a DAG"), Vec::new());
        for (id, value) in dag
            .inputs()
            .into_iter()
            .chain(dag.outputs())
            .zip(node.inputs.iter().chain(&node.outputs))
        {
            operands.push(place(
                &mut plan,
                *value,
                kernels[kernel].layout(id).as_ref().map(|layout| (&dag[id], layout)),
            ));
        }
        operands.extend(offsets[scratch[at].clone()].iter().map(|offset| workspace(*offset)));
        let label = format!("{} ({})", node.operator, node.name);
        plan.steps.push(Step::Call { routine: kernel, operands, label });
        let due =
            graph.checks.iter().enumerate().filter(|(_, (_, flag))| node.outputs.contains(flag));
        plan.steps
            .extend(due.map(|(number, (_, flag))| Step::Check { number, flag: places[flag] }));
    }
    for (at, (_, output)) in
        graph.outputs.iter().enumerate().filter(|(_, (_, output))| graph[*output].bytes() > 0)
    {
        let (from, to) = (place(&mut plan, *output, None), output_port(at));
        plan.steps.extend((from != to).then_some(Step::Copy {
            from,
            to,
            bytes: graph[*output].bytes(),
        }));
    }
    places.extend(stored.into_iter().map(|(value, _, place)| (value, place)));
    for (value, root) in graph.values.iter_mut().zip(roots) {
        value.place = places.get(&root).copied();
    }
    plan.routines = kernels;
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_buffers_that_are_never_live_together_overlap() {
        assert_eq!(offsets(&[(640, 0, 1), (640, 1, 2), (640, 2, 3)]), [0, 640, 0]);
        let mut random = fastrand::Rng::with_seed(1);
        let lifetime =
            |first: usize| (random.i64(1..5000), first / 2, first / 2 + random.usize(..6));
        let buffers: Vec<Lifetime> = (0..200).map(lifetime).collect();
        let placed: Vec<_> = offsets(&buffers).into_iter().zip(buffers).collect();
        for (at, (start, (bytes, first, last))) in placed.iter().enumerate() {
            let is_apart = |(other, (size, from, to)): &(i64, Lifetime)| {
                to < first || last < from || other + size <= *start || start + bytes <= *other
            };
            assert!(placed[..at].iter().all(is_apart));
        }
    }
}
