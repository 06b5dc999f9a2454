//! Compiles a tensor expression, and calls it.

use hopt_passes::schedule::{Schedule, Target};
use hopt_passes::te::{Dag, Data, Definition, Function};

use super::{Argument, Error, Packed, compiling};
use crate::codegen::expression::{self, Variant};
use crate::codegen::{Options, target};
use crate::execute::Compiled;

/// Machine code for a tensor expression. Like a [`crate::Kernel`], it is `Send` and `Sync`.
///
/// ```
/// use hopt::te::{Cells, Dag, Data};
/// use hopt::{Operator, Reduction, Scalar, schedule::Schedule};
///
/// let mut dag = Dag::default();
/// let x = dag.input("X", Scalar::F32, &[2, 3]);
/// let most = dag.reduce("M", [("i", 2)], Reduction::Max, [("k", 3)], |[i], [k]| x.at([i, k]));
/// dag.output(most);
///
/// let operator = Operator::compile(&dag, Some(&Schedule::default().vectorize("M", "k")), 1)?;
/// let x = Data::new(Scalar::F32, &[2, 3], Cells::Floats(vec![1.0, 5.0, 2.0, -3.0, -1.0, -2.0]));
/// assert_eq!(operator.run(&[&x])?[0].floats(), [5.0, -1.0]);
///
/// let refusal = Operator::compile(&dag, Some(&Schedule::default().parallel("M", "k")), 2);
/// assert!(refusal.is_err_and(|error| error.to_string().contains("dependence on M")));
/// # Ok::<(), hopt::Error>(())
/// ```
pub struct Operator {
    code: Compiled,
    dag: Dag,
    schedule: Schedule,
}

impl Operator {
    /// Compiles for this CPU. With no schedule, the planner chooses one.
    pub fn compile(
        dag: &Dag,
        schedule: Option<&Schedule>,
        threads: usize,
    ) -> Result<Operator, Error> {
        Operator::of_function(&dag.clone().into(), schedule, threads)
    }

    /// The same, for another target. The process must define the symbols of its micro-kernels.
    ///
    /// ```
    /// use hopt::schedule::{Blis, Routine, Target};
    ///
    /// let dag = "input X: f32[4] Y[i: 4] = 2 * X[i]".parse().unwrap();
    /// let routines: [&dyn Routine; 1] = [&Blis];
    /// // SAFETY: `Blis` names the shim that is built into hopt.
    /// let target = unsafe { Target::new(hopt::host(), 1).with_routines(&routines) };
    /// hopt::Operator::compile_for(&dag, None, &target)?;
    /// # Ok::<(), hopt::Error>(())
    /// ```
    ///
    /// To register one in safe code is deprecated:
    ///
    /// ```compile_fail
    /// #![deny(deprecated)]
    /// use hopt::schedule::{Blis, Target};
    ///
    /// let target = Target { routines: &[&Blis], ..Target::new(hopt::host(), 1) };
    /// ```
    pub fn compile_for(
        dag: &Dag,
        schedule: Option<&Schedule>,
        target: &Target<'_>,
    ) -> Result<Operator, Error> {
        Operator::of_function_for(&dag.clone().into(), schedule, target)
    }

    /// Compiles a function with symbolic sizes, strides, scalars or outputs that accumulate.
    ///
    /// ```
    /// use ndarray::{array, s};
    ///
    /// let text = "size N
    ///             input a: f32
    ///             fully strided input X: f32[N]
    ///             output Y[i: N] += a * X[i]";
    /// let axpy = hopt::Operator::of_function(&text.parse().unwrap(), None, 1)?;
    /// let (x, mut y) = (array![1.0_f32, 2.0, 3.0, 4.0, 5.0], array![1.0_f32, 1.0, 1.0]);
    /// axpy.call(&[10.0_f32.into(), x.slice(s![..;-2]).into(), (&mut y).into()])?;
    /// assert_eq!(y, array![51.0, 31.0, 11.0]);
    /// # Ok::<(), hopt::Error>(())
    /// ```
    pub fn of_function(
        function: &Function,
        schedule: Option<&Schedule>,
        threads: usize,
    ) -> Result<Operator, Error> {
        let threads = threads.clamp(1, crate::codegen::MAX_THREADS as usize) as i64;
        Operator::of_function_for(function, schedule, &Target::new(target::host(), threads))
    }

    /// The same, for another target.
    pub fn of_function_for(
        function: &Function,
        schedule: Option<&Schedule>,
        target: &Target<'_>,
    ) -> Result<Operator, Error> {
        function.typical().check().map_err(Error::Compile)?;
        compiling(|| {
            let variants = match schedule {
                Some(given) => vec![Variant::new(function.clone(), given.into(), target)?],
                None => expression::by_default(function, target)?,
            };
            let typical =
                variants.iter().find(|it| expression::serves_typical(&it.function, function));
            let schedule = typical.expect("the last takes every call").schedule.for_cpu()?;
            let code =
                Compiled::of_expression(function, &variants, &Options::new(target.machine, 1))?;
            Ok(Operator { code, dag: function.typical().clone(), schedule })
        })
    }

    /// The one that serves the typical sizes.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Packs the constant `name` once, for any number of calls. It may be a view with any strides.
    pub fn pack<'a>(&self, name: &str, constant: impl Into<Argument<'a>>) -> Result<Packed, Error> {
        let id = self.dag.named(name).filter(|id| self.dag[*id].definition == Definition::Constant);
        let position = self.dag.inputs().into_iter().position(|input| Some(input) == id);
        let operand = position.and_then(|position| self.code.signature().operands().nth(position));
        let (number, _) =
            operand.ok_or_else(|| Error::Input(format!("there is no constant '{name}'")))?;
        self.code.pack(number, &constant.into()).map_err(Error::of_call)
    }

    /// Runs on the caller's memory: the inputs and then the outputs, each in the order of the tensors.
    ///
    /// Their shapes decide the symbolic sizes.
    /// Nothing is copied, but for a constant that is not [`Packed`]. A call that fails writes nothing.
    ///
    /// ```
    /// use ndarray::{Array2, array};
    ///
    /// let text = "input X: f32[1, 2]
    ///             constant W: f32[2, 3]
    ///             Y[i: 1, j: 3] = sum[k: 2] X[i, k] * W[k, j]";
    /// let layer = hopt::Operator::compile(&text.parse().unwrap(), None, 1)?;
    /// let weights = layer.pack("W", &array![[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]])?;
    /// let (x, mut y) = (array![[1.0_f32, 10.0]], Array2::<f32>::zeros((1, 3)));
    /// layer.call(&[(&x).into(), (&weights).into(), (&mut y).into()])?;
    /// assert_eq!(y, array![[41.0, 52.0, 63.0]]);
    /// # Ok::<(), hopt::Error>(())
    /// ```
    pub fn call(&self, arguments: &[Argument<'_>]) -> Result<(), Error> {
        self.call_with_sizes(&[], arguments)
    }

    /// The same, with every symbolic size in order, for a function whose shapes do not decide them all.
    pub fn call_with_sizes(&self, sizes: &[i64], arguments: &[Argument<'_>]) -> Result<(), Error> {
        self.code.call(sizes, arguments).map_err(Error::of_call)
    }

    /// New outputs, from the inputs. Both are in the order of the DAG's tensors. A scalar is an input
    /// of rank 0, and after the inputs comes what each output that accumulates starts from.
    ///
    /// It packs the constants in each call, which [`Operator::call`] need not.
    pub fn run(&self, inputs: &[&Data]) -> Result<Vec<Data>, Error> {
        self.code.run(inputs).map_err(Error::of_call)
    }
}
