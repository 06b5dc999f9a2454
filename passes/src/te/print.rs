//! Writes a DAG as text that reads back as the same DAG.

use std::fmt;

use super::{Dag, Definition, Expr, Tensor};
use crate::ir::{Affine, Atom, Binary};

impl fmt::Display for Dag {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tensors.iter().try_for_each(|tensor| writeln!(out, "{}", statement(self, tensor)))
    }
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn statement(dag: &Dag, tensor: &Tensor) -> String {
    let Tensor { name, element, shape, .. } = tensor;
    let Some(compute) = tensor.compute() else {
        let keyword = if tensor.definition == Definition::Input { "input" } else { "constant" };
        return format!("{keyword} {name}: {element}[{}]", list(shape.iter().map(i64::to_string)));
    };
    let mut axes =
        compute.axes.iter().zip(tensor.extents()).map(|(name, extent)| format!("{name}: {extent}"));
    let own = list(axes.by_ref().take(shape.len()));
    let reduction = tensor
        .reduction()
        .map(|kind| format!("{}[{}] ", kind.name(), list(axes)))
        .unwrap_or_default();
    let body = Printer { dag, axes: &compute.axes }.value(&compute.body, 0);
    format!("{}{name}[{own}] = {reduction}{body}", if tensor.is_output { "output " } else { "" })
}

struct Printer<'a> {
    dag: &'a Dag,
    axes: &'a [String],
}

impl Printer<'_> {
    fn index(&self, index: &Affine) -> String {
        let term = |(atom, factor): (&Atom, i64)| {
            let text = match atom {
                Atom::Var(var) => self.axes[var.0 as usize].clone(),
                Atom::Floor(inner, divisor) => format!("(({}) / {divisor})", self.index(inner)),
            };
            (factor, if factor.abs() == 1 { text } else { format!("{} * {text}", factor.abs()) })
        };
        let constant = index.constant_term();
        let last = (constant != 0 || index.as_constant().is_some())
            .then(|| (constant, constant.abs().to_string()));
        let mut text = String::new();
        for (factor, term) in index.terms().map(term).chain(last) {
            text +=
                [[" + ", " - "], ["", "-"]][usize::from(text.is_empty())][usize::from(factor < 0)];
            text += &term;
        }
        text
    }

    /// In brackets if it binds more loosely than `least`: 0 for a condition, 1 for a sum, 2 for a product.
    fn value(&self, expr: &Expr, least: u8) -> String {
        let all = || list(expr.operands().iter().map(|operand| self.value(operand, 0)));
        let infix = |level: u8, symbol: &str, [left, right]: &[Expr; 2]| {
            (
                level,
                format!("{} {symbol} {}", self.value(left, level), self.value(right, level + 1)),
            )
        };
        let choice = |test: String, sides: &[Expr]| {
            (
                0,
                format!(
                    "if {test} then {} else {}",
                    self.value(&sides[0], 1),
                    self.value(&sides[1], 0)
                ),
            )
        };
        let (level, text) = match expr {
            Expr::Constant(number) => (3, format!("{:?}", number.get()).to_lowercase()),
            Expr::Index(index) => (3, format!("index({})", self.index(index))),
            Expr::Load(tensor, index) | Expr::Lookup { tensor, index, .. } => {
                let mut index: Vec<String> = index.iter().map(|index| self.index(index)).collect();
                if let Expr::Lookup { axis, .. } = expr {
                    index[*axis] = format!("at({})", all());
                }
                (3, format!("{}[{}]", self.dag[*tensor].name, list(index)))
            }
            Expr::Unary(function, _) => (3, format!("{}({})", function.name(), all())),
            Expr::Cast(element, _) => (3, format!("{element}({})", all())),
            Expr::Binary(Binary::Add, pair) => infix(1, "+", pair),
            Expr::Binary(Binary::Sub, pair) => infix(1, "-", pair),
            Expr::Binary(Binary::Mul, pair) => infix(2, "*", pair),
            Expr::Binary(Binary::Div, pair) => infix(2, "/", pair),
            Expr::Binary(Binary::Max, _) => (3, format!("max({})", all())),
            Expr::Binary(Binary::Min, _) => (3, format!("min({})", all())),
            Expr::Binary(Binary::Pow, _) => (3, format!("pow({})", all())),
            Expr::Select(test, all) => choice(
                format!("{} {} {}", self.value(&all[0], 1), test.symbol(), self.value(&all[1], 1)),
                &all[2..],
            ),
            Expr::If(conditions, sides) => {
                let tests: Vec<String> =
                    conditions.iter().map(|condition| self.index(condition) + " >= 0").collect();
                choice(tests.join(" and "), &sides[..])
            }
        };
        if level < least { format!("({text})") } else { text }
    }
}
