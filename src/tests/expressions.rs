//! Random tensor expressions, as text.

use fastrand::Rng;

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

const AXES: [&str; 3] = ["a", "b", "c"];
const SIZES: [i64; 10] = [1, 2, 3, 5, 8, 13, 16, 17, 24, 37];

struct Writer<'a> {
    random: &'a mut Rng,
    element: &'static str,
    text: String,
    /// The shapes of `T0`, `T1` and so on, which all have one rank.
    shapes: Vec<Vec<i64>>,
    /// Sums of products of sums would not be exact.
    products: usize,
}

impl Writer<'_> {
    /// A cell of a new input.
    fn input(&mut self, index: &[(&str, i64)]) -> String {
        let (name, kind) = (self.text.lines().count(), pick(self.random, &["input", "constant"]));
        let (axes, shape): (Vec<&str>, Vec<i64>) = index.iter().copied().unzip();
        self.text += &format!("{kind} X{name}: {}{shape:?}\n", self.element);
        format!("X{name}[{}]", axes.join(", "))
    }

    fn stage(&mut self) {
        let from =
            self.shapes.len() - 1 - usize::from(self.shapes.len() > 1 && self.random.u8(..5) == 0);
        let (mut shape, rank) = (self.shapes[from].clone(), self.shapes[from].len());
        let along = self.random.usize(..rank);
        let (axis, size) = (AXES[along], shape[along]);
        let cell = |index: &str| {
            let mut all = AXES[..rank].to_vec();
            all[along] = index;
            format!("T{from}[{}]", all.join(", "))
        };
        let (own, kind) = (cell(axis), pick(self.random, &["sum", "sum", "max", "min"]));
        let formula = match self.random.u8(..11) {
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
    let element = pick(random, &["f32", "f32", "f32", "f64", "i32", "f16", "i8"]);
    let index: Vec<(&str, i64)> =
        AXES[..random.usize(1..=3)].iter().map(|axis| (*axis, pick(random, &SIZES))).collect();
    let mut writer =
        Writer { random, element, text: String::new(), shapes: Vec::new(), products: 0 };
    let first = writer.input(&index);
    writer.define(index.iter().map(|(_, size)| *size).collect(), &first);
    (0..writer.random.usize(1..=4)).for_each(|_| writer.stage());
    writer.text
}
