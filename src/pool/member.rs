//! A worker's side of the pool: it takes one job at a time, and shows that it is alive.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use async_nats::jetstream::{AckKind, Message};
use futures_util::StreamExt;
use tokio::time::timeout;

use super::connection::{Connection, Link, flat, lock};
use super::inbox::Inbox;
use super::wire::{self, Heartbeat, Holding, JOBS, Order, Profile, RESULTS, Report};
use crate::tune::{Outcome, TrialId, Verdict, unique_number};

struct State {
    heartbeat: Heartbeat,
    job: Option<Message>,
}

/// It lets another thread take a worker out of the pool.
#[derive(Clone)]
pub struct Exit {
    link: Link,
    state: Arc<Mutex<State>>,
}

impl Exit {
    /// Puts the job that the worker has back into the queue, and says goodbye.
    pub fn leave(&self) {
        let job = {
            let mut state = lock(&self.state);
            if std::mem::replace(&mut state.heartbeat.is_leaving, true) {
                return;
            }
            state.job.take()
        };
        let link = &self.link;
        let leave = async {
            beat(link, &self.state).await;
            // As a new message, since a second delivery would count this worker as its victim.
            if let Some(job) = job {
                link.enqueue(job.subject.to_string(), job.payload.to_vec()).await?;
                job.double_ack().await.map_err(flat)?;
            }
            link.client.flush().await.map_err(flat)
        };
        // If this fails, the server finds out by itself.
        if link.is_connected() {
            _ = link.tasks.block_on(async { timeout(2 * link.beat, leave).await });
        }
    }
}

/// Tells the tuners that the worker lives, and the server that its job is in hand.
async fn beat(link: &Link, state: &Mutex<State>) {
    let (heartbeat, job) = {
        let state = lock(state);
        (wire::encode(&state.heartbeat), state.job.clone())
    };
    if link.is_connected() {
        _ = link.client.publish(wire::HEARTBEATS, heartbeat.into()).await;
        if let Some(job) = job {
            _ = job.ack_with(AckKind::Progress).await;
        }
    }
}

/// One that is dropped is gone without a word, as if it had died.
pub struct Member {
    connection: Connection,
    inbox: Inbox,
    state: Arc<Mutex<State>>,
}

impl Member {
    pub fn join(connection: Connection, profile: Profile) -> Result<Member> {
        let mut inbox = Inbox::new(&connection, JOBS, &wire::crew(&profile.cpu, &profile.version));
        let mut roll_calls = connection.wait(async {
            inbox.open().await?;
            connection.client.subscribe(wire::ROLL_CALL).await.map_err(flat)
        })?;
        let id = unique_number();
        let heartbeat = Heartbeat { id, profile, trials: 0, holding: None, is_leaving: false };
        let state = Arc::new(Mutex::new(State { heartbeat, job: None }));
        let (link, shared) = (connection.clone(), state.clone());
        connection.tasks.spawn(async move {
            loop {
                beat(&link, &shared).await;
                if let Ok(None) = timeout(link.beat, roll_calls.next()).await {
                    break;
                }
            }
        });
        Ok(Member { connection, inbox, state })
    }

    pub fn exit(&self) -> Exit {
        Exit { link: self.connection.clone(), state: self.state.clone() }
    }

    /// The next job, which is then to be finished, or `None` if none comes for a while. A server that
    /// is away is waited for without end, but one that refuses the worker is an error.
    pub(super) fn take(&mut self) -> Result<Option<Order>> {
        let Some(job) = self.receive()? else { return Ok(None) };
        let link = &self.connection;
        let (order, trial) = match read(&job) {
            Ok(read) => read,
            Err(error) => {
                link.reporter.warn_again(format!("dropped a malformed job: {}", flat(error)));
                _ = link.wait(async { job.ack().await.map_err(flat) });
                return Ok(None);
            }
        };
        let delivery = job.info().map_or(1, |info| info.delivered);
        let admission = {
            let mut state = lock(&self.state);
            state.job = Some(job);
            state.heartbeat.holding = Some(Holding { trial, delivery });
            order.check(&state.heartbeat.profile.cpu)
        };
        let verdict = match admission {
            Err(error) => Verdict::Refused(format!("the job is not allowed: {error:#}")),
            Ok(()) if delivery > wire::MAX_DELIVERIES => wire::deadly(),
            Ok(()) => {
                // If it kills this worker too, none may be left to tell its tuner.
                if delivery == wire::MAX_DELIVERIES {
                    _ = link.wait(async {
                        beat(link, &self.state).await;
                        link.client.flush().await.map_err(flat)
                    });
                }
                return Ok(Some(order));
            }
        };
        self.finish(order.trial.ending_in(verdict)).map(|()| None)
    }

    fn receive(&mut self) -> Result<Option<Message>> {
        let (link, mut job) = (&self.connection, None);
        link.check_welcome()?;
        if !link.is_connected() || lock(&self.state).heartbeat.is_leaving {
            std::thread::sleep(link.beat / 10);
        } else if let Err(error) = link.wait(self.inbox.receive(1, link.beat, |it| job = Some(it)))
        {
            if link.lacks_jetstream() {
                link.reporter.warn(format!("{error:#}"));
            }
            std::thread::sleep(link.beat / 4);
        }
        Ok(job)
    }

    /// Queues the outcome of the job that it has, and only then takes that out of its queue.
    pub(super) fn finish(&mut self, outcome: Outcome) -> Result<()> {
        let link = &self.connection;
        let report = wire::encode(&Report::new(&lock(&self.state).heartbeat, outcome));
        // A worker that has left has no job any more.
        let held = || lock(&self.state).job.clone();
        while let Some(job) = held() {
            let subject = wire::result_subject(&job.subject).expect("the job was read");
            if report.len() > link.max_message_bytes() {
                link.reporter.warn_again("dropped a result that is too large for the server");
            } else if let Err(error) = self.store(subject, &report) {
                link.check_welcome()?;
                if link.is_connected() {
                    link.reporter.warn(format!("a result waits to be sent: {error:#}"));
                }
                std::thread::sleep(link.beat / 4);
                continue;
            }
            _ = link.wait(async { job.ack().await.map_err(flat) });
            let mut state = lock(&self.state);
            state.job = None;
            state.heartbeat.holding = None;
            state.heartbeat.trials += 1;
        }
        Ok(())
    }

    fn store(&self, subject: String, report: &[u8]) -> Result<()> {
        let link = &self.connection;
        link.check_connected()?;
        link.wait(async {
            if link.enqueue(subject.clone(), report.into()).await.is_err() {
                link.stream(RESULTS).await?;
                link.enqueue(subject, report.into()).await?;
            }
            Ok(())
        })
    }
}

fn read(job: &Message) -> Result<(Order, TrialId)> {
    let trial = wire::result_subject(&job.subject).and_then(|subject| wire::trial_of(&subject));
    let trial = trial.context("its subject names no trial")?;
    Ok((serde_json::from_slice(&job.payload)?, trial))
}
