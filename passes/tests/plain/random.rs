//! Random nests: imperfect, triangular and guarded, with sums in memory and in carried values, and
//! with arrays that are read where they are written.

use std::ops::Range;

use fastrand::Rng;
use hopt_passes::pass::adopt;

use super::text::parse;
use super::{results, rewrite, settings, small_integers};

/// X, Y and v are only read. Loop variables lie in `0..14`, so every index is inside.
const ARRAYS: &str = "array X[30, 30] array Y[N + 30, N + 30] array v[30]
    array P[30, 30] array Q[N + 30, 31] array r[30] array s[30] array f[450] array scratch[1]";
const MAX_SIZE: i64 = 13;

struct Generator {
    random: Rng,
    loops: Vec<String>,
    values: Vec<String>,
    names: Range<u32>,
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn one_in(&mut self, odds: u8) -> bool {
        self.random.u8(..odds) == 0
    }

    fn name(&mut self) -> String {
        format!("n{}", self.names.next().unwrap())
    }

    fn var(&mut self) -> String {
        self.pick(&self.loops.clone())
    }

    fn index(&mut self, var: String) -> String {
        match self.random.u8(..40) {
            0 => "3".into(),
            1 | 2 => format!("{var} + {}", self.var()),
            3 => format!("2 * {var}"),
            4 => format!("14 - {var}"),
            5 => format!("{var} / 2"),
            6..=8 => format!("{var} + 1"),
            9 => format!("{var} + 15"),
            _ => var,
        }
    }

    fn cell(&mut self, arrays: &[&str]) -> String {
        let mut vars = self.loops.clone();
        self.random.shuffle(&mut vars);
        let (first, second) = (vars[0].clone(), vars[1 % vars.len()].clone());
        match self.pick(arrays) {
            "f" => format!("f[{} * {first} + {second}]", self.pick(&[14, 20, 30, 5])),
            array @ ("v" | "r" | "s") => format!("{array}[{}]", self.index(first)),
            array => format!("{array}[{}, {}]", self.index(first), self.index(second)),
        }
    }

    /// A cell that two loops pick, in either order. They are counted from the innermost.
    fn matrix(&mut self, arrays: &[&str], mut loops: [usize; 2]) -> String {
        self.random.shuffle(&mut loops);
        let [row, column] =
            loops.map(|at| self.index(self.loops[self.loops.len() - 1 - at].clone()));
        format!("{}[{row}, {column}]", self.pick(arrays))
    }

    fn target(&mut self) -> String {
        self.cell(&["P", "P", "P", "Q", "Q", "r", "s", "f"])
    }

    /// Reads of what is written make numbers grow, so they are clamped to keep every sum exact.
    fn factor(&mut self) -> String {
        match self.random.u8(..12) {
            0 | 1 => format!("(max (0 - max ({}) (0 - 3)) (0 - 3))", self.target()),
            2 | 3 if !self.values.is_empty() => {
                format!("(max (0 - max {} (0 - 3)) (0 - 3))", self.pick(&self.values.clone()))
            }
            _ => self.cell(&["X", "X", "Y", "Y", "v"]),
        }
    }

    fn term(&mut self) -> String {
        let (a, b) = (self.factor(), self.factor());
        match self.random.u8(..8) {
            0 => a,
            1 => format!("({a} - {b})"),
            2 => format!("alpha * {a} * {b}"),
            _ => format!("{a} * {b}"),
        }
    }

    fn repeat(&mut self, body: impl FnOnce(&mut Self) -> String) -> String {
        let (name, outer) = (self.name(), (!self.loops.is_empty()).then(|| self.var()));
        let (start, end) = (self.pick(&[0, 0, 0, 1]), self.pick(&[14, 13, 12, 9, 14, 3]));
        let range = match (self.random.u8(..14), outer) {
            (0, _) => format!("{start}..N"),
            (1, Some(outer)) => format!("{start}..{outer}"),
            (2, Some(outer)) => format!("0..{outer} + 1"),
            (3, Some(outer)) => format!("{outer} + {start}..{end}"),
            (4, Some(outer)) => format!("0, {outer} - 5..{end}, {outer} + 4"),
            _ => format!("{start}..{end}"),
        };
        let known = self.values.len();
        self.loops.push(name.clone());
        let body = body(self);
        self.loops.pop();
        self.values.truncate(known);
        format!("for {name} in {range} {{\n{body}\n}}")
    }

    fn write(&mut self) -> String {
        let (cell, term) = (self.target(), self.term());
        match self.random.u8(..10) {
            0 | 1 => format!("{cell} = {term}"),
            2 => format!("{cell} = {cell} - {term}"),
            3 => format!("{cell} = max ({cell}) ({term})"),
            _ => format!("{cell} += {term}"),
        }
    }

    /// A sum over one more loop, in one of the forms that front ends give it.
    fn sum(&mut self) -> String {
        // Left to chance, few sums would be products that the planner takes.
        let is_product = self.loops.len() >= 2 && !self.one_in(3);
        let cell = if is_product { self.matrix(&["P", "Q"], [1, 0]) } else { self.target() };
        let (name, other) = (self.name(), self.target());
        let term = |this: &mut Self| match is_product {
            true => format!(
                "{} * {}",
                this.matrix(&["X", "Y"], [2, 0]),
                this.matrix(&["X", "Y"], [0, 1])
            ),
            false => this.term(),
        };
        let start = self.pick(&["0", "0", "1", &cell]).to_owned();
        let form = self.random.u8(..9);
        let sum = self.repeat(|this| match (form, term(this)) {
            (0 | 1, term) => format!("{cell} += {term}"),
            (7 | 8, term) => format!("scratch[0] += {term}"),
            (2, term) => format!("let next = {name} + {term} {cell} = next yield next"),
            (_, term) => format!("yield {name} + {term}"),
        });
        if form < 2 {
            let copy = if form == 0 { format!("{other} = {cell}") } else { String::new() };
            return format!("{cell} = {start} {sum} {copy}");
        }
        if form >= 7 {
            let end = self.pick(&["=", "+=", "+= alpha *"]);
            return format!("scratch[0] = {start} {sum} {cell} {end} scratch[0]");
        }
        self.values.push(name.clone());
        let end = match form {
            2 => String::new(),
            3 => format!("{cell} = alpha * {name} + {}", self.pick(&[&cell, "1"])),
            4 => format!("{cell} = max ({cell}) {name}"),
            _ => format!("{cell} = {name}"),
        };
        format!("carry {name} = {start} {sum} {end}")
    }

    fn statement(&mut self, depth: usize) -> String {
        match self.random.u8(..14) {
            0 => {
                let (name, cell) = (self.name(), self.cell(&["X", "P", "r"]));
                self.values.push(name.clone());
                format!("let {name} = {cell} {}", self.statement(depth))
            }
            1 => {
                let (test, known) = (
                    format!("{} - {}, 11 - {}", self.var(), self.pick(&["2", "N"]), self.var()),
                    self.values.len(),
                );
                let then = self.statement(depth);
                self.values.truncate(known);
                let otherwise = if self.one_in(2) { self.write() } else { String::new() };
                format!("if {test} {{ {then} }} else {{ {otherwise} }}")
            }
            2..=7 if depth == 1 => self.sum(),
            _ if depth > 0 => self.nest(depth),
            _ => self.write(),
        }
    }

    fn nest(&mut self, depth: usize) -> String {
        self.repeat(|this| {
            let count = this.pick(&[1, 1, 1, 2, 2, 3]);
            let each = |_| {
                let depth = if count > 1 && this.one_in(3) { 0 } else { depth - 1 };
                this.statement(depth)
            };
            Vec::from_iter((0..count).map(each)).join("\n")
        })
    }
}

/// The seeds in `HOPT_SEEDS`, such as `100..200`, or else those that are quick enough for CI.
fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("HOPT_SEEDS") else { return 0..60 };
    let (start, end) = text.split_once("..").expect("HOPT_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_nests_keep_their_results() {
    let (mut rewritten, mut planned) = (0, 0);
    for seed in seeds() {
        let random = Rng::with_seed(seed);
        let mut generator = Generator { random, loops: vec![], values: vec![], names: 0..u32::MAX };
        let depths = generator.pick(&[&[3][..], &[3], &[3], &[2, 3], &[4], &[2]]);
        let text = Vec::from_iter(depths.iter().map(|depth| generator.nest(*depth))).join("\n");
        let mut kernel = parse(&format!("{ARRAYS} {text}"));
        kernel.is_strict = generator.one_in(6);
        let cpu = generator.pick(&["haswell", "skylake-avx512", "x86-64"]);
        if generator.one_in(2) {
            adopt::normalize(&mut kernel);
        }
        let outcome = rewrite(&kernel, &settings(cpu, generator.pick(&[1, 1, 3])));
        let Ok((changed, notes)) = outcome else { continue };
        rewritten += 1;
        planned += usize::from(notes.contains("the plan for"));
        for size in [MAX_SIZE, generator.random.i64(0..MAX_SIZE)] {
            let run = |kernel| {
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    results(kernel, size, small_integers())
                }))
            };
            let is_same = run(&changed).is_ok_and(|cells| cells == run(&kernel).unwrap());
            assert!(is_same, "seed {seed}, N = {size}\n{text}\n{notes}");
        }
    }
    let count = seeds().count();
    println!("of {count} nests, {rewritten} were rewritten, and {planned} of those planned");
    assert!(count < 20 || 3 * rewritten > count && 10 * planned > count);
}
