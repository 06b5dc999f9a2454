//! Runs the nodes of one graph: the model's own, a branch, a loop's body or a function's.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Call;
use super::tensor::Tensor;
use crate::onnx::function::MAX_DEPTH;
use crate::onnx::{order, proto, tensors};

/// `None` is for an optional input that the call of a function leaves out.
pub type Values = HashMap<String, Option<Tensor>>;

pub struct Scope<'a> {
    pub model: &'a proto::Model,
    pub path: &'a Path,
    opset: i64,
    depth: usize,
    nodes: Vec<&'a proto::Node>,
    initializers: HashMap<&'a str, &'a proto::Tensor>,
}

impl<'a> Scope<'a> {
    pub fn of_model(model: &'a proto::Model, path: &'a Path) -> Result<Scope<'a>> {
        let graph = model.graph.as_ref().context("the model has no graph")?;
        let (nodes, initializers) = (order::needed_nodes(graph, false)?, initializers(graph));
        Ok(Scope { model, path, opset: model.opset(), depth: 0, nodes, initializers })
    }

    /// That of a graph which one of its nodes runs.
    pub fn nested(&self, graph: &'a proto::Graph, opset: i64) -> Result<Scope<'a>> {
        ensure!(self.depth < MAX_DEPTH, "graphs and functions are nested over {MAX_DEPTH} deep");
        let (nodes, initializers) = (order::needed_nodes(graph, true)?, initializers(graph));
        Ok(Scope { opset, depth: self.depth + 1, nodes, initializers, ..*self })
    }

    fn value(&self, known: &Values, name: &str) -> Result<Option<Tensor>> {
        match (known.get(name), self.initializers.get(name)) {
            (Some(value), _) => Ok(value.clone()),
            (None, Some(stored)) => Tensor::of_array(&tensors::read(stored, self.path)?).map(Some),
            (None, None) => {
                ensure!(name.is_empty(), "'{name}' has no value");
                Ok(None)
            }
        }
    }

    /// The values of these names, given the graph's inputs and what it reads from around it.
    pub fn evaluate(&self, mut known: Values, outputs: &[&str]) -> Result<Vec<Tensor>> {
        let mut last_reader = HashMap::new();
        for (at, node) in self.nodes.iter().enumerate() {
            last_reader.extend(node.reads().into_iter().map(|name| (name.as_str(), at)));
        }
        last_reader.extend(outputs.iter().map(|name| (*name, self.nodes.len())));

        for (at, node) in self.nodes.iter().enumerate() {
            let inputs =
                node.inputs.iter().map(|name| self.value(&known, name)).collect::<Result<_>>()?;
            let outer = (node.graphs().flat_map(proto::Graph::outer_names))
                .map(|name| Ok((name.clone(), self.value(&known, name)?)))
                .collect::<Result<_>>()?;
            let results = Call { node, inputs, outer, opset: self.opset, scope: self }
                .results()
                .with_context(|| format!("the reference fails in the node '{}'", node.label()))?;
            let named = node.outputs.iter().cloned().zip(results.into_iter().map(Some));
            known.extend(named.filter(|(name, _)| !name.is_empty()));
            for name in node.reads() {
                if last_reader[name.as_str()] == at {
                    known.remove(name);
                }
            }
        }
        let output = |name: &&str| {
            self.value(&known, name)?.with_context(|| format!("'{name}' is left out"))
        };
        outputs.iter().map(output).collect()
    }
}

fn initializers(graph: &proto::Graph) -> HashMap<&str, &proto::Tensor> {
    graph.initializers.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect()
}
