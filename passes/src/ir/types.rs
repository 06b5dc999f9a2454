//! Element types, constants and SSA values.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    F16,
    BF16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
}

impl Scalar {
    pub const ALL: [Scalar; 8] =
        [Self::F16, Self::BF16, Self::F32, Self::F64, Self::I8, Self::I16, Self::I32, Self::I64];

    /// The types that a product's A and B may have.
    pub const FACTORS: [Scalar; 6] =
        [Self::F16, Self::BF16, Self::F32, Self::F64, Self::I8, Self::I32];

    /// The type's name in MLIR.
    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
        }
    }

    pub fn from_name(name: &str) -> Option<Scalar> {
        Self::ALL.into_iter().find(|scalar| scalar.name() == name)
    }

    #[inline]
    pub fn bytes(self) -> i64 {
        match self {
            Self::I8 => 1,
            Self::F16 | Self::BF16 | Self::I16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        !matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The type in which arithmetic on this one is done.
    pub fn arithmetic(self) -> Scalar {
        if self.is_float() { self.accumulator() } else { self }
    }

    /// The least and the greatest value.
    pub fn limits(self) -> (f64, f64) {
        let half = 2.0_f64.powi(8 * self.bytes() as i32 - 1);
        if self.is_float() { (f64::NEG_INFINITY, f64::INFINITY) } else { (-half, half - 1.0) }
    }

    /// The type in which products of this type are summed.
    pub fn accumulator(self) -> Scalar {
        match self {
            Self::F16 | Self::BF16 | Self::F32 => Self::F32,
            Self::F64 => Self::F64,
            Self::I8 | Self::I16 | Self::I32 => Self::I32,
            Self::I64 => Self::I64,
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// A scalar if `lanes` is 1, and otherwise a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub element: Scalar,
    pub lanes: i64,
}

impl Type {
    pub fn is_vector(self) -> bool {
        self.lanes > 1
    }

    pub fn with_lanes(self, lanes: i64) -> Type {
        Type { lanes, ..self }
    }
}

impl From<Scalar> for Type {
    fn from(element: Scalar) -> Self {
        Type { element, lanes: 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub id: u32,
    pub ty: Type,
}

/// A constant of any [`Scalar`] type, as far as it fits in an `f64`. It compares by its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Number(u64);

impl Number {
    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        Number(value.to_bits())
    }
}
