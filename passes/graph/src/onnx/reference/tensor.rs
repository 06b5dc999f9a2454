//! The reference's values, and broadcasting.

use anyhow::{Context, Result, ensure};
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Cells, Data};
use ndarray::{ArcArray, ArrayD, ArrayViewD, IxDyn, Zip};

use crate::{Array, Kind};

pub const INDEX: Kind = Kind::Plain(Scalar::I64);

#[derive(Clone)]
pub struct Tensor {
    pub kind: Kind,
    /// Each cell's bits as an `f64` or a 64-bit integer, so that moving cells needs no type.
    pub bits: ArcArray<u64, IxDyn>,
}

impl Tensor {
    pub fn of_array(Array { kind, data }: &Array) -> Result<Tensor> {
        let shape: Vec<usize> = data.shape.iter().map(|size| *size as usize).collect();
        let bits = match data.cells() {
            Cells::Floats(cells) => cells.into_iter().map(f64::to_bits).collect(),
            Cells::Integers(cells) => {
                cells.into_iter().map(|cell| kind.wrap(cell.into()) as u64).collect()
            }
        };
        Ok(Tensor { kind: *kind, bits: ArcArray::from_shape_vec(shape, bits)? })
    }

    /// The narrow floats keep the precision of `f32`. The standard leaves open what becomes of a
    /// float that does not fit an integer type, so that follows hopt's manual.
    pub fn of_floats(kind: Kind, cells: ArrayD<f64>) -> Tensor {
        let (least, most) = kind.storage().limits();
        let bits = cells.mapv(|cell| match kind {
            Kind::Plain(Scalar::F64) => cell.to_bits(),
            Kind::Plain(element) if element.is_float() => f64::from(cell as f32).to_bits(),
            Kind::Plain(_) => cell.clamp(least, most) as i64 as u64,
            Kind::Unsigned(_) => {
                kind.wrap((cell as i128).clamp(i64::MIN.into(), u64::MAX.into())) as u64
            }
            Kind::Bool => (cell != 0.0).into(),
        });
        Tensor { kind, bits: bits.into_shared() }
    }

    pub fn of_integers(kind: Kind, cells: ArrayD<i128>) -> Tensor {
        if kind.storage().is_float() || kind == Kind::Bool {
            return Tensor::of_floats(kind, cells.mapv(|cell| cell as f64));
        }
        Tensor { kind, bits: cells.mapv(|cell| kind.wrap(cell) as u64).into_shared() }
    }

    pub fn of_truths(cells: ArrayD<bool>) -> Tensor {
        Tensor { kind: Kind::Bool, bits: cells.mapv(u64::from).into_shared() }
    }

    /// One of the same type.
    pub fn with(&self, bits: impl Into<ArcArray<u64, IxDyn>>) -> Tensor {
        Tensor { kind: self.kind, bits: bits.into() }
    }

    pub fn is_float(&self) -> bool {
        self.kind.storage().is_float()
    }

    pub fn shape(&self) -> &[usize] {
        self.bits.shape()
    }

    pub fn rank(&self) -> usize {
        self.bits.ndim()
    }

    pub fn reshaped(&self, shape: &[usize]) -> Result<Tensor> {
        Ok(self.with(self.bits.to_shape(shape)?.into_owned()))
    }

    pub fn floats(&self) -> ArrayD<f64> {
        if self.is_float() {
            self.bits.mapv(f64::from_bits)
        } else {
            self.integers().mapv(|cell| cell as f64)
        }
    }

    /// For a tensor that is not of floats.
    pub fn integers(&self) -> ArrayD<i128> {
        self.bits.mapv(|bits| self.kind.wrap(bits.into()))
    }

    pub fn list(&self) -> Vec<i64> {
        self.bits.iter().map(|bits| *bits as i64).collect()
    }

    /// The integer or truth of a tensor of one cell.
    pub fn single(&self) -> Result<i64> {
        ensure!(self.bits.len() == 1, "a tensor of shape {:?} is not one value", self.shape());
        Ok(self.list()[0])
    }

    /// The least and the greatest value of a type that is not a float.
    pub fn limits(&self) -> (i128, i128) {
        let half: i128 = 1 << (8 * self.kind.storage().bytes() - 1);
        match self.kind {
            Kind::Plain(_) => (-half, half - 1),
            Kind::Unsigned(_) => (0, 2 * half - 1),
            Kind::Bool => (0, 1),
        }
    }

    /// The cells, rounded to their own type.
    pub fn data(&self) -> Data {
        let shape: Vec<i64> = self.shape().iter().map(|size| *size as i64).collect();
        let cells = if self.is_float() {
            Cells::Floats(self.floats().iter().copied().collect())
        } else {
            Cells::Integers(self.list())
        };
        Data::new(self.kind.storage(), &shape, cells)
    }

    pub fn cast(&self, kind: Kind) -> Result<Tensor> {
        let converted = match self.is_float() {
            _ if kind == self.kind => return Ok(self.clone()),
            true => Tensor::of_floats(kind, self.floats()),
            false => Tensor::of_integers(kind, self.integers()),
        };
        Tensor::of_array(&Array { kind, data: converted.data() })
    }
}

pub fn common_shape(a: &[usize], b: &[usize]) -> Vec<usize> {
    let rank = a.len().max(b.len());
    let extended = |shape: &[usize]| [&vec![1; rank - shape.len()], shape].concat();
    extended(a).into_iter().zip(extended(b)).map(|(a, b)| if a == 1 { b } else { a }).collect()
}

pub fn stretched<'a, T>(cells: &'a ArrayD<T>, shape: &[usize]) -> Result<ArrayViewD<'a, T>> {
    cells.broadcast(shape).context("the shapes do not broadcast")
}

/// Combines the cells that broadcasting pairs.
pub fn zip<A: Copy, B: Copy, R>(
    a: &ArrayD<A>,
    b: &ArrayD<B>,
    combine: impl Fn(A, B) -> R,
) -> Result<ArrayD<R>> {
    let shape = common_shape(a.shape(), b.shape());
    let pairs = Zip::from(stretched(a, &shape)?).and(stretched(b, &shape)?);
    Ok(pairs.map_collect(|a, b| combine(*a, *b)))
}

/// An operation, for floats and for integers.
#[derive(Clone, Copy)]
pub struct Operation(pub fn(f64, f64) -> f64, pub fn(i128, i128) -> i128);

pub const ADD: Operation = Operation(|a, b| a + b, i128::wrapping_add);
pub const MUL: Operation = Operation(|a, b| a * b, i128::wrapping_mul);
pub const MAX: Operation = Operation(|a, b| if a > b || a.is_nan() { a } else { b }, i128::max);
pub const MIN: Operation = Operation(|a, b| if a < b || a.is_nan() { a } else { b }, i128::min);

impl Operation {
    pub fn apply(self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        Ok(if a.is_float() {
            Tensor::of_floats(a.kind, zip(&a.floats(), &b.floats(), self.0)?)
        } else {
            Tensor::of_integers(a.kind, zip(&a.integers(), &b.integers(), self.1)?)
        })
    }
}

/// A tensor of one cell and no axes.
pub fn number(kind: Kind, value: f64) -> Tensor {
    Tensor::of_floats(kind, ndarray::arr0(value).into_dyn())
}
