//! Lets a rule make its operator of several nodes: other operators, views and formulas.

use anyhow::{Context as _, Result};
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Cells, Data, Expr};

use super::context::{Context, Operand};
use super::importer::Named;
use super::proto;
use super::signature::Type;
use crate::{Dim, Kind};

pub const INDEX: Kind = Kind::Plain(Scalar::I64);

/// The operators that a rule calls have their meaning of this opset.
const OPSET: i64 = 23;

pub fn integer(name: &str, integer: i64) -> proto::Attribute {
    proto::Attribute { name: name.into(), integer, ty: Type::Int as i32, ..Default::default() }
}

pub fn integers(name: &str, all: impl IntoIterator<Item = i64>) -> proto::Attribute {
    let integers = all.into_iter().collect();
    proto::Attribute { name: name.into(), integers, ty: Type::Ints as i32, ..Default::default() }
}

impl Context<'_, '_> {
    /// The one output of a node that has this one's name, and that `rule` reads.
    pub(super) fn part(
        &mut self,
        operator: (&str, Vec<proto::Attribute>),
        inputs: &[Named],
        rule: impl FnOnce(&mut Context<'_, '_>) -> Result<()>,
    ) -> Result<Named> {
        self.parts(operator, inputs, rule).map(|[only]| only)
    }

    /// The same for a node with several outputs.
    pub(super) fn parts<const N: usize>(
        &mut self,
        (operator, attributes): (&str, Vec<proto::Attribute>),
        inputs: &[Named],
        rule: impl FnOnce(&mut Context<'_, '_>) -> Result<()>,
    ) -> Result<[Named; N]> {
        let (name, first) = (String::from(self.node.label()), self.importer.graph.values.len());
        let outputs = (first..first + N).map(|number| format!("{name}/{number}")).collect();
        let node = proto::Node {
            name,
            operator: operator.into(),
            attributes,
            outputs,
            ..Default::default()
        };
        let given = inputs.iter().copied().map(Some).collect();
        let results = Context::new(self.importer, &node, OPSET, given).run(rule)?;
        Vec::from_iter(results.into_iter().flatten()).try_into().ok().context("it has no result")
    }

    /// A node whose cells `formula` gives. It may define other tensors on the way.
    pub fn compute(
        &mut self,
        inputs: &[Named],
        (kind, shape): (Kind, &[Dim]),
        formula: impl FnOnce(&mut Context<'_, '_>, &[Operand]) -> Result<Expr>,
    ) -> Result<Named> {
        self.part((self.operator(), Vec::new()), inputs, |node| {
            let operands: Vec<Operand> =
                (0..inputs.len()).map(|at| node.input(at)).collect::<Result<_>>()?;
            let cell = formula(node, &operands)?;
            node.output(0, kind, shape, cell)
        })
    }

    pub fn reshaped(&mut self, input: Named, shape: &[Dim]) -> Result<Named> {
        self.part(("Reshape", Vec::new()), &[input], |node| node.view(shape))
    }

    /// Axis `n` of the result is axis `order[n]` of the input.
    pub fn transposed(&mut self, input: Named, order: &[usize]) -> Result<Named> {
        self.call("Transpose", &[input], vec![integers("perm", order.iter().map(|it| *it as i64))])
    }

    /// With one axis put in another place.
    pub fn with_axis_moved(&mut self, input: Named, from: usize, to: usize) -> Result<Named> {
        let mut order = Vec::from_iter((0..self.shape(input).len()).filter(|axis| *axis != from));
        order.insert(to, from);
        self.transposed(input, &order)
    }

    pub fn concatenated(&mut self, parts: &[Named], axis: usize) -> Result<Named> {
        match parts {
            [only] => Ok(*only),
            _ => self.call("Concat", parts, vec![integer("axis", axis as i64)]),
        }
    }

    /// The slice at one place of the first axis, without that axis.
    pub fn item(&mut self, input: Named, place: i64) -> Result<Named> {
        let place = self.number(INDEX, place as f64);
        self.call("Gather", &[input, place], Vec::new())
    }

    /// A constant without axes.
    pub fn number(&mut self, kind: Kind, number: f64) -> Named {
        let data = Data::new(kind.storage(), &[], Cells::Floats(vec![number]));
        Named { value: self.importer.graph.add_constant(self.node.label(), kind, data), kind }
    }
}
