//! Random tensor expressions, as text.

use fastrand::Rng;
use hopt_passes::ir::{Scalar, Unary};

pub use super::steps::pick;

const AXES: [&str; 3] = ["a", "b", "c"];
const SIZES: [i64; 10] = [1, 2, 3, 5, 8, 13, 16, 17, 24, 37];
/// A sum this long is cut into partial sums.
const LONG: [i64; 3] = [520, 1500, 4200];

const FLOATS: [&str; 12] =
    ["0", "1", "-1", "2", "0.1", "0.17677669", "255", "1e-12", "1e30", "-3e38", "inf", "-inf"];
const INTEGERS: [&str; 7] = ["0", "1", "-1", "2", "7", "127", "-128"];

struct Writer<'a> {
    random: &'a mut Rng,
    element: Scalar,
    text: String,
    /// The shapes of `T0`, `T1` and so on, which all have one rank.
    shapes: Vec<Vec<i64>>,
    /// Each sum of products of sums widens what rounding allows.
    products: usize,
}

impl Writer<'_> {
    /// A cell of a new input.
    fn input(&mut self, index: &[(&str, i64)]) -> String {
        self.input_of(self.element, index)
    }

    fn input_of(&mut self, element: Scalar, index: &[(&str, i64)]) -> String {
        let (name, kind) = (self.text.lines().count(), pick(self.random, &["input", "constant"]));
        let (axes, shape): (Vec<&str>, Vec<i64>) = index.iter().copied().unzip();
        self.text += &format!("{kind} X{name}: {element}{shape:?}\n");
        format!("X{name}[{}]", axes.join(", "))
    }

    fn constant(&mut self, element: Scalar) -> String {
        pick(self.random, if element.is_float() { &FLOATS[..] } else { &INTEGERS }).into()
    }

    /// A formula in `leaves` that has their type, `element`. `axis` is one of the stage's.
    fn formula(&mut self, element: Scalar, leaves: &[String], axis: &str, depth: u32) -> String {
        let Some(depth) = depth.checked_sub(1) else { return pick(self.random, leaves) };
        let a = self.formula(element, leaves, axis, depth);
        let b = match self.random.u8(..8) {
            0 | 1 => self.constant(element),
            2 => format!("({} / {} * 2)", self.constant(element), self.constant(element)),
            3 => a.clone(),
            _ => self.formula(element, leaves, axis, depth.saturating_sub(1)),
        };
        let (other, leaf) = (pick(self.random, &Scalar::ALL), pick(self.random, leaves));
        match self.random.u8(..20) {
            0..=2 if element.is_float() => {
                format!("{}({a})", pick(self.random, &Unary::ALL).name())
            }
            3 if element.is_float() => format!("{}({a})", pick(self.random, &["sigmoid", "rsqrt"])),
            4 if element.is_float() => {
                format!("pow({a}, {})", pick(self.random, &[&b, "2", "3", "0.5", "-1", "5"]))
            }
            5 => format!("{}({a}, {b})", pick(self.random, &["max", "min"])),
            6 => {
                let test = pick(self.random, &["<", "<=", "==", "!=", ">", ">="]);
                let [then, otherwise] = [(); 2].map(|()| self.constant(element));
                let then = pick(self.random, &[then, leaf.clone()]);
                format!("({leaf} + (if {a} {test} {b} then {then} else {otherwise}))")
            }
            7 => format!("(if {axis} < {} then {a} else {b})", self.random.u8(1..12)),
            8 | 9 => format!("{element}({other}({a}))"),
            10 => format!("({a} + {element}({}))", self.input_of(other, &[])),
            11 => format!("({a} * {element}(index({axis} - 2)))"),
            16 => format!("({a} % {b})"),
            17 if element.is_float() => {
                format!("round({a}{})", pick(self.random, &["", "", ", 0.1"]))
            }
            17 | 18 if !element.is_float() => {
                format!("({a} {} {b})", pick(self.random, &["<<", ">>"]))
            }
            19 => {
                let [first, second] = [(); 2].map(|()| pick(self.random, &["and", "or"]));
                let test = format!("{a} < {b} {first} {axis} != 2 {second} {leaf} > 0");
                format!("(if {test} then {leaf} else {})", self.constant(element))
            }
            _ => format!("({a} {} {b})", pick(self.random, &["+", "-", "*", "*", "/"])),
        }
    }

    /// A row of a table, at a position that may be far outside it.
    fn lookup(&mut self, own: &str, index: &[(&str, i64)]) -> String {
        let ((axis, size), rows) = (pick(self.random, index), pick(self.random, &SIZES));
        let position = match self.random.bool() {
            true => format!("at(i64({own}))"),
            false => format!("at({})", self.input_of(Scalar::I64, &index[..1])),
        };
        let mut axes = [(position.as_str(), rows), (axis, size)];
        self.random.shuffle(&mut axes);
        self.input(&axes)
    }

    fn stage(&mut self) {
        let from =
            self.shapes.len() - 1 - usize::from(self.shapes.len() > 1 && self.random.u8(..5) == 0);
        let (mut shape, rank) = (self.shapes[from].clone(), self.shapes[from].len());
        let along = self.random.usize(..rank);
        let (axis, size) = (AXES[along], shape[along]);
        let cell_of = |tensor: usize, index: &str| {
            let mut all = AXES[..rank].to_vec();
            all[along] = index;
            format!("T{tensor}[{}]", all.join(", "))
        };
        let cell = |index: &str| cell_of(from, index);
        let (own, kind) = (cell(axis), pick(self.random, &["sum", "sum", "max", "min"]));
        let (element, given) = (self.element.arithmetic(), shape.clone());
        let index = Vec::from_iter(AXES.into_iter().zip(given));
        let formula = match self.random.u8(..27) {
            11..=14 => {
                let leaves = [own.clone(), own, self.input(&index[along..])];
                let depth = self.random.u32(1..=3);
                let formula = self.formula(element, &leaves, axis, depth);
                if self.random.u8(..4) == 0 {
                    format!("{}({formula})", self.element)
                } else {
                    formula
                }
            }
            15 => format!("{own} + {}", self.lookup(&own, &index)),
            16 => {
                let (mask, fill) =
                    (self.input_of(Scalar::I8, &index[along..]), self.constant(element));
                let test = pick(self.random, &[format!("{mask} > 0"), format!("{axis} <= a")]);
                format!("if {test} then {own} else {fill}")
            }
            // A tensor against its own reduction, as in a softmax or a norm.
            17 | 18 => {
                let (scaled, factor) = (self.shapes.len(), self.input(&[]));
                self.define(shape.clone(), &format!("{own} * {factor}"));
                let [own, term] = [axis, "k"].map(|at| cell_of(scaled, at));
                let mut kept = shape.clone();
                kept[along] = 1;
                self.define(kept, &format!("{kind}[k: {size}] {term}"));
                format!("{own} - {}", cell_of(scaled + 1, "0"))
            }
            19 => {
                shape[along] = 1;
                let (kind, leaves) = (pick(self.random, &[kind, "product"]), [cell("k")]);
                format!("{kind}[k: {size}] {}", self.formula(element, &leaves, "k", 1))
            }
            20 | 21 if shape.iter().product::<i64>() < 600 => {
                shape[along] = 1;
                let (length, bias) = (pick(self.random, &LONG) / size + 1, self.input(&[]));
                let weight = self.input(&[("r", length), ("k", size)]);
                let term = pick(self.random, &[bias, weight]);
                format!("sum[r: {length}, k: {size}] {} + {term}", cell("k"))
            }
            22 | 23 => {
                let (kind, order) = (
                    pick(self.random, &[kind, kind, "product"]),
                    pick(self.random, &["<=", "<=", "<", ">=", ">"]),
                );
                format!("{kind}[k {order} {axis}] {}", self.formula(element, &[cell("k")], "k", 1))
            }
            24 | 25 if self.products < 2 => {
                self.products += 1;
                let (weight, other) =
                    (self.input(&[("k", size), (axis, size)]), pick(self.random, &AXES[..rank]));
                let test = pick(self.random, &["k <= _", "k > _", "_ - 4 < k <= _ + 9", "a <= _"])
                    .replace('_', other);
                format!("sum[k: {size}] if {test} then {} * {weight} else 0", cell("k"))
            }
            26 => format!("{own} - ({kind}[k: {size}] {})", cell("k")),
            0 => format!("max({own} + {}, 0)", self.input(&[(axis, size)])),
            1 => {
                let fits = |other: &Vec<i64>| {
                    other.iter().zip(&shape).all(|(its, own)| its == own || *its == 1)
                };
                let other = self.shapes.iter().position(fits).unwrap();
                let index = self.shapes[other]
                    .iter()
                    .zip(AXES)
                    .map(|(size, axis)| if *size == 1 { "0" } else { axis });
                format!("{own} - 2 * T{other}[{}]", Vec::from_iter(index).join(", "))
            }
            2 => {
                let before = self.random.i64(0..3);
                shape[along] += before + self.random.i64(0..3);
                format!(
                    "if {before} <= {axis} < {} then {} else 1",
                    size + before,
                    cell(&format!("{axis} - {before}"))
                )
            }
            3 | 4 => {
                let (stride, dilation) = (self.random.i64(1..3), self.random.i64(1..3));
                let taps = self.random.i64(1..4).min((size - 1) / dilation + 1);
                shape[along] = (size - 1 - (taps - 1) * dilation) / stride + 1;
                let weight = (self.products < 2 && self.random.bool())
                    .then(|| self.input(&[("r", taps)]) + " * ");
                self.products += usize::from(weight.is_some());
                format!(
                    "{kind}[r: {taps}] {}{}",
                    weight.unwrap_or_default(),
                    cell(&format!("{stride} * {axis} + {dilation} * r"))
                )
            }
            5..=7 if self.products < 2 => {
                (shape[along], self.products) = (pick(self.random, &SIZES), self.products + 1);
                let mut index = [("k", size), (axis, shape[along])];
                self.random.shuffle(&mut index);
                format!("sum[k: {size}] {} * {}", cell("k"), self.input(&index))
            }
            8 => {
                shape[along] = 1;
                format!("{kind}[k: {size}] {}", cell("k"))
            }
            9 => {
                let indices = [
                    format!("{} - {axis}", size - 1),
                    format!("({axis} + 3) % {size}"),
                    format!("{axis} / 2"),
                ];
                let other = cell(&pick(self.random, &indices));
                format!("if {own} < 0 then {other} else -{own}")
            }
            _ => {
                shape.reverse();
                format!(
                    "T{from}[{}]",
                    Vec::from_iter(AXES[..rank].iter().rev().copied()).join(", ")
                )
            }
        };
        self.define(shape, &formula);
    }

    fn define(&mut self, shape: Vec<i64>, formula: &str) {
        let axes = AXES.iter().zip(&shape).map(|(axis, size)| format!("{axis}: {size}"));
        let keyword = if self.random.u8(..8) == 0 { "output " } else { "" };
        self.text += &format!(
            "{keyword}T{}[{}] = {formula}\n",
            self.shapes.len(),
            Vec::from_iter(axes).join(", ")
        );
        self.shapes.push(shape);
    }
}

pub fn random_text(random: &mut Rng) -> String {
    use Scalar::*;
    let element = pick(random, &[F32, F32, F32, F32, F32, F64, F16, BF16, I8, I16, I32, I64]);
    let index: Vec<(&str, i64)> =
        AXES[..random.usize(1..=3)].iter().map(|axis| (*axis, pick(random, &SIZES))).collect();
    let mut writer =
        Writer { random, element, text: String::new(), shapes: Vec::new(), products: 0 };
    let first = writer.input(&index);
    writer.define(index.iter().map(|(_, size)| *size).collect(), &first);
    (0..writer.random.usize(1..=4)).for_each(|_| writer.stage());
    writer.text
}
