//! The auto-tuner: searches templates for the fastest schedule of each workload, by measuring.
//!
//! A search starts from the planner's best, and learns to correct its estimates as measurements
//! arrive. Candidates are timed by a [`Runner`], and recorded in a [`Log`].

mod discovery;
mod on_gpu;
mod predictor;
mod processor;
mod runner;
mod scheduler;
mod search;
mod session;
mod subject;
mod task;
mod trial;
pub(crate) mod worker;
mod workload;

pub use crate::codegen::log::{Log, LogFile, Record, Status};
pub(crate) use discovery::assign;
pub(crate) use processor::Processor;
pub(crate) use runner::CannotStart;
pub use runner::{Job, Measurement, Runner, WorkerProcess};
pub use search::Strategy;
pub(crate) use session::tune_on;
pub use session::{Budget, Progress, Settings, Summary, tune};
pub(crate) use subject::{Assignment, Subject};
pub use trial::{Outcome, Trial};
pub(crate) use trial::{Purpose, TrialId, Verdict, unique_number};
pub use workload::Workload;

/// A workload to tune.
pub struct Request {
    /// What progress and the log call it.
    pub name: String,
    pub workload: Workload,
    /// How often it runs in the program that is tuned.
    pub weight: f64,
    /// What to search; see [`Workload::templates`].
    pub templates: Vec<hopt_passes::space::Template>,
}
