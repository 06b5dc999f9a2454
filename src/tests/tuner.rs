//! The tuner's decisions, on runners whose verdicts are scripted.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use hopt_passes::machine::Machine;
use hopt_passes::space::{self, Outcome, Rule, Sketch};
use hopt_passes::te::TensorId;

use crate::api::compiling;
use crate::tune::*;

const PRODUCT: &str = "input A: f32[40, 50]
    constant B: f32[50, 70]
    C[i: 40, j: 70] = sum[k: 50] A[i, k] * B[k, j]";

fn workload() -> Workload {
    Workload::Expression(PRODUCT.parse().unwrap())
}

fn haswell() -> Machine {
    Machine::named("haswell").unwrap()
}

/// Gives each schedule a time, or a failure.
struct Scripted<F>(F);

impl<F: FnMut(&str) -> Result<f64, Status>> Runner for Scripted<F> {
    fn run(&mut self, job: &Job) -> Result<Measurement> {
        let mut seconds = |text: &String| (self.0)(text);
        Ok(match seconds(&job.candidate) {
            Err(status) => Measurement::Failed(status, "as scripted".into()),
            Ok(own) => Measurement::Timed {
                seconds: own,
                ratios: job.rivals.iter().map(|rival| seconds(rival).unwrap() / own).collect(),
                rounds: job.rounds,
            },
        })
    }
}

/// Searches a template or, if that is empty, the sketches.
fn search(
    template: &str,
    (strategy, seed, trials): (Strategy, u64, usize),
    log: &mut LogFile,
    verdict: impl FnMut(&str) -> Result<f64, Status> + Send,
) -> Result<Summary, crate::Error> {
    search_within(
        Budget { trials: Some(trials), time: None },
        template,
        (strategy, seed),
        log,
        verdict,
    )
}

fn search_within(
    budget: Budget,
    template: &str,
    (strategy, seed): (Strategy, u64),
    log: &mut LogFile,
    verdict: impl FnMut(&str) -> Result<f64, Status> + Send,
) -> Result<Summary, crate::Error> {
    let settings = Settings { machine: haswell(), threads: 1, budget, strategy, seed };
    let templates = match template {
        "" => workload().templates(&haswell(), 1, &space::RULES),
        text => vec![text.parse().unwrap()],
    };
    let request = Request { name: "product".into(), workload: workload(), weight: 1.0, templates };
    compiling(|| tune(vec![request], &settings, &mut Scripted(verdict), log, &mut |_| ()))
}

fn best(log: &Log, machine: Machine) -> Option<&str> {
    log.best(&workload().key(), &machine, 1).map(|record| record.schedule.as_str())
}

const ROWS: &str = "knob rows = 2 | 3 | 4\nsplit C i $rows";
const GRID: (Strategy, u64, usize) = (Strategy::Grid, 1, 50);

#[test]
fn a_wrong_candidate_is_never_chosen_and_another_cpu_gets_nothing() {
    let mut file = LogFile::default();
    let verdict = |text: &str| match text {
        "split C i 2\n" => Err(Status::Wrong),
        "split C i 3\n" => Ok(0.5),
        _ => Ok(1.0),
    };
    search(ROWS, GRID, &mut file, verdict).unwrap();
    assert!(file.log.records.iter().any(|record| record.status == Status::Wrong));
    assert_eq!(best(&file.log, haswell()), Some("split C i 3\n"));
    assert_eq!(best(&file.log, Machine::named("znver3").unwrap()), None);
}

#[test]
fn a_lucky_candidate_loses_its_final() {
    let (mut file, mut has_seen_all) = (LogFile::default(), false);
    let verdict = |text: &str| {
        has_seen_all |= text == "split C i 4\n";
        Ok(match text {
            "split C i 2\n" if !has_seen_all => 0.5,
            _ if text.lines().count() == 1 => 1.2,
            _ => 1.0,
        })
    };
    search(ROWS, GRID, &mut file, verdict).unwrap();
    assert!(file.log.records.iter().any(|record| record.speedup == Some(2.0)));
    assert_eq!(best(&file.log, haswell()), None);
}

#[test]
fn finals_go_on_past_the_time_until_one_is_won() {
    let seconds = |text: &str| match text {
        "split C i 2\n" => 0.7,
        "split C i 3\n" => 0.6,
        "split C i 4\n" => 0.5,
        _ => 1.0,
    };
    let mut file = LogFile::default();
    search(ROWS, GRID, &mut file, |text| Ok(seconds(text))).unwrap();
    file.log.records.retain(|record| !record.is_final);

    let spent = Budget { trials: None, time: Some(Duration::ZERO) };
    let unlucky = |text: &str| Ok(if text == "split C i 4\n" { 1.0 } else { seconds(text) });
    let finals = search_within(spent, ROWS, (Strategy::Grid, 1), &mut file, unlucky).unwrap();
    assert_eq!(best(&file.log, haswell()), Some("split C i 3\n"));
    assert_eq!(finals.records.len(), 2);
}

#[test]
fn a_search_of_invalid_candidates_ends_in_an_error() {
    for strategy in [Strategy::Model, Strategy::Random, Strategy::Grid] {
        let template = "knob rows = 2 | 3\nsplit C nothing $rows";
        let outcome = search(template, (strategy, 1, 1000), &mut LogFile::default(), |_| Ok(1.0));
        assert!(outcome.err().unwrap().to_string().contains("every candidate"));
    }
    let (mut file, mut default) = (LogFile::default(), None);
    let verdict = |text: &str| {
        if *default.get_or_insert(text.to_owned()) == text { Ok(1.0) } else { Err(Status::Crashed) }
    };
    assert!(search("", (Strategy::Random, 1, 1000), &mut file, verdict).is_err());
    assert!(file.log.records.len() < 50);
}

#[test]
fn a_seed_fixes_the_candidates() {
    let tried = |strategy, seed| {
        let verdict = |text: &str| Ok(1.0 + text.len() as f64 / 1e3);
        let summary = search("", (strategy, seed, 24), &mut LogFile::default(), verdict).unwrap();
        Vec::from_iter(summary.records.into_iter().map(|record| record.schedule))
    };
    for strategy in [Strategy::Model, Strategy::Random] {
        assert_eq!(tried(strategy, 1), tried(strategy, 1));
        assert_ne!(tried(strategy, 1), tried(strategy, 2));
    }
}

#[test]
fn a_run_goes_on_past_a_torn_line() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log.jsonl");
    let run = |trials| {
        let mut file = LogFile::open(&path).unwrap();
        search("", (Strategy::Random, 1, trials), &mut file, |_| Ok(1.0)).unwrap().records
    };
    let first = run(6);
    let bytes = std::fs::read(&path).unwrap();
    std::fs::write(&path, &bytes[..bytes.len() - 20]).unwrap();
    let second = run(10);
    let log = Log::read(&path).unwrap();
    assert_eq!((log.records.clone(), log.damaged), ([&first[..5], &second].concat(), vec![6]));
    assert_eq!(log.records.len(), 10);
    assert!(second.iter().all(|new| first[..5].iter().all(|old| old.schedule != new.schedule)));
}

/// It is far longer than what a search studies of it, and its winner is among the oldest records.
#[test]
fn a_long_log_keeps_its_winner_and_nothing_in_it_is_tried_again() {
    let choices = |most: usize| Vec::from_iter((2..=most).map(|it| it.to_string())).join(" | ");
    let (rows, columns) = (choices(39), choices(69));
    let template = format!("knob i = {rows}\nknob j = {columns}\nsplit C i $i\nsplit C j $j");
    let schedule = |i: usize, j: usize| format!("split C i {i}\nsplit C j {j}\n");
    let record = |(i, j): (usize, usize)| Record {
        version: 1,
        workload: workload().key(),
        cpu: "haswell".into(),
        threads: 1,
        status: Status::Ok,
        schedule: schedule(i, j),
        seconds: Some(if (i, j) == (3, 5) { 0.5 } else { 1.0 }),
        speedup: Some(if (i, j) == (3, 5) { 2.0 } else { 1.0 }),
        rounds: 11,
        config: Some((0, vec![i - 2, j - 2])),
        ..Record::default()
    };
    // Only the last row of the grid is missing.
    let records = Vec::from_iter((2..39).flat_map(|i| (2..70).map(move |j| (i, j))).map(record));
    for strategy in [Strategy::Model, Strategy::Random, Strategy::Grid] {
        let mut file = LogFile::default();
        file.log.records.clone_from(&records);
        let verdict = |text: &str| Ok(if text == schedule(3, 5) { 0.5 } else { 1.0 });
        let budget = (strategy, 1, records.len() + 9);
        let summary = search(&template, budget, &mut file, verdict).unwrap();
        let (last, trials) = summary.records.split_last().unwrap();
        assert_eq!(trials.len(), 8, "{strategy:?}");
        assert!(trials.iter().all(|it| it.schedule.starts_with("split C i 39\n")), "{strategy:?}");
        assert!(last.is_final);
        assert_eq!(best(&file.log, haswell()), Some(&*schedule(3, 5)));
        assert_eq!((summary.curve[70], summary.curve[71]), (1.0, 2.0));
    }
}

#[test]
fn a_worker_that_dies_or_hangs_costs_one_trial() {
    let job = Job {
        workload: String::new(),
        is_product: false,
        cpu: String::new(),
        threads: 1,
        candidate: String::new(),
        rivals: vec![String::new()],
        rounds: 1,
    };
    for (ending, status) in
        [("kill -SEGV $$", Status::Crashed), ("exec sleep 600", Status::TimedOut)]
    {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("read job; echo '\"Ready\"'; {ending}")]);
        let limit = Duration::from_millis(if status == Status::TimedOut { 50 } else { 60_000 });
        let mut runner = WorkerProcess::new(command, limit);
        for _ in 0..2 {
            assert!(
                matches!(runner.run(&job), Ok(Measurement::Failed(found, _)) if found == status)
            );
        }
    }
    // One that hangs before the candidate's turn says nothing of the candidate.
    let mut command = Command::new("sleep");
    command.arg("600");
    let mut runner = WorkerProcess::new(command, Duration::ZERO);
    runner.set_limits(Duration::ZERO, Duration::from_millis(50));
    assert_eq!(runner.run(&job).unwrap_err().to_string(), "it was not ready in 50ms");
}

#[test]
fn outcomes_may_come_late_twice_and_in_any_order() {
    struct Shuffling(Vec<crate::tune::Outcome>, fastrand::Rng);

    impl Runner for Shuffling {
        fn run(&mut self, job: &Job) -> Result<Measurement> {
            let rows = |text: &str| text.strip_prefix("split C i ")?.trim().parse::<f64>().ok();
            Scripted(|text: &str| Ok(1.0 / rows(text).unwrap_or(1.0))).run(job)
        }

        fn trials_at_once(&self) -> usize {
            5
        }

        fn start_trial(&mut self, trial: Trial) -> Result<Option<crate::tune::Outcome>> {
            let outcome = trial.run(self)?;
            self.0.extend([outcome.clone(), outcome]);
            Ok(None)
        }

        fn next_outcome(&mut self, patience: Duration) -> Result<Option<crate::tune::Outcome>> {
            let any = self.1.choice(0..self.0.len()).filter(|_| !patience.is_zero());
            Ok(any.map(|at| self.0.swap_remove(at)))
        }
    }

    let rows = Vec::from_iter((2..=30).map(|rows| rows.to_string())).join(" | ");
    for seed in 0..10 {
        let templates = vec![format!("knob rows = {rows}\nsplit C i $rows").parse().unwrap()];
        let request = Request { name: "it".into(), workload: workload(), weight: 1.0, templates };
        let (budget, strategy) = (Budget { trials: Some(99), time: None }, Strategy::Random);
        let settings = Settings { machine: haswell(), threads: 1, budget, strategy, seed };
        let (mut runner, mut file) =
            (Shuffling(Vec::new(), fastrand::Rng::with_seed(seed)), LogFile::default());
        compiling(|| tune(vec![request], &settings, &mut runner, &mut file, &mut |_| ())).unwrap();
        let finals = Vec::from_iter(file.log.records.iter().map(|record| record.is_final));
        assert_eq!(finals, [vec![false; 30], vec![true; 3]].concat(), "seed {seed}");
        assert_eq!(best(&file.log, haswell()), Some("split C i 30\n"), "seed {seed}");
    }
}

#[test]
fn a_rule_can_be_added() {
    struct Transposed;

    impl Rule for Transposed {
        fn name(&self) -> &str {
            "reverse the loops"
        }

        fn apply(&self, sketch: &Sketch, stage: TensorId) -> Outcome {
            let (mut next, mut loops) = (sketch.clone(), sketch.state.loops(stage));
            loops.reverse();
            next.template.lines.push(format!("reorder {} {}", sketch.name(stage), loops.join(" ")));
            next.arranged.insert(stage, Vec::new());
            Outcome::Also(vec![next])
        }
    }

    let count = |rules: &[&dyn Rule]| workload().templates(&haswell(), 1, rules).len();
    let rules = [&[&Transposed as &dyn Rule], &space::RULES[..]].concat();
    assert_eq!(workload().templates(&haswell(), 1, &rules)[0].fill(&[]), "reorder C k j i\n");
    assert_eq!(count(&rules), count(&space::RULES) + 1);
}
