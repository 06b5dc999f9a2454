//! Writes a DAG or a function as text that reads back as the same.

use std::fmt;

use super::sizes::Overlay;
use super::{
    Dag, Definition, Expr, Function, MAX_CELLS, Size, Strides, Tensor, TensorId, UNSIGNED,
};
use crate::ir::{Affine, Atom, Binary, Scalar};

impl fmt::Display for Dag {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let overlay = Overlay::default();
        self.ids().try_for_each(|id| writeln!(out, "{}", statement(self, &overlay, id)))
    }
}

impl fmt::Display for Function {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Size { name, least, most, typical } in self.sizes() {
            let from = if *least > 0 { format!(" from {least}") } else { String::new() };
            let to = if *most < MAX_CELLS { format!(" to {most}") } else { String::new() };
            writeln!(out, "size {name}{from}{to} typical {typical}")?;
        }
        let (dag, overlay) = (&self.widest, &self.overlay);
        dag.ids().try_for_each(|id| writeln!(out, "{}", statement(dag, overlay, id)))
    }
}

impl Function {
    /// An extent, as the text has it.
    pub fn spell(&self, extent: &Affine) -> String {
        self::extent(extent, self.sizes())
    }
}

pub(super) fn extent(extent: &Affine, sizes: &[Size]) -> String {
    let printer = Printer { dag: &Dag::default(), overlay: &Overlay::default(), axes: &[], sizes };
    printer.index(&Function::in_formula(extent))
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn statement(dag: &Dag, overlay: &Overlay, id: TensorId) -> String {
    let (tensor, passing, sizes) = (&dag[id], overlay.passing(id), &overlay.sizes[..]);
    let Tensor { name, element, shape, .. } = tensor;
    let extents = overlay.extents(dag, id).into_iter().map(|each| extent(&each, sizes));
    let strides = match passing.strides {
        Strides::Dense => "",
        Strides::Outer => "strided ",
        Strides::All => "fully strided ",
    };
    let Some(compute) = tensor.compute() else {
        let keyword = if tensor.definition == Definition::Input { "input" } else { "constant" };
        let shape = if passing.is_scalar { String::new() } else { format!("[{}]", list(extents)) };
        let element = if passing.is_unsigned { UNSIGNED } else { element.name() };
        return format!("{strides}{keyword} {name}: {element}{shape}");
    };
    let mut axes =
        compute.axes.iter().zip(extents).map(|(name, extent)| format!("{name}: {extent}"));
    let own = list(axes.by_ref().take(shape.len()));
    let reduction = tensor
        .reduction()
        .map(|kind| format!("{}[{}] ", kind.name(), list(axes)))
        .unwrap_or_default();
    let printer = Printer { dag, overlay, axes: &compute.axes, sizes };
    let body = match &compute.body {
        Expr::Cast(_, whole) if passing.is_unsigned => {
            format!("{UNSIGNED}({})", printer.value(whole, 0))
        }
        body => printer.value(body, 0),
    };
    let keyword = if tensor.is_output { "output " } else { "" };
    let sign = if passing.accumulates { "+=" } else { "=" };
    format!("{strides}{keyword}{name}[{own}] {sign} {reduction}{body}")
}

struct Printer<'a> {
    dag: &'a Dag,
    overlay: &'a Overlay,
    axes: &'a [String],
    sizes: &'a [Size],
}

impl Printer<'_> {
    fn index(&self, index: &Affine) -> String {
        let term = |(atom, factor): (&Atom, i64)| {
            let text = match atom {
                Atom::Var(var) => match Size::named_by(*var).and_then(|at| self.sizes.get(at)) {
                    Some(size) => size.name.clone(),
                    None => self.axes[var.0 as usize].clone(),
                },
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
        if let Expr::Binary(Binary::And, pair) = expr
            && let Expr::Cast(Scalar::I32, cell) = &pair[0]
            && let Expr::Load(tensor, _) | Expr::Lookup { tensor, .. } = **cell
            && self.overlay.passing(tensor).is_unsigned
        {
            return self.value(cell, least);
        }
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
            Expr::Binary(Binary::Mod, pair) => infix(2, "%", pair),
            Expr::Binary(kind @ (Binary::ShiftLeft | Binary::ShiftRight), pair) => {
                let sign = if *kind == Binary::ShiftLeft { "<<" } else { ">>" };
                (3, format!("({} {sign} {})", self.value(&pair[0], 1), self.value(&pair[1], 1)))
            }
            Expr::Binary(Binary::Round, pair) if pair[1] == 1.0.into() => {
                (3, format!("round({})", self.value(&pair[0], 0)))
            }
            Expr::Binary(Binary::Round, _) => (3, format!("round({})", all())),
            Expr::Binary(Binary::Max, _) => (3, format!("max({})", all())),
            Expr::Binary(Binary::Min, _) => (3, format!("min({})", all())),
            Expr::Binary(Binary::And, _) => (3, format!("bitand({})", all())),
            Expr::Binary(Binary::Dot4, _) => (3, format!("dot4({})", all())),
            Expr::Binary(Binary::Rem, _) => (3, format!("fmod({})", all())),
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
