//! Which nodes of a model's file run, and in what order.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::proto;

/// The nodes, each after those that it reads, and otherwise in the order given.
fn sorted(graph: &proto::Graph, is_nested: bool) -> Result<Vec<&proto::Node>> {
    let outer = if is_nested { graph.outer_names() } else { Vec::new() };
    let given = graph.given_names().chain(outer);
    let mut producers: HashMap<&String, Option<usize>> = given.map(|name| (name, None)).collect();
    for (at, node) in graph.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            ensure!(
                producers.insert(name, Some(at)).is_none(),
                "'{name}' is defined twice, the second time by the node '{}'",
                node.label()
            );
        }
    }
    let (mut waiting, mut users) =
        (vec![0; graph.nodes.len()], vec![Vec::new(); graph.nodes.len()]);
    for (at, node) in graph.nodes.iter().enumerate() {
        for name in node.reads() {
            let producer = producers.get(name).with_context(|| {
                format!("the node '{}' reads '{name}', which nothing defines", node.label())
            })?;
            producer.inspect(|producer| users[*producer].push(at));
            waiting[at] += usize::from(producer.is_some());
        }
    }
    let (mut ready, mut order): (BTreeSet<usize>, _) =
        ((0..waiting.len()).filter(|at| waiting[*at] == 0).collect(), Vec::new());
    while let Some(at) = ready.pop_first() {
        order.push(&graph.nodes[at]);
        for &user in &users[at] {
            waiting[user] -= 1;
            ready.extend((waiting[user] == 0).then_some(user));
        }
    }
    let Some(mut stuck) = waiting.iter().position(|count| *count > 0) else { return Ok(order) };
    // Going back among the nodes that wait ends on the cycle itself.
    let mut visited = HashSet::new();
    while visited.insert(stuck) {
        stuck = graph.nodes[stuck]
            .reads()
            .into_iter()
            .filter_map(|name| *producers.get(name)?)
            .find(|at| waiting[*at] > 0)
            .unwrap_or(stuck);
    }
    bail!("the graph has a cycle, through the node '{}'", graph.nodes[stuck].label())
}

/// The nodes that an output depends on, each after those that it reads. The others need not be
/// supported. A graph that `is_nested` in a node may use names from around that.
pub fn needed_nodes(graph: &proto::Graph, is_nested: bool) -> Result<Vec<&proto::Node>> {
    let mut nodes = sorted(graph, is_nested)?;
    let mut names: HashSet<&String> = graph.outputs.iter().map(|output| &output.name).collect();
    nodes.reverse();
    nodes.retain(|node| {
        let is_needed = node.outputs.iter().any(|name| names.contains(name));
        names.extend(node.reads().into_iter().filter(|_| is_needed));
        is_needed
    });
    nodes.reverse();
    Ok(nodes)
}
