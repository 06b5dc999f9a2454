//! From a model's file to a graph.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};

use super::importer::{Importer, MAX_NODES, Named, OPSETS, Undecided, Weights};
use super::inputs::{self, Bindings};
use super::{ops, order, proto, tensors};
use crate::Graph;
use crate::sizes::Sizes;

/// One reading of the nodes may teach what would have made earlier sizes simpler, so they are read
/// again. Each reading is right, whatever it leaves to be learned.
const MAX_READINGS: usize = 4;

fn full_name(node: &proto::Node) -> String {
    match proto::is_standard(&node.domain) {
        true => node.operator.clone(),
        false => format!("{}.{}", node.domain, node.operator),
    }
}

/// Each kind of refusal, and the nodes that it is for.
#[derive(Default)]
struct Refusals<'a> {
    nodes: BTreeMap<String, Vec<&'a str>>,
    /// Whether one of them would stand, whatever a call gave.
    is_final: bool,
}

impl<'a> Refusals<'a> {
    fn add(&mut self, node: &'a proto::Node, error: &anyhow::Error) {
        self.is_final |= !error.is::<Undecided>();
        self.nodes.entry(format!("{}: {error:#}", full_name(node))).or_default().push(node.label());
    }

    fn into_result(self) -> Result<()> {
        let line = |(reason, nodes): (&String, &Vec<&str>)| {
            format!("\n  {reason} (in '{}')", nodes.join("', '"))
        };
        let lines: String = self.nodes.iter().map(line).collect();
        let message = format!("these operators and nodes cannot be compiled:{lines}");
        ensure!(!self.is_final, message);
        ensure!(self.nodes.is_empty(), Undecided(message));
        Ok(())
    }
}

/// Each operator of a model that hopt lacks, with the number of its nodes.
pub fn unsupported(model: &proto::Model) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    let needed = model.graph.iter().flat_map(|graph| {
        order::needed_nodes(graph, false).unwrap_or_else(|_| graph.nodes.iter().collect())
    });
    let (mut pending, mut seen) = (Vec::from_iter(needed), HashSet::new());
    while let Some(node) = pending.pop() {
        pending.extend(node.graphs().flat_map(|graph| &graph.nodes));
        match model.function(node) {
            Some(function) if seen.insert(std::ptr::from_ref(function)) => {
                pending.extend(&function.nodes)
            }
            None if ops::find(node).is_none() => *counts.entry(full_name(node)).or_default() += 1,
            _ => {}
        }
    }
    counts
}

/// Moves the initializers that an output depends on out of the graph. The others may be of any type.
fn take_weights(source: &mut proto::Graph, path: &Path, bindings: Bindings<'_>) -> Result<Weights> {
    tensors::widen_nibbles(source, path)?;
    let read = order::needed_nodes(source, false)?.into_iter().flat_map(proto::Node::reads);
    let used = read.chain(source.outputs.iter().map(|output| &output.name));
    let used: HashSet<String> = used.filter(|name| !bindings.gives(name)).cloned().collect();
    if let Some(name) = source.sparse_names().find(|name| used.contains(*name)) {
        bail!("the initializer '{name}' is sparse, which is not supported");
    }
    let mut weights = Vec::new();
    for tensor in source.initializers.iter_mut().filter(|tensor| used.contains(&tensor.name)) {
        let array = tensors::take(tensor, path);
        let array = array.with_context(|| format!("in the initializer '{}'", tensor.name))?;
        weights.push((tensor.name.clone(), array.kind, array.data.into()));
    }
    Ok(weights)
}

fn read_nodes<'a>(
    mut importer: Importer<'a>,
    source: &'a proto::Graph,
    bindings: Bindings<'a>,
    weights: &Result<Weights>,
) -> Result<Graph> {
    let (mut refusals, mut known) = (Refusals::default(), Vec::new());
    let opset = importer.model.opset();
    importer.cpu = bindings.cpu;
    for node in order::needed_nodes(source, false)? {
        match importer.check(node, opset) {
            Ok(()) => known.push(node),
            Err(error) => refusals.add(node, &error),
        }
    }
    let mut begin = || {
        let (first, last) = (OPSETS.start(), OPSETS.end());
        ensure!(
            OPSETS.contains(&opset),
            "it has opset {opset}, and hopt reads opsets {first} to {last}"
        );
        inputs::declare(&mut importer, source, bindings)?;
        let weights = weights.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?;
        for (name, kind, data) in weights {
            let value = importer.graph.add_constant(name, *kind, data.clone());
            importer.define(name, Named { value, kind: *kind });
        }
        Ok(())
    };
    if let Err(error) = begin() {
        return refusals.into_result().and(Err(error));
    }
    for node in known {
        // A node that reads a refused one has no shapes to go by.
        if node.reads().into_iter().all(|name| importer.find(name).is_some()) {
            importer.read(node, opset).unwrap_or_else(|error| refusals.add(node, &error));
        }
    }
    refusals.into_result()?;
    let mut listed = HashSet::new();
    for proto::ValueInfo { name, .. } in &source.outputs {
        let named =
            importer.find(name).with_context(|| format!("nothing defines the output '{name}'"))?;
        if listed.insert(name) {
            let value = importer.converted(name, named);
            importer.graph.outputs.push((name.clone(), value));
        }
    }
    Ok(importer.graph)
}

/// `path` is that of the model's file, beside which its data may be.
pub fn import(mut model: proto::Model, path: &Path, bindings: Bindings<'_>) -> Result<Graph> {
    let mut source =
        model.graph.take().context("it has no graph, so it is damaged or is not an ONNX model")?;
    ensure!(source.nodes.len() <= MAX_NODES, "it has more than the limit of {MAX_NODES} nodes");
    ensure!(!source.outputs.is_empty(), "it has no outputs");
    let (weights, sizes) = (take_weights(&mut source, path, bindings), Sizes::default());
    let mut readings = 1..MAX_READINGS;
    loop {
        let before = sizes.version();
        let graph =
            read_nodes(Importer::new(&model, path, &sizes, ops::find), &source, bindings, &weights);
        if sizes.version() == before || readings.next().is_none() {
            return graph;
        }
    }
}

/// For a model that cannot be compiled for all calls: whether it may be for the arrays of one.
pub fn may_suit_one_call(model: proto::Model, path: &Path, bindings: Bindings<'_>) -> bool {
    let inputs = model.graph.iter().flat_map(|graph| &graph.inputs);
    let shapes = inputs.filter_map(|input| input.ty.as_ref()?.tensor.as_ref()?.shape.as_ref());
    let has_dimensions = shapes.flat_map(|shape| &shape.dimensions).any(|it| it.fixed().is_none());
    let outcome = import(model, path, Bindings { is_typical: true, ..bindings });
    outcome.map_or_else(|error| error.is::<Undecided>(), |_| has_dimensions)
}
