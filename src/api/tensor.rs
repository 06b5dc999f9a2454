//! The types of cells, the ports that have them, and arrays that a call has made.

use std::fmt;

use hopt_graph::Kind;
use hopt_passes::ir::Scalar;
use ndarray::{ArrayViewD, ArrayViewMutD};

use super::{Argument, Cell, Error};
use crate::execute::arguments::Value;
use crate::execute::memory::{Array, Placement, View};

/// The type of a tensor's cells.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Type(pub(super) Kind);

impl Type {
    pub const F64: Type = Type(Kind::Plain(Scalar::F64));
    pub const F32: Type = Type(Kind::Plain(Scalar::F32));
    pub const F16: Type = Type(Kind::Plain(Scalar::F16));
    pub const BF16: Type = Type(Kind::Plain(Scalar::BF16));
    pub const I64: Type = Type(Kind::Plain(Scalar::I64));
    pub const I32: Type = Type(Kind::Plain(Scalar::I32));
    pub const I16: Type = Type(Kind::Plain(Scalar::I16));
    pub const I8: Type = Type(Kind::Plain(Scalar::I8));
    pub const U64: Type = Type(Kind::Unsigned(Scalar::I64));
    pub const U32: Type = Type(Kind::Unsigned(Scalar::I32));
    pub const U16: Type = Type(Kind::Unsigned(Scalar::I16));
    pub const U8: Type = Type(Kind::Unsigned(Scalar::I8));
    pub const BOOL: Type = Type(Kind::Bool);

    /// Those of one cell.
    #[inline]
    pub fn bytes(self) -> usize {
        self.0.storage().bytes() as usize
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{self}")
    }
}

/// The size of one axis of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Extent {
    Fixed(i64),
    /// Each call decides it. The text is a name, or a formula in such names.
    Named(String),
    /// The same, without a name.
    Open,
}

impl fmt::Display for Extent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Extent::Fixed(size) => size.fmt(out),
            Extent::Named(name) => name.fmt(out),
            Extent::Open => out.write_str("?"),
        }
    }
}

/// An input or an output. Its type and its shape are known, unless a model's file leaves them out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    pub name: String,
    pub ty: Option<Type>,
    pub shape: Option<Vec<Extent>>,
}

/// A row-major array that a call has made. It starts on a cache line, and is `Send` and `Sync`.
pub struct Tensor {
    pub(super) cells: Array,
    ty: Type,
}

// Its cells are written only through `&mut self`.
unsafe impl Sync for Tensor {}

impl Tensor {
    /// Its cells hold anything, so it is written before a user sees it.
    pub(super) fn new(ty: Type, shape: &[i64]) -> Result<Tensor, Error> {
        let cells = Array::dense(ty.0.storage(), shape, Placement::Heap);
        Ok(Tensor { cells: cells.map_err(|_| Error::OutOfMemory)?, ty })
    }

    pub(super) fn copy_of(ty: Type, view: &View) -> Result<Tensor, Error> {
        Tensor::new(ty, &view.sizes).inspect(|copy| view.copy_to(&copy.cells.view))
    }

    fn lend<'a>(&self, is_writable: bool) -> Argument<'a> {
        Argument::new(Value::Array { view: self.cells.view.clone(), kind: self.ty.0, is_writable })
    }

    pub fn ty(&self) -> Type {
        self.ty
    }

    pub fn shape(&self) -> &[i64] {
        &self.cells.view.sizes
    }

    /// Its first cell, for another language that takes it over. The cells stay there if it is moved.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.cells.view.start()
    }

    fn sizes_for<T: Cell>(&self) -> Result<Vec<usize>, Error> {
        match Type(T::KIND) {
            wanted if wanted == self.ty => Ok(self.shape().iter().map(|it| *it as usize).collect()),
            wanted => Err(Error::Type(format!("the tensor is of {}, not of {wanted}", self.ty))),
        }
    }

    /// Fails if its cells are of another type.
    pub fn view<T: Cell>(&self) -> Result<ArrayViewD<'_, T>, Error> {
        let (shape, start) = (self.sizes_for::<T>()?, self.cells.view.start());
        // SAFETY: it owns these cells, which are of this type, dense and aligned.
        Ok(unsafe { ArrayViewD::from_shape_ptr(shape, start.cast()) })
    }

    /// The same, to write.
    pub fn view_mut<T: Cell>(&mut self) -> Result<ArrayViewMutD<'_, T>, Error> {
        let (shape, start) = (self.sizes_for::<T>()?, self.as_mut_ptr());
        // SAFETY: as above, and it is borrowed exclusively.
        Ok(unsafe { ArrayViewMutD::from_shape_ptr(shape, start.cast()) })
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Tensor({}{:?})", self.ty, self.shape())
    }
}

impl<'a> From<&'a Tensor> for Argument<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.lend(false)
    }
}

impl<'a> From<&'a mut Tensor> for Argument<'a> {
    fn from(tensor: &'a mut Tensor) -> Self {
        tensor.lend(true)
    }
}
