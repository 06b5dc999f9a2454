//! From a model's file to a graph, for one shape of each input.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};

use super::context::Context;
use super::importer::{Bindings, Importer, OPSETS};
use super::{ops, order, proto};
use crate::graph::Graph;

const MAX_NODES: usize = 100_000;
const MAX_PORTS: usize = 100_000;

/// Each kind of refusal, and the nodes that it is for.
#[derive(Default)]
struct Refusals<'a>(BTreeMap<String, Vec<&'a str>>);

impl<'a> Refusals<'a> {
    fn add(&mut self, node: &'a proto::Node, reason: &str) {
        let domain = if proto::is_standard(&node.domain) {
            String::new()
        } else {
            format!("{}.", node.domain)
        };
        self.0
            .entry(format!("{domain}{}: {reason}", node.operator))
            .or_default()
            .push(node.label());
    }

    fn into_result(self) -> Result<()> {
        let line = |(reason, nodes): (&String, &Vec<&str>)| {
            format!("\n  {reason} (in '{}')", nodes.join("', '"))
        };
        ensure!(
            self.0.is_empty(),
            "these operators and nodes cannot be compiled:{}",
            self.0.iter().map(line).collect::<String>()
        );
        Ok(())
    }
}

fn rule(node: &proto::Node, opset: i64) -> Result<ops::Rule> {
    let operator = ops::find(&node.operator).filter(|_| proto::is_standard(&node.domain));
    let operator = operator.context("the operator is not supported")?;
    ensure!(
        node.inputs.len().max(node.outputs.len()) <= MAX_PORTS,
        "it has more than the limit of {MAX_PORTS} inputs or outputs"
    );
    // An opset that hopt does not know is the model's fault, and no node's.
    if OPSETS.contains(&opset) {
        operator.check(node, opset)?;
    }
    Ok(operator.rule)
}

/// `path` is that of the model's file, beside which its data may be.
pub fn import(model: &proto::Model, path: &Path, bindings: Bindings<'_>) -> Result<Graph> {
    let source = model
        .graph
        .as_ref()
        .context("it has no graph, so it is damaged or is not an ONNX model")?;
    ensure!(source.nodes.len() <= MAX_NODES, "it has more than the limit of {MAX_NODES} nodes");
    ensure!(!source.outputs.is_empty(), "it has no outputs");
    let (mut refusals, mut known) = (Refusals::default(), Vec::new());
    let opset = model.opset();
    let nodes = order::needed_nodes(source, false)?;
    for &node in &nodes {
        match rule(node, opset) {
            Ok(rule) => known.push((node, rule)),
            Err(error) => refusals.add(node, &error.to_string()),
        }
    }
    let mut importer = Importer::new(path, opset);
    if let Err(error) =
        importer.declare(source, bindings).and_then(|()| importer.load(source, &nodes))
    {
        return refusals.into_result().and(Err(error));
    }
    for (node, rule) in known {
        // A node that reads a refused one has no shapes to go by.
        if node
            .inputs
            .iter()
            .all(|name| name.is_empty() || importer.names.contains_key(name.as_str()))
        {
            let mut context = Context::new(&mut importer, node);
            rule(&mut context)
                .and_then(|()| context.finish())
                .unwrap_or_else(|error| refusals.add(node, &format!("{error:#}")));
        }
    }
    refusals.into_result()?;
    let mut listed = HashSet::new();
    for proto::ValueInfo { name, .. } in &source.outputs {
        let named = *importer
            .names
            .get(name.as_str())
            .with_context(|| format!("nothing defines the output '{name}'"))?;
        if listed.insert(name) {
            let value = importer.converted(name, named);
            importer.graph.outputs.push((name.clone(), value));
        }
    }
    Ok(importer.graph)
}
