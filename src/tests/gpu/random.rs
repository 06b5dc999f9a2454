//! Whatever schedule a GPU accepts has no race, assembles, and gives a result that the expression
//! allows.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use hopt_passes::Refusal;
use hopt_passes::enclosure::{Enclosure, Processor};
use hopt_passes::gpu::{self, Gpu, Platform, Schedule};
use hopt_passes::te::{self, Dag, Data};

use super::cases::{exact_text, sampled, written};
use super::{assemble, interpret, queue, run, sm};
use crate::api::compiling;
use crate::execute::device::Queue;
use crate::execute::random_inputs;
use crate::tests::expressions::{pick, random_text};
use crate::tests::{extremes, seeds};

/// A larger grid would keep the interpreter for seconds.
const MAX_INTERPRETED_THREADS: i64 = 2048;

struct Case<'a> {
    queue: &'a Queue,
    dag: Dag,
    /// The first set is tame.
    sets: Vec<Vec<Data>>,
    is_exact: bool,
    /// What `ptxas` checks it for.
    gpu: Gpu,
}

impl Case<'_> {
    fn compare(&self, found: &[Data], who: &str) -> Result<()> {
        let expected = te::evaluate(&self.dag, &Vec::from_iter(&self.sets[0]));
        for (found, expected) in found.iter().zip(expected) {
            ensure!(
                found.floats() == expected.floats(),
                "{who}: {:?}",
                found.difference(&expected)
            );
        }
        Ok(())
    }

    /// Says whether the schedule was within the device's limits.
    fn check(&self, schedule: &Schedule) -> Result<bool> {
        ensure!(schedule.to_string().parse().as_ref() == Ok(schedule), "it prints as another");
        let program = match gpu::lower(&self.dag, schedule, &self.queue.gpu) {
            Err(refused) if matches!(refused.refusal, Refusal::Limit(_)) => return Ok(false),
            other => other?,
        };
        if program.launches.iter().all(|it| it.blocks * it.threads <= MAX_INTERPRETED_THREADS) {
            let interpreted = interpret(&program, &self.sets[0])?;
            self.is_exact.then(|| self.compare(&interpreted, "the interpreter")).transpose()?;
        }
        let results = run(self.queue, &self.dag, &program, &self.sets)?;
        self.is_exact.then(|| self.compare(&results[0], "the device")).transpose()?;
        for (inputs, outputs) in self.sets.iter().zip(&results) {
            let allowed = Enclosure::new(&self.dag, &Vec::from_iter(inputs), Processor::Gpu);
            if let Some(violation) = allowed.violation(outputs) {
                bail!(violation);
            }
        }
        if let Ok(program) = gpu::lower(&self.dag, schedule, &self.gpu) {
            assemble(&program, &self.gpu)?;
        }
        Ok(true)
    }
}

/// Returns the schedules that ran.
fn check(queue: &Queue, seed: u64) -> Result<Vec<Schedule>> {
    let (random, is_exact) = (&mut Rng::with_seed(seed), seed.is_multiple_of(2));
    let dag: Dag = if is_exact { exact_text(random) } else { random_text(random) }.parse()?;
    let gpu = sm(pick(random, &[80, 90, 90]));
    let planned_for = if queue.gpu.platform == Platform::OpenCl { gpu } else { queue.gpu };
    let schedules = [
        gpu::default_schedules(&dag, &planned_for).remove(0),
        sampled(random, &dag, &planned_for),
        written(random, &dag, &queue.gpu),
    ];
    let extreme = dag.inputs().iter().map(|id| extremes::data(random, &dag[*id])).collect();
    let case = Case { queue, sets: vec![random_inputs(&dag, seed), extreme], dag, is_exact, gpu };
    let mut ran = Vec::new();
    for schedule in schedules {
        let text = format!("# seed {seed}, for {}\n{}\n{schedule}", gpu.name(), case.dag);
        std::env::var_os("HOPT_SHOW").inspect(|_| eprintln!("{text}"));
        ran.extend(case.check(&schedule).context(text)?.then_some(schedule));
    }
    Ok(ran)
}

#[test]
fn random_gpu_schedules_compute_the_expression() {
    let all = seeds(0..24);
    let outcomes = compiling(|| {
        let queue = queue();
        Ok(Vec::from_iter(
            all.clone().map(|seed| check(&queue, seed).map_err(|it| format!("{it:#}"))),
        ))
    });
    let (mut faults, mut uses, mut ran) = (Vec::new(), BTreeMap::new(), 0);
    for outcome in outcomes.unwrap() {
        for schedule in outcome.map_err(|fault| faults.push(fault)).unwrap_or_default() {
            let text = schedule.to_string();
            ran += 1;
            for word in ["vthread", "share", "pipeline", "epilogue", "compute_at", " mma", "wgmma"]
            {
                *uses.entry(word).or_insert(0) += usize::from(text.contains(word));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    eprintln!("{ran} schedules ran, with {uses:?}");
    // A limit that refused everything would pass any generator.
    assert!(all.end - all.start < 24 || 2 * ran > 5 * (all.end - all.start), "only {ran} ran");
}
