//! A plan on a device, as `hopt run` calls it.

use std::rc::Rc;

use anyhow::Result;
use hopt_graph::plan::Step;
use hopt_passes::te::Data;

use super::{Arguments, Queue, Session};
use crate::codegen::gpu::Plan;
use crate::diagnostic::one_line;
use crate::execute::callable::{Arrays, Callable};
use crate::execute::median;

/// What the outputs should be, from the values that the ports started with and the outputs found.
pub type Reference = Box<dyn FnMut(&[Data], &[Data]) -> Result<Vec<Data>>>;

pub struct OnGpu {
    session: Session,
    values: Vec<Data>,
    reference: Reference,
    operations: Option<f64>,
    /// Those of the first call, and the time of the last.
    outputs: Option<Arrays>,
    seconds: f64,
}

impl OnGpu {
    /// `values` are those of the plan's first ports.
    pub fn new(
        queue: &Queue,
        plan: Plan,
        values: Vec<Data>,
        operations: Option<f64>,
        reference: Reference,
    ) -> Result<OnGpu> {
        let arguments = Rc::new(Arguments::new(queue, &plan.ports, &values)?);
        let session = Session::new(queue, plan, arguments)?;
        Ok(OnGpu { session, values, reference, operations, outputs: None, seconds: 0.0 })
    }
}

impl Callable for OnGpu {
    fn call(&mut self) -> Result<()> {
        self.seconds = self.session.run(1)?;
        if self.outputs.is_none() {
            self.outputs = Some(self.session.arguments.results()?);
        }
        Ok(())
    }

    fn device_seconds(&self) -> Option<f64> {
        Some(self.seconds)
    }

    fn outputs(&mut self) -> Arrays {
        self.outputs.clone().unwrap_or_default()
    }

    fn reference(&mut self) -> Result<Vec<Data>> {
        let found = Vec::from_iter(self.outputs().into_iter().map(|(_, array)| array.data));
        (self.reference)(&self.values, &found)
    }

    fn operations(&self) -> Option<f64> {
        self.operations
    }

    /// Each routine is timed within whole runs, and so with the caches as it meets them.
    fn profile(&mut self, reps: u32) -> Result<String> {
        let Session { queue, plan, .. } = &self.session;
        let mut times = vec![Vec::new(); plan.steps.len()];
        for _ in 0..reps.min(1000) {
            for (step, times) in times.iter_mut().enumerate() {
                times.push(queue.time(|| self.session.start(step))?);
            }
        }
        let times = Vec::from_iter(times.iter().map(|times| median(times)));
        let total: f64 = times.iter().sum();
        let mut table = format!(
            "{:>6} {:>9} {:>6}  blocks x threads, and shared bytes\n",
            "kernel", "ms", "share"
        );
        for (step, seconds) in plan.steps.iter().zip(times) {
            let Step::Call { routine, ref label, .. } = *step else { continue };
            let grids = plan.routines[routine].entries.iter().map(|entry| {
                format!("{} x {}, {}", entry.blocks, entry.threads, entry.shared_bytes)
            });
            let (share, grids) = (100.0 * seconds / total, Vec::from_iter(grids).join("; "));
            let row = format!(
                "{routine:>6} {:>9.4} {share:>5.1}%  {grids:<36} {}",
                1e3 * seconds,
                one_line(label)
            );
            table += &format!("{}\n", row.trim_end());
        }
        Ok(table + &format!("{:>6} {:>9.4}  on {}\n", "total", 1e3 * total, one_line(&queue.name)))
    }
}
