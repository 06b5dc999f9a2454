//! Turns the condition of an `if` into guards on indices and selections by values.

use super::Scope;
use crate::ir::{Affine, Comparison};
use crate::te::syntax::{Kind, Node, ORDERS, Token};
use crate::te::{Expr, TextError};

/// Each of them nests the formula once more.
const MAX_TESTS: usize = 64;

enum Test {
    /// All of these are at least zero.
    Indices(Vec<Affine>),
    Values(Comparison, Expr, Expr),
    Not(Box<Test>),
    /// The later ones are tried only where the earlier hold, so they may rely on those.
    All(Vec<Test>),
    Any(Vec<Test>),
}

impl Test {
    fn count(&self) -> usize {
        match self {
            Test::Indices(_) | Test::Values(..) => 1,
            Test::Not(inner) => inner.count(),
            Test::All(all) | Test::Any(all) => all.iter().map(Test::count).sum(),
        }
    }

    fn and(self, other: Test) -> Test {
        let list = |test| if let Test::All(all) = test { all } else { vec![test] };
        let mut all = list(self);
        for test in list(other) {
            match (all.last_mut(), test) {
                (Some(Test::Indices(earlier)), Test::Indices(later)) => earlier.extend(later),
                (_, test) => all.push(test),
            }
        }
        Test::All(all)
    }
}

/// What is at least zero where `a` and `b` are in one of the [`ORDERS`].
pub(super) fn ordered(a: Affine, order: &str, b: Affine) -> Affine {
    let gap = if order.starts_with('<') { b - a } else { a - b };
    gap - i64::from(!order.ends_with('='))
}

fn is_comparison(node: &Node<'_>) -> bool {
    let text = node.token.text;
    node.kind == Kind::Operator && (ORDERS.contains(&text) || ["==", "!="].contains(&text))
}

impl<'a> Scope<'a> {
    /// `word` is the `if`.
    pub(super) fn choice(
        &mut self,
        word: Token<'a>,
        parts: &[Node<'a>],
    ) -> Result<Expr, TextError> {
        let test = self.test(&parts[0])?;
        if test.count() > MAX_TESTS {
            return Err(word.error(format!(
                "the condition has more than the limit of {MAX_TESTS} comparisons"
            )));
        }
        let then = self.value(&parts[1])?;
        let otherwise = self.value(&parts[2])?;
        self.choose(word, test, then, otherwise)
    }

    fn choose(
        &mut self,
        word: Token<'a>,
        test: Test,
        then: Expr,
        otherwise: Expr,
    ) -> Result<Expr, TextError> {
        match test {
            Test::Indices(conditions) => Ok(then.where_inside(conditions, otherwise)),
            Test::Values(test, a, b) => Ok(a.select(test, b, then, otherwise)),
            Test::Not(inner) => self.choose(word, *inner, otherwise, then),
            Test::All(mut all) => {
                let first = all.remove(0);
                let inner = all.into_iter().try_rfold(then, |then, test| {
                    let otherwise = self.copy(word, &otherwise)?;
                    self.choose(word, test, then, otherwise)
                })?;
                self.choose(word, first, inner, otherwise)
            }
            Test::Any(mut all) => {
                let first = all.remove(0);
                let inner = all.into_iter().try_rfold(otherwise, |otherwise, test| {
                    let then = self.copy(word, &then)?;
                    self.choose(word, test, then, otherwise)
                })?;
                self.choose(word, first, then, inner)
            }
        }
    }

    fn test(&mut self, node: &Node<'a>) -> Result<Test, TextError> {
        match (node.kind, node.token.text, &node.operands[..]) {
            (Kind::Operator, "or", [a, b]) => Ok(Test::Any(vec![self.test(a)?, self.test(b)?])),
            (Kind::Operator, "and", [a, b]) => Ok(self.test(a)?.and(self.test(b)?)),
            (.., [a, b]) if is_comparison(node) && is_comparison(a) => {
                let (earlier, middle) = (self.test(a)?, &a.operands[1]);
                // The middle of `a < b < c` is read twice, and may hold such a chain itself.
                self.count_copies(
                    node.token,
                    if self.index(middle).is_ok() { 0 } else { middle.size() },
                )?;
                Ok(earlier.and(self.comparison(middle, node.token.text, b)?))
            }
            (_, sign, [a, b]) if is_comparison(node) => self.comparison(a, sign, b),
            _ => Err(node.token.error("expected a comparison")),
        }
    }

    /// One of indices guards the reads. One of values selects between two results.
    fn comparison(&mut self, a: &Node<'a>, sign: &str, b: &Node<'a>) -> Result<Test, TextError> {
        let test = match (self.index(a), self.index(b)) {
            (Ok(a), Ok(b)) if ORDERS.contains(&sign) => Test::Indices(vec![ordered(a, sign, b)]),
            (Ok(a), Ok(b)) => Test::Indices(vec![&a - &b, b - a]),
            _ => {
                let (a, b) = (self.value(a)?, self.value(b)?);
                match sign {
                    "<" => Test::Values(Comparison::Less, a, b),
                    "<=" => Test::Values(Comparison::AtMost, a, b),
                    ">" => Test::Values(Comparison::Less, b, a),
                    ">=" => Test::Values(Comparison::AtMost, b, a),
                    _ => Test::Values(Comparison::Equal, a, b),
                }
            }
        };
        Ok(if sign == "!=" { Test::Not(Box::new(test)) } else { test })
    }
}
