//! One size, which is a number or depends on the call.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};

use hopt_passes::ir::{Affine, Scalar};
use hopt_passes::te::Expr;

use super::table::{Entry, Table, only_symbol, terms};
use super::{Axis, FIRST_STAND_IN, Sizes, Symbol};

#[derive(Clone, Default)]
pub struct Dim {
    sum: Affine,
    /// Only if it has a symbol.
    sizes: Option<Sizes>,
}

pub fn dims(shape: &[i64]) -> Vec<Dim> {
    shape.iter().copied().map(Dim::from).collect()
}

/// The numbers of a shape, if it has no symbol.
pub fn fixed(shape: &[Dim]) -> Option<Vec<i64>> {
    shape.iter().map(Dim::fixed).collect()
}

/// Whether that is so in every call.
pub fn has_no_cells(shape: &[Dim]) -> bool {
    shape.iter().any(|size| *size == 0)
}

impl Dim {
    pub(super) fn new(sum: Affine, sizes: Option<&Sizes>) -> Dim {
        Dim { sizes: sizes.filter(|_| sum.as_constant().is_none()).cloned(), sum }
    }

    /// It may stand in the indices of a node's formulas.
    pub fn affine(&self) -> &Affine {
        &self.sum
    }

    pub fn fixed(&self) -> Option<i64> {
        self.sum.as_constant()
    }

    /// The axis of an input that it is, if it is no more than one.
    pub fn axis(&self) -> Option<Axis> {
        match self.sizes.as_ref()?.symbol(only_symbol(&self.sum)?) {
            Symbol::Axis(axis) => Some(axis),
            _ => None,
        }
    }

    fn ask<T>(&self, question: impl FnOnce(&mut Table, &Affine) -> T) -> T {
        match &self.sizes {
            Some(sizes) => question(&mut sizes.table(), &self.sum),
            None => question(&mut Table::default(), &self.sum),
        }
    }

    fn with(&self, other: Dim, work: impl FnOnce(&mut Table, &Affine, &Affine) -> Affine) -> Dim {
        let owner = if self.sizes.is_some() { self } else { &other };
        Dim::new(owner.ask(|table, _| work(table, &self.sum, &other.sum)), owner.sizes.as_ref())
    }

    /// Its simplest form, by all that has been required since it was made.
    pub fn resolved(&self) -> Dim {
        Dim::new(self.ask(Table::resolve), self.sizes.as_ref())
    }

    /// The least and the most that it can be.
    pub fn range(&self) -> [i64; 2] {
        self.ask(|table, sum| table.range(sum))
    }

    /// Whether that is certain.
    pub fn is_at_least(&self, other: impl Into<Dim>) -> bool {
        (self - other).resolved().range()[0] >= 0
    }

    /// The largest of its numbers. Arithmetic on sizes of a bounded magnitude cannot overflow.
    pub fn magnitude(&self) -> i64 {
        let numbers = terms(&self.sum).map(|(_, factor)| factor).chain([self.sum.constant_term()]);
        numbers.map(i64::saturating_abs).fold(0, i64::max)
    }

    /// How many symbols it sums.
    pub fn term_count(&self) -> usize {
        self.sum.terms().count()
    }

    /// Its value in the calls that kernels are planned for.
    pub fn typical(&self) -> i64 {
        let typical = |entry: &Entry| entry.typical.min(entry.range[1]).max(entry.range[0]);
        self.ask(|table, sum| table.evaluate(sum, &typical))
    }

    /// Its value in one call. `given` has that of each axis and capacity.
    pub fn evaluate(&self, given: &impl Fn(&Symbol) -> i64) -> i64 {
        self.ask(|table, sum| table.evaluate(sum, &|entry| given(&entry.symbol)))
    }

    /// Rounded down. It is 0 unless the divisor is positive.
    pub fn floor_div(&self, divisor: impl Into<Dim>) -> Dim {
        self.with(divisor.into(), Table::divide)
    }

    pub fn ceil_div(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        (self + &divisor - 1).floor_div(divisor)
    }

    /// The quotient, for a caller that knows or checks that nothing is left over. Unlike
    /// [`Dim::floor_div`], it cancels a factor that may be 0.
    pub fn over(&self, divisor: impl Into<Dim>) -> Dim {
        self.with(divisor.into(), |table, a, b| {
            table.divide_exactly(a, b).unwrap_or_else(|| table.divide(a, b))
        })
    }

    pub fn min(&self, other: impl Into<Dim>) -> Dim {
        self.with(other.into(), |table, a, b| table.extreme(a, b, false))
    }

    pub fn max(&self, other: impl Into<Dim>) -> Dim {
        self.with(other.into(), |table, a, b| table.extreme(a, b, true))
    }

    pub fn abs(&self) -> Dim {
        self.max(-self)
    }

    /// `then` where this is at least zero, and else `otherwise`.
    pub fn choose(&self, then: impl Into<Dim>, otherwise: impl Into<Dim>) -> Dim {
        let (holds, otherwise) = ((self + 1).max(0).min(1), otherwise.into());
        (then.into() - &otherwise) * holds + otherwise
    }

    /// Its value in a formula, as a number of this type.
    pub fn number(&self, element: Scalar) -> Expr {
        match self.fixed() {
            Some(number) => (number as f64).into(),
            None => Expr::Index(self.sum.clone()).cast(element),
        }
    }

    /// What a node's DAG has for it, whose extents are numbers. A symbolic size gets a stand-in: an
    /// odd number, above any real extent, that no other size has. So passes can compare extents,
    /// and use them as bounds. [`Sizes::of_extent`] leads back.
    pub fn as_extent(&self) -> i64 {
        self.fixed().unwrap_or_else(|| {
            self.ask(|table, sum| {
                let known = table.extents.iter().position(|other| other == sum);
                let number = known.unwrap_or(table.extents.len());
                table.extents.extend(known.is_none().then(|| sum.clone()));
                FIRST_STAND_IN + 2 * number as i64
            })
        })
    }

    /// As text in which each axis is named by its input.
    pub fn by_inputs(&self) -> String {
        self.ask(|table, sum| table.spell(sum, true))
    }
}

/// Each axis has the name that the model gives it.
impl fmt::Display for Dim {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.ask(|table, sum| table.spell(sum, false)))
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// Sizes that compare equal are equal in every call. Others may be too.
impl PartialEq for Dim {
    fn eq(&self, other: &Dim) -> bool {
        self.sum == other.sum
    }
}

impl Eq for Dim {}

impl PartialEq<i64> for Dim {
    fn eq(&self, other: &i64) -> bool {
        self.fixed() == Some(*other)
    }
}

impl Hash for Dim {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.sum.hash(state);
    }
}

impl From<i64> for Dim {
    fn from(size: i64) -> Dim {
        Dim { sum: size.into(), sizes: None }
    }
}

impl From<&Dim> for Dim {
    fn from(size: &Dim) -> Dim {
        size.clone()
    }
}

impl From<Dim> for Affine {
    fn from(size: Dim) -> Affine {
        size.sum
    }
}

impl From<&Dim> for Affine {
    fn from(size: &Dim) -> Affine {
        size.sum.clone()
    }
}

macro_rules! arithmetic {
    ($($owner:ty),*) => {$(
        impl<T: Into<Dim>> Add<T> for $owner {
            type Output = Dim;

            fn add(self, other: T) -> Dim {
                let other = other.into();
                Dim::new(&self.sum + other.sum, self.sizes.as_ref().or(other.sizes.as_ref()))
            }
        }

        impl<T: Into<Dim>> Sub<T> for $owner {
            type Output = Dim;

            fn sub(self, other: T) -> Dim {
                self.add(other.into().neg())
            }
        }

        impl<T: Into<Dim>> Mul<T> for $owner {
            type Output = Dim;

            fn mul(self, other: T) -> Dim {
                let other = other.into();
                match (self.fixed(), other.fixed()) {
                    (_, Some(factor)) => Dim::new(self.sum.clone() * factor, self.sizes.as_ref()),
                    (Some(factor), _) => Dim::new(other.sum * factor, other.sizes.as_ref()),
                    _ => self.with(other, Table::multiply),
                }
            }
        }

        impl Neg for $owner {
            type Output = Dim;

            fn neg(self) -> Dim {
                self * -1
            }
        }
    )*};
}

arithmetic!(Dim, &Dim);

impl<T: Into<Dim>> Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(all: I) -> Dim {
        all.fold(Dim::from(1), |product, size| product * size)
    }
}

impl<T: Into<Dim>> Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(all: I) -> Dim {
        all.fold(Dim::default(), |sum, size| sum + size)
    }
}
