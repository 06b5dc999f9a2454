//! The default schedule: the best that the analytic estimate finds among the sketches.

use super::sketch::derive;
use super::{Config, RULES, Sketch, Template, estimate, planned};
use crate::machine::Machine;
use crate::schedule::{Schedule, Step};
use crate::te::Dag;

/// How many of the starting points go on after one round.
const FINALISTS: usize = 3;
const MAX_ROUNDS: usize = 4;
/// The lines of schedules that one descent prices. That takes about two seconds, and only a DAG of
/// many stages needs more.
const MAX_LINES: usize = 1_000_000;
/// A change has to gain this share, so that knobs without effect stay where they start.
const MIN_GAIN: f64 = 5e-4;

/// Turns each knob in turn to its best choice. Says if that changed any.
fn round(
    template: &Template,
    point: &mut (f64, Config),
    cost: &impl Fn(&Template, &Config) -> f64,
    lines_left: &mut usize,
) -> bool {
    let before = point.0;
    for (at, knob) in template.knobs.iter().enumerate() {
        let (mut trial, current) = (point.1.clone(), point.1[at]);
        for choice in (0..knob.choices.len()).filter(|choice| *choice != current) {
            let Some(left) = lines_left.checked_sub(template.lines.len()) else { return false };
            (trial[at], *lines_left) = (choice, left);
            let price = cost(template, &trial);
            if price < point.0 * (1.0 - MIN_GAIN) {
                *point = (price, trial.clone());
            }
        }
    }
    point.0 < before
}

/// A local minimum of `cost` from each start of each template, best first: its cost, its template's
/// number, and its configuration. An infinite cost is for a configuration that is not valid.
pub fn descend(
    templates: &[Template],
    cost: impl Fn(&Template, &Config) -> f64,
) -> Vec<(f64, usize, Config)> {
    let (mut points, mut lines_left) = (Vec::new(), MAX_LINES);
    for (number, template) in templates.iter().enumerate() {
        for start in template.starts() {
            points.push((number, (cost(template, &start), start)));
        }
    }
    let rank =
        |points: &mut Vec<(usize, (f64, Config))>| points.sort_by(|a, b| a.1.0.total_cmp(&b.1.0));
    rank(&mut points);
    points
        .iter_mut()
        .take(4 * FINALISTS)
        .for_each(|(number, point)| _ = round(&templates[*number], point, &cost, &mut lines_left));
    rank(&mut points);
    for (number, point) in points.iter_mut().take(FINALISTS) {
        (1..MAX_ROUNDS)
            .take_while(|_| round(&templates[*number], point, &cost, &mut lines_left))
            .for_each(drop);
    }
    rank(&mut points);
    points
        .into_iter()
        .filter(|(_, (cost, _))| cost.is_finite())
        .map(|(number, (cost, config))| (cost, number, config))
        .collect()
}

/// The schedules to fall back on, best first. The last is the empty one, which always lowers.
pub fn default_schedules(dag: &Dag, machine: &Machine, threads: i64) -> Vec<Schedule> {
    complete(dag, planned::start(&dag.clone().into(), machine, threads, &[]).0)
}

/// The same, from a sketch that has arranged some of the stages.
pub(super) fn complete(dag: &Dag, start: Sketch) -> Vec<Schedule> {
    let (machine, threads) = (&start.machine.clone(), start.threads);
    let templates = derive(start, &RULES);
    let schedule =
        |template: &Template, config: &Config| template.fill(config).parse::<Schedule>().ok();
    let cost = |template: &Template, config: &Config| {
        let estimate = schedule(template, config)
            .and_then(|schedule| estimate(dag, &schedule, machine, threads).ok());
        estimate.map_or(f64::INFINITY, |estimate| estimate.cycles)
    };
    let found = descend(&templates, cost)
        .into_iter()
        .filter_map(|(_, number, config)| schedule(&templates[number], &config));
    // Lowering may find that the loops do not suit an instruction, and they are good loops without it.
    let or_plainly = |schedule: Schedule| {
        let mut plain = schedule.clone();
        plain.steps.retain(|step| !matches!(step, Step::Tensorize { .. }));
        let differs = plain != schedule;
        [schedule].into_iter().chain(differs.then_some(plain))
    };
    found.flat_map(or_plainly).chain([Schedule::default()]).collect()
}
