//! Searches through a real `nats-server` on loopback, with workers whose verdicts are scripted.
//! `test/mlir/tune/pool.test` has the commands, with real measurements and signals.

mod faults;
mod logins;
mod messages;
mod server;
mod sharing;
mod speed;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use hopt_passes::machine::Machine;

use super::connection::lock;
use super::wire::Order;
use super::{Connection, Dispatcher, Member, Profile, Roster, Search};
use crate::api::compiling;
use crate::diagnostic::{Event, Reporter};
use crate::tune::{self, Budget, Job, LogFile, Measurement, Progress, Record, Request, Runner};
use crate::tune::{Settings, Status, Strategy, Summary, Workload};
use server::Server;

const PRODUCT: &str = "input A: f32[40, 50]
    constant B: f32[50, 70]
    C[i: 40, j: 70] = sum[k: 50] A[i, k] * B[k, j]";

/// The grid has the default and these twelve, of which the last is the fastest.
const ROWS: &str = "knob rows = 2 | 3 | 4 | 5 | 6 | 7 | 8 | 9 | 10 | 11 | 12 | 13\nsplit C i $rows";
const FASTEST: &str = "split C i 13\n";
/// The candidate at which a fault strikes.
const FATEFUL: &str = "split C i 5\n";

/// No test waits this long unless it has failed.
const FOR_EVER: Duration = Duration::from_secs(120);

fn haswell() -> Machine {
    Machine::named("haswell").unwrap()
}

#[track_caller]
fn wait_until(mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < FOR_EVER, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// What happened on other threads.
#[derive(Clone)]
struct Notes<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Notes<T> {
    fn new() -> Notes<T> {
        Notes(Arc::default())
    }

    /// Returns how many there are now.
    fn add(&self, note: T) -> usize {
        let mut notes = lock(&self.0);
        notes.push(note);
        notes.len()
    }

    fn all(&self) -> Vec<T> {
        lock(&self.0).clone()
    }
}

impl Notes<String> {
    fn reporter(&self) -> Reporter {
        let notes = self.clone();
        Reporter::new(move |event| {
            if let Event::Diagnostic(diagnostic) = event {
                notes.add(diagnostic.message);
            }
        })
    }

    fn mention(&self, words: &str) -> bool {
        self.all().iter().any(|note| note.contains(words))
    }
}

/// A machine on which every call takes this many times as long as on the first.
struct Scripted(f64);

impl Runner for Scripted {
    fn run(&mut self, job: &Job) -> Result<Measurement> {
        let seconds = |text: &String| self.0 * if text == FASTEST { 0.5e-3 } else { 1e-3 };
        let own = seconds(&job.candidate);
        let ratios = job.rivals.iter().map(|rival| seconds(rival) / own).collect();
        Ok(Measurement::Timed { seconds: own, ratios, rounds: job.rounds })
    }
}

enum Then {
    Measure,
    Die,
}

/// It dies when it is dropped.
struct Worker {
    is_dropped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    fn plain(server: &Server) -> Worker {
        Worker::new(server, |_, _| Then::Measure)
    }

    fn new(
        server: &Server,
        script: impl FnMut(&Order, &Member) -> Then + Send + 'static,
    ) -> Worker {
        Worker::of(server.connect(), Profile::new(None, &haswell()), 1.0, script)
    }

    /// `script` is called for each job.
    fn of(
        connection: Connection,
        profile: Profile,
        slowness: f64,
        mut script: impl FnMut(&Order, &Member) -> Then + Send + 'static,
    ) -> Worker {
        let mut member = Member::join(connection, profile).unwrap();
        let is_dropped = Arc::new(AtomicBool::new(false));
        let must_end = is_dropped.clone();
        let thread = std::thread::spawn(move || {
            while !must_end.load(Ordering::Relaxed) {
                let Some(order) = member.take().unwrap() else { continue };
                let Then::Measure = script(&order, &member) else { return };
                member.finish(order.trial.run(&mut Scripted(slowness)).unwrap()).unwrap();
            }
        });
        Worker { is_dropped, thread: Some(thread) }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
        if !std::thread::panicking() {
            self.thread.take().unwrap().join().unwrap();
        }
    }
}

fn is_fateful(order: &Order) -> bool {
    order.trial.job.candidate == FATEFUL
}

fn request(name: &str, expression: &str) -> Request {
    let workload = Workload::Expression(expression.parse().unwrap());
    Request { name: name.into(), workload, weight: 1.0, templates: vec![ROWS.parse().unwrap()] }
}

/// One run of a tuner.
struct Tuner {
    name: &'static str,
    cpu: &'static str,
    requests: Vec<Request>,
    budget: Budget,
    strategy: Strategy,
    patience: Duration,
    warnings: Notes<String>,
}

impl Tuner {
    /// One that goes through the whole grid.
    fn new() -> Tuner {
        Tuner {
            name: "search",
            cpu: "haswell",
            requests: vec![request("product", PRODUCT)],
            budget: Budget { trials: Some(100), time: None },
            strategy: Strategy::Grid,
            patience: FOR_EVER,
            warnings: Notes::new(),
        }
    }

    fn dispatcher(&self, connection: &Connection) -> Result<(Dispatcher, Machine)> {
        let roster = Roster::new(connection)?;
        let machine = roster.machine(self.cpu)?;
        let (name, patience) = (self.name.into(), self.patience);
        let search = Search { name, machine, limit: FOR_EVER, patience };
        Ok((Dispatcher::new(connection, &roster, search)?, machine))
    }

    fn run_with(
        self,
        connection: Connection,
        log: &mut LogFile,
        mut progress: impl FnMut(&Progress<'_>) + Send,
    ) -> Result<Summary, String> {
        let search = || {
            let (mut dispatcher, machine) = self.dispatcher(&connection)?;
            let Tuner { requests, budget, strategy, .. } = self;
            let settings = Settings { machine, threads: 1, budget, strategy, seed: 1 };
            tune::tune(requests, &settings, &mut dispatcher, log, &mut progress)
        };
        compiling(search).map_err(|error| error.to_string())
    }

    fn run(self, server: &Server) -> Result<Vec<Record>, String> {
        let connection = server.connect_with(&self.warnings.reporter());
        self.run_with(connection, &mut LogFile::default(), |_| ()).map(|summary| summary.records)
    }
}

/// The default and each candidate are there once, and the fastest has won its final.
fn assert_whole_grid(records: &[Record]) {
    let (last, trials) = records.split_last().unwrap();
    let schedules = HashSet::<&str>::from_iter(trials.iter().map(|it| it.schedule.as_str()));
    assert_eq!((trials.len(), schedules.len()), (13, 13), "{records:#?}");
    assert_eq!((last.is_final, &*last.schedule, last.speedup), (true, FASTEST, Some(2.0)));
}

fn failures(records: &[Record]) -> Vec<(&str, Status)> {
    let failed = records.iter().filter(|record| record.status != Status::Ok);
    failed.map(|record| (record.schedule.as_str(), record.status)).collect()
}
