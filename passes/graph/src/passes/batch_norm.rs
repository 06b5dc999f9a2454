//! Folds a batch normalization's factors into the weights of the convolution before it. What is left
//! of it is an addition. One after any other node has its factors and shifts worked out.

use hopt_passes::te::{self, Cells, Data, Definition, Expr, TensorId};

use crate::{Graph, Node, ValueId, Work};

/// Replaces the four parameters by the factor and the shift for each channel, if they are constants.
fn precompute(graph: &mut Graph, node: &Node) -> Option<Node> {
    let (mut dag, (x, parameters)) = (node.dag()?.clone(), node.inputs.split_first()?);
    let (result, constants) = (
        dag.tensors.len() - 1,
        parameters
            .iter()
            .map(|value| graph[*value].constant.clone())
            .collect::<Option<Vec<_>>>()?,
    );
    let channels = [result.checked_sub(2)?, result - 1].map(TensorId);
    let mut tables = dag.retain(|id| id.0 != 0 && id.0 != result);
    tables.tensors.iter_mut().for_each(|tensor| tensor.is_output = tensor.compute().is_some());
    let values = te::evaluate(&tables, &constants.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    let mut inputs = vec![*x];
    for (id, (data, role)) in channels.into_iter().zip(values.into_iter().zip(["factor", "shift"]))
    {
        dag[id].definition = Definition::Input;
        inputs.push(graph.add_constant(
            &format!("{}/{role}", node.name),
            crate::Kind::Plain(data.element),
            data,
        ));
    }
    let dag = dag.retain(|id| id.0 == 0 || id >= channels[0]);
    Some(Node::new(&node.name, &node.operator, inputs, node.outputs.clone(), Work::Formulas(dag)))
}

/// A new constant, with each slice along the first axis times its factor.
fn scaled(graph: &mut Graph, value: ValueId, factors: &[f64]) -> ValueId {
    let own = graph[value].clone();
    let mut cells = own.constant.iter().flat_map(|data| data.floats()).collect::<Vec<f64>>();
    let length = cells.len() / factors.len();
    cells
        .chunks_mut(length)
        .zip(factors)
        .for_each(|(slice, factor)| slice.iter_mut().for_each(|cell| *cell *= factor));
    let shape = crate::fixed(&own.shape).expect("it is a constant");
    let data = Data::new(own.kind.storage(), &shape, Cells::Floats(cells));
    graph.add_constant(&format!("{}/scaled", own.name), own.kind, data)
}

pub fn run(graph: &mut Graph) {
    let users = graph.users();
    let producers = graph.producers();
    for at in 0..graph.nodes.len() {
        // Where there is one channel, folding has written the parameters into the formulas.
        let node = Some(&graph.nodes[at])
            .filter(|node| node.operator == "BatchNormalization" && node.inputs.len() == 5)
            .cloned();
        let Some(mut node) = node.and_then(|node| precompute(graph, &node)) else { continue };
        let has_weights = |conv: &usize| {
            let conv @ Node { operator, inputs, .. } = &graph.nodes[*conv];
            let is_parameter = |value: &ValueId| {
                graph[*value].constant.is_some() && graph[*value].kind.storage().bytes() >= 4
            };
            let is_whole = conv.dag().is_some_and(|dag| {
                dag.tensors[1..].first().is_some_and(|weights| weights.name == "in1")
            });
            operator == "Conv" && is_whole && inputs[1..].iter().all(is_parameter)
        };
        if let Some(conv) = producers[node.inputs[0].0]
            .filter(|conv| users[node.inputs[0].0] == [at] && has_weights(conv))
        {
            let factors = graph[node.inputs[1]]
                .constant
                .iter()
                .flat_map(|data| data.floats())
                .collect::<Vec<f64>>();
            for slot in 1..graph.nodes[conv].inputs.len() {
                graph.nodes[conv].inputs[slot] =
                    scaled(graph, graph.nodes[conv].inputs[slot], &factors);
            }
            let result = node
                .dag_mut()
                .into_iter()
                .flat_map(|dag| dag.tensors.last_mut())
                .flat_map(|tensor| tensor.compute_mut());
            result.for_each(|compute| {
                compute.body.rewrite(&mut |part| {
                    if let Expr::Binary(hopt_passes::ir::Binary::Mul, sides) = part {
                        *part = sides[0].clone();
                    }
                })
            });
            node.operator = "Add".into();
            node.drop_unused();
        }
        graph.nodes[at] = node;
    }
}
