//! What an [`Argument`] can be made of, besides a `Data` and a packed constant.

use half::{bf16, f16};
use hopt_graph::Kind;
use hopt_passes::ir::Scalar;
use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};

use super::Type;
use crate::execute::Argument;
use crate::execute::memory::Extents;

mod sealed {
    pub trait Cell {
        const SCALAR: super::Scalar;
        const KIND: super::Kind = super::Kind::Plain(Self::SCALAR);
    }
}

/// A type that the cells of a tensor may have: `f64`, `f32`, [`f16`](struct@f16), [`bf16`], `i64`,
/// `i32`, `i16` or `i8`. A model's may also be unsigned, or `bool`.
pub trait Cell: sealed::Cell + Copy {}

macro_rules! cells {
    ($($ty:ty: $scalar:ident,)*) => {$(
        impl sealed::Cell for $ty {
            const SCALAR: Scalar = Scalar::$scalar;
        }

        impl Cell for $ty {}

        impl From<$ty> for Argument<'_> {
            fn from(number: $ty) -> Self {
                let mut bits = [0; 8];
                bits[..size_of::<$ty>()].copy_from_slice(&number.to_le_bytes());
                Argument::number(Scalar::$scalar, u64::from_le_bytes(bits))
            }
        }
    )*};
}

cells! {
    f64: F64,
    f32: F32,
    f16: F16,
    bf16: BF16,
    i64: I64,
    i32: I32,
    i16: I16,
    i8: I8,
}

macro_rules! cells_of_models {
    ($($ty:ty: $constant:ident, $scalar:ident;)*) => {$(
        impl sealed::Cell for $ty {
            const SCALAR: Scalar = Scalar::$scalar;
            const KIND: Kind = Type::$constant.0;
        }

        impl Cell for $ty {}
    )*};
}

cells_of_models! {
    u64: U64, I64;
    u32: U32, I32;
    u16: U16, I16;
    u8: U8, I8;
    bool: BOOL, I8;
}

impl Argument<'_> {
    /// As [`Argument::from_raw_parts`], for cells of any type.
    ///
    /// # Safety
    ///
    /// As there, but for overlap: a [`Model`](super::Model), a [`Function`](super::Function) and an
    /// [`einsum`](super::Compiler::einsum) refuse an output that shares memory within their call.
    pub unsafe fn from_typed_parts(
        ty: Type,
        start: *mut u8,
        shape: &[i64],
        strides: &[i64],
        is_writable: bool,
    ) -> Self {
        let element = ty.0.storage();
        unsafe { Argument::from_raw_parts(element, start, shape, strides, is_writable) }
            .of_kind(ty.0)
    }
}

/// # Safety
///
/// As for [`Argument::from_raw_parts`].
unsafe fn strided<'a, T: Cell>(
    start: *mut T,
    shape: &[usize],
    strides: &[isize],
    is_writable: bool,
) -> Argument<'a> {
    let shape = Extents::from_iter(shape.iter().map(|size| *size as i64));
    let strides = Extents::from_iter(strides.iter().map(|stride| *stride as i64));
    unsafe {
        Argument::from_typed_parts(Type(T::KIND), start.cast(), &shape, &strides, is_writable)
    }
}

impl<'a, T: Cell, D: Dimension> From<ArrayView<'a, T, D>> for Argument<'a> {
    fn from(view: ArrayView<'a, T, D>) -> Self {
        // SAFETY: the view borrows its cells for as long.
        unsafe { strided(view.as_ptr().cast_mut(), view.shape(), view.strides(), false) }
    }
}

impl<'a, T: Cell, D: Dimension> From<ArrayViewMut<'a, T, D>> for Argument<'a> {
    fn from(mut view: ArrayViewMut<'a, T, D>) -> Self {
        // SAFETY: the view borrows its cells for as long, and nothing else does.
        unsafe { strided(view.as_mut_ptr(), view.shape(), view.strides(), true) }
    }
}

impl<'a, T: Cell, D: Dimension> From<&'a Array<T, D>> for Argument<'a> {
    fn from(array: &'a Array<T, D>) -> Self {
        array.view().into()
    }
}

impl<'a, T: Cell, D: Dimension> From<&'a mut Array<T, D>> for Argument<'a> {
    fn from(array: &'a mut Array<T, D>) -> Self {
        array.view_mut().into()
    }
}
