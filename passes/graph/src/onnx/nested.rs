//! Makes the nodes that a branch or a loop has added a graph of their own.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::context::Context;
use super::importer::{Importer, Named};
use crate::sizes::has_no_cells;
use crate::{Dim, Graph, Kind, Node, Repeat, Value, ValueId, Work};

/// How far the graph had got.
#[derive(Clone, Copy)]
pub struct Mark {
    nodes: usize,
    checks: usize,
}

/// Nodes and checks that are taken out of the graph, but still use its values.
pub struct Excerpt {
    nodes: Vec<Node>,
    checks: Vec<(String, ValueId)>,
    outputs: Vec<ValueId>,
}

impl Excerpt {
    /// What it reads of the graph around it, but for constants and its own `inputs`.
    pub fn captures(&self, graph: &Graph, inputs: &[ValueId]) -> Vec<ValueId> {
        let computed = self.nodes.iter().flat_map(|node| &node.outputs);
        let mut known: HashSet<ValueId> = computed.chain(inputs).copied().collect();
        let read = self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs).copied();
        read.filter(|value| graph[*value].constant.is_none() && known.insert(*value)).collect()
    }

    pub fn into_graph(self, around: &Graph, inputs: &[ValueId]) -> Graph {
        let (mut values, mut numbers) = (Vec::<Value>::new(), HashMap::new());
        let mut renamed = |value: &ValueId| {
            *numbers.entry(*value).or_insert_with(|| {
                values.push(around[*value].clone());
                ValueId(values.len() - 1)
            })
        };
        let inputs = inputs.iter().map(&mut renamed).collect();
        let mut nodes = self.nodes;
        for node in &mut nodes {
            node.inputs
                .iter_mut()
                .chain(&mut node.outputs)
                .for_each(|value| *value = renamed(value));
        }
        let outputs =
            self.outputs.iter().map(|it| (around[*it].name.clone(), renamed(it))).collect();
        let checks = self.checks.into_iter().map(|(message, it)| (message, renamed(&it))).collect();
        Graph {
            values,
            nodes,
            inputs,
            outputs,
            checks,
            sizes: around.sizes.clone(),
            ..Graph::default()
        }
    }
}

impl Importer<'_> {
    pub fn mark(&self) -> Mark {
        Mark { nodes: self.graph.nodes.len(), checks: self.graph.checks.len() }
    }

    fn drain(&mut self, mark: Mark) -> (Vec<Node>, Vec<(String, ValueId)>) {
        let nodes = self.graph.nodes.split_off(mark.nodes);
        nodes.iter().flat_map(|node| &node.outputs).for_each(|it| _ = self.producers.remove(it));
        (nodes, self.graph.checks.split_off(mark.checks))
    }

    /// Takes out all since the mark. In a loop, what does not depend on the values that are `varying`
    /// stays, and so runs once.
    pub fn excerpt(
        &mut self,
        mark: Mark,
        outputs: Vec<ValueId>,
        varying: Option<&[ValueId]>,
    ) -> Excerpt {
        let (all, checks) = self.drain(mark);
        let mut inside: HashSet<ValueId> = varying.unwrap_or_default().iter().copied().collect();
        let mut nodes = Vec::new();
        for node in all {
            // A loop of no iterations must fail no check.
            let may_fail = !node.graphs().is_empty()
                || matches!(node.work, Work::Builtin(_))
                || checks.iter().any(|(_, flag)| node.outputs.contains(flag));
            if varying.is_none() || may_fail || node.inputs.iter().any(|it| inside.contains(it)) {
                inside.extend(&node.outputs);
                nodes.push(node);
            } else {
                self.push(node);
            }
        }
        Excerpt { nodes, checks, outputs }
    }
}

/// What one iteration gives: the next of each carried value, and a slice of each that is stacked.
pub type Iteration = (Vec<Named>, Vec<Named>);

/// Which sizes a call is required to make equal, where a value has one shape on several paths.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Likeness {
    /// Those that the model calls alike.
    Named,
    /// Also two axes of inputs, and sizes that are typically equal. To equate others, such as `n`
    /// and `2 n`, would leave a library that takes almost no shape.
    Typical,
}

/// A loop, but for its body.
pub struct Loop<'a> {
    /// `None` if only its condition ends it, in which case it stacks nothing.
    pub count: Option<Dim>,
    /// Whether it ends once the first carried value is false.
    pub has_condition: bool,
    pub carried: &'a [Named],
    /// Each iteration takes one slice along the first axis of each.
    pub sliced: &'a [Named],
    /// Of what it carries into an iteration and out of it.
    pub likeness: Likeness,
}

impl Context<'_, '_> {
    /// Undoes all that `work` has done if it fails, and all that it has required of the sizes.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (mark, graph) = (self.importer.mark(), &self.importer.graph);
        let (values, fixed, sizes) =
            (graph.values.clone(), graph.fixed.len(), graph.sizes.snapshot());
        work(self).inspect_err(|_| {
            self.importer.drain(mark);
            self.importer.checked.clear();
            self.importer.graph.values = values;
            self.importer.graph.fixed.truncate(fixed);
            self.importer.graph.sizes.restore(sizes);
        })
    }

    /// Whether two values have one type and shape, as each call then checks.
    pub fn are_alike(&self, first: Named, second: Named, likeness: Likeness) -> bool {
        let [ours, theirs] = [first, second].map(|named| self.shape(named));
        let is_alike = |(a, b): (&Dim, &Dim)| {
            let is_likely = a.axis().and(b.axis()).is_some() || a.typical() == b.typical();
            a.to_string() == b.to_string() || likeness == Likeness::Typical && is_likely
        };
        first.kind == second.kind
            && ours.iter().zip(&theirs).all(is_alike)
            && self.same_shape(&ours, &theirs)
    }

    /// Its value in the form that it has between the graphs: a narrow float is not rounded there.
    pub fn widened(&mut self, Named { value, kind }: Named) -> ValueId {
        let held =
            if let Kind::Plain(element) = kind { Kind::Plain(element.arithmetic()) } else { kind };
        self.importer.converted(self.node.label(), Named { value, kind: held })
    }

    /// A new value of the same type.
    pub fn fresh_like(&mut self, value: ValueId, shape: &[Dim]) -> Result<ValueId> {
        super::tensors::cells(shape)?;
        let Value { name, kind, .. } = self.importer.graph[value].clone();
        Ok(self.importer.graph.add(&name, kind, shape))
    }

    pub fn push(&mut self, inputs: Vec<ValueId>, outputs: Vec<ValueId>, work: Work) {
        if !outputs.iter().all(|output| has_no_cells(&self.importer.graph[*output].shape)) {
            self.importer.push(Node::new(
                self.node.label(),
                &self.node.operator,
                inputs,
                outputs,
                work,
            ));
        }
    }

    /// Adds a loop, and returns the last of each carried value and all that is stacked. `body` gets
    /// the carried values and the slices.
    pub fn repeat(
        &mut self,
        Loop { count, has_condition, carried, sliced, likeness }: Loop<'_>,
        body: impl FnOnce(&mut Self, &[Named], &[Named]) -> Result<Iteration>,
    ) -> Result<Iteration> {
        let (mut operands, mut inner) = (Vec::new(), Vec::new());
        for (at, named) in carried.iter().chain(sliced).enumerate() {
            let value = if at < carried.len() { self.widened(*named) } else { named.value };
            let shape = &self.shape(*named)[usize::from(at >= carried.len())..];
            inner.push(Named { value: self.fresh_like(value, shape)?, ..*named });
            operands.push(value);
        }
        let mark = self.importer.mark();
        let (next, stacked) = body(self, &inner[..carried.len()], &inner[carried.len()..])?;
        let (mut results, mut outputs) = (Vec::new(), Vec::new());
        for (at, named) in next.iter().chain(&stacked).enumerate() {
            let mut shape = self.shape(*named);
            match carried.get(at) {
                Some(first) => anyhow::ensure!(
                    self.are_alike(*first, *named, likeness),
                    "a value that it carries changes from {}{:?} to {}{shape:?}",
                    first.kind,
                    self.shape(*first),
                    named.kind
                ),
                None => shape.insert(0, count.clone().expect("a loop that stacks has a count")),
            }
            let value = self.widened(*named);
            results.push(value);
            outputs.push(Named { value: self.fresh_like(value, &shape)?, ..*named });
        }
        let mut inputs = Vec::from_iter(inner.iter().map(|named| named.value));
        let excerpt = self.importer.excerpt(mark, results, Some(&inputs));
        let captures = excerpt.captures(&self.importer.graph, &inputs);
        operands.extend(&captures);
        inputs.extend(captures);
        let repeat = Repeat {
            body: excerpt.into_graph(&self.importer.graph, &inputs),
            count: count.unwrap_or((1_i64 << 62).into()),
            has_condition,
            carried: carried.len(),
            sliced: sliced.len(),
        };
        self.push(
            operands,
            outputs.iter().map(|it| it.value).collect(),
            Work::Repeat(repeat.into()),
        );
        let stacked = outputs.split_off(carried.len());
        Ok((outputs, stacked))
    }
}
