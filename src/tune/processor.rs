//! What a search is for: a CPU with some threads, or a GPU.

use anyhow::{Result, bail};
use hopt_passes::gpu::{self, Gpu};
use hopt_passes::machine::Machine;
use hopt_passes::space::{self, Estimate, Template};
use hopt_passes::te::{Dag, TextError};

use super::Workload;
use crate::codegen::{expression, target};
use crate::execute::device::Device;

#[derive(Clone, Copy, Debug)]
pub enum Processor {
    Cpu(Machine, i64),
    Gpu(Gpu, Device),
}

fn expression(workload: &Workload) -> Result<&Dag> {
    let Workload::Expression(dag) = workload else {
        bail!("a GPU takes a product as an expression")
    };
    Ok(dag)
}

impl Processor {
    /// What its records have as their `cpu` and their `threads`.
    pub fn in_logs(&self) -> (String, i64) {
        match self {
            Processor::Cpu(machine, threads) => (machine.name.into(), *threads),
            Processor::Gpu(gpu, _) => (gpu.name(), 1),
        }
    }

    /// What its jobs have as their `cpu`.
    pub fn in_jobs(&self) -> String {
        match self {
            Processor::Cpu(machine, _) => target::describe(machine),
            Processor::Gpu(_, device) => device.to_string(),
        }
    }

    pub fn templates(&self, workload: &Workload) -> Result<Vec<Template>> {
        Ok(match self {
            Processor::Cpu(machine, threads) => {
                workload.templates(machine, *threads, &space::RULES)
            }
            Processor::Gpu(gpu, _) => gpu::sketches(expression(workload)?, gpu),
        })
    }

    /// What the workload is compiled with when there is no log.
    pub(super) fn default_candidate(&self, workload: &Workload) -> Result<String> {
        match self {
            Processor::Cpu(machine, threads) => workload.default_candidate(machine, *threads),
            Processor::Gpu(gpu, _) => {
                Ok(expression::by_default(expression(workload)?, gpu)?.0.to_string())
            }
        }
    }

    /// The candidate that a filled template stands for, in its plain spelling, and its estimate.
    pub(super) fn candidate(
        &self,
        workload: &Workload,
        filled: &str,
    ) -> Result<(String, Estimate), String> {
        match self {
            Processor::Cpu(machine, threads) => workload.candidate(filled, machine, *threads),
            Processor::Gpu(gpu, _) => {
                let dag = expression(workload).map_err(|error| error.to_string())?;
                let schedule: gpu::Schedule =
                    filled.parse().map_err(|error: TextError| error.message)?;
                let estimate = gpu::estimate(dag, &schedule, gpu).map_err(|it| it.to_string())?;
                Ok((schedule.to_string(), estimate))
            }
        }
    }
}
