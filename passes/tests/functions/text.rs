//! Random functions of matrices, as text. On small whole numbers, all their arithmetic is exact.

use fastrand::Rng;
use hopt_passes::te::{Function, Size};

use super::steps::pick;

const FIXED: [i64; 7] = [1, 2, 5, 8, 17, 19, 33];

/// The text of an extent.
type Extent = String;

struct Writer<'a> {
    random: &'a mut Rng,
    element: &'static str,
    text: String,
    sizes: Vec<Extent>,
    /// The shapes of `T0`, `T1` and so on.
    shapes: Vec<[Extent; 2]>,
    /// Each sum makes the numbers larger.
    sums: usize,
}

impl Writer<'_> {
    fn extent(&mut self) -> Extent {
        if self.sizes.is_empty() || self.random.u8(..4) == 0 {
            return pick(self.random, &FIXED).to_string();
        }
        let size = pick(self.random, &self.sizes);
        pick(self.random, &["_", "_", "_", "_", "(_ + 2)", "((_ + 1) / 2)"]).replace('_', &size)
    }

    fn strides(&mut self) -> &'static str {
        pick(self.random, &["", "", "", "", "strided ", "fully strided "])
    }

    /// A cell of a new input.
    fn input(&mut self, index: &[(&str, &Extent)]) -> String {
        let (name, element) = (self.text.lines().count(), self.element);
        let (axes, shape): (Vec<&str>, Vec<&str>) =
            index.iter().map(|(axis, extent)| (*axis, extent.as_str())).unzip();
        let is_fixed = shape.iter().all(|extent| extent.parse::<i64>().is_ok());
        let kind = match is_fixed && self.random.bool() {
            true => "constant".into(),
            false => format!("{}input", self.strides()),
        };
        self.text += &format!("{kind} X{name}: {element}[{}]\n", shape.join(", "));
        format!("X{name}[{}]", axes.join(", "))
    }

    fn scalar(&mut self) -> String {
        let name = format!("x{}", self.text.lines().count());
        self.text += &format!("input {name}: {}\n", self.element);
        name
    }

    /// On the axes `i` and `j` of a result, and `k` of `terms` terms.
    fn condition(&mut self, terms: &str) -> String {
        let axis = pick(self.random, &["i", "j"]);
        let conditions = [
            format!("k <= {axis}"),
            format!("k < {axis}"),
            format!("k >= {axis}"),
            format!("{axis} - 5 <= k <= {axis} + 2"),
            format!("k + {axis} < {terms}"),
            format!("2 * k > 3 * {axis} + 1"),
            format!("k <= {axis} / 2"),
            format!("k % 3 == 1 and k <= {axis} + 9"),
            "j <= i".into(),
            "j <= k <= i".into(),
            "k < i or k > j".into(),
        ];
        pick(self.random, &conditions)
    }

    fn identity(&self, kind: &str) -> &'static str {
        match (kind, self.element) {
            ("sum", _) => "0",
            ("max", "i32") => "-2147483648",
            ("min", "i32") => "2147483647",
            ("max", _) => "-inf",
            _ => "inf",
        }
    }

    /// A maximum of no terms is infinite, and so is brought back to a small number.
    fn reduction(kind: &str, axes: &str, term: &str) -> String {
        match kind {
            "sum" => format!("sum[{axes}] {term}"),
            _ => format!("max(-9, min(9, {kind}[{axes}] {term}))"),
        }
    }

    fn product(&mut self, from: usize, shape: &mut [Extent; 2]) -> String {
        let terms = std::mem::replace(&mut shape[1], self.extent());
        if self.random.bool() {
            shape[1] = terms.clone();
        }
        let mut index = [("k", &terms), ("j", &shape[1])];
        self.random.shuffle(&mut index);
        let term = format!("T{from}[i, k] * {}", self.input(&index));
        let term = match self.random.u8(..8) {
            0..=2 => term,
            3 => format!(
                "(if {} then T{from}[i, k] else 0) * {}",
                self.condition(&terms),
                self.input(&index)
            ),
            4 => format!("if k > j or j - k >= {terms} then 0 else T{from}[i, j - k]"),
            5 => format!(
                "if 0 <= j - k < {terms} then T{from}[i, j - k] * {} else 0",
                self.input(&index[..1])
            ),
            _ => format!("if {} then {term} else 0", self.condition(&terms)),
        };
        format!("sum[k: {terms}] {term}")
    }

    fn stage(&mut self, is_last: bool) {
        let from = self.shapes.len() - 1;
        let mut shape = self.shapes[from].clone();
        let along = self.random.usize(..2);
        let (axis, size) = (["i", "j"][along], shape[along].clone());
        let cell = |index: &str| match along {
            0 => format!("T{from}[{index}, j]"),
            _ => format!("T{from}[i, {index}]"),
        };
        let (own, element) = (cell(axis), self.element);
        let kind =
            if self.sums < 2 { pick(self.random, &["sum", "sum", "max", "min"]) } else { "max" };
        let choice = self.random.u8(if self.sums < 2 { 0..16 } else { 5..16 });
        self.sums += usize::from(choice < 5 || choice < 11 && kind == "sum");
        let formula = match choice {
            0..=4 => self.product(from, &mut shape),
            5 | 6 => {
                let order = pick(self.random, &["<=", "<=", "<", ">=", ">"]);
                Writer::reduction(kind, &format!("k {order} {axis}"), &cell("k"))
            }
            7 => {
                let (condition, identity) = (self.condition(&size), self.identity(kind));
                let term = format!("if {condition} then {} else {identity}", cell("k"));
                Writer::reduction(kind, &format!("k: {size}"), &term)
            }
            8 => {
                format!("{own} - ({})", Writer::reduction(kind, &format!("k: {size}"), &cell("k")))
            }
            9 => {
                let axes = format!("k: {}, l: {}", shape[0], shape[1]);
                shape = ["1".into(), "2".into()];
                Writer::reduction(kind, &axes, &format!("T{from}[k, l] % 3"))
            }
            10 => {
                let term =
                    format!("if {axis} + k < {size} then {} else 1", cell(&format!("{axis} + k")));
                Writer::reduction(kind, "k: 3", &term)
            }
            11 => {
                format!("{} + {element}(index({size})) % 3", cell(&format!("{size} - 1 - {axis}")))
            }
            12 => {
                shape[along] = format!("({size} + 3)");
                format!(
                    "if {axis} < 1 or {axis} > {size} then 2 else {}",
                    cell(&format!("{axis} - 1"))
                )
            }
            13 => format!("max({own} + {}, 0) - {}", self.input(&[(axis, &size)]), self.scalar()),
            14 if element == "i32" => {
                format!("({own} >> 1) + (({own} % -4 << 2) >> {})", self.scalar())
            }
            14 => format!(
                "if {own} < 0 and j > 0 or {own} == 2 then round({own} / 2) else {own} % -4"
            ),
            _ => {
                shape.reverse();
                format!("T{from}[j, i]")
            }
        };
        self.define(shape, &formula, is_last);
    }

    fn define(&mut self, shape: [Extent; 2], formula: &str, is_last: bool) {
        let is_output = is_last || self.random.u8(..8) == 0;
        let keyword = if is_output { format!("{}output ", self.strides()) } else { String::new() };
        let sign = if is_output && self.random.u8(..3) == 0 { "+=" } else { "=" };
        let ([rows, columns], number) = (&shape, self.shapes.len());
        self.text += &format!("{keyword}T{number}[i: {rows}, j: {columns}] {sign} {formula}\n");
        self.shapes.push(shape);
    }
}

pub fn random_text(random: &mut Rng) -> String {
    let element = pick(random, &["f32", "f32", "f64", "i32"]);
    let sizes =
        Vec::from_iter(["M", "N", "K"].into_iter().take(random.usize(..=3)).map(String::from));
    let declare = |name: &String| {
        let (bounds, typical) = pick(
            random,
            &[
                ("", 1),
                ("", 16),
                ("", 21),
                ("", 300),
                ("from 1", 24),
                ("to 1", 1),
                ("to 7", 4),
                ("from 3 to 40", 32),
            ],
        );
        format!("size {name} {bounds} typical {typical}\n")
    };
    let text = sizes.iter().map(declare).collect();
    let mut writer = Writer { random, element, text, sizes, shapes: Vec::new(), sums: 0 };
    let shape = [writer.extent(), writer.extent()];
    let first = writer.input(&[("i", &shape[0]), ("j", &shape[1])]);
    writer.define(shape, &first, false);
    (0..writer.random.usize(1..=3)).rev().for_each(|left| writer.stage(left == 0));
    writer.text
}

/// Sizes within the bounds of each, often at the ends.
pub fn random_sizes(random: &mut Rng, function: &Function) -> Vec<i64> {
    let value = |size: &Size| {
        let any = random.i64(2..36);
        pick(random, &[0, 1, any, any, any, size.typical.min(32)]).clamp(size.least, size.most)
    };
    function.sizes().iter().map(value).collect()
}
