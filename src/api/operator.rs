//! Compiles a tensor expression, and calls it.

use hopt_passes::schedule::{Schedule, Target};
use hopt_passes::te::{Dag, Data};

use super::{Error, compiling};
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
            Ok(Operator { code, schedule })
        })
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// New outputs, from the inputs. Both are in the order of the DAG's tensors.
    pub fn run(&self, inputs: &[&Data]) -> Result<Vec<Data>, Error> {
        self.code.run(inputs).map_err(Error::of_call)
    }
}
