//! Reads a function from text, statement by statement. `docs/expressions.md` has the format.

mod condition;
mod formula;

use std::collections::{HashMap, HashSet};
use std::str::FromStr;

use super::sizes::{FIRST_SIZE, TYPICAL_SIZES};
use super::syntax::{Kind, Node, Parser, Token};
use super::{Cells, Compute, Dag, Definition, Expr, Function, MAX_RANK, Passing, Size, Strides};
use super::{Tensor, TensorId, TextError, UNSIGNED, axes, check_version, evaluate};
use crate::ir::{Affine, Reduction, Scalar, Var};

/// The formula of a `let` is copied to each use.
const MAX_LET_PARTS: usize = 64;

impl FromStr for Function {
    type Err = TextError;

    fn from_str(text: &str) -> Result<Function, TextError> {
        // Four sizes of 512 are too many cells for one tensor.
        let is_too_large =
            |error: &TextError| ["cells", "terms"].iter().any(|it| error.message.ends_with(it));
        let attempt = |typical| parse(text, typical, |_, _| Ok(()));
        let [first, smaller @ ..] = TYPICAL_SIZES;
        smaller.into_iter().fold(attempt(first), |outcome, typical| match outcome {
            Err(error) if is_too_large(&error) => attempt(typical),
            done => done,
        })
    }
}

impl FromStr for Dag {
    type Err = TextError;

    fn from_str(text: &str) -> Result<Dag, TextError> {
        let is_plain = |function: &Function, start: Token<'_>| {
            function.is_plain().then_some(()).ok_or_else(|| {
                start.error("sizes, strides, scalars and '+=' cannot be used here: this takes dense tensors of fixed shapes")
            })
        };
        parse(text, TYPICAL_SIZES[0], is_plain).map(|function| function.widest)
    }
}

/// `check` sees the function after each statement, and the first word of that.
fn parse(
    text: &str,
    typical: i64,
    check: impl Fn(&Function, Token<'_>) -> Result<(), TextError>,
) -> Result<Function, TextError> {
    let mut parser = Parser::new(text);
    let mut scope = Scope { words: parser.words(), typical, ..Scope::default() };
    while !parser.peek(0).text.is_empty() {
        let start = parser.peek(0);
        scope.statement(&mut parser)?;
        check(&scope.function, start)?;
    }
    let dag = scope.dag();
    let last = scope.last.ok_or_else(|| parser.peek(0).error("the file computes no tensor"))?;
    if dag.outputs().is_empty() {
        scope.function.output(last);
    }
    Ok(scope.function)
}

/// What `let` or `size` makes of a name.
enum Named {
    Index(Affine),
    Value(Expr),
}

#[derive(Default)]
struct Scope<'a> {
    function: Function,
    names: HashMap<&'a str, Named>,
    /// All the words of the text, none of which a tensor that it does not name may take.
    words: HashSet<&'a str>,
    /// That of a size which states none.
    typical: i64,
    /// The last tensor that a statement computes.
    last: Option<TensorId>,
    /// What the statement defines.
    subject: &'a str,
    /// With their extents.
    axes: Vec<(&'a str, Affine)>,
    /// How many parts of the statement's formula are copies of others.
    copied: usize,
}

/// The right side of a tensor's definition. The axes of its reduction are the last in scope.
struct Formula {
    reduction: Option<Reduction>,
    body: Expr,
}

impl<'a> Scope<'a> {
    fn dag(&self) -> &Dag {
        &self.function.widest
    }

    fn statement(&mut self, parser: &mut Parser<'a>) -> Result<(), TextError> {
        self.axes.clear();
        self.copied = 0;
        if parser.accept("version") {
            let stated = parser.take();
            return check_version(stated.text).map_err(|message| stated.error(message));
        }
        if parser.accept("let") {
            return self.definition(parser);
        }
        if accept_word(parser, "size") {
            return self.size(parser);
        }
        let mut passing = Passing::default();
        if accept_word(parser, "fully") {
            parser.expect("strided")?;
            passing.strides = Strides::All;
        } else if accept_word(parser, "strided") {
            passing.strides = Strides::Outer;
        }
        if parser.accept("input") {
            self.argument(parser, Definition::Input, passing)
        } else if parser.accept("constant") {
            self.argument(parser, Definition::Constant, passing)
        } else {
            self.computation(parser, passing)
        }
    }

    fn bind(&mut self, name: Token<'a>, meaning: Named) -> Result<(), TextError> {
        let earlier = self.names.insert(name.text, meaning);
        earlier.map_or(Ok(()), |_| Err(name.error(format!("'{}' is defined twice", name.text))))
    }

    /// `N = 3 * 4` or `epsilon = 1e-5`
    fn definition(&mut self, parser: &mut Parser<'a>) -> Result<(), TextError> {
        let name = parser.name()?;
        self.subject = name.text;
        let node = parser.expect("=").and_then(|()| parser.formula())?;
        let is_past_indices = node.kind == Kind::Number && self.index(&node).is_err();
        if self.is_whole(&node) && !is_past_indices {
            return self.bind(name, Named::Index(self.index(&node)?));
        }
        let value = self.value(&node)?;
        let value = match value.element(self.dag()) {
            None => fold(value).map_err(|fault| name.error(fault))?,
            Some(_) if value.parts().len() <= MAX_LET_PARTS => value,
            Some(_) => {
                return Err(name.error(format!(
                    "the formula has more than the limit of {MAX_LET_PARTS} parts for a 'let'; make it a tensor without axes"
                )));
            }
        };
        self.bind(name, Named::Value(value))
    }

    /// Whether it is made of whole numbers, sizes and operators alone.
    fn is_whole(&self, node: &Node<'_>) -> bool {
        let text = node.token.text;
        match node.kind {
            Kind::Number => text.bytes().all(|digit| digit.is_ascii_digit()),
            Kind::Name => matches!(self.names.get(text), Some(Named::Index(_))),
            Kind::Operator => text != "if" && node.operands.iter().all(|each| self.is_whole(each)),
            _ => false,
        }
    }

    /// `N from 1 to 4096 typical 512`
    fn size(&mut self, parser: &mut Parser<'a>) -> Result<(), TextError> {
        let name = parser.name()?;
        let mut size = Size::new(name.text).typical(self.typical);
        let clauses = ["from", "to", "typical"];
        for (word, set) in clauses.into_iter().zip([Size::from, Size::to, Size::typical]) {
            if accept_word(parser, word) {
                let node = parser.formula()?;
                let number = self.index(&node)?.as_constant();
                size = set(size, number.ok_or_else(|| node.token.error("expected a constant"))?);
            }
        }
        let is_misplaced = clauses.iter().any(|word| is_word(parser, word));
        if is_misplaced || ["=", ":", ","].contains(&parser.peek(0).text) {
            return Err(parser.peek(0).error(format!(
                "a size is declared as in 'size {} from 1 to 4096 typical 512', with any of the three in that order",
                name.text
            )));
        }
        let size = self.function.add_size(size).map_err(|fault| name.error(fault))?;
        self.bind(name, Named::Index(Function::in_formula(&size)))
    }

    /// `X: f32[4, 5]` or `alpha: f32`
    fn argument(
        &mut self,
        parser: &mut Parser<'a>,
        definition: Definition,
        mut passing: Passing,
    ) -> Result<(), TextError> {
        let name = parser.name()?;
        parser.expect(":")?;
        passing.is_unsigned = parser.peek(0).text == UNSIGNED;
        let element = (Scalar::from_name(parser.peek(0).text)
            .or(passing.is_unsigned.then_some(Scalar::I8)))
        .ok_or_else(|| parser.unexpected("a type such as f32"))?;
        let stated = parser.take();
        passing.is_scalar = definition == Definition::Input && parser.peek(0).text != "[";
        if passing.is_scalar && passing.is_unsigned {
            return Err(stated
                .error("a scalar cannot be a u8; make it an i16, or a tensor without axes, u8[]"));
        }
        let mut extents = Vec::new();
        if !passing.is_scalar {
            parser.expect("[")?;
            extents = parser.list("]", |parser| self.extent(&parser.formula()?))?;
        }
        let shape = vec![1; extents.len()];
        let tensor =
            Tensor { name: name.text.into(), element, shape, definition, is_output: false };
        self.function.add(tensor, &extents, passing).map(drop).map_err(|fault| name.error(fault))
    }

    fn extent(&self, node: &Node<'_>) -> Result<Affine, TextError> {
        let extent = self.index(node)?;
        if extent.mentions(&|var| Size::named_by(var).is_none()) {
            return Err(node.token.error(
                "an extent cannot depend on an axis; a reduction can end at one, as in 'sum[k <= i]'",
            ));
        }
        Ok(extent.substitute(&|var| Some(Var(Size::named_by(var)? as u32).into())))
    }

    fn declare_axis(&mut self, name: Token<'a>, extent: Affine) -> Result<Var, TextError> {
        let text = name.text;
        if self.names.contains_key(text) {
            return Err(
                name.error(format!("'{text}' is a size or a 'let', and cannot name an axis too"))
            );
        }
        if self.axes.iter().any(|(other, _)| *other == text) {
            return Err(name.error(format!("in {}: two axes are named '{text}'", self.subject)));
        }
        if self.axes.len() == FIRST_SIZE {
            let subject = self.subject;
            return Err(
                name.error(format!("in {subject}: it has more than the limit of {MAX_RANK} axes"))
            );
        }
        self.axes.push((text, extent));
        Ok(Var(self.axes.len() as u32 - 1))
    }

    /// `Y[i: 4, j: 5] = FORMULA`
    fn computation(
        &mut self,
        parser: &mut Parser<'a>,
        mut passing: Passing,
    ) -> Result<(), TextError> {
        let is_output = parser.accept("output");
        let name = parser.name()?;
        self.subject = name.text;
        parser.expect("[")?;
        parser.list("]", |parser| {
            let axis = parser.name()?;
            let extent = parser.expect(":").and_then(|()| self.extent(&parser.formula()?))?;
            self.declare_axis(axis, extent)
        })?;
        let rank = self.axes.len();
        passing.accumulates = parser.accept("+=");
        if !passing.accumulates {
            parser.expect("=")?;
        }
        // A reduction may have no axes, but a tensor of rank 0 may be called `sum` too.
        let is_empty = [1, 2].map(|ahead| parser.peek(ahead).text) == ["[", "]"]
            && self.dag().named(parser.peek(0).text).is_none();
        let empty = reduction_named(parser.peek(0).text).filter(|_| is_empty);
        (0..empty.map_or(0, |_| 3)).for_each(|_| _ = parser.take());
        let node = parser.formula()?;
        let is_own = !passing.accumulates || node.token.text == "sum";
        let formula = match node.kind {
            Kind::Reduction if empty.is_none() && is_own => self.reduction(&node)?,
            Kind::Call
                if empty.is_none() && node.token.text == UNSIGNED && node.operands.len() == 1 =>
            {
                if passing.accumulates {
                    return Err(node.token.error("the output of '+=' cannot be a u8"));
                }
                passing.is_unsigned = true;
                Formula {
                    reduction: None,
                    body: self.whole_byte(&node.operands[0])?.cast(Scalar::I8),
                }
            }
            _ => Formula { reduction: empty, body: self.value(&node)? },
        };
        let axes = std::mem::take(&mut self.axes);
        let tensor = Tensor { is_output, ..self.tensor(name.text, &axes, rank, formula) };
        let extents = Vec::from_iter(axes.into_iter().map(|(_, extent)| extent));
        let id = self.function.add(tensor, &extents, passing).map_err(|fault| name.error(fault))?;
        self.last = Some(id);
        Ok(())
    }

    /// Its extents are left to [`Function::add`].
    fn tensor(&self, name: &str, axes: &[(&str, Affine)], rank: usize, formula: Formula) -> Tensor {
        let compute = Compute {
            axes: axes.iter().map(|(name, _)| (*name).into()).collect(),
            reduction: formula.reduction.map(|kind| (kind, vec![1; axes.len() - rank])),
            body: formula.body,
        };
        Tensor {
            name: name.into(),
            element: self.dag().element_of(&compute),
            shape: vec![1; rank],
            definition: Definition::Computed(compute),
            is_output: false,
        }
    }

    /// `sum[k: 8, j <= i] TERM`. It leaves its axes in scope.
    fn reduction(&mut self, node: &Node<'a>) -> Result<Formula, TextError> {
        let kind = reduction_named(node.token.text).expect("the parser has seen its name");
        let (term, declarations) = node.operands.split_last().expect("it has a term");
        let mut conditions = Vec::new();
        for Node { token: sign, operands, .. } in declarations {
            let (name, end) = (operands[0].token, &operands[1]);
            if sign.text == ":" {
                self.declare_axis(name, self.extent(end)?)?;
                continue;
            }
            let is_end = |(axis, _): &(&str, _)| end.kind == Kind::Name && *axis == end.token.text;
            let other = self.axes.iter().position(is_end).ok_or_else(|| {
                end.token.error(format!(
                    "expected an axis; for any other end, write '[{}: EXTENT] if CONDITION then TERM else ...'",
                    name.text
                ))
            })?;
            let own = self.declare_axis(name, self.axes[other].1.clone())?;
            conditions.push(condition::ordered(own.into(), sign.text, Var(other as u32).into()));
        }
        let term = self.value(term)?;
        let identity = kind.identity(term.element(self.dag()).unwrap_or(Scalar::F32));
        Ok(Formula {
            reduction: Some(kind),
            body: term.where_inside(conditions, Expr::Constant(identity)),
        })
    }

    /// Gives a reduction inside a formula a tensor of its own, over the axes that it uses.
    fn inner_reduction(&mut self, node: &Node<'a>) -> Result<Expr, TextError> {
        let outer = self.axes.len();
        let mut formula = self.reduction(node)?;
        let is_kept = |axis: &usize| *axis >= outer || formula.body.uses(Var(*axis as u32));
        let kept = Vec::from_iter((0..self.axes.len()).filter(is_kept));
        let mut renumbered = axes(0..self.axes.len());
        kept.iter().zip(axes(0..kept.len())).for_each(|(old, new)| renumbered[*old] = new);
        formula.body = formula.body.at(&renumbered);
        let own = Vec::from_iter(kept.iter().map(|axis| self.axes[*axis].clone()));
        let index = &kept[..kept.len() - (self.axes.len() - outer)];
        self.axes.truncate(outer);

        let wanted = format!("{}_{}", self.subject, node.token.text);
        let mut names =
            std::iter::once(wanted.clone()).chain((2..).map(|at| format!("{wanted}{at}")));
        let is_free =
            |name: &String| !self.words.contains(&**name) && self.dag().named(name).is_none();
        let name = names.find(is_free).expect("the numbers do not end");
        let tensor = self.tensor(&name, &own, index.len(), formula);
        let extents = Vec::from_iter(own.into_iter().map(|(_, extent)| extent));
        let id = self.function.add(tensor, &extents, Passing::default()).map_err(|fault| {
            let is_read = fault.contains("guard the read");
            let hint =
                if is_read { " (inside the reduction, which no outer 'if' guards)" } else { "" };
            node.token.error(fault + hint)
        })?;
        Ok(id.at(index.iter().map(|axis| Var(*axis as u32))))
    }
}

fn reduction_named(name: &str) -> Option<Reduction> {
    Reduction::ALL.into_iter().find(|kind| kind.name() == name)
}

/// Whether `word` comes next, and is not the name of a tensor that a statement defines.
fn is_word(parser: &Parser<'_>, word: &str) -> bool {
    parser.peek(0).text == word && parser.peek(1).text != "["
}

fn accept_word(parser: &mut Parser<'_>, word: &str) -> bool {
    is_word(parser, word) && parser.accept(word)
}

/// The value in `f64` of a formula of numbers.
fn fold(formula: Expr) -> Result<Expr, String> {
    let mut dag = Dag::default();
    let only = dag.compute("the_formula", [], |[]| formula.cast(Scalar::F64));
    dag.output(only);
    dag.check_tensor(only)?;
    let Cells::Floats(cells) = evaluate(&dag, &[]).remove(0).cells() else {
        unreachable!("it is cast to a float")
    };
    Ok(cells[0].into())
}
