//! A tuner's side of the pool: the [`Runner`] that queues trials, and collects their outcomes.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use async_nats::jetstream::Message;
use futures_util::{StreamExt, TryStreamExt};
use hopt_passes::machine::Machine;
use tokio::task::JoinHandle;

use super::connection::{Link, flat, lock};
use super::inbox::Inbox;
use super::roster::Roster;
use super::wire::{self, Heartbeat, JOBS, MAX_DELIVERIES, Order, Queue, RESULTS, Report};
use crate::codegen::target;
use crate::system::digest;
use crate::tune::{Job, Measurement, Outcome, Purpose, Runner, Trial, TrialId, Verdict};

/// The most outcomes that one request fetches.
const BATCH: usize = 256;
/// A job is given up once it has been queued so often, and has vanished each time.
const MAX_SENDINGS: u32 = 4;

/// What a dispatcher works for.
pub struct Search {
    /// A run that goes on from a killed one has the same, and so finds the outcomes left for that.
    pub name: String,
    pub machine: Machine,
    /// For one candidate.
    pub limit: Duration,
    /// How long it goes on without a server or a worker.
    pub patience: Duration,
}

impl Search {
    /// A digest of this computer, the log's place on it, and what is tuned there.
    pub fn name_for(log: &Path, cpu: &str, threads: i64, workloads: &[String]) -> String {
        let log = std::fs::canonicalize(log).unwrap_or_else(|_| log.into());
        let mut workloads = workloads.to_vec();
        workloads.sort();
        let rest = format!(" {} {cpu} {threads} {}", wire::host_name(), workloads.join(" "));
        digest([log.as_os_str().as_bytes(), rest.as_bytes()].concat())
    }
}

/// The trials that each worker has done for one run, by its name and id.
#[derive(Clone, Default)]
pub struct Tally(Arc<Mutex<BTreeMap<(String, u64), usize>>>);

impl Tally {
    pub fn of(&self, worker: &Heartbeat) -> usize {
        lock(&self.0).get(&(worker.profile.name.clone(), worker.id)).copied().unwrap_or(0)
    }

    /// With the workers that have left.
    pub fn all(&self) -> Vec<(String, usize)> {
        lock(&self.0).iter().map(|((name, _), trials)| (name.clone(), *trials)).collect()
    }
}

struct Running {
    order: Order,
    sent: Instant,
    sendings: u32,
}

pub struct Dispatcher {
    link: Link,
    roster: Roster,
    search: Search,
    running: HashMap<TrialId, Running>,
    arrivals: Receiver<Message>,
    /// The task that fills `arrivals`, and the one that holds the search's claim.
    fetching: Option<JoinHandle<()>>,
    answering: JoinHandle<()>,
    /// Outcomes that are still to be handed over, each with its message if it came in one.
    ended: VecDeque<(Outcome, Option<Message>)>,
    /// The message of the outcome that the search is logging.
    unlogged: Option<Message>,
    last_logged: Option<Message>,
    tally: Tally,
    audited: Instant,
    /// When a trial last ended, or might have.
    moved: Instant,
    /// Since when every audit has reached the server.
    reached_since: Option<Instant>,
    /// Since when no trial could have run.
    stalled_since: Option<Instant>,
}

/// Answers for a search while it runs, so that no second one takes its outcomes. Gives `None`
/// if another answers already.
async fn claim(link: &Link, search: &str) -> Result<Option<JoinHandle<()>>> {
    let subject = format!("hopt.searches.{search}");
    let asked = tokio::time::timeout(link.beat, link.client.request(subject.clone(), "".into()));
    if let Ok(Ok(_)) = asked.await {
        return Ok(None);
    }
    let mut questions = link.client.subscribe(subject).await.map_err(flat)?;
    let client = link.client.clone();
    let answering = tokio::spawn(async move {
        while let Some(question) = questions.next().await {
            if let Some(asker) = question.reply {
                _ = client.publish(asker, "".into()).await;
            }
        }
    });
    Ok(Some(answering))
}

impl Dispatcher {
    pub fn new(link: &Link, roster: &Roster, search: Search) -> Result<Dispatcher> {
        let answering = link.wait(claim(link, &search.name))?;
        let answering = answering
            .context("another `hopt tune` is tuning the same workloads into the same log")?;
        let mut inbox = Inbox::new(link, RESULTS, &search.name);
        let (sender, arrivals) = mpsc::channel();
        let mut dispatcher = Dispatcher {
            link: link.clone(),
            roster: roster.clone(),
            search,
            running: HashMap::new(),
            arrivals,
            fetching: None,
            answering,
            ended: VecDeque::new(),
            unlogged: None,
            last_logged: None,
            tally: Tally::default(),
            audited: Instant::now(),
            moved: Instant::now(),
            reached_since: Some(Instant::now()),
            stalled_since: None,
        };
        link.wait(dispatcher.clear())?;
        let left_over = link.wait(inbox.open())?;
        let beat = link.beat;
        let fetching = link.tasks.spawn(async move {
            loop {
                if inbox.receive(BATCH, beat, |message| _ = sender.send(message)).await.is_err() {
                    tokio::time::sleep(beat / 4).await;
                }
            }
        });
        dispatcher.fetching = Some(fetching);
        for _ in 0..left_over {
            let Ok(message) = dispatcher.arrivals.recv_timeout(link.silence()) else { break };
            dispatcher.take_in(message);
        }
        Ok(dispatcher)
    }

    /// The start of the subjects of this search's messages in a queue.
    fn prefix(&self, queue: Queue) -> String {
        match queue.stream == JOBS.stream {
            true => {
                let crew = wire::crew(self.search.machine.name, wire::VERSION);
                format!("{}.{crew}.{}", queue.prefix, self.search.name)
            }
            false => format!("{}.{}", queue.prefix, self.search.name),
        }
    }

    async fn purge_jobs(&self) -> Result<()> {
        let stream = self.link.stream(JOBS).await?;
        stream.purge().filter(format!("{}.*", self.prefix(JOBS))).await.map(drop).map_err(flat)
    }

    /// Drops the search's jobs. Its outcomes stay, and the next run gets them at once, even those
    /// that this one has fetched but not logged.
    async fn clear(&self) -> Result<()> {
        self.purge_jobs().await?;
        // It fails if there is none.
        _ = self.link.stream(RESULTS).await?.delete_consumer(&self.search.name).await;
        Ok(())
    }

    /// It goes on counting.
    pub fn tally(&self) -> Tally {
        self.tally.clone()
    }

    fn acknowledge(&self, message: &Message) {
        // One that is not heard comes again, and the search then knows it.
        if self.link.is_connected() {
            _ = self.link.wait(async { message.ack().await.map_err(flat) });
        }
    }

    fn take_in(&mut self, message: Message) {
        let Report { worker, mut outcome } = match Report::decode(&message.payload) {
            Ok(report) => report,
            Err(error) => {
                self.link.reporter.warn(format!("dropped a malformed result: {}", flat(error)));
                return self.acknowledge(&message);
            }
        };
        if let Verdict::Refused(reason) = &mut outcome.verdict {
            *reason = format!("the worker {} could not run it: {reason}", worker.0);
        }
        if let Some(own) = self.running.remove(&outcome.ticket.id) {
            self.moved = Instant::now();
            outcome.ticket = own.order.trial.ticket;
            *lock(&self.tally.0).entry(worker).or_default() += 1;
            self.warn_if_refused(&outcome);
        }
        self.ended.push_back((outcome, Some(message)));
    }

    fn give_up(&mut self, trial: TrialId, verdict: Verdict) {
        if let Some(Running { order, .. }) = self.running.remove(&trial) {
            let outcome = order.trial.ending_in(verdict);
            self.warn_if_refused(&outcome);
            self.ended.push_back((outcome, None));
        }
    }

    fn warn_if_refused(&self, outcome: &Outcome) {
        if let Verdict::Refused(reason) = &outcome.verdict {
            let is_default = outcome.ticket.purpose == Purpose::Default;
            let lost = if is_default { "a workload" } else { "a trial" };
            self.link.reporter.warn(format!("{lost} is left out: {reason}"));
        }
    }

    async fn queued(&self, queue: Queue) -> Result<HashSet<TrialId>> {
        let (stream, all) = (self.link.stream(queue).await?, format!("{}.*", self.prefix(queue)));
        let subjects = stream.info_with_subjects(all).await.map_err(flat)?;
        let subjects: Vec<(String, usize)> = subjects.try_collect().await.map_err(flat)?;
        Ok(subjects.iter().filter_map(|(subject, _)| wire::trial_of(subject)).collect())
    }

    /// Whether the workers have been idle for longer than all deliveries of a job would take. A
    /// server that has lost power may keep a job, and yet never deliver it.
    fn is_stuck(&mut self) -> bool {
        let crew = self.roster.crew(self.search.machine.name);
        let is_idle = !crew.is_empty() && crew.iter().all(|worker| worker.holding.is_none());
        let is_stuck = self.moved.elapsed() > self.link.silence() * (MAX_DELIVERIES as u32 + 2);
        if is_stuck || !is_idle {
            self.moved = Instant::now();
        }
        is_stuck && is_idle
    }

    /// Queues those trials again that are in neither queue. The server never got them or has lost
    /// them, or else the job or its outcome was malformed.
    fn resend_lost(&mut self) -> Result<()> {
        self.link.check_connected()?;
        let is_due = |(_, it): &(&TrialId, &Running)| it.sent.elapsed() > self.link.beat;
        let mut lost = Vec::from_iter(self.running.iter().filter(is_due).map(|(trial, _)| *trial));
        let queues: &[Queue] = if self.is_stuck() { &[RESULTS] } else { &[JOBS, RESULTS] };
        // In this order, since a trial enters the second before it leaves the first.
        for &queue in queues {
            let queued = self.link.wait(self.queued(queue))?;
            lost.retain(|trial| !queued.contains(trial));
        }
        for trial in lost {
            let subject = format!("{}.{trial}", self.prefix(JOBS));
            let running = self.running.get_mut(&trial).expect("it was found there");
            if running.sendings == MAX_SENDINGS {
                let reason = format!("the pool gave no readable result in {MAX_SENDINGS} tries");
                self.give_up(trial, Verdict::Refused(reason));
                continue;
            }
            self.link.wait(self.link.enqueue(subject, wire::encode(&running.order)))?;
            running.sendings += 1;
            running.sent = Instant::now();
        }
        Ok(())
    }

    /// The worker that gets a job after its last victim reports that. This is for when none is left.
    fn give_up_deadly(&mut self) {
        // While the server is away, all are silent.
        let was_listening = self.reached_since.is_some_and(|it| it.elapsed() > self.link.silence());
        for worker in self.roster.take_silent().into_iter().filter(|_| was_listening) {
            if let Some(held) = worker.holding.filter(|held| held.delivery >= MAX_DELIVERIES) {
                self.give_up(held.trial, wire::deadly());
            }
        }
    }

    /// Makes sure that every running trial can still end. If none can for too long, that is an error.
    fn audit(&mut self) -> Result<()> {
        self.link.check_welcome()?;
        let (began, cpu) = (Instant::now(), self.search.machine.name);
        let reached = self.resend_lost();
        self.reached_since = self.reached_since.or(Some(began)).filter(|_| reached.is_ok());
        self.give_up_deadly();
        self.audited = Instant::now();
        if reached.is_err() {
            self.moved = self.audited;
        }
        let obstacle = match reached {
            Err(error) => format!("{error:#}"),
            Ok(()) if self.roster.crew_size(cpu) == 0 => self.roster.absence(cpu),
            Ok(()) => {
                self.stalled_since = None;
                return Ok(());
            }
        };
        let patience = self.search.patience;
        if self.stalled_since.is_none() {
            self.link.reporter.warn_again(format!("{obstacle}; waiting for up to {patience:?}"));
        }
        ensure!(
            self.stalled_since.get_or_insert(began).elapsed() < patience || !self.ended.is_empty(),
            "{obstacle}\nThe log has the trials so far, and the same command goes on from there."
        );
        Ok(())
    }
}

/// Leaves the server tidy. After a run that was killed, the next one or the server's clock does that.
impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.fetching.iter().for_each(JoinHandle::abort);
        self.answering.abort();
        if self.link.is_connected() {
            _ = self.link.wait(async {
                // The server would forget the acknowledgements that it has yet to get to.
                if let Some(message) = &self.last_logged {
                    _ = message.double_ack().await;
                }
                self.clear().await
            });
        }
    }
}

impl Runner for Dispatcher {
    fn run(&mut self, job: &Job) -> Result<Measurement> {
        let trial = Trial::of_one_race(job.clone());
        let id = trial.ticket.id;
        let mut ended = self.start_trial(trial)?;
        loop {
            self.outcome_is_logged();
            match ended.filter(|it| it.ticket.id == id).map(|it| it.verdict) {
                Some(Verdict::Raced(it) | Verdict::Confirmed(it)) => return Ok(it),
                Some(Verdict::Refused(reason)) => bail!(reason),
                None => ended = self.next_outcome(self.link.beat)?,
            }
        }
    }

    fn trials_at_once(&self) -> usize {
        self.roster.crew_size(self.search.machine.name)
    }

    fn start_trial(&mut self, mut trial: Trial) -> Result<Option<Outcome>> {
        // A CPU's name alone would stand for other caches on each worker.
        trial.job.cpu = target::file::line(&self.search.machine);
        let (id, order) = (trial.ticket.id, Order { trial, limit: self.search.limit });
        let (bytes, most) = (wire::encode(&order), self.link.max_message_bytes());
        if self.running.is_empty() {
            self.moved = Instant::now();
        }
        self.running.insert(id, Running { order, sent: Instant::now(), sendings: 1 });
        if bytes.len() > most {
            let reason = format!("its job is larger than the {most} bytes that the pool takes");
            self.give_up(id, Verdict::Refused(reason));
            return Ok(None);
        }
        // Nothing waits for the server's receipt: the audit finds a job that did not arrive.
        if self.link.is_connected() {
            let subject = format!("{}.{id}", self.prefix(JOBS));
            let publish = self.link.client.publish(subject, bytes.into());
            _ = self.link.wait(async { publish.await.map_err(flat) });
        }
        Ok(None)
    }

    fn next_outcome(&mut self, patience: Duration) -> Result<Option<Outcome>> {
        if self.ended.is_empty()
            && !self.running.is_empty()
            && self.audited.elapsed() > self.link.beat
        {
            self.audit()?;
        }
        if self.ended.is_empty() {
            match self.arrivals.recv_timeout(patience) {
                Ok(message) => self.take_in(message),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(error) => return Err(error).context("the connection to the pool has ended"),
            }
        }
        let Some((outcome, message)) = self.ended.pop_front() else { return Ok(None) };
        self.unlogged = message;
        Ok(Some(outcome))
    }

    fn outcome_is_logged(&mut self) {
        if let Some(message) = self.unlogged.take() {
            self.acknowledge(&message);
            self.last_logged = Some(message);
        }
    }

    fn withdraw_trials(&mut self) {
        self.running.clear();
        if self.link.is_connected() {
            _ = self.link.wait(self.purge_jobs());
        }
    }
}
