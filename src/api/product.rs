//! A builder for a product, and the compiled kernel.

use std::fmt;
use std::marker::PhantomData;

use hopt_passes::product::{Factor, Product};
use ndarray::{ArrayBase, Ix2, RawData};

use super::matrix::Expected;
use super::{Element, Error, Input, Layout, Output, compiling};
use crate::codegen::{self, target};
use crate::execute::Compiled;
use crate::mlir::hop;

/// Describes `C = alpha A B + beta C`, where A is M x K, B is K x N and C is M x N.
///
/// As for `hop.matmul`, both factors are 1 unless they are set.
///
/// ```
/// use hopt::{Layout, Matmul};
/// use ndarray::{Array2, array};
///
/// let kernel = Matmul::<f64>::new(0, 2, 3)
///     .any_rows()
///     .layouts(Layout::RowMajor, Layout::ColumnMajor, Layout::RowMajor)
///     .alpha(2.0)
///     .compile()?;
/// let (a, weights) = (array![[1.0, 2.0, 3.0]], array![[1.0, 0.0, 1.0], [0.0, 1.0, 0.0]]);
/// let mut c = Array2::ones((1, 2));
/// kernel.run(&a, weights.t(), &mut c)?;
/// assert_eq!(c, array![[9.0, 5.0]]);
///
/// let wrong = hopt::Error::Shape { operand: 'B', expected: [3, 2], found: [2, 3] };
/// assert_eq!(kernel.run(&a, &weights, &mut c), Err(wrong));
/// # Ok::<(), hopt::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Matmul<T> {
    m: Option<usize>,
    n: usize,
    k: usize,
    layouts: [Layout; 3],
    factors: [f64; 2],
    threads: usize,
    attributes: String,
    element: PhantomData<T>,
}

impl<T: Element> Matmul<T> {
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        let (layouts, attributes) = ([Layout::RowMajor; 3], String::new());
        Matmul {
            m: Some(m),
            n,
            k,
            layouts,
            factors: [1.0; 2],
            threads: 1,
            attributes,
            element: PhantomData,
        }
    }

    /// Takes M from the C of each call.
    pub fn any_rows(self) -> Self {
        Matmul { m: None, ..self }
    }

    /// How A, B and C lie in memory. All are row-major by default.
    pub fn layouts(self, a: Layout, b: Layout, c: Layout) -> Self {
        Matmul { layouts: [a, b, c], ..self }
    }

    pub fn alpha(self, alpha: T::Sum) -> Self {
        Matmul { factors: [alpha.into(), self.factors[1]], ..self }
    }

    /// With 0, C is only written.
    pub fn beta(self, beta: T::Sum) -> Self {
        Matmul { factors: [self.factors[0], beta.into()], ..self }
    }

    /// Shares a large product among threads, through OpenMP.
    pub fn threads(self, threads: usize) -> Self {
        Matmul { threads, ..self }
    }

    /// Fixes the register tile, in place of the planner's choice.
    pub fn register_tile(mut self, mr: usize, nr: usize) -> Self {
        self.attributes = format!("M_R = {mr}, N_R = {nr}");
        self
    }

    /// Compiles for this CPU.
    pub fn compile(&self) -> Result<Kernel<T>, Error> {
        let within = |what: &str, value: usize, least: i64, most: i64| {
            let value = i64::try_from(value).ok().filter(|value| (least..=most).contains(value));
            value.ok_or_else(|| Error::Compile(format!("{what} must be from {least} to {most}")))
        };
        let size = |size: usize| within("a size", size, 0, hop::MAX_SIZE);
        let sizes = [self.m.map(size).transpose()?, Some(size(self.n)?), Some(size(self.k)?)];
        let threads = within("the number of threads", self.threads, 1, codegen::MAX_THREADS)?;
        let layouts = self.layouts.map(|layout| layout == Layout::ColumnMajor);
        let [alpha, beta] = self.factors.map(Factor::Constant);
        let product = Product { alpha, beta, ..Product::with_layouts(T::SCALAR, sizes, layouts) };
        let options = codegen::Options::new(target::host(), threads);
        let code = compiling(|| Compiled::of_product(&product, &self.attributes, &options))?;
        Ok(Kernel { description: self.clone(), code })
    }
}

/// Machine code for one product. Any number of threads may call it at once, and dropping it frees
/// the code.
pub struct Kernel<T> {
    description: Matmul<T>,
    code: Compiled,
}

/// The view whose rows are the contiguous runs of `layout`.
fn by_runs<S: RawData>(view: ArrayBase<S, Ix2>, layout: Layout) -> ArrayBase<S, Ix2> {
    if layout == Layout::ColumnMajor { view.reversed_axes() } else { view }
}

impl<T: Element> Kernel<T> {
    /// Computes the product. A view that is not dense in the kernel's layout goes through a copy.
    pub fn run<'a, 'b, 'c>(
        &self,
        a: impl Input<'a, T>,
        b: impl Input<'b, T>,
        c: impl Output<'c, T::Sum>,
    ) -> Result<(), Error> {
        let Matmul { m: fixed, n, k, layouts, .. } = self.description;
        let m = fixed.unwrap_or_else(|| c.rows(n));
        let expected = |at: usize, shape| Expected {
            operand: ['A', 'B', 'C'][at],
            shape,
            layout: layouts[at],
        };
        let a = by_runs(a.view(expected(0, [m, k]))?, layouts[0]);
        let b = by_runs(b.view(expected(1, [k, n]))?, layouts[1]);
        let mut c = by_runs(c.view(expected(2, [m, n]))?, layouts[2]);

        let (a, b) = (a.as_standard_layout(), b.as_standard_layout());
        let mut copy = (!c.is_standard_layout()).then(|| c.as_standard_layout().into_owned());
        let cells = copy.as_mut().map_or(c.as_mut_ptr(), |copy| copy.as_mut_ptr());
        let [a, b, cells] = [a.as_ptr() as u64, b.as_ptr() as u64, cells as u64];
        let words = [m as u64, a, b, cells];
        // SAFETY: each operand is dense and has the shape that the code was compiled for, and C is
        // borrowed exclusively.
        unsafe { self.code.call_with_words(0, &words[usize::from(fixed.is_some())..]) }
            .map_err(Error::of_call)?;
        copy.inspect(|copy| c.assign(copy));
        Ok(())
    }
}

impl<T: fmt::Debug> fmt::Debug for Kernel<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Kernel").field(&self.description).finish()
    }
}
