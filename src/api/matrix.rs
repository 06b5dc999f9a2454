//! The element types and the operands that a kernel takes.

use half::{bf16, f16};
use hopt_passes::ir::Scalar;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, ShapeBuilder};

use super::Error;

pub(super) mod sealed {
    use super::{ArrayView2, ArrayViewMut2, Error, Expected, Scalar};

    pub trait Element {
        const SCALAR: Scalar;
    }

    pub trait Input<'a, T> {
        fn view(self, expected: Expected) -> Result<ArrayView2<'a, T>, Error>;
    }

    pub trait Output<'a, T> {
        /// Its rows, if it has this many columns.
        fn rows(&self, columns: usize) -> usize;
        fn view(self, expected: Expected) -> Result<ArrayViewMut2<'a, T>, Error>;
    }
}

/// A type that A and B may have: `f64`, `f32`, [`f16`](struct@f16), [`bf16`], `i8` or `i32`.
pub trait Element: sealed::Element + Copy + Send + Sync + 'static {
    /// The type of C, of alpha and of beta.
    type Sum: Element + Into<f64>;
}

macro_rules! elements {
    ($($ty:ty: $scalar:ident, $sum:ty;)*) => {$(
        impl sealed::Element for $ty {
            const SCALAR: Scalar = Scalar::$scalar;
        }

        impl Element for $ty {
            type Sum = $sum;
        }
    )*};
}

elements! {
    f64: F64, f64;
    f32: F32, f32;
    f16: F16, f32;
    bf16: BF16, f32;
    i8: I8, i32;
    i32: I32, i32;
}

/// The order of a matrix's elements in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    #[default]
    RowMajor,
    ColumnMajor,
}

/// What a kernel wants of one operand.
#[derive(Clone, Copy)]
pub struct Expected {
    pub operand: char,
    pub shape: [usize; 2],
    pub layout: Layout,
}

impl Expected {
    fn dense(self, length: usize) -> Result<ndarray::Shape<ndarray::Ix2>, Error> {
        let (operand, expected) = (self.operand, self.shape[0].saturating_mul(self.shape[1]));
        let shape = self.shape.set_f(self.layout == Layout::ColumnMajor);
        (length == expected).then_some(shape).ok_or(Error::Length {
            operand,
            expected,
            found: length,
        })
    }

    fn check(self, (rows, columns): (usize, usize)) -> Result<(), Error> {
        let (operand, expected, found) = (self.operand, self.shape, [rows, columns]);
        (found == expected).then_some(()).ok_or(Error::Shape { operand, expected, found })
    }
}

/// A or B: a slice, an array or a `Vec` in the kernel's layout, or any `ndarray` matrix or view.
pub trait Input<'a, T>: sealed::Input<'a, T> {}

/// C: the same, but mutable.
pub trait Output<'a, T>: sealed::Output<'a, T> {}

impl<'a, T, M: sealed::Input<'a, T>> Input<'a, T> for M {}
impl<'a, T, M: sealed::Output<'a, T>> Output<'a, T> for M {}

macro_rules! slices {
    ($([$($generics:tt)*] $ty:ty;)*) => {$(
        impl<'a, T, $($generics)*> sealed::Input<'a, T> for &'a $ty {
            fn view(self, expected: Expected) -> Result<ArrayView2<'a, T>, Error> {
                let shape = expected.dense(self.len())?;
                Ok(ArrayView2::from_shape(shape, self).expect("the length is checked"))
            }
        }

        impl<'a, T, $($generics)*> sealed::Output<'a, T> for &'a mut $ty {
            fn rows(&self, columns: usize) -> usize {
                self.len().div_ceil(columns.max(1))
            }

            fn view(self, expected: Expected) -> Result<ArrayViewMut2<'a, T>, Error> {
                let shape = expected.dense(self.len())?;
                Ok(ArrayViewMut2::from_shape(shape, self).expect("the length is checked"))
            }
        }
    )*};
}

slices! {
    [] [T];
    [] Vec<T>;
    [const N: usize] [T; N];
}

macro_rules! matrices {
    ($($input:ty, $output:ty;)*) => {$(
        impl<'a, T> sealed::Input<'a, T> for $input {
            fn view(self, expected: Expected) -> Result<ArrayView2<'a, T>, Error> {
                expected.check(self.dim()).map(|()| self.into())
            }
        }

        impl<'a, T> sealed::Output<'a, T> for $output {
            fn rows(&self, _: usize) -> usize {
                self.nrows()
            }

            fn view(self, expected: Expected) -> Result<ArrayViewMut2<'a, T>, Error> {
                expected.check(self.dim()).map(|()| self.into())
            }
        }
    )*};
}

matrices! {
    ArrayView2<'a, T>, ArrayViewMut2<'a, T>;
    &'a Array2<T>, &'a mut Array2<T>;
}
