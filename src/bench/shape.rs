//! The sizes of a product, as `MxNxK`.

use std::fmt;
use std::str::FromStr;

/// BLAS takes sizes as 32-bit integers.
const MAX_SIZE: i64 = i32::MAX as i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub m: i64,
    pub n: i64,
    pub k: i64,
}

impl Shape {
    pub const fn new(m: i64, n: i64, k: i64) -> Shape {
        Shape { m, n, k }
    }

    pub fn operations(self) -> f64 {
        2.0 * self.m as f64 * self.n as f64 * self.k as f64
    }

    /// The rows and columns of A, B and C.
    pub fn matrices(self) -> [[i64; 2]; 3] {
        [[self.m, self.k], [self.k, self.n], [self.m, self.n]]
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}x{}x{}", self.m, self.n, self.k)
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Shape, String> {
        let size = |part: &str| part.parse().ok().filter(|size| (1..=MAX_SIZE).contains(size));
        match text.split(['x', 'X']).map(size).collect::<Vec<_>>()[..] {
            [Some(m), Some(n), Some(k)] => Ok(Shape { m, n, k }),
            _ => Err(format!(
                "a shape is MxNxK, such as 128x768x3072, with sizes from 1 to {MAX_SIZE}"
            )),
        }
    }
}
