//! The operations on numbers, and their meaning.

use super::{Dot, Number, Scalar};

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
    /// For integers. In the loop IR, the count is from 0 to below the type's bits. In a formula, any
    /// other shifts all the bits out.
    ShiftLeft,
    /// The same, and it keeps the sign.
    ShiftRight,
    /// For integers: the bits that both have.
    And,
    /// For floats: C's `fmod`, which is exact and has the sign of the first.
    Rem,
    /// For floats: the nearest multiple of the second. A tie goes to the even multiple.
    Round,
    /// `a - floor(a / b) * b`. The loop IR has it written out.
    Mod,
    /// For `i32`: [`Dot::BYTES`]. The loop IR has an op of its own for it.
    Dot4,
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
            Binary::ShiftLeft => a * b.exp2(),
            Binary::ShiftRight => (a / b.exp2()).floor(),
            Binary::And => (a as i64 & b as i64) as f64,
            Binary::Rem => a % b,
            Binary::Round => (a / b).round_ties_even() * b,
            Binary::Mod => a - (a / b).floor() * b,
            Binary::Dot4 => Dot::BYTES.apply(a as i64, b as i64),
        }
    }

    /// Its result for two integers of type `element`, which wraps.
    pub fn on_integers(self, a: i64, b: i64, element: Scalar) -> i64 {
        let bits = 8 * element.bytes();
        let is_count = (0..bits).contains(&b);
        let result = match self {
            Binary::Add => a.wrapping_add(b),
            Binary::Sub => a.wrapping_sub(b),
            Binary::Mul => a.wrapping_mul(b),
            Binary::Max => a.max(b),
            Binary::Min => a.min(b),
            Binary::Div if b != 0 => a.wrapping_div(b),
            Binary::Mod if b != 0 => match a.wrapping_rem(b) {
                rest if rest != 0 && (rest < 0) != (b < 0) => rest + b,
                rest => rest,
            },
            Binary::ShiftLeft if is_count => a << b,
            Binary::ShiftRight => a >> if is_count { b } else { 63 },
            Binary::And => a & b,
            Binary::Dot4 => Dot::BYTES.apply(a, b) as i64,
            Binary::Div | Binary::Mod | Binary::ShiftLeft => 0,
            Binary::Pow | Binary::Round | Binary::Rem => 0,
        };
        result << (64 - bits) >> (64 - bits)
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
