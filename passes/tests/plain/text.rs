//! A short way to write nests.
//!
//! ```text
//! array A[N, 8]
//! for i in 0..N, 20 { if i - 2 { let x = A[i, 0] A[i, 1] += x * alpha } }
//! carry s = 0 for k in 0..8 { yield s + A[0, k] }
//! ```
//!
//! A loop runs from the greatest of its starts to the least of its ends, and a branch is taken where
//! all its conditions are at least zero. `N` is a size, and `alpha` a scalar. All numbers are `f64`.

use std::collections::HashMap;

use hopt_passes::ir::{Access, Affine, Binary, Block, Branch, BufferId, Carried, Kernel, Loop};
use hopt_passes::ir::{Marks, Op, Reduction, Scalar, Stmt, Value, Var};

pub fn parse(text: &str) -> Kernel {
    let spaced = "[]{}(),*/+-="
        .chars()
        .fold(text.replace("..", " .. "), |text, sign| text.replace(sign, &format!(" {sign} ")));
    let mut kernel = Kernel::default();
    let mut parser = Parser {
        tokens: spaced.split_whitespace().rev().collect(),
        vars: [("N", kernel.add_index())].into(),
        values: [("alpha", kernel.add_scalar(Scalar::F64))].into(),
        arrays: HashMap::new(),
        kernel,
    };
    while parser.accept("array") {
        let name = parser.next();
        let id = parser.kernel.add_argument(name, Scalar::F64, &[], true);
        parser.kernel.buffers[id.0].shape = parser.subscripts();
        parser.arrays.insert(name, id);
    }
    parser.kernel.body = parser.block().0;
    parser.kernel
}

struct Parser<'a> {
    /// The next is last.
    tokens: Vec<&'a str>,
    kernel: Kernel,
    vars: HashMap<&'a str, Var>,
    values: HashMap<&'a str, Value>,
    arrays: HashMap<&'a str, BufferId>,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> &'a str {
        self.tokens.pop().expect("the text goes on")
    }

    fn accept(&mut self, token: &str) -> bool {
        self.tokens.pop_if(|next| *next == token).is_some()
    }

    fn expect(&mut self, token: &str) {
        assert_eq!(self.next(), token);
    }

    fn index_term(&mut self) -> Affine {
        let token = self.next();
        let term = match token.parse::<i64>() {
            Ok(factor) if self.accept("*") => self.index_term() * factor,
            Ok(number) => number.into(),
            Err(_) => self.vars[token].into(),
        };
        if self.accept("/") { term.floor_div(self.next().parse().unwrap()) } else { term }
    }

    fn indices(&mut self) -> Vec<Affine> {
        let mut all = vec![self.index_term()];
        while let Some(sign) = self.tokens.pop_if(|next| ["+", "-", ","].contains(next)) {
            let (term, last) = (self.index_term(), all.len() - 1);
            match sign {
                "," => all.push(term),
                _ => all[last] = &all[last] + term * if sign == "+" { 1 } else { -1 },
            }
        }
        all
    }

    fn subscripts(&mut self) -> Vec<Affine> {
        self.expect("[");
        let indices = self.indices();
        self.expect("]");
        indices
    }

    fn factor(&mut self, out: &mut Block) -> Value {
        let op = match self.next() {
            "(" => return (self.sum(out), self.expect(")")).0,
            "max" => Op::Binary(Binary::Max, self.factor(out), self.factor(out)),
            name if self.values.contains_key(name) => return self.values[name],
            name if self.arrays.contains_key(name) => {
                Op::Load(Access::new(self.arrays[name], self.subscripts()))
            }
            number => Op::Constant(number.parse::<f64>().expect(number).into()),
        };
        self.kernel.define(out, Scalar::F64, op)
    }

    fn chain(
        &mut self,
        out: &mut Block,
        signs: [(&str, Binary); 2],
        operand: fn(&mut Self, &mut Block) -> Value,
    ) -> Value {
        let mut left = operand(self, out);
        while let Some((_, kind)) = signs.into_iter().find(|(sign, _)| self.accept(sign)) {
            let right = operand(self, out);
            left = self.kernel.define(out, Scalar::F64, Op::Binary(kind, left, right));
        }
        left
    }

    fn sum(&mut self, out: &mut Block) -> Value {
        self.chain(out, [("+", Binary::Add), ("-", Binary::Sub)], |this, out| {
            this.chain(out, [("*", Binary::Mul), ("/", Binary::Div)], Parser::factor)
        })
    }

    fn braced(&mut self) -> (Block, Option<Value>) {
        self.expect("{");
        self.block()
    }

    /// The statements up to the closing brace, and what they yield.
    fn block(&mut self) -> (Block, Option<Value>) {
        let (mut out, mut yielded) = (Block::new(), None);
        while let Some(token) = self.tokens.pop().filter(|token| *token != "}") {
            match token {
                "for" => out.push(Stmt::For(self.repeat().0)),
                "carry" => self.carry(&mut out),
                "yield" => yielded = Some(self.sum(&mut out)),
                "if" => {
                    let (conditions, then) = (self.indices(), self.braced().0);
                    let otherwise = if self.accept("else") { self.braced().0 } else { vec![] };
                    out.push(Stmt::If(Branch { conditions, then, otherwise }));
                }
                "let" => {
                    let (name, (), value) = (self.next(), self.expect("="), self.sum(&mut out));
                    self.values.insert(name, value);
                }
                array => {
                    let cell = Access::new(self.arrays[array], self.subscripts());
                    let (adds, (), value) =
                        (self.accept("+"), self.expect("="), self.sum(&mut out));
                    out.push(match adds {
                        true => Stmt::Update(cell, Reduction::Add, value),
                        false => Stmt::Store(cell, value),
                    });
                }
            }
        }
        (out, yielded)
    }

    fn repeat(&mut self) -> (Loop, Option<Value>) {
        let (name, (), lower) = (self.next(), self.expect("in"), self.indices());
        let ((), upper, var) = (self.expect(".."), self.indices(), self.kernel.fresh_var());
        self.vars.insert(name, var);
        let (body, yielded) = self.braced();
        (Loop { lower, ..Loop::new(var, upper, Marks::default(), body) }, yielded)
    }

    fn carry(&mut self, out: &mut Block) {
        let (name, (), initial) = (self.next(), self.expect("="), self.sum(out));
        let [current, result] = [(); 2].map(|()| self.kernel.fresh_value(Scalar::F64));
        self.values.insert(name, current);
        self.expect("for");
        let (each, next) = self.repeat();
        let carried = vec![Carried { initial, current, next: next.expect("it yields"), result }];
        out.push(Stmt::For(Loop { carried, ..each }));
        self.values.insert(name, result);
    }
}
