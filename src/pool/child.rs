//! Runs a worker's jobs in the child process that a local search would use.

use std::collections::HashSet;
use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::access::SECRET_VARIABLES;
use super::member::Member;
use super::wire::Order;
use crate::system::{digest, process};
use crate::tune::{CannotStart, Measurement, Status, Verdict, WorkerProcess};

/// The child keeps the arrays of each workload that it has seen. It is ended after so long without a
/// job, or so many workloads, which gives that memory back.
const MAX_IDLE: Duration = Duration::from_secs(60);
const MAX_WORKLOADS: usize = 256;

/// A reference and the rivals get this many times a candidate's limit, and no less than that time. In
/// a local search they have no limit, but here a child that hangs has nobody to press Ctrl-C.
const PREPARATION: u32 = 60;
const MIN_PREPARATION: Duration = Duration::from_secs(600);

/// A service manager signals the child and the worker together. This is the time for the worker to
/// leave, before it would blame the candidate.
const SIGNAL_TIME: Duration = Duration::from_millis(200);

/// Measures until something fails that is no job's fault. `command` runs `hopt worker`.
pub fn serve(member: &mut Member, mut command: Command) -> Result<Infallible> {
    SECRET_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
    // Ctrl-C must not reach it, or a sound candidate would be logged as one that crashed.
    process::end_with_this_thread(command.process_group(0));
    let mut child = WorkerProcess::new(command, Duration::ZERO);
    let (mut workloads, mut last_job) = (HashSet::new(), Instant::now());
    loop {
        if last_job.elapsed() > MAX_IDLE || workloads.len() > MAX_WORKLOADS {
            child.stop();
            workloads.clear();
        }
        let Some(Order { trial, limit }) = member.take()? else { continue };
        workloads.insert(digest(&trial.job.workload));
        child.set_limits(limit, (PREPARATION * limit).max(MIN_PREPARATION));
        let outcome = match trial.run(&mut child) {
            Ok(outcome) => outcome,
            Err(error) if error.is::<CannotStart>() => return Err(error),
            Err(error) => trial.ending_in(Verdict::Refused(format!("{error:#}"))),
        };
        if let Verdict::Raced(Measurement::Failed(Status::Crashed, _))
        | Verdict::Confirmed(Measurement::Failed(Status::Crashed, _)) = outcome.verdict
        {
            std::thread::sleep(SIGNAL_TIME);
        }
        member.finish(outcome)?;
        last_job = Instant::now();
    }
}
