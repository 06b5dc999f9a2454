//! What a search is for: a CPU with some threads, or a GPU.

use anyhow::{Result, bail};
use hopt_passes::gpu::{self, Gpu};
use hopt_passes::machine::Machine;
use hopt_passes::schedule::Target;
use hopt_passes::space::{self, Estimate, Template};
use hopt_passes::te::{Dag, TextError};

use super::{Subject, Workload};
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
                let rules = [&[&space::RowBlocks as _], &space::RULES[..]].concat();
                workload.templates(machine, *threads, &rules)
            }
            Processor::Gpu(gpu, _) => gpu::sketches(expression(workload)?, gpu),
        })
    }

    /// The text of what a worker measures, and the candidate that it gets when there is no log.
    pub(super) fn by_default(&self, subject: &Subject) -> Result<(String, String)> {
        let Workload::Expression(dag) = &subject.workload else {
            return Ok((subject.workload.text(), String::new()));
        };
        let function = subject.function.clone().unwrap_or_else(|| dag.clone().into());
        let (function, schedule) = match self {
            Processor::Cpu(machine, threads) => {
                expression::typical_variant(&function, &Target::new(*machine, *threads))?
            }
            Processor::Gpu(gpu, _) => expression::typical_variant(&function, gpu)?,
        };
        Ok((function.to_string(), schedule.to_string()))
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
