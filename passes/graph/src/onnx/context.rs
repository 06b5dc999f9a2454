//! What an operator's rule works with: its node's inputs and attributes, and the DAG that it builds.

use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use hopt_passes::ir::{Affine, Reduction, Scalar};
use hopt_passes::machine::Isa;
use hopt_passes::te::{Cells, Compute, Dag, Data, Expr, MAX_CELLS, TensorId, axes};

use super::importer::{Importer, Named};
use super::{proto, tensors};
use crate::sizes::has_no_cells;
use crate::{Array, Dim, Kind, ValueId, dims, fixed, formulas};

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
    pub(super) results: Vec<Option<Named>>,
    pub(super) dag: Dag,
    /// Those of the DAG.
    pub(super) inputs: Vec<ValueId>,
    pub(super) outputs: Vec<(TensorId, ValueId)>,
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

    /// That of the CPU that the model is for. `None` for a GPU.
    pub fn cpu(&self) -> Option<Isa> {
        self.importer.cpu
    }

    /// A value's bytes, if they are known without any work.
    pub fn data(&self, named: Named) -> Option<Arc<Data>> {
        self.importer.graph[named.value].constant.clone()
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
        MAX_CELLS / 2 - 1
    );
    Ok(numbers)
}
