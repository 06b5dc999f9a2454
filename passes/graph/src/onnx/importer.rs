//! The graph so far, and what each of a model's names stands for in it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::machine::Isa;
use hopt_passes::te::{Dag, Data, axes};

use super::context::Context;
use super::operator::Finder;
use super::{function, order, proto, tensors};
use crate::graph::known::MAX_KNOWN_CELLS;
use crate::sizes::{Sizes, has_no_cells};
use crate::{Array, Graph, Kind, Node, ValueId, fixed};

pub const OPSETS: std::ops::RangeInclusive<i64> = 1..=29;
/// In a file, and once its functions and the loops that have to be are written out.
pub const MAX_NODES: usize = 100_000;
const MAX_PORTS: usize = 100_000;

/// Each with its name.
pub type Weights = Vec<(String, Kind, Arc<Data>)>;

/// What a name of the model stands for.
#[derive(Clone, Copy)]
pub struct Named {
    pub value: ValueId,
    /// Its type in the model. One that is a narrow float may have a value of `f32`, not yet rounded.
    pub kind: Kind,
}

/// The bytes behind a result of DequantizeLinear that is `f32`.
#[derive(Clone, Copy)]
pub struct Dequantized {
    pub cells: Named,
    pub scale: Named,
    pub zero: Option<Named>,
    /// The one along which the scales differ, and the cells along it that share one.
    pub axis: Option<usize>,
    pub block: Option<i64>,
}

pub struct Importer<'a> {
    pub graph: Graph,
    pub model: &'a proto::Model,
    pub path: &'a Path,
    operators: Finder,
    /// The names of the graphs that are being read, from the outside in.
    scopes: Vec<HashMap<String, Named>>,
    /// How many graphs and functions are being read.
    depth: usize,
    nodes_read: usize,
    /// The number of the node that computes each value.
    pub producers: HashMap<ValueId, usize>,
    /// The values of inputs, should they turn out to decide a shape.
    pub given: HashMap<ValueId, &'a Array>,
    /// The DAGs that have passed their check. Layers repeat, and symbolic ones take time.
    pub checked: HashSet<Dag>,
    pub dequantized: HashMap<ValueId, Dequantized>,
    pub cpu: Option<Isa>,
}

impl<'a> Importer<'a> {
    pub fn new(
        model: &'a proto::Model,
        path: &'a Path,
        sizes: &Sizes,
        operators: Finder,
    ) -> Importer<'a> {
        let (graph, scopes) =
            (Graph { sizes: sizes.clone(), ..Graph::default() }, vec![HashMap::new()]);
        let (producers, given, checked, dequantized) = Default::default();
        Importer {
            graph,
            model,
            path,
            operators,
            scopes,
            depth: 0,
            nodes_read: 0,
            producers,
            given,
            checked,
            dequantized,
            cpu: None,
        }
    }

    pub fn find(&self, name: &str) -> Option<Named> {
        self.scopes.iter().rev().find_map(|scope| scope.get(name)).copied()
    }

    pub fn define(&mut self, name: &str, named: Named) {
        self.scopes.last_mut().expect("there is a scope").insert(name.into(), named);
    }

    /// Refuses what is wrong with a node whatever its inputs are.
    pub fn check(&self, node: &proto::Node, opset: i64) -> Result<()> {
        ensure!(
            node.inputs.len().max(node.outputs.len()) <= MAX_PORTS,
            "it has more than the limit of {MAX_PORTS} inputs or outputs"
        );
        if self.model.function(node).is_some() {
            return Ok(());
        }
        let operator = (self.operators)(node).context("the operator is not supported")?;
        // An opset that hopt does not know is the model's fault, and no node's.
        if OPSETS.contains(&opset) { operator.check(node, opset) } else { Ok(()) }
    }

    /// Adds what a node computes, and names its outputs. It has passed [`Importer::check`].
    pub fn read(&mut self, node: &proto::Node, opset: i64) -> Result<()> {
        self.nodes_read += 1;
        ensure!(
            self.nodes_read <= MAX_NODES,
            "with its functions and loops written out, the model has more than the limit of {MAX_NODES} nodes"
        );
        let given = Vec::from_iter(node.inputs.iter().map(|name| self.find(name)));
        let results = match (self.model.function(node), (self.operators)(node)) {
            (Some(function), _) => self.call(function, node, given, opset)?,
            (_, Some(operator)) => Context::new(self, node, opset, given).run(operator.rule)?,
            _ => bail!("the operator is not supported"),
        };
        for (at, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let named = results.get(at).copied().flatten();
            self.define(name, named.with_context(|| format!("its output {at} is not supported"))?);
        }
        Ok(())
    }

    fn call(
        &mut self,
        function: &proto::Function,
        node: &proto::Node,
        given: Vec<Option<Named>>,
        opset: i64,
    ) -> Result<Vec<Option<Named>>> {
        let (mut body, opset) = (
            function::body(function, node),
            proto::standard_opset(&function.opsets).unwrap_or(opset),
        );
        ensure!(
            OPSETS.contains(&opset),
            "its function has opset {opset}, which hopt does not read"
        );
        ensure!(given.len() <= body.inputs.len(), "its function has {} inputs", body.inputs.len());
        ensure!(
            body.outer_names().is_empty(),
            "its function reads '{}', which nothing defines",
            body.outer_names()[0]
        );
        let left_out = body
            .inputs
            .iter()
            .enumerate()
            .filter(|(at, _)| given.get(*at).is_none_or(Option::is_none));
        let left_out = Vec::from_iter(left_out.map(|(_, port)| port.name.clone()));
        function::leave_out(&mut body.nodes, &left_out);
        // Messages name the call, since many calls have the same body.
        for inner in &mut body.nodes {
            inner.name = format!("{}/{}", node.label(), inner.label());
        }
        let wanted = Vec::from_iter(
            (0..node.outputs.len().min(body.outputs.len()))
                .filter(|at| !node.outputs[*at].is_empty()),
        );
        body.outputs = wanted.iter().map(|at| body.outputs[*at].clone()).collect();
        let around = std::mem::take(&mut self.scopes);
        let outputs = self.read_graph(&body, &given, opset);
        self.scopes = around;
        let mut results = vec![None; node.outputs.len()];
        wanted.into_iter().zip(outputs?).for_each(|(at, named)| results[at] = Some(named));
        Ok(results)
    }

    /// Adds the nodes of a graph within a node, on these inputs, and returns its outputs.
    pub fn read_graph(
        &mut self,
        source: &proto::Graph,
        inputs: &[Option<Named>],
        opset: i64,
    ) -> Result<Vec<Named>> {
        ensure!(
            self.depth < function::MAX_DEPTH,
            "graphs and functions are nested past the limit of {}",
            function::MAX_DEPTH
        );
        self.scopes.push(HashMap::new());
        self.depth += 1;
        let outputs = self.read_in_scope(source, inputs, opset);
        self.depth -= 1;
        self.scopes.pop();
        outputs
    }

    fn read_in_scope(
        &mut self,
        source: &proto::Graph,
        inputs: &[Option<Named>],
        opset: i64,
    ) -> Result<Vec<Named>> {
        for tensor in &source.initializers {
            let Array { kind, data } = tensors::read(tensor, self.path)
                .with_context(|| format!("in the initializer '{}'", tensor.name))?;
            let value = self.graph.add_constant(&tensor.name, kind, data);
            self.define(&tensor.name, Named { value, kind });
        }
        for (port, named) in source.inputs.iter().zip(inputs) {
            named.iter().for_each(|named| self.define(&port.name, *named));
        }
        for node in order::needed_nodes(source, true)? {
            let outcome = match node.reads().into_iter().find(|name| self.find(name).is_none()) {
                Some(name) => Err(anyhow::anyhow!("it reads '{name}', which nothing defines")),
                None => self.check(node, opset).and_then(|()| self.read(node, opset)),
            };
            // Only the innermost node is named, and the outermost by the caller.
            outcome.map_err(|error| match error.is::<Located>() {
                true => error,
                false => {
                    error.context(Located(format!("in its {} '{}'", node.operator, node.label())))
                }
            })?;
        }
        let output = |port: &proto::ValueInfo| {
            self.find(&port.name)
                .with_context(|| format!("nothing defines its output '{}'", port.name))
        };
        source.outputs.iter().map(output).collect()
    }

    /// Adds a node. If it only computes on sizes, its outputs are worked out at once.
    pub fn push(&mut self, node: Node) {
        let (at, graph) = (self.graph.nodes.len(), &mut self.graph);
        let is_small = |value: &ValueId| {
            fixed(&graph[*value].shape)
                .is_some_and(|it| it.iter().product::<i64>() <= MAX_KNOWN_CELLS)
        };
        let is_known = |value: &ValueId| graph[*value].is_known();
        if node.inputs.iter().all(is_known) && node.inputs.iter().chain(&node.outputs).all(is_small)
        {
            let is_light = node.dag().is_none_or(|dag| dag.operations() <= 1e4);
            _ = is_light && graph.evaluate(&node) || graph.evaluate_sizes(&node, None).is_some();
        }
        self.producers.extend(node.outputs.iter().map(|output| (*output, at)));
        graph.nodes.push(node);
    }

    /// The value, held in the type that it is named with. An output has to be.
    pub fn converted(&mut self, name: &str, Named { value, kind }: Named) -> ValueId {
        let own = self.graph[value].clone();
        if own.kind == kind {
            return value;
        }
        let result = self.graph.add(name, kind, &own.shape);
        if !has_no_cells(&own.shape) {
            let index = axes(0..own.shape.len());
            self.push(Node::mapping(&self.graph, "Cast", &[value], result, |given| {
                given[0].at(index)
            }));
        }
        result
    }

    /// Works out a value that a shape depends on. An input on the way becomes a constant. `purpose`
    /// ends the message of what a call then has to satisfy.
    pub fn evaluate(&mut self, wanted: ValueId, purpose: &str) -> Result<()> {
        let (mut pending, mut nodes) = (vec![wanted], BTreeSet::new());
        while let Some(value) = pending.pop() {
            match self.producers.get(&value) {
                _ if self.graph[value].is_known() => {}
                Some(&at) => pending.extend(
                    nodes.insert(at).then_some(&self.graph.nodes[at].inputs).into_iter().flatten(),
                ),
                None => self.fix(value)?,
            }
        }
        for at in nodes {
            let node = self.graph.nodes[at].clone();
            let is_done = self.graph.evaluate(&node)
                || self.graph.evaluate_sizes(&node, Some(purpose)).is_some();
            ensure!(
                is_done,
                "a shape depends on the {} '{}', which cannot be worked out before the call{}",
                node.operator,
                node.name,
                if node.graphs().is_empty() {
                    "; fix the dimensions that it reads with --dim"
                } else {
                    ""
                }
            );
        }
        Ok(())
    }

    fn fix(&mut self, value: ValueId) -> Result<()> {
        let input = &self.graph[value];
        let (name, element) = (&input.name, input.kind.storage());
        ensure!(
            self.graph.inputs.contains(&value),
            "a shape depends on '{name}', which changes in a loop"
        );
        let array = self.given.get(&value).filter(|_| fixed(&input.shape).is_some());
        let array = array.with_context(|| {
            Undecided(format!("the input '{name}' decides a shape, so give its value with --input"))
        })?;
        self.graph[value].constant = Some(Arc::new(Data { element, ..array.data.clone() }));
        self.graph.fixed.push(value);
        Ok(())
    }
}

/// An error that the arrays of a call would settle, since it asks for an input's value or rank.
#[derive(Debug)]
pub struct Undecided(pub String);

impl std::fmt::Display for Undecided {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

/// The context of an error that names its node.
#[derive(Debug)]
struct Located(String);

impl std::fmt::Display for Located {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}
