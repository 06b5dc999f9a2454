//! What an operator's rule works with: its node's inputs and attributes, and the DAG that it builds.

use anyhow::{Context as _, Result, anyhow, ensure};
use hopt_passes::ir::{Affine, Reduction, Scalar};
use hopt_passes::te::{Cells, Compute, Dag, Data, Expr, MAX_CELLS, TensorId, axes};

use super::compose::INDEX;
use super::importer::{Importer, Named};
use super::{proto, tensors};
use crate::known::{Ratio, listing};
use crate::sizes::has_no_cells;
use crate::{Array, Dim, Kind, Node, ValueId, Work, dims, fixed, formulas};

/// A tensor of the DAG.
#[derive(Clone, Debug)]
pub struct Operand {
    pub id: TensorId,
    /// Its type in the model.
    pub kind: Kind,
    pub shape: Vec<Dim>,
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
    pub(super) importer: &'i mut Importer<'a>,
    pub(super) node: &'i proto::Node,
    pub opset: i64,
    /// The node's inputs and its outputs. `None` for one that is left out.
    given: Vec<Option<Named>>,
    results: Vec<Option<Named>>,
    dag: Dag,
    /// Those of the DAG.
    inputs: Vec<ValueId>,
    outputs: Vec<(TensorId, ValueId)>,
}

impl<'i, 'a> Context<'i, 'a> {
    pub fn new(
        importer: &'i mut Importer<'a>,
        node: &'i proto::Node,
        opset: i64,
        given: Vec<Option<Named>>,
    ) -> Self {
        let (results, (dag, inputs, outputs)) =
            (vec![None; node.outputs.len()], Default::default());
        Context { importer, node, opset, given, results, dag, inputs, outputs }
    }

    /// Returns what each output stands for.
    pub fn run(
        mut self,
        rule: impl FnOnce(&mut Context<'_, '_>) -> Result<()>,
    ) -> Result<Vec<Option<Named>>> {
        rule(&mut self)?;
        self.end_node()?;
        Ok(self.results)
    }

    pub fn operator(&self) -> &'i str {
        &self.node.operator
    }

    pub fn attribute(&self, name: &str) -> Option<&'i proto::Attribute> {
        self.node.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.integer(name, 0) != 0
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

    pub fn text(&self, name: &str, default: &'i str) -> &'i str {
        self.attribute(name)
            .map_or(default, |attribute| std::str::from_utf8(&attribute.text).unwrap_or("?"))
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Array>> {
        let tensor = self.attribute(name).and_then(|attribute| attribute.tensor.as_ref());
        tensor.map(|tensor| tensors::read(tensor, self.importer.path)).transpose()
    }

    pub fn input_count(&self) -> usize {
        self.given.len()
    }

    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub fn wants(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    /// An input that may be left out, as other nodes take it.
    pub fn given(&self, at: usize) -> Option<Named> {
        *self.given.get(at)?
    }

    pub fn named(&self, at: usize) -> Result<Named> {
        self.given(at).with_context(|| format!("its input {at} is missing"))
    }

    /// An optional input that must have the type of `first`.
    pub fn given_like(&self, at: usize, first: Kind) -> Result<Option<Named>> {
        let other = self.given(at).map(|named| named.kind).filter(|kind| *kind != first);
        other.map_or(Ok(self.given(at)), |other| {
            Err(anyhow!("its inputs are {first} and {other}, but must have one type"))
        })
    }

    pub fn named_like(&self, at: usize, first: Kind) -> Result<Named> {
        self.given_like(at, first).and_then(|_| self.named(at))
    }

    pub fn shape(&self, named: Named) -> Vec<Dim> {
        self.importer.graph[named.value].shape.iter().map(Dim::resolved).collect()
    }

    /// How the message of a requirement ends.
    pub fn purpose(&self) -> String {
        format!("for the {} '{}'", self.node.operator, self.node.label())
    }

    /// Whether two sizes can be equal. If that is not certain, each call will check it.
    pub fn same(&self, a: impl Into<Dim>, b: impl Into<Dim>) -> bool {
        let (a, b) = (a.into(), b.into());
        a == b || self.importer.graph.sizes.require_equal(&a, &b, &self.purpose())
    }

    pub fn same_shape(&self, a: &[Dim], b: &[Dim]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.same(a, b))
    }

    /// The same for `low <= high`.
    pub fn at_most(&self, low: impl Into<Dim>, high: impl Into<Dim>) -> bool {
        self.importer.graph.sizes.require_at_most(&low.into(), &high.into(), &self.purpose())
    }

    pub fn operand(&mut self, Named { value, kind }: Named) -> Operand {
        self.inputs.push(value);
        let (id, shape) = (
            self.importer.graph.operand(&mut self.dag, value),
            self.importer.graph[value].shape.clone(),
        );
        Operand { id, kind, shape }
    }

    pub fn optional(&mut self, at: usize) -> Option<Operand> {
        self.given(at).map(|named| self.operand(named))
    }

    pub fn input(&mut self, at: usize) -> Result<Operand> {
        self.optional(at).with_context(|| format!("its input {at} is missing"))
    }

    /// An optional input that must have the type of `first`.
    pub fn like(&mut self, at: usize, first: &Operand) -> Result<Option<Operand>> {
        Ok(self.given_like(at, first.kind)?.map(|named| self.operand(named)))
    }

    pub fn required_like(&mut self, at: usize, first: &Operand) -> Result<Operand> {
        self.like(at, first)?.with_context(|| format!("its input {at} is missing"))
    }

    /// The cells of a value, if they are known without any work.
    pub fn peek(&self, named: Named) -> Option<Cells> {
        Some(self.importer.graph[named.value].constant.as_ref()?.cells())
    }

    /// The cells of a value that decides a shape. They may depend on the sizes of a call.
    pub fn sizes_in(&mut self, named: Named) -> Result<Vec<Dim>> {
        self.importer.evaluate(named.value, &self.purpose())?;
        match (self.peek(named), self.importer.graph[named.value].known.as_deref()) {
            (Some(cells), _) => Ok(dims(&cells.into_integers())),
            (_, known) => {
                Ok(known.unwrap_or_default().iter().map(|it| it.top.floor_div(it.bottom)).collect())
            }
        }
    }

    /// Whether [`Context::sizes_in`] has rounded none of the cells.
    pub fn is_whole(&self, named: Named) -> bool {
        self.importer
            .graph
            .ratios(named.value)
            .is_some_and(|all| all.iter().all(|it| it.bottom == 1))
    }

    /// Requires that none of these sizes is negative.
    pub fn as_shape(&self, shape: Vec<Dim>) -> Result<Vec<Dim>> {
        tensors::cells(&shape)?;
        ensure!(
            shape.iter().all(|size| self.at_most(0, size)),
            "the shape {shape:?} has a negative size"
        );
        Ok(shape)
    }

    /// As [`Context::sizes_in`], for a list that is an attribute at earlier opsets, and input number `at` at later ones.
    pub fn sizes(&mut self, name: &str, at: usize) -> Result<Option<Vec<Dim>>> {
        let given = self.given(at).map(|named| self.sizes_in(named)).transpose()?;
        Ok(given.or(self.integers(name).as_deref().map(dims)))
    }

    pub fn required_sizes(&mut self, name: &str, at: usize) -> Result<Vec<Dim>> {
        self.sizes(name, at)?.with_context(|| format!("its {name} is missing"))
    }

    /// The cells of an input that has to be the same in every call.
    pub fn constant(&mut self, at: usize) -> Result<Option<Cells>> {
        let Some(named) = self.given(at) else { return Ok(None) };
        let sizes = self.sizes_in(named)?;
        self.peek(named).map(Some).with_context(|| not_fixed(&format!("input {at}"), &sizes))
    }

    /// As [`Context::sizes`], for a list that has to be that.
    pub fn list(&mut self, name: &str, at: usize) -> Result<Option<Vec<i64>>> {
        let numbers = |sizes: Vec<Dim>| fixed(&sizes).with_context(|| not_fixed(name, &sizes));
        self.sizes(name, at)?.map(numbers).transpose()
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
        shape: &[Dim],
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
            &formulas::extents(shape),
            Compute { axes, reduction, body },
        );
        Ok(Operand { id, kind: Kind::Plain(self.dag[id].element), shape: shape.into() })
    }

    pub fn map(&mut self, shape: &[Dim], body: Expr) -> Result<Operand> {
        self.define(shape, None, body)
    }

    /// The axes of the terms come after those of the result.
    pub fn reduce(
        &mut self,
        shape: &[Dim],
        kind: Reduction,
        extents: &[Dim],
        term: Expr,
    ) -> Result<Operand> {
        let element = term.element(&self.dag).unwrap_or(Scalar::F32);
        match extents {
            [] => self.map(shape, term),
            _ if has_no_cells(extents) => {
                self.map(shape, Expr::Constant(kind.identity(element)).cast(element))
            }
            _ => self.define(shape, Some((kind, formulas::extents(extents))), term),
        }
    }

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
    fn end_node(&mut self) -> Result<()> {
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

fn not_fixed(what: &str, sizes: &[Dim]) -> String {
    format!("its {what} must be the same in every call, but is {sizes:?}; fix that with --dim")
}

/// A size that a rule cannot leave to each call.
pub fn number_of(what: &str, size: &Dim) -> Result<i64> {
    size.resolved().fixed().with_context(|| not_fixed(what, std::slice::from_ref(size)))
}

/// A list of numbers from the model that goes into indices.
pub fn within_limit<T: Clone + Into<Dim>>(
    what: &str,
    numbers: Vec<T>,
    least: i64,
) -> Result<Vec<T>> {
    let sizes = Vec::from_iter(numbers.iter().cloned().map(Into::<Dim>::into));
    let fits = |size: &Dim| {
        size.magnitude() <= MAX_CELLS / 2 && size.range()[1] >= least && *size != MAX_CELLS / 2
    };
    ensure!(
        sizes.iter().all(fits),
        "its {what} {sizes:?} must be from {least} to {}",
        MAX_CELLS / 2
    );
    Ok(numbers)
}
