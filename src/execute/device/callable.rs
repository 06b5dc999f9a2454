//! A plan on a device, as `hopt run` calls it.

use std::rc::Rc;

use anyhow::Result;
use hopt_graph::plan::Step;
use hopt_passes::te::Data;

use super::{Arguments, Queue, Session};
use crate::codegen::gpu::Plan;
use crate::execute::Arrays;
use crate::execute::callable::{Callable, Profile, Profiled, Verify, time_steps};

pub struct OnGpu {
    session: Session,
    verify: Verify,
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
        values: &[Data],
        operations: Option<f64>,
        verify: Verify,
    ) -> Result<OnGpu> {
        let arguments = Rc::new(Arguments::new(queue, &plan.ports, values)?);
        let session = Session::new(queue, plan, arguments)?;
        Ok(OnGpu { session, verify, operations, outputs: None, seconds: 0.0 })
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

    fn verify(&mut self, outputs: &Arrays) -> Result<()> {
        (self.verify)(outputs)
    }

    fn operations(&mut self) -> Option<f64> {
        self.operations
    }

    fn profile(&mut self, reps: u32) -> Result<Profile> {
        let Session { queue, plan, .. } = &self.session;
        let times =
            time_steps(plan.steps.len(), reps, |step| queue.time(|| self.session.start(step)))?;
        let kernel = |(step, &seconds): (&Step, &f64)| {
            let Step::Call { routine, label, .. } = step else { return None };
            let grids = plan.routines[*routine].entries.iter().map(|entry| {
                format!("{} x {}, {}", entry.blocks, entry.threads, entry.shared_bytes)
            });
            Some(Profiled {
                number: *routine,
                seconds,
                details: vec![Vec::from_iter(grids).join("; "), label.clone()],
            })
        };
        Ok(Profile {
            titles: &["blocks x threads, and shared bytes", "result"],
            kernels: plan.steps.iter().zip(&times).filter_map(kernel).collect(),
            seconds: times.iter().sum(),
            remark: format!("on {}", queue.name),
        })
    }
}
