//! Schedules: short lists of steps that say how the tensors of a [`Dag`] are computed.
//!
//! The steps act on a [`State`], which only records each stage's loops and where the stage stands.
//! That is cheap, so a search can try thousands. Lowering then goes in three parts:
//!
//! 1. [`Nests`] infers the region that each stage computes, and so the extents of its loops.
//!    `lower` adds what no step asks for: scans, bounds from conditions, and partial sums.
//! 2. `emit` writes those as scalar loops in the loop IR.
//! 3. `finish` hands those to the passes that are behind the `-hopt` flags.

mod bounds;
mod constants;
mod copies;
mod diagonal;
mod emit;
mod finish;
mod formula;
mod instructions;
mod lower;
mod micro_kernel;
mod nests;
mod partial_sums;
mod state;
mod step;

use std::fmt;
use std::str::FromStr;

use crate::Refusal;
use crate::analysis::Layout;
use crate::ir::Kernel;
use crate::machine::Machine;
use crate::pass::Remarks;
use crate::te::{TensorId, TextError, check_version};

pub use constants::{as_taken, packing_dag};
pub use lower::{lower, lower_function};
pub use micro_kernel::{Blis, Routine};
pub use nests::{Level, Nest, Nests};
pub use state::{Cache, Location, State};
pub use step::{Placement, Step};

pub(crate) use bounds::restrict;
pub(crate) use formula::Writer;
pub(crate) use step::count;

/// The most steps in a schedule.
pub const MAX_STEPS: usize = 4096;

/// ```
/// use hopt_passes::schedule::Schedule;
///
/// let schedule = Schedule::default().tile("C", [("i", 6), ("j", 16)]).vectorize("C", "j.1");
/// assert_eq!(schedule.to_string(), "tile C i 6 j 16\nvectorize C j.1\n");
/// assert_eq!(schedule.to_string().parse(), Ok(schedule));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Schedule {
    pub steps: Vec<Step>,
}

/// The lines that are not blank once their comments are gone, each with its number.
pub(crate) fn statements(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(|line| line.split('#').next().unwrap_or("").trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

/// The steps of a schedule, and the line of each.
pub(crate) fn parse_steps<S: FromStr<Err = String>>(
    text: &str,
) -> Result<(Vec<S>, Vec<usize>), TextError> {
    let (mut steps, mut lines) = (Vec::new(), Vec::new());
    for (line, statement) in statements(text) {
        let error = |message| TextError { line, column: 1, message };
        match statement.strip_prefix("version ") {
            Some(stated) => check_version(stated.trim()).map_err(error)?,
            None if steps.len() == MAX_STEPS => {
                return Err(error(format!("there are more than the limit of {MAX_STEPS} steps")));
            }
            None => {
                steps.push(statement.parse().map_err(error)?);
                lines.push(line);
            }
        }
    }
    Ok((steps, lines))
}

impl Schedule {
    /// Also gives the line of each step.
    pub fn parse_located(text: &str) -> Result<(Schedule, Vec<usize>), TextError> {
        parse_steps(text).map(|(steps, lines)| (Schedule { steps }, lines))
    }

    /// The first `count` steps.
    pub fn prefix(&self, count: usize) -> Schedule {
        Schedule { steps: self.steps.iter().take(count).cloned().collect() }
    }
}

impl FromStr for Schedule {
    type Err = TextError;

    fn from_str(text: &str) -> Result<Schedule, TextError> {
        Schedule::parse_located(text).map(|(schedule, _)| schedule)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| writeln!(out, "{step}"))
    }
}

/// What a schedule is lowered for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub machine: Machine,
    pub threads: i64,
    /// What `tensorize` may name.
    #[deprecated = "setting this lets safe code call any symbol; use `Target::with_routines`"]
    pub routines: &'a [&'a dyn Routine],
}

#[allow(deprecated)]
impl<'a> Target<'a> {
    /// Its one routine is [`Blis`].
    pub fn new(machine: Machine, threads: i64) -> Target<'static> {
        Target { machine, threads, routines: &[&Blis] }
    }

    /// What `tensorize` may name.
    pub fn routines(&self) -> &'a [&'a dyn Routine] {
        self.routines
    }

    /// The same target, with these routines in place of its own.
    ///
    /// # Safety
    ///
    /// Compiled code calls the symbols that [`Routine::version`] gives, and nothing can check them.
    /// Each must be a C function with the parameters that [`Routine`] describes, which any number
    /// of threads may call at once. It may write only its tile of C, and read only that, its two
    /// panels and [`Routine::overread`] bytes after each. It must stay loaded while the code lives.
    #[allow(unsafe_code)]
    pub unsafe fn with_routines<'b>(self, routines: &'b [&'b dyn Routine]) -> Target<'b> {
        Target { machine: self.machine, threads: self.threads, routines }
    }
}

pub struct Lowered {
    /// It takes the DAG's inputs, and then its outputs.
    pub kernel: Kernel,
    /// The constants that it takes packed; see [`packing_dag`].
    pub packed: Vec<(TensorId, Layout)>,
    /// What was asked for and is legal, but could not be done.
    pub remarks: Remarks,
}

/// A step that cannot be taken.
#[derive(Clone, Debug, thiserror::Error)]
#[error("'{text}' is refused: {refusal}")]
pub struct Refused {
    /// Counted from 0.
    pub step: usize,
    pub text: String,
    pub refusal: Refusal,
}

/// Finds a step after which lowering fails, and before which it does not. `refusal` is that of all
/// the steps, and `failure` gives that of the first few.
pub(crate) fn blame(
    steps: &[impl fmt::Display],
    mut refusal: Refusal,
    failure: impl Fn(usize) -> Option<Refusal>,
) -> Refused {
    let (mut fine, mut failing) = (0, steps.len());
    while failing > fine + 1 {
        let middle = (fine + failing) / 2;
        match failure(middle) {
            None => fine = middle,
            Some(earlier) => (failing, refusal) = (middle, earlier),
        }
    }
    let text = steps.get(fine).map_or("the empty schedule".into(), ToString::to_string);
    Refused { step: fine, text, refusal }
}
