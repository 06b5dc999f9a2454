//! The value that a statement writes, as a tree. Its operations mean what they do in the loop IR.

use crate::ir::{Access, Affine, Binary, Block, Comparison, Kernel, Number, Op, Scalar};
use crate::ir::{Unary, Value, Var};

#[derive(Clone, Debug, PartialEq)]
pub enum Formula {
    /// A value from outside the nest.
    Given(Value),
    Constant(Scalar, Number),
    Index(Affine),
    Load(Scalar, Access),
    Apply(Scalar, Operation, Vec<Formula>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Unary(Unary),
    Binary(Binary),
    Choose(Comparison),
    Widen,
    Convert,
}

impl Formula {
    pub fn element(&self) -> Scalar {
        match self {
            Formula::Given(value) => value.ty.element,
            Formula::Index(_) => Scalar::I64,
            Formula::Constant(element, _)
            | Formula::Load(element, _)
            | Formula::Apply(element, ..) => *element,
        }
    }

    pub fn combine(self, kind: Binary, other: Formula) -> Formula {
        Formula::Apply(self.element(), Operation::Binary(kind), vec![self, other])
    }

    pub fn negated(self) -> Formula {
        Formula::Constant(self.element(), (-1.0).into()).combine(Binary::Mul, self)
    }

    pub fn as_binary(&self) -> Option<(Binary, &Formula, &Formula)> {
        match self {
            Formula::Apply(_, Operation::Binary(kind), pair) => Some((*kind, &pair[0], &pair[1])),
            _ => None,
        }
    }

    pub fn as_constant(&self) -> Option<f64> {
        if let Formula::Constant(_, number) = self { Some(number.get()) } else { None }
    }

    pub fn is_load_of(&self, cell: &Access) -> bool {
        matches!(self, Formula::Load(_, access) if access == cell)
    }

    /// This and all within it.
    pub fn parts(&self) -> Vec<&Formula> {
        match self {
            Formula::Apply(.., operands) => {
                [self].into_iter().chain(operands.iter().flat_map(Formula::parts)).collect()
            }
            _ => vec![self],
        }
    }

    pub fn loads(&self) -> Vec<&Access> {
        fn access(part: &Formula) -> Option<&Access> {
            if let Formula::Load(_, access) = part { Some(access) } else { None }
        }
        self.parts().into_iter().filter_map(access).collect()
    }

    /// The operands of a product, however it is bracketed.
    pub fn factors(&self) -> Vec<&Formula> {
        match self.as_binary() {
            Some((Binary::Mul, left, right)) => [left.factors(), right.factors()].concat(),
            _ => vec![self],
        }
    }

    pub fn product(factors: Vec<&Formula>) -> Option<Formula> {
        factors.into_iter().cloned().reduce(|product, next| product.combine(Binary::Mul, next))
    }

    pub fn mentions(&self, vars: &[Var]) -> bool {
        let is_among = |index: &Affine| index.mentions(&|var| vars.contains(&var));
        self.parts().into_iter().any(|part| match part {
            Formula::Index(index) => is_among(index),
            Formula::Load(_, access) => access.index.iter().any(is_among),
            _ => false,
        })
    }

    /// Whether it takes much longer than a load of its result would.
    pub fn is_slow(&self) -> bool {
        self.parts().into_iter().any(|part| match part {
            Formula::Apply(_, Operation::Unary(function), _) => *function != Unary::Abs,
            _ => matches!(part.as_binary(), Some((Binary::Div | Binary::Pow, ..))),
        })
    }

    /// Calls `action` on each part, after its operands.
    pub fn rewrite(&mut self, action: &mut impl FnMut(&mut Formula)) {
        if let Formula::Apply(.., operands) = self {
            operands.iter_mut().for_each(|operand| operand.rewrite(action));
        }
        action(self);
    }

    /// Appends the statements that compute it.
    pub fn write(&self, kernel: &Kernel, out: &mut Block) -> Value {
        let op = match self {
            Formula::Given(value) => return *value,
            Formula::Constant(_, number) => Op::Constant(*number),
            Formula::Index(index) => Op::Index(index.clone()),
            Formula::Load(_, access) => Op::Load(access.clone()),
            Formula::Apply(_, operation, operands) => {
                let all = Vec::from_iter(operands.iter().map(|it| it.write(kernel, out)));
                match *operation {
                    Operation::Unary(function) => Op::Unary(function, all[0]),
                    Operation::Binary(kind) => Op::Binary(kind, all[0], all[1]),
                    Operation::Choose(test) => Op::Choose(test, [0, 1, 2, 3].map(|at| all[at])),
                    Operation::Widen => Op::Widen(all[0]),
                    Operation::Convert => Op::Convert(all[0]),
                }
            }
        };
        kernel.define(out, self.element(), op)
    }
}
