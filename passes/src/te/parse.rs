//! Reads a DAG from text. `docs/expressions.md` has the format.

use std::collections::HashMap;
use std::str::FromStr;

use super::check::MAX_TERMS;
use super::syntax::{Kind, Node, Parser, Token};
use super::{Compute, Dag, Definition, Expr, MAX_CELLS, TextError, check_version, interval};
use crate::ir::{Affine, Binary, Comparison, Reduction, Scalar, Unary, Var};

impl FromStr for Dag {
    type Err = TextError;

    fn from_str(text: &str) -> Result<Dag, TextError> {
        let (mut parser, mut scope) = (Parser::new(text), Scope::default());
        while !parser.peek(0).text.is_empty() {
            scope.statement(&mut parser)?;
        }
        let mut dag = scope.dag;
        let last = dag.ids().rfind(|id| dag[*id].compute().is_some());
        let last = last.ok_or_else(|| parser.peek(0).error("the file computes no tensor"))?;
        if dag.outputs().is_empty() {
            dag.output(last);
        }
        Ok(dag)
    }
}

#[derive(Default)]
struct Scope<'a> {
    dag: Dag,
    sizes: HashMap<&'a str, i64>,
    axes: Vec<&'a str>,
}

impl<'a> Scope<'a> {
    fn statement(&mut self, parser: &mut Parser<'a>) -> Result<(), TextError> {
        self.axes.clear();
        if parser.accept("version") {
            let stated = parser.take();
            return check_version(stated.text).map_err(|message| stated.error(message));
        }
        if parser.accept("let") {
            let name = parser.name()?;
            let size = parser.expect("=").and_then(|()| self.size(parser))?;
            let earlier = self.sizes.insert(name.text, size);
            return earlier
                .map_or(Ok(()), |_| Err(name.error(format!("'{}' is defined twice", name.text))));
        }
        let keyword =
            ["input", "constant", "output"].into_iter().find(|keyword| parser.accept(keyword));
        let name = parser.name()?;
        let id = if let Some("input" | "constant") = keyword {
            parser.expect(":")?;
            let element = Scalar::from_name(parser.peek(0).text)
                .ok_or_else(|| parser.unexpected("a type such as f32"))?;
            parser.take();
            let shape =
                parser.expect("[").and_then(|()| parser.list("]", |parser| self.size(parser)))?;
            let definition =
                if keyword == Some("input") { Definition::Input } else { Definition::Constant };
            self.dag.add(name.text, element, &shape, definition)
        } else {
            let (shape, compute) = self.compute(parser)?;
            self.dag.define(name.text, &shape, compute)
        };
        self.dag[id].is_output = keyword == Some("output");
        self.dag
            .check_tensor(id)
            .map_err(|message| name.error(format!("in {}: {message}", name.text)))
    }

    fn size(&self, parser: &mut Parser<'a>) -> Result<i64, TextError> {
        let node = parser.formula()?;
        self.index(&node)?
            .as_constant()
            .ok_or_else(|| node.token.error("a size must be a constant"))
    }

    /// `[i: 4, j: 5]`
    fn declare_axes(&mut self, parser: &mut Parser<'a>) -> Result<Vec<i64>, TextError> {
        parser.expect("[")?;
        let axes = parser.list("]", |parser| {
            let name = parser.name()?;
            if self.sizes.contains_key(name.text) {
                return Err(
                    name.error(format!("'{}' is a size, and cannot name an axis too", name.text))
                );
            }
            Ok((name.text, parser.expect(":").and_then(|()| self.size(parser))?))
        })?;
        self.axes.extend(axes.iter().map(|(name, _)| name));
        Ok(axes.into_iter().map(|(_, extent)| extent).collect())
    }

    fn compute(&mut self, parser: &mut Parser<'a>) -> Result<(Vec<i64>, Compute), TextError> {
        let shape = self.declare_axes(parser)?;
        parser.expect("=")?;
        let kind = Reduction::ALL.into_iter().find(|kind| kind.name() == parser.peek(0).text);
        let mut reduction = None;
        // A reduction may have no axes, but a scalar may be called `sum` too.
        let is_empty = parser.peek(2).text == "]" && self.dag.named(parser.peek(0).text).is_none();
        let has_axes = parser.peek(3).text == ":";
        if let Some(kind) = kind.filter(|_| parser.peek(1).text == "[" && (has_axes || is_empty)) {
            parser.take();
            reduction = Some((kind, self.declare_axes(parser)?));
        }
        let body = self.value(&parser.formula()?)?;
        Ok((
            shape,
            Compute {
                axes: self.axes.iter().map(|name| (*name).into()).collect(),
                reduction,
                body,
            },
        ))
    }

    fn index(&self, node: &Node<'_>) -> Result<Affine, TextError> {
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
            (Kind::Name, name, _) => match self.axes.iter().position(|axis| *axis == name) {
                Some(axis) => Var(axis as u32).into(),
                None => (*self.sizes.get(name).ok_or_else(|| {
                    token.error(format!("'{name}' is neither an axis nor a size"))
                })?)
                .into(),
            },
            (Kind::Operator, "-", [only]) => -self.index(only)?,
            (Kind::Operator, "+" | "-" | "*" | "/" | "%", [left, right]) => {
                let (left, right) = (self.index(left)?, self.index(right)?);
                match (token.text, left.as_constant(), right.as_constant()) {
                    ("+", ..) => left + right,
                    ("-", ..) => left - right,
                    ("*", _, Some(factor)) => left * factor,
                    ("*", Some(factor), _) => right * factor,
                    ("/", _, Some(divisor @ 1..)) => left.floor_div(divisor),
                    ("%", _, Some(divisor @ 1..)) => left.modulo(divisor),
                    _ => return Err(token.error("an index must be affine: it may be multiplied by a constant, and divided by a positive one")),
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

    fn value(&self, node: &Node<'_>) -> Result<Expr, TextError> {
        let Node { token, kind, operands, .. } = node;
        let binary = |kind| Ok(self.value(&operands[0])?.combine(kind, self.value(&operands[1])?));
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
            (Kind::Name, ..) => self.index(node).map(|index| {
                index.as_constant().map_or(Expr::Index(index), |size| (size as f64).into())
            }),
            (Kind::Subscript, ..) => self.read(*token, operands),
            (Kind::Operator, "-", [only]) => Ok(-self.value(only)?),
            (Kind::Operator, "+", _) => binary(Binary::Add),
            (Kind::Operator, "-", _) => binary(Binary::Sub),
            (Kind::Operator, "*", _) => binary(Binary::Mul),
            (Kind::Operator, "/", _) => binary(Binary::Div),
            (Kind::Operator, "if", [condition, then, otherwise]) => {
                self.choice(condition, self.value(then)?, self.value(otherwise)?)
            }
            (Kind::Operator, text, _) => {
                Err(token.error(format!("'{text}' does not give a value")))
            }
            (Kind::Call, "max", [_, _]) => binary(Binary::Max),
            (Kind::Call, "min", [_, _]) => binary(Binary::Min),
            (Kind::Call, "pow", [_, _]) => binary(Binary::Pow),
            (Kind::Call, "index", [only]) => self.index(only).map(Expr::Index),
            (Kind::Call, "sigmoid", [only]) => self.value(only).map(Expr::sigmoid),
            (Kind::Call, "rsqrt", [only]) => {
                Ok(Expr::from(1.0) / self.value(only)?.apply(Unary::Sqrt))
            }
            (Kind::Call, name, operands) => {
                match (
                    Unary::ALL.into_iter().find(|each| each.name() == name),
                    Scalar::from_name(name),
                    operands,
                ) {
                    (Some(function), _, [only]) => Ok(self.value(only)?.apply(function)),
                    (_, Some(element), [only]) => Ok(self.value(only)?.cast(element)),
                    _ => Err(token.error(format!(
                        "there is no function '{name}' of {} arguments",
                        operands.len()
                    ))),
                }
            }
        }
    }

    fn read(&self, name: Token<'_>, operands: &[Node<'_>]) -> Result<Expr, TextError> {
        let tensor = self
            .dag
            .named(name.text)
            .ok_or_else(|| name.error(format!("no tensor '{}' is defined above", name.text)))?;
        let is_lookup = |node: &Node<'_>| {
            node.kind == Kind::Call && node.token.text == "at" && node.operands.len() == 1
        };
        let looked_up = operands.iter().position(is_lookup);
        let index = |(axis, node)| {
            if Some(axis) == looked_up { Ok(Affine::default()) } else { self.index(node) }
        };
        let index = operands.iter().enumerate().map(index).collect::<Result<_, _>>()?;
        Ok(match looked_up {
            Some(axis) => Expr::Lookup {
                tensor,
                index,
                axis,
                position: Box::new(self.value(&operands[axis].operands[0])?),
            },
            None => Expr::Load(tensor, index),
        })
    }

    /// Comparisons of indices guard the reads. One of values selects between two results.
    fn choice(&self, condition: &Node<'_>, then: Expr, otherwise: Expr) -> Result<Expr, TextError> {
        let mut tests = Vec::new();
        comparisons(condition, &mut tests)?;
        let mut conditions = Vec::new();
        for (left, operator, right) in &tests {
            match (self.index(left), operator.text, self.index(right)) {
                (Ok(a), "<", Ok(b)) | (Ok(b), ">", Ok(a)) => conditions.push(b - a - 1),
                (Ok(a), "<=", Ok(b)) | (Ok(b), ">=", Ok(a)) => conditions.push(b - a),
                (Ok(a), "==", Ok(b)) => conditions.extend([&a - &b, b - a]),
                (Ok(a), _, Ok(b)) if tests.len() == 1 => {
                    return Ok(otherwise.where_inside(vec![&a - &b, b - a], then));
                }
                (_, text, _) if tests.len() == 1 => {
                    let (a, b) = (self.value(left)?, self.value(right)?);
                    return Ok(match text {
                        "<" => a.select(Comparison::Less, b, then, otherwise),
                        "<=" => a.select(Comparison::AtMost, b, then, otherwise),
                        ">" => b.select(Comparison::Less, a, then, otherwise),
                        ">=" => b.select(Comparison::AtMost, a, then, otherwise),
                        "==" => a.select(Comparison::Equal, b, then, otherwise),
                        _ => a.select(Comparison::Equal, b, otherwise, then),
                    });
                }
                (Err(error), ..) | (.., Err(error)) => return Err(error),
                _ => return Err(operator.error("'!=' cannot be joined with other comparisons")),
            }
        }
        Ok(then.where_inside(conditions, otherwise))
    }
}

type Test<'n, 'a> = (&'n Node<'a>, Token<'a>, &'n Node<'a>);

/// Takes `a < b <= c and d > e` apart.
fn comparisons<'n, 'a>(node: &'n Node<'a>, tests: &mut Vec<Test<'n, 'a>>) -> Result<(), TextError> {
    let is_comparison = |node: &Node<'_>| {
        node.kind == Kind::Operator && node.token.text.starts_with(['<', '>', '=', '!'])
    };
    match node.operands.as_slice() {
        sides if node.token.text == "and" => {
            sides.iter().try_for_each(|side| comparisons(side, tests))?
        }
        [left, right] if is_comparison(node) && is_comparison(left) => {
            comparisons(left, tests)?;
            tests.push((&left.operands[1], node.token, right));
        }
        [left, right] if is_comparison(node) => tests.push((left, node.token, right)),
        _ => return Err(node.token.error("expected a comparison")),
    }
    Ok(())
}
