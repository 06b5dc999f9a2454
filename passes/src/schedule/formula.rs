//! Turns the formula for one cell into statements of the loop IR.

use crate::ir::{
    Access, Affine, Binary, Block, Branch, Comparison, Kernel, Op, Scalar, Stmt, Unary, Value,
};
use crate::te::{Dag, Expr, TensorId, interval};

pub struct Writer<'a> {
    pub kernel: &'a Kernel,
    pub dag: &'a Dag,
    /// Of each variable, by its number.
    pub extents: &'a [i64],
    pub access: &'a dyn Fn(TensorId, &[Affine]) -> Access,
    /// Whether the formula is the term of a sum, whose last product need not be rounded.
    pub is_term: bool,
}

/// The outermost condition, if there is one.
fn first_condition(expr: &mut Expr) -> Option<&mut Expr> {
    if let Expr::If(..) = expr {
        Some(expr)
    } else {
        expr.operands_mut().iter_mut().find_map(first_condition)
    }
}

fn is_count(expr: &Expr, element: Scalar) -> bool {
    matches!(expr, Expr::Constant(count) if (0..8 * element.bytes()).contains(&(count.get() as i64)))
}

impl Writer<'_> {
    /// Computes `expr` as an `element`, and ends with what `finish` makes of that. A branch of the
    /// loop IR gives no value, so each side of a condition gets the rest of the formula for itself.
    pub fn block(&self, expr: &Expr, element: Scalar, finish: &dyn Fn(Value) -> Stmt) -> Block {
        let Some(Expr::If(mut conditions, sides)) =
            first_condition(&mut expr.clone()).map(|found| found.clone())
        else {
            let mut block = Block::new();
            let inner = match expr {
                Expr::Cast(target, inner) if *target == element => inner,
                _ => expr,
            };
            let hint = if inner == expr { element.arithmetic() } else { Scalar::F64 };
            let value = self.value(inner, inner.element(self.dag).unwrap_or(hint), &mut block);
            if self.is_term
                && matches!(expr, Expr::Binary(Binary::Mul | Binary::Pow, _))
                && let Some(Stmt::Let(_, op)) = block.last_mut()
                && let Op::Binary(Binary::Mul, a, b) = *op
            {
                *op = Op::FusableMul(a, b);
            }
            let last = finish(self.convert(value, element, &mut block));
            block.push(last);
            return block;
        };
        let typed = Expr::common_element(&sides[..], self.dag);
        let side = |side: usize| {
            let (mut rest, chosen) = (expr.clone(), sides[side].clone());
            *first_condition(&mut rest).expect("it has one") =
                typed.map_or(chosen.clone(), |element| chosen.typed(element, self.dag));
            self.block(&rest, element, finish)
        };
        conditions.retain(|condition| interval::range(condition, self.extents).0 < 0);
        match () {
            () if conditions.is_empty() => side(0),
            () if conditions
                .iter()
                .any(|condition| interval::range(condition, self.extents).1 < 0) =>
            {
                side(1)
            }
            () => vec![Stmt::If(Branch { conditions, then: side(0), otherwise: side(1) })],
        }
    }

    fn constant(&self, element: Scalar, value: f64, out: &mut Block) -> Value {
        self.kernel.define(out, element, Op::Constant(value.into()))
    }

    /// `element` is the type of `expr`, and so of its constants.
    fn value(&self, expr: &Expr, element: Scalar, out: &mut Block) -> Value {
        let own = |all: &[Expr]| Expr::common_element(all, self.dag).unwrap_or(Scalar::F64);
        let op = match expr {
            Expr::Constant(number) => Op::Constant(*number),
            Expr::Index(index) => Op::Index(index.clone()),
            Expr::Load(tensor, index) | Expr::Lookup { tensor, index, .. } => {
                let access = (self.access)(*tensor, index);
                let op = match expr {
                    Expr::Lookup { axis, position, .. } => Op::Lookup {
                        access,
                        axis: *axis,
                        position: self.value(position, Scalar::I64, out),
                    },
                    _ => Op::Load(access),
                };
                let loaded = self.kernel.define(out, self.dag[*tensor].element, op);
                return self.convert(loaded, element, out);
            }
            Expr::Unary(function, operand) => {
                Op::Unary(*function, self.value(operand, element, out))
            }
            Expr::Binary(kind, pair) => {
                let [a, b] = [0, 1].map(|side| self.value(&pair[side], element, out));
                if let (Binary::Pow, Expr::Constant(exponent)) = (kind, &pair[1])
                    && [2.0, 3.0, 4.0].contains(&exponent.get())
                {
                    let times = |power, _| {
                        self.kernel.define(out, element, Op::Binary(Binary::Mul, power, a))
                    };
                    return (1..exponent.get() as i64).fold(a, times);
                }
                match kind {
                    Binary::Div if !element.is_float() => return self.divide(a, b, out),
                    Binary::Mod => return self.remainder(a, b, out),
                    Binary::ShiftLeft | Binary::ShiftRight if !is_count(&pair[1], element) => {
                        return self.shift(*kind, a, b, out);
                    }
                    Binary::Dot4 => Op::Dot(pair[0].dot4(), a, b),
                    _ => Op::Binary(*kind, a, b),
                }
            }
            Expr::Cast(target, operand) => match **operand {
                Expr::Constant(number) if target.is_float() && *target == element => {
                    Op::Constant(number)
                }
                _ => {
                    let cast = self.clamped(operand, *target, out).unwrap_or_else(|| {
                        let value = self.value(operand, own(expr.operands()), out);
                        self.convert(value, *target, out)
                    });
                    return self.convert(cast, element, out);
                }
            },
            Expr::Select(test, all) => {
                let types = [own(&all[..2]), own(&all[..2]), element, element];
                Op::Choose(*test, [0, 1, 2, 3].map(|at| self.value(&all[at], types[at], out)))
            }
            Expr::If(..) => unreachable!("conditions have become branches"),
        };
        self.kernel.define(out, element, op)
    }

    /// The cast of `min(max(x, least), most)` to an integer that holds both, which is how a number is
    /// quantized. Only a NaN needs care then. `None` for any other cast.
    fn clamped(&self, expr: &Expr, target: Scalar, out: &mut Block) -> Option<Value> {
        let bound = |expr: &'_ Expr, wanted: Binary| match expr {
            Expr::Binary(kind, pair) if *kind == wanted => match pair[1] {
                Expr::Constant(number) => Some((pair[0].clone(), number.get())),
                _ => None,
            },
            _ => None,
        };
        let (raised, most) = bound(expr, Binary::Min)?;
        let (inner, least) = bound(&raised, Binary::Max)?;
        let fits = target == Scalar::I32 && (-1e9..=most).contains(&least) && most <= 1e9;
        let float = inner.element(self.dag).filter(|element| element.is_float() && fits)?;
        let value = self.value(&inner, float, out);
        let [least, most, zero] =
            [least, most, 0.0].map(|number| self.constant(float, number, out));
        let mut choose = |test, all| self.kernel.define(out, float, Op::Choose(test, all));
        let raised = choose(Comparison::Less, [least, value, value, least]);
        let lowered = choose(Comparison::Less, [raised, most, raised, most]);
        let number = choose(Comparison::Equal, [value, value, lowered, zero]);
        Some(self.kernel.define(out, target, Op::Convert(number)))
    }

    /// The CPU traps on a divisor of 0, and on -1 under the least integer.
    fn divide(&self, a: Value, b: Value, out: &mut Block) -> Value {
        let [zero, one, minus_one] =
            [0.0, 1.0, -1.0].map(|value| self.constant(a.ty.element, value, out));
        let mut define = |op| self.kernel.define(out, a.ty, op);
        let mut unless_trapping = |trapping: Value, safe: Value| {
            let not_zero = define(Op::Choose(Comparison::Equal, [b, zero, trapping, safe]));
            define(Op::Choose(Comparison::Equal, [b, minus_one, trapping, not_zero]))
        };
        let (divisor, factor) = (unless_trapping(one, b), unless_trapping(b, one));
        let quotient = define(Op::Binary(Binary::Div, a, divisor));
        define(Op::Binary(Binary::Mul, quotient, factor))
    }

    fn remainder(&self, a: Value, b: Value, out: &mut Block) -> Value {
        let quotient = if a.ty.element.is_float() {
            let quotient = self.kernel.define(out, a.ty, Op::Binary(Binary::Div, a, b));
            self.kernel.define(out, a.ty, Op::Unary(Unary::Floor, quotient))
        } else {
            self.divide(a, b, out)
        };
        let multiple = self.kernel.define(out, a.ty, Op::Binary(Binary::Mul, quotient, b));
        let rest = self.kernel.define(out, a.ty, Op::Binary(Binary::Sub, a, multiple));
        if a.ty.element.is_float() {
            return rest;
        }
        // The quotient was cut toward zero, so this has the sign of `a`, and should have that of `b`.
        let zero = self.constant(a.ty.element, 0.0, out);
        let mut define = |op| self.kernel.define(out, a.ty, op);
        let other = define(Op::Binary(Binary::Add, rest, b));
        let positive = define(Op::Choose(Comparison::Less, [rest, zero, other, rest]));
        let negative = define(Op::Choose(Comparison::Less, [zero, rest, other, rest]));
        let at_most_zero = define(Op::Choose(Comparison::Less, [b, zero, negative, zero]));
        define(Op::Choose(Comparison::Less, [zero, b, positive, at_most_zero]))
    }

    /// Processors differ on a count that is negative or past the last bit, so they never see one.
    fn shift(&self, kind: Binary, a: Value, count: Value, out: &mut Block) -> Value {
        let last = (8 * a.ty.element.bytes() - 1) as f64;
        let [zero, last] = [0.0, last].map(|value| self.constant(a.ty.element, value, out));
        let mut define = |op| self.kernel.define(out, a.ty, op);
        let raised = define(Op::Choose(Comparison::Less, [count, zero, last, count]));
        let valid = define(Op::Binary(Binary::Min, raised, last));
        let shifted = define(Op::Binary(kind, a, valid));
        match kind {
            Binary::ShiftLeft => {
                define(Op::Choose(Comparison::Equal, [count, valid, shifted, zero]))
            }
            _ => shifted,
        }
    }

    fn convert(&self, value: Value, target: Scalar, out: &mut Block) -> Value {
        let source = value.ty.element;
        let is_narrow = |element: Scalar| element.arithmetic() != element;
        let op = match () {
            () if source == target => return value,
            () if (is_narrow(source) || is_narrow(target))
                && ![source, target].contains(&Scalar::F32) =>
            {
                let single = self.convert(value, Scalar::F32, out);
                return self.convert(single, target, out);
            }
            () if source.is_float() && !target.is_float() => {
                return self.saturate(value, target, out);
            }
            () if source.is_float() == target.is_float() && source.bytes() < target.bytes() => {
                Op::Widen(value)
            }
            () => Op::Convert(value),
        };
        self.kernel.define(out, target, op)
    }

    /// A conversion has no meaning outside the integer's range, so it only ever sees 0 there.
    fn saturate(&self, value: Value, target: Scalar, out: &mut Block) -> Value {
        let (least, most) = target.limits();
        let [zero, low, high] =
            [0.0, least, -least].map(|bound| self.constant(value.ty.element, bound, out));
        let [least, most] = [least, most].map(|bound| self.constant(target, bound, out));
        let mut choose =
            |test, all: [Value; 4]| self.kernel.define(out, all[2].ty, Op::Choose(test, all));
        let below = choose(Comparison::Less, [value, high, value, zero]);
        let inside = choose(Comparison::AtMost, [low, value, below, zero]);
        let converted = self.kernel.define(out, target, Op::Convert(inside));
        let raised = self.kernel.define(
            out,
            target,
            Op::Choose(Comparison::Less, [value, low, least, converted]),
        );
        self.kernel.define(out, target, Op::Choose(Comparison::AtMost, [high, value, most, raised]))
    }
}
