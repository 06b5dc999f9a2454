//! What an operator's rule works with: its node's inputs and attributes, and the DAG that it builds.

use std::collections::HashSet;

use anyhow::{Context as _, Result, anyhow, ensure};
use hopt_passes::ir::{Affine, Reduction, Scalar};
use hopt_passes::te::{Cells, Compute, Dag, Data, Expr, MAX_CELLS, TensorId, axes};

use super::importer::{Importer, Named};
use super::{proto, tensors};
use crate::graph::{Node, ValueId};
use crate::{Array, Kind};

/// A tensor of the DAG.
#[derive(Clone, Debug)]
pub struct Operand {
    pub id: TensorId,
    /// Its type in the model.
    pub kind: Kind,
    pub shape: Vec<i64>,
}

impl Operand {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Its cell for `index`, whose last axes are its own. It repeats along those of size 1.
    pub fn at(&self, index: &[Affine]) -> Expr {
        let own = index[index.len() - self.rank()..].iter().zip(&self.shape);
        self.id
            .at(own.map(|(index, size)| if *size == 1 { Affine::default() } else { index.clone() }))
    }

    /// Its cell in a formula of `rank` axes, to which it is broadcast.
    pub fn cell(&self, rank: usize) -> Expr {
        self.at(&axes(0..rank))
    }

    pub fn require_float(self) -> Result<Operand> {
        ensure!(self.kind.storage().is_float(), "it takes floats, not {}", self.kind);
        Ok(self)
    }
}

/// The shape to which all of `shapes` broadcast.
pub fn broadcast(shapes: &[&[i64]]) -> Result<Vec<i64>> {
    let mut result = vec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (all, own) in result.iter_mut().rev().zip(shape.iter().rev()) {
            ensure!([1, *own].contains(all) || *own == 1, "the shapes {shapes:?} do not broadcast");
            *all = if *own == 1 { *all } else { *own };
        }
    }
    Ok(result)
}

/// An axis that may be counted from the end.
pub fn axis(given: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&given), "there is no axis {given} in a tensor of rank {rank}");
    Ok(given.rem_euclid(rank) as usize)
}

pub fn distinct_axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let all: Vec<usize> = given.iter().map(|each| axis(*each, rank)).collect::<Result<_>>()?;
    ensure!((0..all.len()).all(|at| !all[..at].contains(&all[at])), "the axes {given:?} repeat");
    Ok(all)
}

pub struct Context<'i, 'a> {
    importer: &'i mut Importer<'a>,
    node: &'a proto::Node,
    pub opset: i64,
    dag: Dag,
    inputs: Vec<ValueId>,
    outputs: Vec<(TensorId, ValueId)>,
    named: Vec<(&'a str, Named)>,
}

impl<'i, 'a> Context<'i, 'a> {
    pub fn new(importer: &'i mut Importer<'a>, node: &'a proto::Node) -> Self {
        let (dag, inputs, outputs, named) = Default::default();
        Context { opset: importer.opset, importer, node, dag, inputs, outputs, named }
    }

    pub fn operator(&self) -> &'a str {
        &self.node.operator
    }

    pub fn attribute(&self, name: &str) -> Option<&'a proto::Attribute> {
        self.node.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.integer)
    }

    pub fn float(&self, name: &str, default: f32) -> f64 {
        self.attribute(name).map_or(default, |attribute| attribute.float).into()
    }

    pub fn integers(&self, name: &str) -> Option<Vec<i64>> {
        self.attribute(name).map(|attribute| attribute.integers.clone())
    }

    pub fn text(&self, name: &str, default: &'a str) -> &'a str {
        self.attribute(name)
            .map_or(default, |attribute| std::str::from_utf8(&attribute.text).unwrap_or("?"))
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Array>> {
        let tensor = self.attribute(name).and_then(|attribute| attribute.tensor.as_ref());
        tensor.map(|tensor| tensors::read(tensor, self.importer.path)).transpose()
    }

    pub fn input_count(&self) -> usize {
        self.node.inputs.len()
    }

    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub fn wants(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    fn given(&self, at: usize) -> Option<Named> {
        self.importer
            .names
            .get(self.node.inputs.get(at).filter(|name| !name.is_empty())?.as_str())
            .copied()
    }

    fn value(&self, at: usize) -> Option<ValueId> {
        Some(self.given(at)?.value)
    }

    fn operand(&mut self, Named { value, kind }: Named) -> Operand {
        let held = &self.importer.graph[value];
        let (element, shape) = (held.kind.storage(), held.shape.clone());
        self.inputs.push(value);
        Operand {
            id: self.dag.input(&format!("in{}", self.dag.tensors.len()), element, &shape),
            kind,
            shape,
        }
    }

    pub fn optional(&mut self, at: usize) -> Option<Operand> {
        self.given(at).map(|named| self.operand(named))
    }

    pub fn input(&mut self, at: usize) -> Result<Operand> {
        self.optional(at).with_context(|| format!("its input {at} is missing"))
    }

    /// An optional input that must have the type of `first`.
    pub fn like(&mut self, at: usize, first: &Operand) -> Result<Option<Operand>> {
        let operand = self.optional(at);
        let other = operand.as_ref().map(|operand| operand.kind).filter(|kind| *kind != first.kind);
        other.map_or(Ok(operand), |other| {
            Err(anyhow!("its inputs are {} and {other}, but must have one type", first.kind))
        })
    }

    pub fn required_like(&mut self, at: usize, first: &Operand) -> Result<Operand> {
        self.like(at, first)?.with_context(|| format!("its input {at} is missing"))
    }

    /// The cells of an input, if they are known without any work.
    pub fn peek(&self, at: usize) -> Option<Cells> {
        Some(self.importer.graph[self.value(at)?].constant.as_ref()?.cells())
    }

    /// The cells of an input that decides a shape.
    pub fn constant(&mut self, at: usize) -> Result<Option<Cells>> {
        self.value(at).map(|value| Ok(self.importer.evaluate(value)?.cells())).transpose()
    }

    /// A list that is an attribute at earlier opsets, and input number `at` at later ones.
    pub fn list(&mut self, name: &str, at: usize) -> Result<Option<Vec<i64>>> {
        Ok(self.constant(at)?.map(Cells::into_integers).or(self.integers(name)))
    }

    pub fn required_list(&mut self, name: &str, at: usize) -> Result<Vec<i64>> {
        self.list(name, at)?.with_context(|| format!("its {name} is missing"))
    }

    /// A table that the rule has worked out.
    pub fn table(&mut self, data: Data) -> Operand {
        let (name, kind) = (format!("{}/table", self.node.label()), Kind::Plain(data.element));
        let value = self.importer.graph.add_constant(&name, kind, data);
        self.operand(Named { value, kind })
    }

    fn define(
        &mut self,
        shape: &[i64],
        reduction: Option<(Reduction, Vec<i64>)>,
        body: Expr,
    ) -> Result<Operand> {
        tensors::cells(shape)?;
        let reduced = reduction
            .iter()
            .flat_map(|(_, extents)| 0..extents.len())
            .map(|axis| format!("r{axis}"));
        let axes = (0..shape.len()).map(|axis| format!("d{axis}")).chain(reduced).collect();
        let id = self.dag.define(
            &format!("t{}", self.dag.tensors.len()),
            shape,
            Compute { axes, reduction, body },
        );
        Ok(Operand { id, kind: Kind::Plain(self.dag[id].element), shape: shape.into() })
    }

    pub fn map(&mut self, shape: &[i64], body: Expr) -> Result<Operand> {
        self.define(shape, None, body)
    }

    /// The axes of the terms come after those of the result.
    pub fn reduce(
        &mut self,
        shape: &[i64],
        kind: Reduction,
        extents: &[i64],
        term: Expr,
    ) -> Result<Operand> {
        let element = term.element(&self.dag).unwrap_or(Scalar::F32);
        match extents {
            [] => self.map(shape, term),
            _ if extents.contains(&0) => {
                self.map(shape, Expr::Constant(kind.identity(element)).cast(element))
            }
            _ => self.define(shape, Some((kind, extents.into())), term),
        }
    }

    fn name(&mut self, output: usize, named: Named) {
        self.named.extend(self.wants(output).then(|| (self.node.outputs[output].as_str(), named)));
    }

    /// The value of an output, whose type is `kind` in the model and `held` in memory.
    fn add(&mut self, output: usize, kind: Kind, held: Kind, shape: &[i64]) -> Result<ValueId> {
        tensors::cells(shape)?;
        let name = self.node.outputs.get(output).map_or("", String::as_str);
        let value = self.importer.graph.add(name, held, shape);
        self.name(output, Named { value, kind });
        Ok(value)
    }

    /// Whether every cell of the formula is a number of this type already.
    fn is_rounded(&self, formula: &Expr, element: Scalar) -> bool {
        match formula {
            Expr::Cast(target, _) => *target == element,
            Expr::Load(tensor, _) | Expr::Lookup { tensor, .. } => {
                self.dag[*tensor].element == element
            }
            Expr::If(_, sides) => sides.iter().all(|side| self.is_rounded(side, element)),
            _ => false,
        }
    }

    /// Gives an output its formula. One of `f16` or `bf16` is held as `f32`, unless the formula is a
    /// cast or only moves narrow cells: models count on that, as a norm does that squares 300.
    pub fn output(
        &mut self,
        output: usize,
        declared: Kind,
        shape: &[i64],
        formula: Expr,
    ) -> Result<()> {
        let kind = match declared {
            Kind::Plain(element) if !self.is_rounded(&formula, element) => {
                Kind::Plain(element.arithmetic())
            }
            _ => declared,
        };
        let value = self.add(output, declared, kind, shape)?;
        if !self.wants(output) || shape.contains(&0) {
            return Ok(());
        }
        let is_typed = formula.element(&self.dag) == Some(kind.storage())
            && !matches!(formula, Expr::Cast(element, _) if element != kind.storage());
        let whole = self.dag.ids().find(|id| {
            let tensor = &self.dag[*id];
            let is_it = matches!(&formula, Expr::Load(read, index) if read == id && tensor.is_identity(index));
            is_it && tensor.compute().is_some() && !tensor.is_output && tensor.shape == shape && tensor.element == kind.storage()
        });
        let id = match whole {
            Some(id) => id,
            None => {
                self.map(shape, if is_typed { formula } else { formula.cast(kind.storage()) })?.id
            }
        };
        self.dag.output(id);
        self.outputs.push((id, value));
        Ok(())
    }

    pub fn output_constant(&mut self, Array { kind, data }: Array) -> Result<()> {
        let value = self.add(0, kind, kind, &data.shape)?;
        self.importer.graph[value].constant = Some(data.into());
        Ok(())
    }

    /// Makes the first output the first input's cells, in another shape.
    pub fn view(&mut self, shape: &[i64]) -> Result<()> {
        let source = self.given(0).context("its input 0 is missing")?;
        let own = self.importer.graph[source.value].clone();
        ensure!(
            tensors::cells(shape)? == own.cells(),
            "{:?} cannot take the shape {shape:?}",
            own.shape
        );
        if own.shape == shape {
            self.name(0, source);
            return Ok(());
        }
        let value = self.add(0, source.kind, own.kind, shape)?;
        self.importer.graph[value].constant = own.constant;
        self.move_bytes(vec![source.value], vec![value]);
        Ok(())
    }

    /// Makes the first output the whole of which the inputs are the pieces.
    pub fn join(&mut self, kind: Kind, shape: &[i64]) -> Result<()> {
        let graph = &self.importer.graph;
        let inputs = (0..self.input_count()).filter_map(|at| self.value(at));
        let pieces = Vec::from_iter(inputs.filter(|piece| graph[*piece].cells() > 0));
        // Narrow floats stay narrow only if all are.
        let held = pieces
            .iter()
            .map(|piece| graph[*piece].kind)
            .find(|held| *held != kind)
            .unwrap_or(kind);
        let name = self.node.label();
        let widened = |value| self.importer.converted(name, Named { value, kind: held });
        let pieces = pieces.into_iter().map(widened).collect();
        let whole = self.add(0, kind, held, shape)?;
        self.move_bytes(pieces, vec![whole]);
        Ok(())
    }

    /// Makes the outputs, which have these shapes, the pieces of the first input.
    pub fn divide(&mut self, shapes: &[Vec<i64>]) -> Result<()> {
        let whole = self.given(0).context("its input 0 is missing")?;
        let held = self.importer.graph[whole.value].kind;
        let mut pieces = Vec::new();
        for (at, shape) in shapes.iter().enumerate() {
            let piece = self.add(at, whole.kind, held, shape)?;
            pieces.extend((!shape.contains(&0)).then_some(piece));
        }
        self.move_bytes(vec![whole.value], pieces);
        Ok(())
    }

    fn move_bytes(&mut self, inputs: Vec<ValueId>, outputs: Vec<ValueId>) {
        let (name, operator) = (self.node.label().into(), self.node.operator.clone());
        self.importer.push(Node { name, operator, inputs, outputs, dag: None, kernel: None });
    }

    /// Gives a formula a node of its own. Of all operands so far, only its result can be read after.
    pub fn partial_result(&mut self, shape: &[i64], formula: Expr) -> Result<Operand> {
        let Operand { id, kind, .. } = self.map(shape, formula)?;
        let value = self.importer.graph.add(&format!("{}/partial", self.node.label()), kind, shape);
        if !shape.contains(&0) {
            self.dag.output(id);
            self.outputs.push((id, value));
        }
        self.end_node()?;
        Ok(self.operand(Named { value, kind }))
    }

    /// Adds a node that fails the run if `is_bad` gives 1 for any cell of input number `at`.
    pub fn check(&mut self, at: usize, message: &str, is_bad: impl Fn(Expr) -> Expr) -> Result<()> {
        let mut own = Context::new(self.importer, self.node);
        let input = own.input(at)?;
        let worst = own.reduce(
            &[],
            Reduction::Max,
            &input.shape,
            is_bad(input.cell(input.rank())).cast(Scalar::I64),
        )?;
        let (name, graph) = (own.node.label(), &mut own.importer.graph);
        let value = graph.add(&format!("{name}/check"), worst.kind, &[]);
        graph.checks.push((format!("in the node '{name}', {message}"), value));
        own.dag.output(worst.id);
        own.importer.push(Node::computing(
            name,
            "Check",
            own.inputs.clone(),
            vec![value],
            own.dag.clone(),
        ));
        Ok(())
    }

    /// Adds the node that computes the outputs so far, and starts an empty DAG.
    fn end_node(&mut self) -> Result<()> {
        let (dag, inputs) = (std::mem::take(&mut self.dag), std::mem::take(&mut self.inputs));
        if !self.outputs.is_empty() {
            self.outputs.sort();
            let outputs = self.outputs.drain(..).map(|(_, value)| value).collect();
            let node =
                Node::computing(self.node.label(), &self.node.operator, inputs, outputs, dag);
            node.dag.iter().try_for_each(Dag::check).map_err(|fault| anyhow!(fault))?;
            self.importer.push(node);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        let named: HashSet<&str> = self.named.iter().map(|(name, _)| *name).collect();
        let missing = (0..self.output_count())
            .find(|at| self.wants(*at) && !named.contains(self.node.outputs[*at].as_str()));
        missing.map_or(Ok(()), |at| Err(anyhow!("its output {at} is not supported")))?;
        self.end_node()?;
        self.importer.names.extend(self.named);
        Ok(())
    }
}

/// A list of numbers from the model that goes into indices.
pub fn within_limit(what: &str, numbers: Vec<i64>, least: i64) -> Result<Vec<i64>> {
    ensure!(
        numbers.iter().all(|number| (least..MAX_CELLS / 2).contains(number)),
        "its {what} {numbers:?} must be from {least} to {}",
        MAX_CELLS / 2
    );
    Ok(numbers)
}
