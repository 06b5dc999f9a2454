//! Gives the names and operators of a formula their meaning, as an index or as a value.

use super::{Named, Scope};
use crate::ir::{Affine, Binary, Scalar, Unary, Var};
use crate::te::check::{MAX_PARTS, MAX_TERMS};
use crate::te::syntax::{Kind, Node, Token};
use crate::te::{Expr, MAX_CELLS, TextError, interval};
use crate::te::{TensorId, UNSIGNED};

const OPERATORS: [(&str, Binary); 7] = [
    ("+", Binary::Add),
    ("-", Binary::Sub),
    ("*", Binary::Mul),
    ("/", Binary::Div),
    ("%", Binary::Mod),
    ("<<", Binary::ShiftLeft),
    (">>", Binary::ShiftRight),
];

const FUNCTIONS: [(&str, Binary); 7] = [
    ("max", Binary::Max),
    ("min", Binary::Min),
    ("pow", Binary::Pow),
    ("round", Binary::Round),
    ("bitand", Binary::And),
    ("fmod", Binary::Rem),
    ("dot4", Binary::Dot4),
];

fn among(table: &[(&str, Binary)], wanted: &str) -> Option<Binary> {
    table.iter().find(|(name, _)| *name == wanted).map(|(_, kind)| *kind)
}

impl<'a> Scope<'a> {
    pub(super) fn index(&self, node: &Node<'_>) -> Result<Affine, TextError> {
        let Node { token, kind, operands, .. } = node;
        let too_large = || {
            token.error(format!(
                "the index is past the limit of {MAX_CELLS} for a number, or of {MAX_TERMS} terms"
            ))
        };
        let index = match (kind, token.text, operands.as_slice()) {
            (Kind::Number, text, _) if text.bytes().all(|digit| digit.is_ascii_digit()) => {
                text.parse::<i64>().map_err(|_| too_large())?.into()
            }
            (Kind::Name, name, _) => {
                match (self.axes.iter().position(|(axis, _)| *axis == name), self.names.get(name)) {
                    (Some(axis), _) => Var(axis as u32).into(),
                    (_, Some(Named::Index(index))) => index.clone(),
                    (_, Some(Named::Value(_))) => {
                        return Err(token.error(format!(
                            "'{name}' is not a whole number up to {MAX_CELLS}, so it cannot be in an index"
                        )));
                    }
                    _ => return Err(token.error(format!("'{name}' is neither an axis nor a size"))),
                }
            }
            (Kind::Operator, "-", [only]) => -self.index(only)?,
            (Kind::Operator, sign, [left, right]) if among(&OPERATORS, sign).is_some() => {
                let (left, right) = (self.index(left)?, self.index(right)?);
                match (sign, left.as_constant(), right.as_constant()) {
                    ("+", ..) => left + right,
                    ("-", ..) => left - right,
                    ("*", _, Some(factor)) => left * factor,
                    ("*", Some(factor), _) => right * factor,
                    ("/", _, Some(divisor @ 1..)) => left.floor_div(divisor),
                    ("%", _, Some(divisor @ 1..)) => left.modulo(divisor),
                    ("<<", _, Some(count @ 0..32)) => left * (1 << count),
                    (">>", _, Some(count @ 0..32)) => left.floor_div(1 << count),
                    (_, Some(_), Some(_)) => return Err(token.error("a whole number may be divided by a positive one, and shifted by one from 0 to 31")),
                    _ => return Err(token.error("an index must be affine: it may be multiplied by a constant, divided by a positive one, and shifted by one under 32")),
                }
            }
            _ => {
                return Err(token.error(
                    "an index is made of axes, sizes and whole numbers; at(...) looks up a value",
                ));
            }
        };
        let numbers = index.terms().map(|(_, factor)| factor).chain([index.constant_term()]);
        let is_small =
            numbers.map(i64::abs).max() <= Some(MAX_CELLS) && interval::terms(&index) <= MAX_TERMS;
        is_small.then_some(index).ok_or_else(too_large)
    }

    pub(super) fn value(&mut self, node: &Node<'a>) -> Result<Expr, TextError> {
        let Node { token, kind, operands, .. } = node;
        match (kind, token.text, operands.as_slice()) {
            (Kind::Number, text, _)
                if text.parse().is_ok_and(|whole: u128| whole as f64 as u128 != whole) =>
            {
                Err(token.error(format!("a number is held as an f64, which would round {text}")))
            }
            (Kind::Number, text, _) => text
                .parse::<f64>()
                .map(Expr::from)
                .map_err(|_| token.error(format!("'{text:.40}' is not a number"))),
            (Kind::Name, ..) => self.named_value(node),
            (Kind::Subscript, ..) => self.read(*token, operands),
            (Kind::Reduction, ..) => self.inner_reduction(node),
            (Kind::Call, ..) => self.call(*token, operands),
            (_, "-", [only]) => Ok(-self.value(only)?),
            (_, "if", parts) => self.choice(*token, parts),
            (_, "/", _) if self.sizes_alone(node).is_some_and(|sizes| sizes > 0) => Err(token.error(
                "a size is an i64, so this division would drop its fraction; write '1 / f32(N)' to keep that, or 'index(N / 2)' to round down",
            )),
            (_, sign, pair) => match among(&OPERATORS, sign) {
                Some(kind) => Ok(self.value(&pair[0])?.combine(kind, self.value(&pair[1])?)),
                None => Err(token.error(format!("'{sign}' does not give a value"))),
            },
        }
    }

    /// How many sizes it names, if it has only those, numbers and operators.
    fn sizes_alone(&self, node: &Node<'_>) -> Option<usize> {
        match (node.kind, self.names.get(node.token.text)) {
            (Kind::Number, _) | (Kind::Name, Some(Named::Value(Expr::Constant(_)))) => Some(0),
            (Kind::Name, Some(Named::Index(index))) => Some(index.as_constant().is_none().into()),
            (Kind::Operator, _) => node.operands.iter().map(|each| self.sizes_alone(each)).sum(),
            _ => None,
        }
    }

    fn named_value(&mut self, node: &Node<'a>) -> Result<Expr, TextError> {
        let name = node.token;
        if let Some(Named::Value(value)) = self.names.get(name.text) {
            let value = value.clone();
            return self.count_copies(name, value.parts().len() - 1).map(|()| value);
        }
        match (self.index(node), self.dag().named(name.text)) {
            (Ok(index), _) => {
                Ok(index.as_constant().map_or(Expr::Index(index), |size| (size as f64).into()))
            }
            (_, Some(id)) if self.dag()[id].shape.is_empty() => {
                Ok(self.as_declared(id, Expr::Load(id, Vec::new())))
            }
            (_, Some(_)) => {
                Err(name.error(format!("'{}' is a tensor, and needs its indices", name.text)))
            }
            (Err(error), None) => Err(error),
        }
    }

    fn call(&mut self, name: Token<'a>, operands: &[Node<'a>]) -> Result<Expr, TextError> {
        let unary = Unary::ALL.into_iter().find(|each| each.name() == name.text);
        match (name.text, operands) {
            ("index", [only]) => self.index(only).map(Expr::Index),
            ("sigmoid", [only]) => self.value(only).map(Expr::sigmoid),
            ("rsqrt", [only]) => Ok(Expr::from(1.0) / self.value(only)?.apply(Unary::Sqrt)),
            (UNSIGNED, [only]) => self.whole_byte(only).map(Expr::unsigned),
            ("round", [only]) => self.value(only).map(Expr::round),
            (text, _) => {
                match (unary, Scalar::from_name(text), among(&FUNCTIONS, text), operands) {
                    (Some(function), .., [only]) => Ok(self.value(only)?.apply(function)),
                    (_, Some(element), _, [only]) => Ok(self.value(only)?.cast(element)),
                    (.., Some(kind), [a, b]) => Ok(self.value(a)?.combine(kind, self.value(b)?)),
                    _ if super::reduction_named(text).is_some() && operands.len() == 1 => Err(name
                        .error(format!(
                            "a reduction names its axes, as in '{text}[k: 8] X[i, k]'"
                        ))),
                    _ => Err(name.error(format!(
                        "there is no function '{text}' of {} arguments",
                        operands.len()
                    ))),
                }
            }
        }
    }

    fn read(&mut self, name: Token<'a>, operands: &[Node<'a>]) -> Result<Expr, TextError> {
        let tensor = (self.dag().named(name.text))
            .ok_or_else(|| name.error(format!("no tensor '{}' is defined above", name.text)))?;
        let is_lookup = |node: &Node<'_>| {
            node.kind == Kind::Call && node.token.text == "at" && node.operands.len() == 1
        };
        let looked_up = operands.iter().position(is_lookup);
        let index = |(axis, node)| {
            if Some(axis) == looked_up { Ok(Affine::default()) } else { self.index(node) }
        };
        let index = operands.iter().enumerate().map(index).collect::<Result<_, _>>()?;
        let cell = match looked_up {
            Some(axis) => Expr::Lookup {
                tensor,
                index,
                axis,
                position: Box::new(self.value(&operands[axis].operands[0])?),
            },
            None => Expr::Load(tensor, index),
        };
        Ok(self.as_declared(tensor, cell))
    }

    fn as_declared(&self, tensor: TensorId, cell: Expr) -> Expr {
        if self.function.is_unsigned(tensor) { cell.unsigned() } else { cell }
    }

    /// An integer whose lowest byte is what a cast to `u8` gives. A float saturates.
    pub(super) fn whole_byte(&mut self, node: &Node<'a>) -> Result<Expr, TextError> {
        let value = self.value(node)?;
        Ok(match value.element(self.dag()) {
            Some(element) if !element.is_float() => value,
            _ => value.max(0.0).min(255.0).cast(Scalar::I32),
        })
    }

    pub(super) fn copy(&mut self, cause: Token<'_>, formula: &Expr) -> Result<Expr, TextError> {
        self.count_copies(cause, formula.parts().len()).map(|()| formula.clone())
    }

    /// Copies of copies would grow exponentially, so they stop as soon as the formula is too large.
    pub(super) fn count_copies(&mut self, cause: Token<'_>, parts: usize) -> Result<(), TextError> {
        self.copied += parts;
        (self.copied <= MAX_PARTS).then_some(()).ok_or_else(|| {
            cause.error(format!(
                "written out, the formula has more than the limit of {MAX_PARTS} parts; give some of it a tensor of its own"
            ))
        })
    }
}
