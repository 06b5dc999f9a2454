//! The instructions that multiply several narrow numbers in each lane, as rows of data.
//!
//! Each takes two vectors of 32-bit words. The cells of a word are neighbouring terms of one sum, and
//! that is all there is to the layout of its operands.

use super::{Feature, Isa, Vectors};
use crate::ir::{Cell, Dot};

#[derive(Debug, PartialEq)]
pub struct Instruction {
    pub name: &'static str,
    /// What it computes in each lane.
    pub meaning: Dot,
    pub vectors: Vectors,
    pub feature: Option<Feature>,
    /// LLVM's names for it, from the vectors' full width down by halves.
    pub intrinsics: &'static [&'static str],
    pub form: Form,
    /// The time of one, with its addition to a sum, in FMAs of the same width.
    pub cost: f64,
}

/// What its intrinsic takes and gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The sum so far and two words, for the new sum.
    Accumulating,
    /// Two words, for their sum of products.
    Plain,
    /// The same in two halves of 16 bits, which saturate. A `vpmaddwd` by ones then joins them.
    InHalves,
}

const fn row(
    name: &'static str,
    cells: [Cell; 2],
    (vectors, feature): (Vectors, Option<Feature>),
    intrinsics: &'static [&'static str],
    (form, cost): (Form, f64),
) -> Instruction {
    Instruction { name, meaning: Dot(cells), vectors, feature, intrinsics, form, cost }
}

/// The list without its widest forms.
const fn narrower(all: &'static [&'static str], skipped: usize) -> &'static [&'static str] {
    all.split_at(skipped).1
}

const VPMADDWD: &[&str] =
    &["llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx2.pmadd.wd", "llvm.x86.sse2.pmadd.wd"];
const VPMADDUBSW: &[&str] = &[
    "llvm.x86.avx512.pmaddubs.w.512",
    "llvm.x86.avx2.pmadd.ub.sw",
    "llvm.x86.ssse3.pmadd.ub.sw.128",
];
const VPDPBUSD: &[&str] = &[
    "llvm.x86.avx512.vpdpbusd.512",
    "llvm.x86.avx512.vpdpbusd.256",
    "llvm.x86.avx512.vpdpbusd.128",
];
const VPDPWSSD: &[&str] = &[
    "llvm.x86.avx512.vpdpwssd.512",
    "llvm.x86.avx512.vpdpwssd.256",
    "llvm.x86.avx512.vpdpwssd.128",
];
const VDPBF16PS: &[&str] = &[
    "llvm.x86.avx512bf16.dpbf16ps.512",
    "llvm.x86.avx512bf16.dpbf16ps.256",
    "llvm.x86.avx512bf16.dpbf16ps.128",
];

/// Of two that serve equally, the first is taken.
pub const INSTRUCTIONS: &[Instruction] = {
    use Cell::{BF16, I7, I8, I16, U7, U8};
    use Feature::{Avx512Bf16, Avx512Vnni, AvxVnni, Bf16, DotProd, I8mm};
    use Vectors::{Avx2, Avx512, Neon, Sse2};
    let (fused, added, joined) =
        ((Form::Accumulating, 1.0), (Form::Plain, 1.4), (Form::InHalves, 2.2));
    &[
        row("vpdpbusd", [U8, I8], (Avx512, Some(Avx512Vnni)), VPDPBUSD, fused),
        row("vpdpbusd", [U8, I8], (Avx2, Some(AvxVnni)), narrower(VPDPBUSD, 1), fused),
        row("vpdpwssd", [I16, I16], (Avx512, Some(Avx512Vnni)), VPDPWSSD, fused),
        row("vpdpwssd", [I16, I16], (Avx2, Some(AvxVnni)), narrower(VPDPWSSD, 1), fused),
        row("vdpbf16ps", [BF16, BF16], (Avx512, Some(Avx512Bf16)), VDPBF16PS, fused),
        // Two products of these cells stay within 16 bits, so nothing saturates.
        row("vpmaddubsw", [U7, I8], (Avx512, None), VPMADDUBSW, joined),
        row("vpmaddubsw", [U8, I7], (Avx512, None), VPMADDUBSW, joined),
        row("vpmaddubsw", [U7, I8], (Avx2, None), narrower(VPMADDUBSW, 1), joined),
        row("vpmaddubsw", [U8, I7], (Avx2, None), narrower(VPMADDUBSW, 1), joined),
        row("vpmaddwd", [I16, I16], (Avx512, None), VPMADDWD, added),
        row("vpmaddwd", [I16, I16], (Avx2, None), narrower(VPMADDWD, 1), added),
        row("vpmaddwd", [I16, I16], (Sse2, None), narrower(VPMADDWD, 2), (Form::Plain, 1.0)),
        row("sdot", [I8, I8], (Neon, Some(DotProd)), &["llvm.aarch64.neon.sdot"], fused),
        row("udot", [U8, U8], (Neon, Some(DotProd)), &["llvm.aarch64.neon.udot"], fused),
        row("usdot", [U8, I8], (Neon, Some(I8mm)), &["llvm.aarch64.neon.usdot"], fused),
        row("bfdot", [BF16, BF16], (Neon, Some(Bf16)), &["llvm.aarch64.neon.bfdot"], fused),
    ]
};

/// How an instruction serves a product of two factors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    pub instruction: &'static Instruction,
    /// Whether it takes the second factor first.
    pub is_swapped: bool,
    /// Whether the first factor is moved by 128 to the other sign. What that adds is summed apart, and
    /// taken off.
    pub is_flipped: bool,
}

impl Fit {
    /// What it computes, with the factors in their own order.
    pub fn dot(self) -> Dot {
        let Dot([a, b]) = self.instruction.meaning;
        Dot(if self.is_swapped { [b, a] } else { [a, b] })
    }

    /// A flip's sums are one more row of a tile.
    fn cost_of_term(self) -> f64 {
        let rows = if self.is_flipped { 1.15 } else { 1.0 };
        rows * self.instruction.cost / self.dot().terms() as f64
    }
}

impl Instruction {
    pub fn all_of(isa: Isa) -> impl Iterator<Item = &'static Instruction> {
        let is_present = move |row: &&Instruction| {
            row.vectors == isa.vectors && row.feature.is_none_or(|feature| isa.has(feature))
        };
        INSTRUCTIONS.iter().filter(is_present)
    }

    /// Those for `bf16` take subnormal numbers for zero, and round in ways of their own.
    pub fn is_exact(&self) -> bool {
        !self.meaning.result().is_float()
    }

    /// The registers that it needs beside its operands and its sum.
    pub fn spare_registers(&self) -> i64 {
        self.form as i64
    }

    /// Its intrinsic for a vector of so many words.
    pub fn intrinsic(&self, lanes: i64) -> Option<&'static str> {
        let full = Isa::plain(self.vectors).vector_bytes() / 4;
        (self.intrinsics.iter().zip(0..)).find(|(_, at)| full >> at == lanes).map(|(it, _)| *it)
    }

    fn fits(&'static self, [first, second]: [Cell; 2]) -> impl Iterator<Item = Fit> {
        let ways = [(false, false), (true, false), (false, true), (true, true)].into_iter();
        ways.map(move |(is_swapped, is_flipped)| Fit { instruction: self, is_swapped, is_flipped })
            .filter(move |fit| {
                let Dot([a, b]) = fit.dot();
                let is_byte = a.element().bytes() == 1;
                let given =
                    if fit.is_flipped { first.flipped().filter(|_| is_byte) } else { Some(first) };
                given.is_some_and(|given| a.holds(given)) && b.holds(second)
            })
    }

    /// The fastest for factors of these kinds: among those of one name, or else among the exact ones.
    pub fn best(isa: Isa, factors: [Cell; 2], name: Option<&str>) -> Option<Fit> {
        let rows = Instruction::all_of(isa)
            .filter(|it| name.map_or(it.is_exact(), |name| it.name == name));
        rows.flat_map(|row| row.fits(factors))
            .min_by(|a, b| a.cost_of_term().total_cmp(&b.cost_of_term()))
    }

    /// The one that computes `dot` from its words as they are.
    pub fn computing(isa: Isa, dot: Dot) -> Option<Fit> {
        let fits = Instruction::all_of(isa).flat_map(|row| row.fits(dot.0));
        fits.filter(|fit| !fit.is_flipped && fit.dot().terms() == dot.terms())
            .min_by(|a, b| a.cost_of_term().total_cmp(&b.cost_of_term()))
    }
}
