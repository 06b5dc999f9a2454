//! How an operator's rule gives its results, and adds their nodes to the graph.

use anyhow::{Result, ensure};
use hopt_passes::ir::{Reduction, Scalar};
use hopt_passes::te::Expr;

use super::compose::INDEX;
use super::context::{Context, Operand};
use super::importer::Named;
use super::tensors;
use crate::graph::known::{Ratio, listing};
use crate::sizes::has_no_cells;
use crate::{Array, Dim, Kind, Node, ValueId, Work, dims, fixed, formulas};

impl Context<'_, '_> {
    /// Says what an output stands for, if the node has it.
    pub fn give(&mut self, output: usize, named: Named) {
        self.results.get_mut(output).into_iter().for_each(|result| *result = Some(named));
    }

    /// The value of an output, whose type is `kind` in the model and `held` in memory.
    fn add(&mut self, output: usize, kind: Kind, held: Kind, shape: &[Dim]) -> Result<ValueId> {
        tensors::cells(shape)?;
        let name = self.node.outputs.get(output).map_or("", String::as_str);
        let value = self.importer.graph.add(name, held, shape);
        self.give(output, Named { value, kind });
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
        shape: &[Dim],
        formula: Expr,
    ) -> Result<()> {
        let kind = match declared {
            Kind::Plain(element) if !self.is_rounded(&formula, element) => {
                Kind::Plain(element.arithmetic())
            }
            _ => declared,
        };
        let value = self.add(output, declared, kind, shape)?;
        if !self.wants(output) || has_no_cells(shape) {
            return Ok(());
        }
        let is_typed = formula.element(&self.dag) == Some(kind.storage())
            && !matches!(formula, Expr::Cast(element, _) if element != kind.storage());
        let whole = self.dag.ids().find(|id| {
            let tensor = &self.dag[*id];
            let is_it = matches!(&formula, Expr::Load(read, index) if read == id && tensor.is_identity(index));
            is_it && tensor.compute().is_some() && !tensor.is_output && tensor.shape == formulas::extents(shape) && tensor.element == kind.storage()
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
        let value = self.add(0, kind, kind, &dims(&data.shape))?;
        self.importer.graph[value].constant = Some(data.into());
        Ok(())
    }

    /// Makes the first output these sizes, in a shape of one axis or none.
    pub fn output_sizes(&mut self, shape: &[i64], sizes: Vec<Dim>) -> Result<()> {
        let (value, cells) = (
            self.add(0, INDEX, INDEX, &dims(shape))?,
            Vec::from_iter(sizes.into_iter().map(Ratio::from)),
        );
        let graph = &mut self.importer.graph;
        graph.set_ratios(value, cells.clone());
        if graph[value].constant.is_none() {
            let node =
                Node::mapping(graph, &self.node.operator, &[], value, |_| listing(&cells, shape));
            self.importer.push(node);
        }
        Ok(())
    }

    /// Makes the first output the first input's cells, in another shape.
    pub fn view(&mut self, shape: &[Dim]) -> Result<()> {
        let source = self.named(0)?;
        let own = self.importer.graph[source.value].clone();
        ensure!(
            self.same(tensors::cells(shape)?, own.cells()),
            "{:?} cannot take the shape {shape:?}",
            own.shape
        );
        if own.shape == shape {
            self.give(0, source);
            return Ok(());
        }
        let value = self.add(0, source.kind, own.kind, shape)?;
        if fixed(shape).is_some() && own.constant.is_some() {
            self.importer.graph[value].constant = own.constant;
        }
        self.push(vec![source.value], vec![value], Work::Move);
        Ok(())
    }

    /// Makes the first output the whole of which the inputs are the pieces.
    pub fn join(&mut self, kind: Kind, shape: &[Dim]) -> Result<()> {
        let graph = &self.importer.graph;
        let inputs = (0..self.input_count()).filter_map(|at| Some(self.given(at)?.value));
        let pieces = Vec::from_iter(inputs.filter(|piece| !has_no_cells(&graph[*piece].shape)));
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
        self.push(pieces, vec![whole], Work::Move);
        Ok(())
    }

    /// Makes the outputs, which have these shapes, the pieces of the first input.
    pub fn divide(&mut self, shapes: &[Vec<Dim>]) -> Result<()> {
        let whole = self.named(0)?;
        let held = self.importer.graph[whole.value].kind;
        let mut pieces = Vec::new();
        for (at, shape) in shapes.iter().enumerate() {
            let piece = self.add(at, whole.kind, held, shape)?;
            pieces.extend((!has_no_cells(shape)).then_some(piece));
        }
        self.push(vec![whole.value], pieces, Work::Move);
        Ok(())
    }

    /// Gives a formula a node of its own. Of all operands so far, only its result can be read after.
    pub fn partial_result(&mut self, shape: &[Dim], formula: Expr) -> Result<Operand> {
        let Operand { id, kind, .. } = self.map(shape, formula)?;
        let value = self.importer.graph.add(&format!("{}/partial", self.node.label()), kind, shape);
        if !has_no_cells(shape) {
            self.dag.output(id);
            self.outputs.push((id, value));
        }
        self.end_node()?;
        Ok(self.operand(Named { value, kind }))
    }

    /// Adds a node that fails the run if `is_bad` gives 1 for any cell of `input`.
    pub fn check(
        &mut self,
        input: Named,
        message: &str,
        is_bad: impl Fn(Expr) -> Expr,
    ) -> Result<()> {
        let shape = self.shape(input);
        if has_no_cells(&shape) {
            return Ok(());
        }
        let mut own = Context::new(self.importer, self.node, self.opset, Vec::new());
        let term = is_bad(own.operand(input).cell(shape.len())).cast(Scalar::I64);
        // The greatest of no terms would not be 0.
        let kind = if fixed(&shape).is_some() { Reduction::Max } else { Reduction::Add };
        let worst = own.reduce(&[], kind, &shape, term)?;
        let (name, graph) = (own.node.label(), &mut own.importer.graph);
        let value = graph.add(&format!("{name}/check"), worst.kind, &[]);
        graph.checks.push((format!("in the node '{name}', {message}"), value));
        own.dag.output(worst.id);
        own.importer.push(Node::new(
            name,
            "Check",
            own.inputs,
            vec![value],
            Work::Formulas(own.dag),
        ));
        Ok(())
    }

    /// Adds the node that computes the outputs so far, and starts an empty DAG.
    pub(super) fn end_node(&mut self) -> Result<()> {
        let (dag, inputs) = (std::mem::take(&mut self.dag), std::mem::take(&mut self.inputs));
        if self.outputs.is_empty() {
            return Ok(());
        }
        self.outputs.sort();
        let outputs = self.outputs.drain(..).map(|(_, value)| value).collect();
        let node =
            Node::new(self.node.label(), &self.node.operator, inputs, outputs, Work::Formulas(dag));
        if let Some(dag) = node.dag().filter(|dag| !self.importer.checked.contains(*dag)) {
            formulas::instance(dag, &self.importer.graph.sizes)?;
            self.importer.checked.insert(dag.clone());
        }
        self.importer.push(node);
        Ok(())
    }
}
