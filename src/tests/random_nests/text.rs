//! Writes a random function of affine nests, as MLIR's text.

use fastrand::Rng;
use hopt_passes::ir::Scalar;

use super::arrays::{Length, Operand};
use super::loops::{self, Axis, Range};
use super::{one_in, pick};

/// `@nests` takes `operands`, then `%n` and `%alpha`, and returns a number.
pub struct Function {
    pub text: String,
    pub element: Scalar,
    pub operands: Vec<Operand>,
    /// The greatest `%n` that it may be given.
    pub most: i64,
    pub nests: usize,
}

/// Each operand's name and rank. `%V` is a second view of `%C`.
const OPERANDS: [(&str, usize); 7] =
    [("A", 2), ("B", 2), ("C", 2), ("D", 2), ("x", 1), ("y", 1), ("s", 0)];

/// Unless `may_round`, the function computes whole numbers from whole numbers.
pub fn function(random: &mut Rng, may_round: bool, is_large: bool) -> Function {
    let element = pick(random, &[Scalar::F64, Scalar::F64, Scalar::F32, Scalar::F32, Scalar::I32]);
    let operands = OPERANDS.map(|(name, rank)| Operand::random(random, name, rank)).into();
    let mut writer = Writer {
        is_tame: random.bool(),
        most: if is_large { 120 } else { 45 },
        random,
        element,
        may_round,
        is_large,
        operands,
        body: String::new(),
        names: 0,
        vars: Vec::new(),
        axes: Vec::new(),
        total: "%alpha".into(),
    };
    let nests = pick(writer.random, &[1, 1, 1, 2, 2, 3]);
    writer.function_body(nests);
    let Writer { operands, body, total, most, .. } = writer;
    let alias = |it: &Operand| format!("!{} = {}\n", it.name, it.memref(element, most));
    let aliases = String::from_iter(operands.iter().map(alias));
    let parameters = String::from_iter(operands.iter().map(|it| format!("%{0}: !{0}, ", it.name)));
    let add = if element.is_float() { "addf" } else { "addi" };
    let text = format!(
        "{aliases}func.func private @bump(%C: !C, %by: {element}) {{
  %old = affine.load %C[0, 0] : !C
  %new = arith.{add} %old, %by : {element}
  affine.store %new, %C[0, 0] : !C
  return
}}
func.func @nests({parameters}%n: index, %alpha: {element}) -> {element} {{
  %V = memref.cast %C : !C to !C
{body}  return {total} : {element}
}}
"
    );
    Function { text, element, operands, most, nests }
}

/// One cell of an operand.
#[derive(Clone)]
struct Cell {
    memref: &'static str,
    ty: &'static str,
    index: Vec<String>,
}

/// What a nest does at its heart: it adds terms to one operand, along some of its axes.
struct Sum {
    target: &'static str,
    along: Vec<usize>,
    /// How many of the innermost loops carry it in `iter_args`.
    carriers: usize,
}

struct Writer<'a> {
    random: &'a mut Rng,
    element: Scalar,
    may_round: bool,
    is_large: bool,
    /// Whether it keeps to what the passes should be able to improve.
    is_tame: bool,
    most: i64,
    operands: Vec<Operand>,
    body: String,
    names: usize,
    /// The variables of the open loops.
    vars: Vec<String>,
    axes: Vec<Axis>,
    /// What the function returns.
    total: String,
}

impl Writer<'_> {
    fn line(&mut self, text: String) {
        self.body += &format!("{}{text}\n", "  ".repeat(self.vars.len() + 1));
    }

    fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("%{stem}{}", self.names)
    }

    fn define(&mut self, op: String) -> String {
        let name = self.name("v");
        self.line(format!("{name} = {op}"));
        name
    }

    /// True once in `odds`, and never in a tame function.
    fn dares(&mut self, odds: u32) -> bool {
        !self.is_tame && one_in(self.random, odds)
    }

    /// A map or a set with these results, applied to the open loops' variables.
    fn applied(&self, kind: &str, separator: &str, results: &[String]) -> String {
        let vars = self.vars.join(", ");
        let inside = format!("({vars})[n] {separator} ({})", results.join(", ")).replace('%', "");
        format!("affine_{kind}<{inside}>({vars})[%n]")
    }

    fn map(&self, results: &[String]) -> String {
        self.applied("map", "->", results)
    }

    fn function_body(&mut self, nests: usize) {
        let is_repeated = one_in(self.random, 8);
        if is_repeated {
            self.line("affine.for %t = 0 to 2 {".into());
            self.vars.push("%t".into());
        }
        for _ in 0..nests {
            self.nest();
            if one_in(self.random, if is_repeated { 2 } else { 10 }) {
                self.call("%alpha");
            }
        }
        if is_repeated {
            self.vars.pop();
            self.line("}".into());
        }
    }

    fn call(&mut self, by: &str) {
        self.line(format!("func.call @bump(%C, {by}) : (!C, {}) -> ()", self.element));
    }

    fn axis(&mut self, is_tiled: bool, is_depth: bool) -> Axis {
        let constant = match self.random.u8(..8) {
            _ if self.is_large => self.random.i64(90..=self.most),
            0 => self.random.i64(1..5),
            _ => self.random.i64(5..=self.most),
        };
        let length = match one_in(self.random, 6) {
            true => Length { constant: 0, per_n: 1 },
            false => Length { constant, per_n: 0 },
        };
        if !is_tiled {
            let step = if self.dares(10) { self.random.i64(2..4) } else { 1 };
            return Axis::new(length, vec![step]);
        }
        let tile = pick(self.random, &[2, 3, 4, 4, 5, 8, 16]);
        let has_tiles = if is_depth { one_in(self.random, 8) } else { !one_in(self.random, 5) };
        let has_blocks = self.random.bool();
        Axis::tiled(self.random, length, has_tiles.then_some(tile), has_blocks)
    }

    fn nest(&mut self) {
        let count = if self.is_large { 3 } else { pick(self.random, &[1, 2, 2, 3, 3, 3]) };
        let is_tiled = self.random.bool();
        self.axes = (0..count).map(|at| self.axis(is_tiled, at == 2)).collect();
        let order = loops::order(self.random, &self.axes);
        let (target, rank) = match count {
            3 => pick(self.random, &[("C", 2), ("C", 2), ("C", 2), ("D", 2), ("D", 2), ("y", 1)]),
            2 => pick(self.random, &[("C", 2), ("D", 2), ("y", 1), ("y", 1), ("s", 0)]),
            _ => pick(self.random, &[("y", 1), ("s", 0)]),
        };
        let mut along = Vec::from_iter(0..rank);
        if one_in(self.random, 8) {
            along.reverse();
        }
        let inner = order.iter().rev().take_while(|axis| !along.contains(axis)).count();
        let carriers = if self.random.bool() { inner } else { self.random.usize(..=inner) };
        self.level(&order, &Sum { target, along, carriers }, None);
    }

    /// Writes the loops over `order`. `carried` is the sum so far, and the result what it becomes.
    fn level(&mut self, order: &[usize], sum: &Sum, carried: Option<String>) -> Option<String> {
        if carried.is_none() && sum.carriers > 0 && order.len() == sum.carriers {
            self.carried_sum(order, sum);
            return None;
        }
        let Some((&axis, inner)) = order.split_first() else { return self.heart(sum, carried) };
        let before = self.axes.clone();
        let other = self.random.usize(..self.axes.len());
        if !before[axis].is_open && before[other].is_open && one_in(self.random, 10) {
            self.axes[axis].lean_on(&before[other], self.random.bool());
        }
        let (var, result, current) = (self.name("d"), self.name("sum"), self.name("part"));
        let Range { lower, upper, step } = self.axes[axis].open(self.random, &var);
        let (lower, upper, ty) = (self.map(&[lower]), self.map(&upper), self.element);
        let head = format!("affine.for {var} = {lower} to min {upper} step {step}");
        self.line(match &carried {
            Some(first) => format!("{result} = {head} iter_args({current} = {first}) -> {ty} {{"),
            None => format!("{head} {{"),
        });
        self.vars.push(var);
        self.maybe_aside(sum);
        let next = self.level(inner, sum, carried.map(|_| current));
        self.maybe_aside(sum);
        if let Some(next) = &next {
            self.line(format!("affine.yield {next} : {ty}"));
        }
        self.vars.pop();
        self.line("}".into());
        self.axes = before;
        next.map(|_| result)
    }

    fn carried_sum(&mut self, order: &[usize], sum: &Sum) {
        let cell = self.cell(sum.target, &sum.along, false);
        let starts_from_cell = self.random.bool();
        let first = if starts_from_cell { self.load(&cell) } else { self.constant(0) };
        let mut total = self.level(order, sum, Some(first)).expect("the loops carry it");
        if self.vars.is_empty() && self.random.bool() {
            self.total = self.binary("add", &self.total.clone(), &total);
            return;
        }
        if !starts_from_cell && self.random.bool() {
            let (scaled, old) = (self.binary("mul", "%alpha", &total), self.load(&cell));
            total = self.binary("add", &old, &scaled);
        }
        self.store(&cell, &total);
    }

    /// A statement beside a loop, which makes the nest imperfect.
    fn maybe_aside(&mut self, sum: &Sum) {
        if self.dares(12) {
            let cell = self.any_cell(&[sum.target, sum.target, "D", "y"]);
            let value = if self.random.bool() { self.constant(1) } else { self.term() };
            self.store(&cell, &value);
        }
    }

    fn heart(&mut self, sum: &Sum, carried: Option<String>) -> Option<String> {
        let term = self.term();
        let operation =
            pick(self.random, &["add", "add", "add", "add", "add", "sub", "max", "min"]);
        if let Some(current) = carried {
            let next = self.binary(operation, &current, &term);
            if self.dares(8) {
                let cell = self.any_cell(&["D", "y"]);
                self.store(&cell, &next);
            }
            return Some(next);
        }
        let is_guarded = self.maybe_guard(&term);
        let is_shifted = self.dares(4);
        let cell = self.cell(sum.target, &sum.along, is_shifted);
        let is_plain_store =
            one_in(self.random, if sum.along.len() == self.axes.len() { 2 } else { 12 });
        let mut value = term.clone();
        if !is_plain_store {
            let read =
                if self.dares(6) { self.cell(sum.target, &sum.along, true) } else { cell.clone() };
            let old = self.load(&read);
            let [a, b] = if one_in(self.random, 6) { [&term, &old] } else { [&old, &term] };
            value = self.binary(operation, a, b);
        }
        self.store(&cell, &value);
        if self.dares(15) {
            self.call(&term);
        }
        if is_guarded && one_in(self.random, 3) {
            self.line("} else {".into());
            self.store(&cell, "%alpha");
        }
        if is_guarded {
            self.line("}".into());
        }
        None
    }

    /// Opens a branch, now and then.
    fn maybe_guard(&mut self, value: &str) -> bool {
        if self.dares(8) {
            let holds = self.is_less(value, "%alpha");
            self.line(format!("scf.if {holds} {{"));
            return true;
        }
        if !one_in(self.random, 10) {
            return false;
        }
        let [a, b] =
            [(); 2].map(|()| self.axes[self.random.usize(..self.axes.len())].start.clone());
        let conditions = [
            format!("{a} - ({b}) >= 0"),
            format!("{a} - 3 >= 0, %n - ({b}) >= 0"),
            format!("({a}) mod 3 == 0"),
            format!("{a} + {b} - 8 == 0"),
        ];
        let at = self.random.usize(..conditions.len());
        self.line(format!("affine.if {} {{", self.applied("set", ":", &conditions[at..=at])));
        true
    }

    fn term(&mut self) -> String {
        let is_product = self.axes.len() == 3 && !one_in(self.random, 4);
        let [a, b] = [("A", [0, 2]), ("B", [2, 1])].map(|(name, mut along)| {
            if one_in(self.random, 5) {
                along.reverse();
            }
            let cell = match self.random.u8(..6) {
                _ if self.dares(10) => self.any_cell(&["C", "D", "V", "y", "s"]),
                _ if is_product => self.cell(name, &along, false),
                0 => self.any_cell(&["x", "x", "D"]),
                _ => self.any_cell(&[name]),
            };
            self.load(&cell)
        });
        let term = match self.random.u8(..if self.may_round { 14 } else { 12 }) {
            0 => a,
            1 => self.binary("sub", &a, &b),
            2 => {
                let holds = self.is_less(&a, &b);
                self.define(format!("arith.select {holds}, {b}, %alpha : {}", self.element))
            }
            3 if !self.is_tame => self.position(),
            4 => {
                let scaled = self.binary("mul", "%alpha", &a);
                self.binary("mul", &scaled, &b)
            }
            12 if self.element.is_float() => self.binary("div", &a, &b),
            13 if self.element.is_float() => {
                let function = pick(self.random, &["math.absf", "math.exp", "arith.negf"]);
                self.define(format!("{function} {a} : {}", self.element))
            }
            _ => self.binary("mul", &a, &b),
        };
        if self.dares(20) { self.through_temporary(&term) } else { term }
    }

    /// An index, as a number.
    fn position(&mut self) -> String {
        let axis = self.random.usize(..self.axes.len());
        let index = self.map(&[format!("({}) mod 5", self.axes[axis].start)]);
        let index = self.define(format!("affine.apply {index}"));
        let integer = self.define(format!("arith.index_cast {index} : index to i32"));
        match self.element.is_float() {
            true => self.define(format!("arith.sitofp {integer} : i32 to {}", self.element)),
            false => integer,
        }
    }

    fn through_temporary(&mut self, value: &str) -> String {
        // Unoptimized code takes more stack in each iteration.
        if self.is_large || self.axes.len() > 2 {
            return value.into();
        }
        let ty = format!("memref<{}>", self.element);
        let cell = self.define(format!("memref.alloca() : {ty}"));
        self.line(format!("affine.store {value}, {cell}[] : {ty}"));
        self.define(format!("affine.load {cell}[] : {ty}"))
    }

    fn constant(&mut self, value: i64) -> String {
        let point = if self.element.is_float() { ".0" } else { "" };
        self.define(format!("arith.constant {value}{point} : {}", self.element))
    }

    fn binary(&mut self, operation: &str, a: &str, b: &str) -> String {
        let suffix = match (operation, self.element.is_float()) {
            ("max" | "min", true) => "imumf",
            ("max" | "min", false) => "si",
            (_, true) => "f",
            (_, false) => "i",
        };
        self.define(format!("arith.{operation}{suffix} {a}, {b} : {}", self.element))
    }

    fn is_less(&mut self, a: &str, b: &str) -> String {
        let test = if self.element.is_float() { "cmpf olt" } else { "cmpi slt" };
        self.define(format!("arith.{test}, {a}, {b} : {}", self.element))
    }

    fn operand(&self, name: &str) -> usize {
        let name = if name == "V" { "C" } else { name };
        self.operands.iter().position(|it| it.name == name).expect("it is an operand")
    }

    /// A cell of one of these operands. Mostly the axes come in their own order.
    fn any_cell(&mut self, names: &[&'static str]) -> Cell {
        let (name, count) = (pick(self.random, names), self.axes.len());
        let rank = self.operands[self.operand(name)].needs.len();
        let mut along = Vec::from_iter((0..rank).map(|at| (at + 2 - rank).min(count - 1)));
        if one_in(self.random, 4) {
            along.fill_with(|| self.random.usize(..count));
        }
        let is_shifted = self.random.bool();
        self.cell(name, &along, is_shifted)
    }

    fn cell(&mut self, memref: &'static str, along: &[usize], is_shifted: bool) -> Cell {
        let (operand, mut index) = (self.operand(memref), Vec::new());
        for (at, axis) in along.iter().enumerate() {
            let Axis { start, length, .. } = self.axes[*axis].clone();
            let shift = if is_shifted { pick(self.random, &[0, 1, 1, 2, 5]) } else { 0 };
            let scale = if is_shifted && self.dares(10) { 2 } else { 1 };
            let is_backward = is_shifted && length.per_n == 0 && self.dares(10);
            index.push(match is_backward {
                true => format!("{} - ({start}) * {scale}", (length.constant - 1) * scale + shift),
                false => format!("({start}) * {scale} + {shift}"),
            });
            // An axis that no loop has entered is at 0, even if it is empty.
            let needs = &mut self.operands[operand].needs[at];
            let constant = (length.constant - 1) * scale + shift + 1;
            needs.push(Length { constant, per_n: length.per_n * scale });
            needs.push(Length { constant: shift + 1, per_n: 0 });
        }
        Cell { memref, ty: self.operands[operand].name, index }
    }

    /// The dialect of an access, and its operand.
    fn address(&mut self, Cell { memref, ty, index }: &Cell) -> (&'static str, String) {
        let is_plain = one_in(self.random, 8);
        let mut spell = |index: &String| match is_plain {
            true => self.define(format!("affine.apply {}", self.map(std::slice::from_ref(index)))),
            false => index.clone(),
        };
        let index = Vec::from_iter(index.iter().map(&mut spell)).join(", ");
        (if is_plain { "memref" } else { "affine" }, format!("%{memref}[{index}] : !{ty}"))
    }

    fn load(&mut self, cell: &Cell) -> String {
        let (dialect, address) = self.address(cell);
        self.define(format!("{dialect}.load {address}"))
    }

    fn store(&mut self, cell: &Cell, value: &str) {
        let (dialect, address) = self.address(cell);
        self.line(format!("{dialect}.store {value}, {address}"));
    }
}
