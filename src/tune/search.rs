//! Chooses the candidates to measure next.

use std::collections::HashSet;

use hopt_passes::space::{self, Config, Estimate, Template};

use super::predictor::Predictor;
use super::{Processor, Workload};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    /// Evolve candidates, and measure those that are predicted to be fastest
    #[default]
    Model,
    /// Set every knob at random
    Random,
    /// Go through all values of the knobs in order
    Grid,
}

/// Sampling gives up after this many configurations in a row that are invalid or known.
const MAX_MISSES: usize = 512;
/// How many random candidates each evolution starts with, beside the best that were measured.
const IMMIGRANTS: usize = 24;
/// How many of the fastest that were measured it breeds from.
pub const ELITE: usize = 8;
const GENERATIONS: usize = 4;
const CHILDREN: usize = 64;
const SURVIVORS: usize = 24;

#[derive(Clone, Debug)]
pub struct Candidate {
    pub text: String,
    pub estimate: Estimate,
    /// The number of its template, and its choices.
    pub config: Option<(usize, Config)>,
}

pub struct Search {
    workload: Workload,
    templates: Vec<Template>,
    processor: Processor,
    random: fastrand::Rng,
    /// The fingerprints of all that was proposed or studied.
    pub seen: HashSet<u64>,
    /// The schedules of all records, most of which have no fingerprint if the log is long.
    pub tried: HashSet<String>,
    /// Where the grid has got to.
    cursor: Option<(usize, Config)>,
    /// The estimate's local optima.
    optima: Option<Vec<Candidate>>,
    /// Why the last invalid configuration was so.
    pub complaint: Option<String>,
    /// Whether any was valid.
    pub has_valid: bool,
}

impl Search {
    pub fn new(
        workload: Workload,
        templates: Vec<Template>,
        processor: Processor,
        seed: u64,
    ) -> Search {
        let (random, cursor) = (
            fastrand::Rng::with_seed(seed),
            templates.first().map(|first| (0, vec![0; first.knobs.len()])),
        );
        Search {
            workload,
            templates,
            processor,
            random,
            seen: HashSet::new(),
            tried: HashSet::new(),
            cursor,
            optima: None,
            complaint: None,
            has_valid: false,
        }
    }

    /// What the templates have in common with those of a similar workload.
    pub fn family(&self) -> Vec<usize> {
        self.templates.iter().map(|template| template.knobs.len()).collect()
    }

    pub fn of_text(&self, text: &str) -> Option<Candidate> {
        let (text, estimate) = self.processor.candidate(&self.workload, text).ok()?;
        Some(Candidate { text, estimate, config: None })
    }

    pub fn of_config(&mut self, number: usize, config: Config) -> Option<Candidate> {
        let fits = |template: &&Template| {
            template.knobs.len() == config.len()
                && template
                    .knobs
                    .iter()
                    .zip(&config)
                    .all(|(knob, choice)| *choice < knob.choices.len())
        };
        let filled = self.templates.get(number).filter(fits)?.fill(&config);
        let (text, estimate) = self
            .processor
            .candidate(&self.workload, &filled)
            .map_err(|reason| self.complaint = Some(reason))
            .ok()?;
        self.has_valid = true;
        Some(Candidate { text, estimate, config: Some((number, config)) })
    }

    fn sample(&mut self) -> Option<Candidate> {
        let number = self.random.choice(0..self.templates.len())?;
        let config = self.templates[number]
            .knobs
            .iter()
            .map(|knob| self.random.usize(..knob.choices.len()))
            .collect();
        self.of_config(number, config)
    }

    /// Whether a candidate is new. It is not, after this.
    fn claim(&mut self, candidate: &Candidate) -> bool {
        self.seen.insert(candidate.estimate.fingerprint) && !self.tried.contains(&candidate.text)
    }

    /// The grid's next, past those that the log has: they cost no estimate, and are no misses.
    fn step(&mut self) -> Option<Candidate> {
        loop {
            let (number, config) = self.advance()?;
            let text = self.workload.spelled(&self.templates[number].fill(&config));
            if !text.is_some_and(|text| self.tried.contains(&text)) {
                return self.of_config(number, config);
            }
            self.has_valid = true;
        }
    }

    fn advance(&mut self) -> Option<(usize, Config)> {
        let (number, config) = self.cursor.take()?;
        let (knobs, mut next) = (&self.templates[number].knobs, config.clone());
        self.cursor = match (0..knobs.len()).rfind(|at| config[*at] + 1 < knobs[*at].choices.len())
        {
            Some(at) => {
                next[at] += 1;
                next[at + 1..].fill(0);
                Some((number, next))
            }
            None => self
                .templates
                .get(number + 1)
                .map(|template| (number + 1, vec![0; template.knobs.len()])),
        };
        Some((number, config))
    }

    fn fresh(
        &mut self,
        draw: fn(&mut Search) -> Option<Candidate>,
        attempts: usize,
    ) -> Option<Candidate> {
        (0..attempts).find_map(|_| draw(self).filter(|candidate| self.claim(candidate)))
    }

    /// Up to `count` new candidates. `measured` are the fastest so far, best first.
    pub fn propose(
        &mut self,
        strategy: Strategy,
        count: usize,
        measured: &[&Candidate],
        predictor: &Predictor,
    ) -> Vec<Candidate> {
        let mut proposed = if strategy == Strategy::Model {
            self.evolve(count - count / 8, measured, predictor)
        } else {
            Vec::new()
        };
        let (draw, attempts): (fn(&mut Search) -> _, _) = if strategy == Strategy::Grid {
            (Search::step, 64 * MAX_MISSES)
        } else {
            (Search::sample, MAX_MISSES)
        };
        let missing = count - proposed.len();
        proposed.extend((0..missing).map_while(|_| self.fresh(draw, attempts)));
        proposed
    }

    /// Mutates a knob or two of `parent`, perhaps after crossing it with another of its template.
    fn breed(&mut self, parent: &Candidate, mate: &Candidate) -> Option<Candidate> {
        let ((number, mut config), (mate_number, mate)) =
            (parent.config.clone()?, mate.config.as_ref()?);
        let is_crossed = number == *mate_number && config != *mate && self.random.u8(..4) == 0;
        for (own, other) in config.iter_mut().zip(mate).filter(|_| is_crossed) {
            *own = if self.random.bool() { *own } else { *other };
        }
        for _ in 0..self.random.usize(1..=3) - usize::from(is_crossed) {
            let at = self.random.choice(0..config.len())?;
            let count = self.templates[number].knobs[at].choices.len();
            let neighbour = (config[at] + if self.random.bool() { 1 } else { count - 1 }) % count;
            config[at] = if self.random.bool() { neighbour } else { self.random.usize(..count) };
        }
        self.of_config(number, config)
    }

    fn optima(&mut self) -> Vec<Candidate> {
        if self.optima.is_none() {
            let cost = |template: &Template, config: &Config| {
                self.processor
                    .candidate(&self.workload, &template.fill(config))
                    .map_or(f64::INFINITY, |(_, estimate)| estimate.cycles)
            };
            let found = space::descend(&self.templates, cost).into_iter().take(ELITE);
            self.optima = Some(
                found.filter_map(|(_, number, config)| self.of_config(number, config)).collect(),
            );
        }
        self.optima.clone().unwrap_or_default()
    }

    fn evolve(
        &mut self,
        count: usize,
        measured: &[&Candidate],
        predictor: &Predictor,
    ) -> Vec<Candidate> {
        let optima = self.optima();
        // Each sketch's own optimum is tried first, since one mutation never leads to another sketch.
        let promising = optima
            .iter()
            .filter(|each| each.estimate.cycles < 1.25 * optima[0].estimate.cycles)
            .take(count);
        let mut chosen: Vec<Candidate> =
            promising.filter(|each| self.claim(each)).cloned().collect();
        let elite: Vec<Candidate> = measured
            .iter()
            .filter(|each| each.config.is_some())
            .take(ELITE)
            .map(|each| (*each).clone())
            .collect();
        let mut fresh: Vec<Candidate> = (0..IMMIGRANTS)
            .filter_map(|_| self.sample())
            .chain(optima)
            .chain(elite.clone())
            .collect();
        let (mut population, mut known) = (Vec::<(f64, Candidate)>::new(), HashSet::new());
        for generation in 0..=GENERATIONS {
            fresh.retain(|candidate| known.insert(candidate.estimate.fingerprint));
            let costs = predictor
                .predict(&fresh.iter().map(|candidate| &candidate.estimate).collect::<Vec<_>>());
            population.extend(costs.into_iter().zip(std::mem::take(&mut fresh)));
            population.sort_by(|a, b| a.0.total_cmp(&b.0));
            for _ in (0..CHILDREN).filter(|_| generation < GENERATIONS && !population.is_empty()) {
                let mut parent = || {
                    let rank = self.random.f64().powi(2);
                    match elite
                        .get((rank * elite.len() as f64) as usize)
                        .filter(|_| self.random.bool())
                    {
                        Some(proven) => proven,
                        None => {
                            &population[(rank * population.len().min(SURVIVORS) as f64) as usize].1
                        }
                    }
                };
                let (parent, mate) = (parent(), parent());
                fresh.extend(self.breed(parent, mate));
            }
        }
        // Candidates that the predictor cannot tell apart would teach it nothing new.
        population.dedup_by(|later, earlier| {
            later.0 < earlier.0 * 1.001
                && !self.seen.contains(&earlier.1.estimate.fingerprint)
                && !self.tried.contains(&earlier.1.text)
        });
        let best =
            population.into_iter().map(|(_, candidate)| candidate).filter(|each| self.claim(each));
        chosen.extend(best.take(count - chosen.len()));
        chosen
    }
}
