//! From a model's file to a graph, for one shape of each input.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::te::Data;
use prost::Message;

use super::context::Context;
use super::graph::{Graph, ValueId};
use super::{ops, proto, tensors};
use crate::npy::Array;
use crate::run::callable::check_names;

/// A protocol buffer's own limit.
const MAX_FILE_BYTES: u64 = 1 << 31;
const MAX_NODES: usize = 100_000;
const MAX_PORTS: usize = 200;
const OPSETS: std::ops::RangeInclusive<i64> = 1..=29;
/// These had other rules before opset 7, which are not supported.
const CHANGED_BY_OPSET_7: &str = "Add Sub Mul Div Pow And Or Xor Equal Less Greater PRelu Gemm \
    BatchNormalization Dropout Cast Tile Split Pad Concat Reshape";

/// What the user says of the inputs.
#[derive(Clone, Copy)]
pub struct Bindings<'a> {
    pub arrays: &'a [(String, Array)],
    pub shapes: &'a [(String, Vec<i64>)],
}

pub struct Importer<'a> {
    pub graph: Graph,
    pub path: &'a Path,
    pub opset: i64,
    pub names: HashMap<&'a str, ValueId>,
    /// The number of the node that computes each value.
    pub producers: HashMap<ValueId, usize>,
    /// The values of inputs, should they turn out to decide a shape.
    given: HashMap<ValueId, &'a Array>,
}

pub fn read(path: &Path) -> Result<proto::Model> {
    let name = path.display();
    let metadata = std::fs::metadata(path).with_context(|| format!("cannot open '{name}'"))?;
    ensure!(
        metadata.is_file() && metadata.len() <= MAX_FILE_BYTES,
        "'{name}' is not a file within the limit of {} MiB",
        MAX_FILE_BYTES >> 20
    );
    let bytes = std::fs::read(path).with_context(|| format!("cannot read '{name}'"))?;
    proto::Model::decode(&bytes[..])
        .with_context(|| format!("'{name}' is damaged, or is not an ONNX model"))
}

pub fn label(node: &proto::Node) -> &str {
    std::iter::once(&node.name)
        .chain(&node.outputs)
        .find(|name| !name.is_empty())
        .map_or("", String::as_str)
}

fn is_standard(domain: &str) -> bool {
    domain.is_empty() || domain == "ai.onnx"
}

/// The nodes, each after those that it reads, and otherwise in the order given.
fn sorted(graph: &proto::Graph) -> Result<Vec<&proto::Node>> {
    let given = graph
        .inputs
        .iter()
        .map(|input| &input.name)
        .chain(graph.initializers.iter().map(|tensor| &tensor.name));
    let mut producers: HashMap<&String, Option<usize>> = given.map(|name| (name, None)).collect();
    for (at, node) in graph.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            ensure!(
                producers.insert(name, Some(at)).is_none(),
                "'{name}' is defined twice, the second time by the node '{}'",
                label(node)
            );
        }
    }
    let (mut waiting, mut users) =
        (vec![0; graph.nodes.len()], vec![Vec::new(); graph.nodes.len()]);
    for (at, node) in graph.nodes.iter().enumerate() {
        for name in node.inputs.iter().filter(|name| !name.is_empty()) {
            let producer = producers.get(name).with_context(|| {
                format!("the node '{}' reads '{name}', which nothing defines", label(node))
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
    // Going back far enough among the nodes that wait ends on the cycle itself.
    for _ in 0..waiting.len() {
        stuck = graph.nodes[stuck]
            .inputs
            .iter()
            .filter_map(|name| *producers.get(name)?)
            .find(|at| waiting[*at] > 0)
            .unwrap_or(stuck);
    }
    bail!("the graph has a cycle, through the node '{}'", label(&graph.nodes[stuck]))
}

/// Those of the sorted nodes that an output depends on. The others need not be supported.
fn needed<'a>(graph: &'a proto::Graph, mut nodes: Vec<&'a proto::Node>) -> Vec<&'a proto::Node> {
    let mut names: HashSet<&String> = graph.outputs.iter().map(|output| &output.name).collect();
    nodes.reverse();
    nodes.retain(|node| {
        let is_needed = node.outputs.iter().any(|name| names.contains(name));
        names.extend(node.inputs.iter().filter(|name| is_needed && !name.is_empty()));
        is_needed
    });
    nodes.reverse();
    nodes
}

/// Each kind of refusal, and the nodes that it is for.
#[derive(Default)]
struct Refusals<'a>(BTreeMap<String, Vec<&'a str>>);

impl<'a> Refusals<'a> {
    fn add(&mut self, node: &'a proto::Node, reason: &str) {
        let domain =
            if is_standard(&node.domain) { String::new() } else { format!("{}.", node.domain) };
        self.0.entry(format!("{domain}{}: {reason}", node.operator)).or_default().push(label(node));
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

pub fn run(model: &proto::Model, path: &Path, bindings: Bindings<'_>) -> Result<Graph> {
    let source = model
        .graph
        .as_ref()
        .context("it has no graph, so it is damaged or is not an ONNX model")?;
    ensure!(source.nodes.len() <= MAX_NODES, "it has more than the limit of {MAX_NODES} nodes");
    ensure!(source.sparse_initializers.is_empty(), "sparse initializers are not supported");
    ensure!(!source.outputs.is_empty(), "it has no outputs");
    let (mut refusals, mut known) = (Refusals::default(), Vec::new());
    let opset = model
        .opsets
        .iter()
        .find(|opset| is_standard(&opset.domain))
        .map_or(0, |opset| opset.version);
    for node in needed(source, sorted(source)?) {
        match ops::find(&node.operator).filter(|_| is_standard(&node.domain)) {
            Some(_)
                if (1..7).contains(&opset)
                    && CHANGED_BY_OPSET_7.split(' ').any(|name| name == node.operator) =>
            {
                refusals.add(
                    node,
                    &format!("it is supported from opset 7 on, and the model has opset {opset}"),
                )
            }
            Some(_) if node.inputs.len().max(node.outputs.len()) > MAX_PORTS => refusals
                .add(node, &format!("it has more than the limit of {MAX_PORTS} inputs or outputs")),
            Some(rule) => known.push((node, rule)),
            None => refusals.add(node, "the operator is not supported"),
        }
    }
    let (graph, names, producers, given) = Default::default();
    let mut importer = Importer { graph, path, opset, names, producers, given };
    if let Err(error) = importer.declare(source, bindings) {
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
    for proto::ValueInfo { name, .. } in &source.outputs {
        let value = *importer
            .names
            .get(name.as_str())
            .with_context(|| format!("nothing defines the output '{name}'"))?;
        if !importer.graph.outputs.iter().any(|(other, _)| other == name) {
            importer.graph.outputs.push((name.clone(), value));
        }
    }
    Ok(importer.graph)
}

/// The shape of an input, which has to fit the declared one. `symbols` are those bound so far.
fn bind_shape<'a>(
    name: &str,
    declared: Option<&'a proto::Shape>,
    given: Option<&[i64]>,
    symbols: &mut HashMap<&'a str, i64>,
) -> Result<Vec<i64>> {
    let ask = || {
        format!(
            "the shape of the input '{name}' is not fixed; give it with --shape {name}=AxBx... or --input"
        )
    };
    let Some(declared) = declared else { return given.map(Vec::from).with_context(ask) };
    let fixed = |dimension: &proto::Dimension| {
        dimension.size.filter(|size| *size >= 0).or(symbols.get(dimension.symbol.as_str()).copied())
    };
    let Some(given) = given else {
        return declared.dimensions.iter().map(fixed).collect::<Option<_>>().with_context(ask);
    };
    let spell = |dimension: &proto::Dimension| match (fixed(dimension), dimension.symbol.as_str()) {
        (size, "") => size.map_or("?".into(), |size| size.to_string()),
        (size, symbol) => size.map_or(symbol.into(), |size| format!("{symbol}={size}")),
    };
    let wanted = declared.dimensions.iter().map(spell).collect::<Vec<_>>().join(", ");
    let mut fits = |(dimension, size): (&'a proto::Dimension, &i64)| match dimension
        .size
        .filter(|size| *size >= 0)
    {
        Some(fixed) => fixed == *size,
        None => {
            ["", "?"].contains(&dimension.symbol.as_str())
                || symbols.entry(&dimension.symbol).or_insert(*size) == size
        }
    };
    let is_right = given.len() == declared.dimensions.len()
        && declared.dimensions.iter().zip(given).all(&mut fits);
    ensure!(is_right, "the input '{name}' must have the shape [{wanted}], but has {given:?}");
    Ok(given.into())
}

impl<'a> Importer<'a> {
    fn declare(&mut self, source: &'a proto::Graph, bindings: Bindings<'a>) -> Result<()> {
        let (first, last) = (OPSETS.start(), OPSETS.end());
        ensure!(
            OPSETS.contains(&self.opset),
            "it has opset {}, and hopt reads opsets {first} to {last}",
            self.opset
        );
        let array = |name: &str| {
            bindings.arrays.iter().find(|(given, _)| given == name).map(|(_, array)| array)
        };
        let shape = |name: &str| {
            bindings.shapes.iter().find(|(given, _)| given == name).map(|(_, shape)| &shape[..])
        };
        // An initializer that is listed as an input is its default.
        let has_default = |name: &str| source.initializers.iter().any(|tensor| tensor.name == name);
        let is_given = |name: &str| array(name).is_some() || shape(name).is_some();
        let inputs: Vec<&proto::ValueInfo> = source
            .inputs
            .iter()
            .filter(|input| is_given(&input.name) || !has_default(&input.name))
            .collect();
        let given = bindings
            .arrays
            .iter()
            .map(|(name, _)| name)
            .chain(bindings.shapes.iter().map(|(name, _)| name));
        check_names(given, &inputs.iter().map(|input| input.name.as_str()).collect::<Vec<_>>())?;

        // Those that are given bind the symbols for the others.
        let (mut symbols, mut order) = (HashMap::new(), inputs.clone());
        order.sort_by_key(|input| !is_given(&input.name));
        for proto::ValueInfo { name, ty } in order {
            let ty = ty
                .as_ref()
                .and_then(|ty| ty.tensor.as_ref())
                .with_context(|| format!("the input '{name}' is not a tensor"))?;
            let kind = tensors::kind(ty.element.into())
                .with_context(|| format!("in the input '{name}'"))?;
            let own = array(name)
                .map(|array| array.check_kind(kind, name).map(|()| &array.data.shape[..]))
                .transpose()?;
            ensure!(
                own.zip(shape(name)).is_none_or(|(own, stated)| own == stated),
                "the array for '{name}' does not have its --shape"
            );
            let shape = bind_shape(name, ty.shape.as_ref(), own.or(shape(name)), &mut symbols)?;
            tensors::cells(&shape).with_context(|| format!("in the input '{name}'"))?;
            let value = self.graph.add(name, kind, &shape);
            ensure!(self.names.insert(name, value).is_none(), "there are two inputs '{name}'");
            self.given.extend(array(name).map(|array| (value, array)));
        }
        self.graph.inputs = inputs.iter().map(|input| self.names[input.name.as_str()]).collect();
        for tensor in source.initializers.iter().filter(|tensor| !is_given(&tensor.name)) {
            let Array { kind, data } = tensors::read(tensor, self.path)
                .with_context(|| format!("in the initializer '{}'", tensor.name))?;
            let value = self.graph.add_constant(&tensor.name, kind, data);
            self.names.insert(&tensor.name, value);
        }
        Ok(())
    }

    /// Works out a value that a shape depends on. An input on the way becomes a constant.
    pub fn evaluate(&mut self, wanted: ValueId) -> Result<Arc<Data>> {
        let (mut pending, mut nodes) = (vec![wanted], BTreeSet::new());
        while let Some(value) = pending.pop() {
            match self.producers.get(&value) {
                _ if self.graph[value].constant.is_some() => {}
                Some(&at) => pending.extend(
                    nodes.insert(at).then_some(&self.graph.nodes[at].inputs).into_iter().flatten(),
                ),
                None => {
                    let (name, element) =
                        (&self.graph[value].name, self.graph[value].kind.storage());
                    let array = self.given.get(&value).with_context(|| {
                        format!(
                            "the input '{name}' decides a shape, so give its value with --input"
                        )
                    })?;
                    self.graph[value].constant =
                        Some(Arc::new(Data { element, ..array.data.clone() }));
                    self.graph.fixed.push(value);
                }
            }
        }
        nodes.into_iter().for_each(|at| _ = self.graph.evaluate(&self.graph.nodes[at].clone()));
        self.graph[wanted].constant.clone().context("a value that decides a shape is not constant")
    }
}
