//! GPUs as a target of tensor expressions.
//!
//! A [`Schedule`] has the steps of [`crate::schedule`], which split, order and place loops, and
//! adds those that say what runs them. Each stage at the root becomes one [`Launch`]:
//!
//! 1. [`Nests`] infers the regions, as it does for a CPU.
//! 2. `emit` writes the program of one thread in the loop IR, and `tidy` drops its idle guards.
//! 3. `barriers` has ISL find where threads depend on each other.
//! 4. `finish` flattens the buffers and applies [`crate::primitives::vectorize`].
//!
//! [`sketches`] derives the schedules that are worth trying, and [`estimate`] prices one.

mod barriers;
mod device;
mod emit;
mod estimate;
mod finish;
mod instruction;
mod launch;
mod mapping;
mod sketch;
mod step;
mod tidy;

use crate::Refusal;
use crate::ir::Binary;
use crate::schedule::{Nests, Refused, blame};
use crate::te::{Dag, Expr, Tensor};

pub use device::{Gpu, Limits, MAX_THREAD_REGISTERS, Platform, REGISTERS, WARP};
pub use estimate::estimate;
pub use instruction::Instruction;
pub use launch::{Launch, Program, SHARED_ALIGNMENT};
pub use sketch::{default_schedules, sketches};
pub use step::{Binding, Schedule, Share, Step};

use launch::offset;
use mapping::Mapping;

/// The launches before their barriers and vectors, which is enough to price them.
fn draft(dag: &Dag, steps: &[Step], gpu: &Gpu) -> Result<Program, Refusal> {
    let mut parts = dag.tensors.iter().filter_map(Tensor::compute).flat_map(|it| it.body.parts());
    if parts.any(|part| matches!(part, Expr::Binary(Binary::Rem, _))) {
        return Err(Refusal::unsupported("a GPU has no exact fmod"));
    }
    let mapping = Mapping::after(dag, steps, gpu.limits.threads)?;
    let program = emit::run(&mapping, &Nests::infer(&mapping.state)?, gpu)?;
    program.launches.iter().try_for_each(|launch| launch.check(gpu))?;
    Ok(program)
}

/// `dag` must be valid; see [`Dag::check`].
pub fn lower(dag: &Dag, schedule: &Schedule, gpu: &Gpu) -> Result<Program, Refused> {
    let attempt = |count: usize| {
        let mut program = draft(dag, &schedule.steps[..count], gpu)?;
        for launch in &mut program.launches {
            barriers::insert(launch)?;
            finish::run(launch);
        }
        Ok(program)
    };
    // A schedule that stops half way may fail for a reason that its later steps remove.
    attempt(schedule.steps.len()).map_err(|refusal: Refusal| {
        let reason = refusal.to_string();
        let is_same = |earlier: &Refusal| earlier.to_string() == reason;
        blame(&schedule.steps, refusal, |count| attempt(count).err().filter(is_same))
    })
}
