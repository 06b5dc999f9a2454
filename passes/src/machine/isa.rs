//! Instruction sets: a kind of vectors, and the features that only some CPUs with those have.

use std::fmt;

use crate::ir::Scalar;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vectors {
    Sse2,
    Avx2,
    Avx512,
    Neon,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    AvxVnni,
    Avx512Vnni,
    Avx512Bf16,
    DotProd,
    I8mm,
    Bf16,
}

impl Feature {
    pub const ALL: [Feature; 6] =
        [Self::AvxVnni, Self::Avx512Vnni, Self::Avx512Bf16, Self::DotProd, Self::I8mm, Self::Bf16];

    /// LLVM's name for it.
    pub fn name(self) -> &'static str {
        ["avxvnni", "avx512vnni", "avx512bf16", "dotprod", "i8mm", "bf16"][self as usize]
    }

    pub fn named(name: &str) -> Option<Feature> {
        Feature::ALL.into_iter().find(|feature| feature.name() == name)
    }

    /// Whether a CPU with these vectors can have it.
    pub fn extends(self, vectors: Vectors) -> bool {
        match self {
            Self::AvxVnni => matches!(vectors, Vectors::Avx2 | Vectors::Avx512),
            Self::Avx512Vnni | Self::Avx512Bf16 => vectors == Vectors::Avx512,
            Self::DotProd | Self::I8mm | Self::Bf16 => vectors == Vectors::Neon,
        }
    }
}

/// What a CPU has, or what some code needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa {
    pub vectors: Vectors,
    /// A bit for each [`Feature`].
    extras: u32,
}

impl fmt::Display for Isa {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())?;
        let joints = std::iter::once("with").chain(std::iter::repeat("and"));
        self.extras().zip(joints).try_for_each(|(it, joint)| write!(out, " {joint} {}", it.name()))
    }
}

impl Isa {
    pub const fn plain(vectors: Vectors) -> Isa {
        Isa { vectors, extras: 0 }
    }

    pub const fn with(self, features: &[Feature]) -> Isa {
        match features {
            [] => self,
            [first, rest @ ..] => {
                Isa { extras: self.extras | 1 << *first as u32, ..self }.with(rest)
            }
        }
    }

    /// The same vectors, with these features and no others.
    pub fn with_only(self, features: &[Feature]) -> Isa {
        Isa::plain(self.vectors).with(features)
    }

    pub fn has(self, feature: Feature) -> bool {
        self.extras >> feature as u32 & 1 == 1
    }

    pub fn extras(self) -> impl Iterator<Item = Feature> {
        Feature::ALL.into_iter().filter(move |feature| self.has(*feature))
    }

    /// The name of its vectors.
    pub fn name(self) -> &'static str {
        match self.vectors {
            Vectors::Sse2 => "SSE2",
            Vectors::Avx2 => "AVX2",
            Vectors::Avx512 => "AVX-512",
            Vectors::Neon => "NEON",
        }
    }

    pub fn vector_bytes(self) -> i64 {
        match self.vectors {
            Vectors::Sse2 | Vectors::Neon => 16,
            Vectors::Avx2 => 32,
            Vectors::Avx512 => 64,
        }
    }

    pub fn registers(self) -> i64 {
        match self.vectors {
            Vectors::Sse2 | Vectors::Avx2 => 16,
            Vectors::Avx512 | Vectors::Neon => 32,
        }
    }

    /// Whether a masked access costs what a plain one does.
    pub fn has_mask_registers(self) -> bool {
        self.vectors == Vectors::Avx512
    }

    /// Whether a CPU with this set runs code for `other`.
    pub fn includes(self, other: Isa) -> bool {
        use Vectors::{Avx2, Avx512, Sse2};
        let pair = (self.vectors, other.vectors);
        (pair.0 == pair.1 || matches!(pair, (Avx512, Avx2 | Sse2) | (Avx2, Sse2)))
            && other.extras().all(|feature| self.has(feature))
    }

    /// LLVM's feature string for the vectors alone. It turns off what only some CPUs with those have.
    pub fn features(self) -> &'static str {
        match self.vectors {
            Vectors::Sse2 => "+sse2,-sse3,-popcnt,-bmi,-bmi2,-lzcnt,-movbe,-gfni",
            Vectors::Avx2 => {
                "+avx2,+fma,+f16c,+bmi,+bmi2,-avx512f,-avxvnni,-avxifma,-avxneconvert,\
                 -avxvnniint8,-avxvnniint16,-gfni,-sse4a"
            }
            Vectors::Avx512 => {
                "+avx2,+fma,+f16c,+bmi,+bmi2,+avx512f,+avx512vl,+avx512dq,+avx512bw,-avx512vbmi,\
                 -avx512vbmi2,-avx512vnni,-avx512ifma,-avx512bitalg,-avx512vpopcntdq,-avx512bf16,\
                 -avx512fp16,-avxvnni,-avxifma,-gfni,-sse4a"
            }
            Vectors::Neon => {
                "+neon,-sve,-bf16,-fullfp16,-dotprod,-i8mm,-sha3,-complxnum,-rdm,-lse,-rcpc,\
                 -jsconv,-fptoint,-flagm"
            }
        }
    }

    pub fn triple(self) -> &'static str {
        match self.vectors {
            Vectors::Neon => "aarch64-unknown-linux-gnu",
            _ => "x86_64-unknown-linux-gnu",
        }
    }

    /// The rows and columns of the tile that BLIS's micro-kernel keeps, with vectors along rows.
    pub fn blis_tile(self, element: Scalar) -> Option<[i64; 2]> {
        match (self.vectors, element) {
            (Vectors::Avx512, Scalar::F64) => Some([14, 16]),
            (Vectors::Avx512, Scalar::F32) => Some([12, 32]),
            (Vectors::Avx2, Scalar::F64) => Some([6, 8]),
            (Vectors::Avx2, Scalar::F32) => Some([6, 16]),
            (Vectors::Sse2, Scalar::F64) => Some([4, 4]),
            (Vectors::Sse2, Scalar::F32) => Some([4, 8]),
            _ => None,
        }
    }
}
