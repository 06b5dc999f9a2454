//! What `hopt run` times, on a CPU or a GPU.

use anyhow::{Result, bail};

use super::{Arrays, median};

pub trait Callable {
    fn call(&mut self) -> Result<()>;

    /// How long the last call took by a device's own clock, if it ran on one.
    fn device_seconds(&self) -> Option<f64> {
        None
    }

    /// After the first call.
    fn outputs(&mut self) -> Arrays;

    /// Holds those against a reference.
    fn verify(&mut self, outputs: &Arrays) -> Result<()>;

    /// In one call, if they are known.
    fn operations(&mut self) -> Option<f64>;

    /// Each kernel is timed within whole runs, and so with the caches as it meets them.
    fn profile(&mut self, _reps: u32) -> Result<Profile> {
        bail!("only a model has kernels to profile")
    }
}

/// Checks the outputs of a first call.
pub type Verify = Box<dyn Fn(&Arrays) -> Result<()>>;

pub struct Profile {
    /// Of the details of each kernel.
    pub titles: &'static [&'static str],
    pub kernels: Vec<Profiled>,
    /// With the copies between the kernels.
    pub seconds: f64,
    pub remark: String,
}

pub struct Profiled {
    pub number: usize,
    pub seconds: f64,
    pub details: Vec<String>,
}

/// The median time of each step of a plan. `time` takes one step.
pub fn time_steps(
    steps: usize,
    reps: u32,
    mut time: impl FnMut(usize) -> Result<f64>,
) -> Result<Vec<f64>> {
    let mut times = vec![Vec::new(); steps];
    for _ in 0..reps.min(1000) {
        for (step, times) in times.iter_mut().enumerate() {
            times.push(time(step)?.max(1e-9));
        }
    }
    Ok(times.iter().map(|times| median(times)).collect())
}
