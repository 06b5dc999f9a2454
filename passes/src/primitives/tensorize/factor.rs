//! One factor of a sum's terms: the cell that it reads, what it makes of that, and how large that gets.

use std::collections::HashMap;

use crate::ir::{Access, Binary, Block, Cell, Kernel, Op, Scalar, Span, Stmt, Value};

pub struct Factor {
    /// The one load that the loops move, and its value.
    pub access: Access,
    pub loaded: Value,
    /// All else that `value` is computed by. It has no index that a loop moves.
    pub formula: Block,
    pub value: Value,
    pub cell: Cell,
}

impl Factor {
    /// `lets` are the statements beside the sum's update. `None` unless `value` is a narrow number
    /// that follows from one cell.
    pub fn of(kernel: &Kernel, lets: &[Stmt], value: Value) -> Option<Factor> {
        let (mut needed, mut formula, mut moved) = (vec![value], Block::new(), Vec::new());
        for stmt in lets.iter().rev() {
            let Stmt::Let(own, op) = stmt else { return None };
            if !needed.contains(own) {
                continue;
            }
            needed.retain(|other| other != own);
            needed.extend(stmt.operands());
            match op {
                Op::Load(access) if access.index.iter().any(|it| it.as_constant().is_none()) => {
                    moved.push((access.clone(), *own));
                }
                Op::Load(_) | Op::Constant(_) | Op::Widen(_) | Op::Convert(_) | Op::Binary(..) => {
                    formula.insert(0, stmt.clone());
                }
                _ => return None,
            }
        }
        // A copy may compute the formula, and stands outside the loops.
        let outside = Vec::from_iter(kernel.body.iter().flat_map(Stmt::defined));
        let is_known = |it: &Value| outside.contains(it) || kernel.params.contains(&(*it).into());
        let [(access, loaded)] = <[_; 1]>::try_from(moved).ok()?;
        let cell = match (&formula[..], loaded.ty.element) {
            ([Stmt::Let(wide, Op::Widen(_))], Scalar::BF16) if wide.ty.element == Scalar::F32 => {
                formula.clear();
                return Some(Factor { access, loaded, formula, value: loaded, cell: Cell::BF16 });
            }
            (_, source) => Cell::holding(span(kernel.body.iter().chain(&formula), value), source)?,
        };
        let is_whole = |stmt: &Stmt| stmt.defined().iter().all(|it| !it.ty.element.is_float());
        (needed.iter().all(is_known) && formula.iter().all(is_whole) && !value.ty.is_vector())
            .then_some(Factor { access, loaded, formula, value, cell })
    }

    pub fn reads(&self) -> impl Iterator<Item = &Access> {
        self.formula.iter().filter_map(Stmt::access).chain([&self.access])
    }
}

fn span<'a>(stmts: impl Iterator<Item = &'a Stmt>, wanted: Value) -> Span {
    let mut spans: HashMap<Value, Span> = HashMap::new();
    for stmt in stmts {
        let Stmt::Let(value, op) = stmt else { continue };
        let (element, of) = (value.ty.element, |it: &Value| {
            spans.get(it).copied().unwrap_or(Span::of(it.ty.element))
        });
        let own = match op {
            _ if element.is_float() => continue,
            Op::Constant(number) => Span::point(number.get()),
            Op::Widen(a) | Op::Convert(a) if !a.ty.element.is_float() => of(a).within(element),
            Op::Binary(kind, a, b) => of(a).combine(*kind, of(b), element),
            Op::FusableMul(a, b) => of(a).combine(Binary::Mul, of(b), element),
            _ => continue,
        };
        spans.insert(*value, own);
    }
    spans.get(&wanted).copied().unwrap_or(Span::of(wanted.ty.element))
}
