//! A size as text.

use hopt_passes::ir::{Affine, Var};

use super::table::{Axis, Symbol, Table, only_symbol, terms};

/// Below this depth a size is written as dots. Symbols share their operands, and text cannot.
const MAX_DEPTH: usize = 5;

impl Table {
    /// Two axes may have one name. If that `must_tell_apart`, each is named by its input.
    pub fn spell(&self, sum: &Affine, must_tell_apart: bool) -> String {
        Speller { table: self, must_tell_apart, depth: 0 }.sum(sum)
    }
}

#[derive(Clone, Copy)]
struct Speller<'a> {
    table: &'a Table,
    must_tell_apart: bool,
    depth: usize,
}

impl Speller<'_> {
    fn sum(self, sum: &Affine) -> String {
        let mut parts =
            Vec::from_iter(terms(sum).map(|(var, factor)| match factor.unsigned_abs() {
                1 => (factor, self.symbol(var)),
                times => (factor, format!("{times}*{}", self.symbol(var))),
            }));
        let constant = sum.constant_term();
        if constant != 0 || parts.is_empty() {
            parts.push((constant, constant.unsigned_abs().to_string()));
        }
        parts.sort_by_key(|(sign, _)| *sign < 0);
        let mut text = String::new();
        for (sign, part) in parts {
            let signs = if text.is_empty() { ["", "-"] } else { [" + ", " - "] };
            text = text + signs[usize::from(sign < 0)] + &part;
        }
        text
    }

    fn operand(self, sum: &Affine) -> String {
        let is_simple = sum.as_constant().is_some() || only_symbol(sum).is_some();
        if is_simple { self.sum(sum) } else { format!("({})", self.sum(sum)) }
    }

    fn symbol(self, var: Var) -> String {
        let inner = Speller { depth: self.depth + 1, ..self };
        match &self.table.entry(var).symbol {
            Symbol::Axis(Axis { name, .. }) if !self.must_tell_apart && !name.is_empty() => {
                name.clone()
            }
            Symbol::Axis(Axis { input, number, .. }) => format!("{input}.shape[{number}]"),
            Symbol::Capacity { name, .. } => format!("{name}.capacity"),
            _ if self.depth == MAX_DEPTH => "...".into(),
            Symbol::Product(factors) => {
                Vec::from_iter(factors.iter().map(|factor| inner.symbol(*factor))).join("*")
            }
            Symbol::Quotient([a, b]) => format!("floor({}/{})", inner.operand(a), inner.operand(b)),
            Symbol::Min([a, b]) => format!("min({}, {})", inner.sum(b), inner.sum(a)),
            Symbol::Max([a, b]) => format!("max({}, {})", inner.sum(b), inner.sum(a)),
        }
    }
}
