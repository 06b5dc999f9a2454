//! Compiles a tensor expression, and calls it.

use hopt_passes::schedule::{Schedule, Target};
use hopt_passes::te::{Dag, Data, Definition};

use super::{Argument, Error, Packed, compiling};
use crate::codegen::{Options, expression, target};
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
        Operator::compile_for(
            dag,
            schedule,
            &Target::new(
                target::host(),
                threads.clamp(1, crate::codegen::MAX_THREADS as usize) as i64,
            ),
        )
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
        dag.check().map_err(Error::Compile)?;
        compiling(|| {
            let (schedule, lowered) = match schedule {
                Some(given) => (given.clone(), expression::lower(dag, given, target)?),
                None => {
                    let (schedule, lowered) = expression::by_default(dag, target)?;
                    (schedule.for_cpu()?, lowered)
                }
            };
            let code = Compiled::of_expression(dag, &lowered, &Options::new(target.machine, 1))?;
            Ok(Operator { code, dag: dag.clone(), schedule })
        })
    }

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
        self.code.call(&[], arguments).map_err(Error::of_call)
    }

    /// New outputs, from the inputs. Both are in the order of the DAG's tensors.
    ///
    /// It packs the constants in each call, which [`Operator::call`] need not.
    pub fn run(&self, inputs: &[&Data]) -> Result<Vec<Data>, Error> {
        self.code.run(inputs).map_err(Error::of_call)
    }
}
