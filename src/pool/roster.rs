//! Who is in the pool, by their heartbeats.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::StreamExt;
use hopt_passes::machine::Machine;

use super::connection::{ANSWER_TIME, Link, NO_JETSTREAM, flat, lock};
use super::wire::{HEARTBEATS, Heartbeat, Profile, ROLL_CALL, VERSION};
use crate::codegen::target;

/// How long the answers to a roll call may take, after the first.
const STRAGGLING: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Roster {
    link: Link,
    /// Each worker's last heartbeat, and when that came.
    heard: Arc<Mutex<HashMap<u64, (Heartbeat, Instant)>>>,
    called: Instant,
}

impl Roster {
    /// Calls the roll, and goes on listening.
    pub fn new(link: &Link) -> Result<Roster> {
        let mut heartbeats = link.wait(async {
            let heartbeats = link.client.subscribe(HEARTBEATS).await.map_err(flat)?;
            link.client.publish(ROLL_CALL, "".into()).await.map_err(flat)?;
            Ok(heartbeats)
        })?;
        let roster = Roster { link: link.clone(), heard: Arc::default(), called: Instant::now() };
        let heard = roster.heard.clone();
        link.tasks.spawn(async move {
            while let Some(message) = heartbeats.next().await {
                match Heartbeat::decode(&message.payload) {
                    Some(last) if last.is_leaving => _ = lock(&heard).remove(&last.id),
                    Some(beat) => _ = lock(&heard).insert(beat.id, (beat, Instant::now())),
                    None => {}
                }
            }
        });
        Ok(roster)
    }

    /// Those that are there now, by CPU and name.
    pub fn workers(&self) -> Vec<Heartbeat> {
        let heard = lock(&self.heard);
        let living = heard.values().filter(|it| self.is_recent(it));
        let mut workers = Vec::from_iter(living.map(|(heartbeat, _)| heartbeat.clone()));
        workers.sort_by_key(|it| (it.profile.cpu.clone(), it.profile.name.clone(), it.id));
        workers
    }

    /// Those that take the jobs for a CPU.
    pub fn crew(&self, cpu: &str) -> Vec<Heartbeat> {
        let mut workers = self.workers();
        workers.retain(|it| it.profile.serves(cpu));
        workers
    }

    /// The search asks this several times for each trial, so it copies nothing.
    pub(super) fn crew_size(&self, cpu: &str) -> usize {
        let heard = lock(&self.heard);
        heard.values().filter(|it| self.is_recent(it) && it.0.profile.serves(cpu)).count()
    }

    fn is_recent(&self, (_, when): &(Heartbeat, Instant)) -> bool {
        when.elapsed() < self.link.silence()
    }

    /// Forgets those that have fallen silent, and returns their last heartbeats.
    pub(super) fn take_silent(&self) -> Vec<Heartbeat> {
        let mut heard = lock(&self.heard);
        let silent = heard.extract_if(|_, it| !self.is_recent(it));
        silent.map(|(_, (heartbeat, _))| heartbeat).collect()
    }

    /// The workers, once each has had the time for a heartbeat.
    pub fn settled(&self) -> Result<Vec<Heartbeat>> {
        std::thread::sleep((self.link.beat + STRAGGLING).saturating_sub(self.called.elapsed()));
        self.link.check_welcome()?;
        Ok(self.workers())
    }

    /// Waits a moment for the crew of a CPU, and returns the machine that most of them have.
    pub fn machine(&self, cpu: &str) -> Result<Machine> {
        while self.crew_size(cpu) == 0 && self.called.elapsed() < ANSWER_TIME {
            std::thread::sleep(Duration::from_millis(10));
            self.link.check_welcome()?;
        }
        std::thread::sleep(STRAGGLING);
        let crew = Vec::from_iter(self.crew(cpu).into_iter().map(|worker| worker.profile));
        let alike = |one: &&Profile| crew.iter().filter(|it| it.machine == one.machine).count();
        let Some(usual) = crew.iter().rev().max_by_key(alike) else { bail!(self.absence(cpu)) };
        if alike(&usual) < crew.len() {
            self.link.reporter.warn(format!(
                "the workers for {cpu} differ in their caches or prices; the search plans with those of {}",
                usual.name
            ));
        }
        for stranger in self.strangers(cpu) {
            self.link.reporter.warn(format!("{stranger}, so it gets no jobs"));
        }
        target::file::parse(&usual.machine)
    }

    fn strangers(&self, cpu: &str) -> Vec<String> {
        let profiles = self.workers().into_iter().map(|worker| worker.profile);
        let strangers = profiles.filter(|it| it.cpu == cpu && !it.is_of_this_version());
        let describe = |Profile { name, version, .. }| {
            format!("the worker {name} has hopt {version}, and this is hopt {VERSION}")
        };
        strangers.map(describe).collect()
    }

    /// Says that a CPU has no crew, and what the pool has instead.
    pub(super) fn absence(&self, cpu: &str) -> String {
        let mut others = Vec::from_iter(self.workers().into_iter().map(|it| it.profile.cpu));
        others.dedup();
        let hint = match self.strangers(cpu).into_iter().next() {
            Some(stranger) => stranger,
            None if others.is_empty() && self.link.lacks_jetstream() => NO_JETSTREAM.into(),
            None if others.is_empty() => "start one with `hopt pool join`".into(),
            None => format!("with --cpu, it can tune for {}", others.join(", ")),
        };
        format!("the pool at {} has no worker for {cpu}; {hint}", self.link.address)
    }
}
