//! The operations on numbers, and their meaning.

use super::{Number, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Max,
    Min,
    /// Integers are rounded toward zero.
    Div,
    /// For floats.
    Pow,
}

impl Binary {
    pub fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a * b,
            Binary::Div => a / b,
            Binary::Pow => a.powf(b),
            Binary::Max | Binary::Min if a.is_nan() || b.is_nan() => f64::NAN,
            Binary::Max => a.max(b),
            Binary::Min => a.min(b),
        }
    }
}

/// The functions of one float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Abs,
    Floor,
    Ceil,
    Sqrt,
    Exp,
    Log,
    Tanh,
    Erf,
    Sin,
    Cos,
}

impl Unary {
    pub const ALL: [Unary; 10] = [
        Self::Abs,
        Self::Floor,
        Self::Ceil,
        Self::Sqrt,
        Self::Exp,
        Self::Log,
        Self::Tanh,
        Self::Erf,
        Self::Sin,
        Self::Cos,
    ];

    pub fn name(self) -> &'static str {
        ["abs", "floor", "ceil", "sqrt", "exp", "log", "tanh", "erf", "sin", "cos"][self as usize]
    }

    pub fn apply(self, x: f64) -> f64 {
        let functions: [fn(f64) -> f64; 10] = [
            f64::abs,
            f64::floor,
            f64::ceil,
            f64::sqrt,
            f64::exp,
            f64::ln,
            f64::tanh,
            libm::erf,
            f64::sin,
            f64::cos,
        ];
        functions[self as usize](x)
    }
}

/// Each is false where a side is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Less,
    AtMost,
    Equal,
}

impl Comparison {
    pub const ALL: [Comparison; 3] = [Self::Less, Self::AtMost, Self::Equal];

    pub fn symbol(self) -> &'static str {
        ["<", "<=", "=="][self as usize]
    }

    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        [a < b, a <= b, a == b][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Add,
    Max,
    Min,
    Mul,
}

impl Reduction {
    pub const ALL: [Reduction; 4] = [Self::Add, Self::Max, Self::Min, Self::Mul];

    pub fn name(self) -> &'static str {
        ["sum", "max", "min", "product"][self as usize]
    }

    pub fn binary(self) -> Binary {
        [Binary::Add, Binary::Max, Binary::Min, Binary::Mul][self as usize]
    }

    pub fn identity(self, element: Scalar) -> Number {
        let (least, greatest) = element.limits();
        Number::from([0.0, least, greatest, 1.0][self as usize])
    }
}
