//! Contractions of arrays as they come. Each is compiled for its shapes and its strides, and kept.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use hopt_graph::Kind;
use hopt_graph::einsum::{Equation, Label, Step};
use hopt_passes::ir::{Affine, Reduction, Scalar, Var};
use hopt_passes::te::{Arrangement, Compute, Dag, MAX_TENSORS, TensorId};

use super::kept::Kept;
use super::operands::{self, Few, Operand};
use super::recipe::{Geometry, Given, Recipe, Supply, Variant};
use super::{Argument, Compiler, Error, Tensor, Type};
use crate::execute::Compiled;
use crate::execute::memory::{Extents, View, dense_strides};

/// How many kernels [`Compiler::matmul`] and [`Compiler::einsum`] keep, for the whole process.
pub const MAX_KEPT_KERNELS: usize = 256;

/// Each may need two more tensors.
const MAX_OPERANDS: usize = MAX_TENSORS / 4;

/// What a kernel is compiled of: the contraction, how its arrays lie, and the compiler's choices.
type Design = (Dag, Vec<Option<Arrangement>>, [i64; 2]);

/// Calls that differ only in the size of a stride have a recipe each, and share their kernel.
static RECIPES: LazyLock<Arc<Kept<Geometry, (Design, Recipe)>>> =
    LazyLock::new(|| Kept::new(MAX_KEPT_KERNELS));

/// How many kernels [`Compiler::matmul`] and [`Compiler::einsum`] have now.
pub fn kept_kernels() -> usize {
    RECIPES.with(|entries| {
        HashSet::<_>::from_iter(entries.iter().map(|(_, it)| Arc::as_ptr(&it.1.variant))).len()
    })
}

/// A tensor, and the label of each of its axes.
type Term<'a> = (&'a [Label], &'a [i64]);

/// The size of a label. An operand that has 1 there is broadcast.
fn size_of(wanted: Label, terms: &[Term<'_>]) -> Result<i64, Error> {
    let mut found = 1;
    for (labels, shape) in terms {
        let mut own = labels.iter().zip(*shape).filter(|(label, _)| **label == wanted);
        let Some((_, &size)) = own.next() else { continue };
        let other = own.map(|(_, other)| *other).find(|other| *other != size);
        if let Some(other) = other.or((size != found && size != 1 && found != 1).then_some(found)) {
            return Err(Error::Input(format!("{wanted} has the sizes {other} and {size}")));
        }
        found = if size == 1 { found } else { size };
    }
    Ok(found)
}

/// An equation, and arrays that fit it.
struct Contraction {
    equation: Equation,
    shapes: Vec<Vec<i64>>,
    element: Scalar,
}

impl Contraction {
    fn new(text: &str, operands: &[Operand<'_>]) -> Result<Contraction, Error> {
        let shapes = Vec::from_iter(operands.iter().map(|operand| operand.view.sizes.to_vec()));
        let equation = Equation::parse(text, &Vec::from_iter(shapes.iter().map(Vec::len)));
        let equation = equation.map_err(|reason| {
            Error::Input(format!("'{text}' does not fit the shapes {shapes:?}: {reason}"))
        })?;
        let contraction = Contraction { equation, shapes, element: operands[0].view.element };
        for label in contraction.equation.operands.iter().flatten() {
            size_of(*label, &contraction.terms()).map_err(|reason| {
                Error::Input(format!("the shapes {:?} do not fit: {reason}", contraction.shapes))
            })?;
        }
        Ok(contraction)
    }

    fn terms(&self) -> Vec<Term<'_>> {
        self.equation.operands.iter().zip(&self.shapes).map(|(a, b)| (&a[..], &b[..])).collect()
    }

    fn size(&self, label: Label) -> i64 {
        size_of(label, &self.terms()).expect("the shapes fit")
    }

    /// Its inputs are the operands, and its last tensor is the result.
    fn dag(&self, names: &[String], result: Scalar) -> Dag {
        let (mut dag, mut labels) = (Dag::default(), self.equation.operands.clone());
        for (name, shape) in names.iter().zip(&self.shapes) {
            dag.input(name, self.element, shape);
        }
        let sums = self.element.accumulator();
        for Step { terms: taken, kept } in self.equation.steps(|label| self.size(label)) {
            let terms = Vec::from_iter(
                taken.iter().map(|at| (&labels[*at][..], &dag.tensors[*at].shape[..])),
            );
            let mut order = kept.clone();
            for label in terms.iter().flat_map(|(labels, _)| *labels) {
                order.extend((!order.contains(label)).then_some(*label));
            }
            let size = |label: &Label| size_of(*label, &terms).expect("the shapes fit");
            let mut shape = Vec::from_iter(order.iter().map(size));
            let index = |(label, own): (&Label, &i64)| match order.iter().position(|it| it == label)
            {
                Some(axis) if *own == shape[axis] => Affine::from(Var(axis as u32)),
                _ => Affine::from(0),
            };
            let cell = |(at, (labels, sizes)): (&usize, &Term<'_>)| {
                let cell = TensorId(*at).at(labels.iter().zip(*sizes).map(index));
                if cell.element(&dag) == Some(sums) { cell } else { cell.cast(sums) }
            };
            let product = taken.iter().zip(&terms).map(cell).reduce(|a, b| a * b);
            let summed = Some(shape.split_off(kept.len())).filter(|extents| !extents.is_empty());
            let reduction = summed.map(|extents| (Reduction::Add, extents));
            let compute = Compute::numbered(kept.len(), reduction, product.expect("it has a term"));
            dag.define(&format!("Y{}", labels.len()), &shape, compute);
            labels.push(kept);
        }
        let mut last = TensorId(labels.len() - 1);
        if result != sums {
            let (shape, cell) = (dag[last].shape.clone(), last.at(dag[last].identity()));
            last = dag.define("Z", &shape, Compute::numbered(shape.len(), None, cell.cast(result)));
        }
        dag[last].name = "out".into();
        dag.output(last);
        dag
    }
}

/// The type that all operands have, which must be one that can be multiplied.
fn common_type(operands: &[Operand<'_>]) -> Result<Scalar, Error> {
    let first = operands[0].ty;
    match (first.0, operands.iter().find(|other| other.ty != first)) {
        (_, Some(Operand { ty, .. })) => Err(Error::Type(format!(
            "the operands must be of one type, but are of {first} and {ty}"
        ))),
        (Kind::Plain(element), None) => Ok(element),
        _ => {
            Err(Error::Type(format!("the operands must be floats or signed integers, not {first}")))
        }
    }
}

impl Compiler {
    /// The product of two matrices, with NumPy's rules for vectors and for batches. All else is as for
    /// [`Compiler::einsum`].
    ///
    /// ```
    /// use ndarray::array;
    ///
    /// let (a, b) = (array![[1.0_f32, 2.0], [3.0, 4.0]], array![1.0_f32, 10.0]);
    /// let product = hopt::Compiler::new().matmul(a.t().into(), (&b).into(), None)?.unwrap();
    /// assert_eq!(product.view::<f32>()?, array![31.0, 42.0].into_dyn());
    /// # Ok::<(), hopt::Error>(())
    /// ```
    pub fn matmul(
        &self,
        a: Argument<'_>,
        b: Argument<'_>,
        out: Option<Argument<'_>>,
    ) -> Result<Option<Tensor>, Error> {
        let [left, right] = [&a, &b].map(|operand| operand.shape().unwrap_or_default());
        let (equation, depths) = match (left, right) {
            ([k], [other]) => ("k,k->", [k, other]),
            ([k], [.., other, _]) => ("k,...kj->...j", [k, other]),
            ([.., k], [other]) => ("...ik,k->...i", [k, other]),
            ([.., k], [.., other, _]) => ("...ik,...kj->...ij", [k, other]),
            _ => return Err(Error::Input("an operand of a matrix product needs an axis".into())),
        };
        if let [columns, rows] = depths
            && columns != rows
        {
            return Err(Error::Input(format!(
                "the shapes {left:?} and {right:?} do not fit: a has {columns} columns, and b has {rows} rows"
            )));
        }
        self.contract(equation, &[Some(&a), Some(&b), out.as_ref()])
    }

    /// The contraction that an equation such as `bik,bkj->bij` states, as in NumPy. It returns the
    /// result, unless it writes that to `out`.
    ///
    /// The operands are of one type, and may have any strides. The result is of the type of their
    /// [sums](super::Element::Sum), and `out` may also be of their own. A call compiles if its kernel
    /// is not among the last [`MAX_KEPT_KERNELS`]. No log is applied.
    pub fn einsum(
        &self,
        equation: &str,
        operands: &[Argument<'_>],
        out: Option<Argument<'_>>,
    ) -> Result<Option<Tensor>, Error> {
        if !(1..=MAX_OPERANDS).contains(&operands.len()) {
            return Err(Error::Input(format!("there must be from 1 to {MAX_OPERANDS} operands")));
        }
        let mut all = Few::from_elem(out.as_ref(), operands.len() + 1);
        all.iter_mut().zip(operands).for_each(|(place, operand)| *place = Some(operand));
        self.contract(equation, &all)
    }

    /// The last of `arguments` is the output.
    fn contract(
        &self,
        equation: &str,
        arguments: &[Option<&Argument<'_>>],
    ) -> Result<Option<Tensor>, Error> {
        let given = Given::new(arguments);
        let words = equation
            .as_bytes()
            .chunks(7)
            .map(|part| part.iter().fold(1, |all, it| all << 8 | i64::from(*it)));
        let key = given.key(words.chain(self.switches()).chain([arguments.len() as i64]));
        let entry = match RECIPES.get(&key) {
            Some(known) => known,
            None => match self.prepare(equation, &given)? {
                Prepared::Zeros(made) => return Ok(made),
                Prepared::Recipe(design, recipe) => RECIPES.put(key, (design, recipe)),
            },
        };
        Ok(entry.1.run(&given)?.outputs.pop().flatten())
    }

    fn prepare(&self, equation: &str, given: &Given<'_>) -> Result<Prepared, Error> {
        let (out, inputs) = given.arguments.split_last().expect("the output has a place");
        let names = Vec::from_iter((1..=inputs.len()).map(|number| format!("operand_{number}")));
        let operands = names
            .iter()
            .zip(inputs.iter().flatten())
            .map(|(name, it)| Operand::new(name, it, None, false));
        let mut all: Vec<Operand<'_>> = operands.collect::<Result<_, _>>()?;
        let (own, sums) = (all[0].ty, Type(Kind::Plain(common_type(&all)?.accumulator())));
        let contraction = Contraction::new(equation, &all)?;
        let shape =
            Extents::from_iter(contraction.equation.result.iter().map(|it| contraction.size(*it)));
        let out = out.map(|out| Operand::new("out", out, None, true)).transpose()?;
        let result = if out.is_some_and(|out| out.ty == own) { own } else { sums };
        out.map(|out| out.check_type(result).and_then(|()| out.check_shape(&shape))).transpose()?;
        // A result that there is no room for is not worth compiling.
        let made = out.is_none().then(|| Tensor::new(result, &shape)).transpose()?;
        if all.iter().any(|operand| operand.view.is_empty()) {
            made.iter()
                .map(|made| &made.cells.view)
                .chain(out.map(|out| out.view))
                .for_each(View::clear);
            return Ok(Prepared::Zeros(made));
        }

        all.extend(out);
        let supply = |(at, Operand { view, .. }): (usize, &Operand<'_>)| match view.is_aligned() {
            true => {
                let arrangement = operands::arrangement(view);
                (Supply::InPlace(at, arrangement.as_ref().map(|it| it.order.clone())), arrangement)
            }
            false => (Supply::Copied(at, dense_strides(&view.sizes)), None),
        };
        let (mut supplies, mut arrangements): (Vec<_>, Vec<_>) =
            all.iter().enumerate().map(supply).unzip();
        supplies.extend(made.map(|made| Supply::Made(shape, made.cells.view.strides.clone())));
        arrangements.resize(supplies.len(), None);
        let design = (contraction.dag(&names, result.0.storage()), arrangements, self.switches());
        design.0.check().map_err(Error::Compile)?;
        let recipe = Recipe::new(self.kernel_for(&design)?, &[], supplies, given)?;
        Ok(Prepared::Recipe(design, recipe))
    }

    fn kernel_for(&self, design: &Design) -> Result<Arc<Variant>, Error> {
        /// That which was compiled last, for threads that have waited for it.
        static LATEST: LazyLock<Arc<Kept<Design, Variant>>> = LazyLock::new(|| Kept::new(1));
        let shared = RECIPES.with(|entries| {
            entries.iter().find(|(_, it)| it.0 == *design).map(|(_, it)| it.1.variant.clone())
        });
        let (dag, arrangements, _) = design.clone();
        shared.map_or_else(
            || {
                LATEST.compile_as(design.clone(), &self.without_log(), move |options| {
                    let code = Compiled::arranged(&dag.into(), &arrangements, options)?;
                    Ok(Variant { code, constants: Vec::new() })
                })
            },
            Ok,
        )
    }
}

#[allow(clippy::large_enum_variant, reason = "it is made once for each kind of call")]
enum Prepared {
    /// A sum of no terms needs no kernel, and is done.
    Zeros(Option<Tensor>),
    Recipe(Design, Recipe),
}
