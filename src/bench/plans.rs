//! Timed plans: a table of how fast several plans for each product ran on one CPU. It shows, on
//! any computer, how well the planner chooses for that CPU.

use anyhow::{Result, anyhow, ensure};
use hopt_passes::ir::{Packing, Scalar};
use hopt_passes::machine::Machine;
use hopt_passes::plan::{self, Plan};
use hopt_passes::product::{Axis, Product, Request, Resident, TILE_NAMES, Tiles};
use serde::{Deserialize, Serialize};

use super::Bench;
use super::generated::Recipe;
use super::operands::Operands;
use super::race::{Kind, Race};
use super::report::{Report, Spread};
use super::shape::Shape;
use crate::mlir::source::Source;

pub type Case = (Shape, Scalar);

#[derive(Clone, Debug, PartialEq)]
pub struct Timed {
    pub case: Case,
    /// Without an estimate.
    pub plan: Plan,
    /// Whether it was the planner's choice when it was timed.
    pub was_chosen: bool,
    /// Its speed over that of one fixed contender. Only the ratios of one case can be compared.
    pub ratio: Spread,
}

/// A line of the file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Row {
    m: i64,
    n: i64,
    k: i64,
    #[serde(rename = "type")]
    element: String,
    m_r: i64,
    n_r: i64,
    k_u: i64,
    m_c: i64,
    k_c: i64,
    n_c: i64,
    #[serde(rename = "hopt.resident")]
    resident: String,
    #[serde(rename = "hopt.vectorize")]
    vectorize: String,
    #[serde(rename = "hopt.pack_a")]
    pack_a: String,
    #[serde(rename = "hopt.pack_b")]
    pack_b: String,
    #[serde(rename = "chosen")]
    chosen: u8,
    #[serde(rename = "ratio")]
    median: f64,
    #[serde(rename = "lower_quartile")]
    lower_quartile: f64,
    #[serde(rename = "upper_quartile")]
    upper_quartile: f64,
}

fn one_of<T: Copy>(text: &str, all: &[T], name: fn(T) -> &'static str) -> Result<T> {
    let names = || all.iter().map(|each| name(*each)).collect::<Vec<_>>().join(", ");
    let found = all.iter().copied().find(|each| name(*each) == text);
    found.ok_or_else(|| anyhow!("{text:?} is not one of {}", names()))
}

impl Row {
    fn timed(&self) -> Result<Timed> {
        let Row { m, n, k, median, lower_quartile, upper_quartile, .. } = *self;
        let shape = format!("{m}x{n}x{k}").parse().map_err(|why: String| anyhow!(why))?;
        let sizes = [self.m_c, self.k_c, self.n_c, self.m_r, self.n_r, self.k_u];
        ensure!(sizes.iter().all(|size| (1..1 << 32).contains(size)), "a tile is out of range");
        let ratios = [lower_quartile, median, upper_quartile];
        ensure!(ratios.iter().all(|it| it.is_finite() && *it > 0.0), "a ratio is not positive");
        let packing = |text: &str| one_of(text, &Packing::ALL[..3], Packing::name);
        Ok(Timed {
            case: (shape, one_of(&self.element, &[Scalar::F64, Scalar::F32], Scalar::name)?),
            plan: Plan {
                tiles: Tiles::from_array(sizes),
                resident: one_of(&self.resident, &Resident::ALL, Resident::name)?,
                vectorize: one_of(&self.vectorize, &Axis::ALL, Axis::name)?,
                packing: [packing(&self.pack_a)?, packing(&self.pack_b)?],
                cycles: 0.0,
            },
            was_chosen: self.chosen != 0,
            ratio: Spread { median, lower_quartile, upper_quartile },
        })
    }

    fn of(timed: &Timed) -> Row {
        let Timed { case: (Shape { m, n, k }, element), plan, was_chosen, ratio } = *timed;
        let [m_c, k_c, n_c, m_r, n_r, k_u] = plan.tiles.to_array();
        let [pack_a, pack_b] = plan.packing.map(|packing| packing.name().into());
        let [median, lower_quartile, upper_quartile] =
            [ratio.median, ratio.lower_quartile, ratio.upper_quartile]
                .map(|ratio| (ratio * 1e3).round().max(1.0) / 1e3);
        Row {
            m,
            n,
            k,
            element: element.name().into(),
            m_r,
            n_r,
            k_u,
            m_c,
            k_c,
            n_c,
            resident: plan.resident.name().into(),
            vectorize: plan.vectorize.name().into(),
            pack_a,
            pack_b,
            chosen: was_chosen.into(),
            median,
            lower_quartile,
            upper_quartile,
        }
    }
}

pub fn read(source: &Source) -> Result<Vec<Timed>> {
    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(source.text.as_bytes());
    let names = reader.headers()?.clone();
    let timed = |record: csv::Result<csv::StringRecord>| {
        let record = record?;
        let line = record.position().map_or(0, csv::Position::line);
        let row = record.deserialize(Some(&names)).map_err(|error| match error.kind() {
            csv::ErrorKind::Deserialize { err, .. } => anyhow!("{err}"),
            _ => error.into(),
        });
        let timed = row.and_then(|row: Row| row.timed());
        timed.map_err(|error| anyhow!("{}:{line}: {error}", source.name))
    };
    let all: Vec<Timed> = reader.records().map(timed).collect::<Result<_>>()?;
    // It is about to be written over.
    let is_ours = !all.is_empty() || names.is_empty() || names.iter().any(|it| it == "ratio");
    ensure!(is_ours, "{}:1: these are not the columns of timed plans", source.name);
    Ok(all)
}

pub fn text(all: &[Timed]) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    all.iter().try_for_each(|timed| writer.serialize(Row::of(timed)))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn product((Shape { m, n, k }, element): Case) -> Product {
    Product::dense(element, [m, n, k].map(Some))
}

fn attributes(plan: &Plan) -> String {
    let sizes = TILE_NAMES.iter().zip(plan.tiles.to_array());
    let sizes: Vec<String> = sizes.map(|(name, size)| format!("{name} = {size}")).collect();
    let [a, b] = plan.packing.map(Packing::name);
    format!(
        r#"{}, hopt.resident = "{}", hopt.vectorize = "{}", hopt.pack_a = "{a}", hopt.pack_b = "{b}""#,
        sizes.join(", "),
        plan.resident.name(),
        plan.vectorize.name()
    )
}

/// Races the planner's plan for `case`, some rivals, and the plans that `all` has for it, which get
/// their new ratios. Those are to the faster library or, if there is none, to the planner's plan.
pub fn time(bench: &Bench<'_>, all: &mut Vec<Timed>, case: Case, rivals: usize) -> Result<()> {
    let (machine, (shape, element)) = (bench.machine(), case);
    let proposed = plan::rivals(&product(case), &machine).into_iter().take(1 + rivals);
    let earlier = all.iter().filter(|timed| timed.case == case).map(|timed| timed.plan);
    let mut plans: Vec<Plan> = Vec::new();
    for plan in proposed.chain(earlier).map(|plan| Plan { cycles: 0.0, ..plan }) {
        plans.extend((!plans.contains(&plan)).then_some(plan));
    }

    let operands = Operands::new(element, shape, [false; 2])?;
    let enter = |plan: &Plan| {
        let list = attributes(plan);
        Recipe { name: &list, attributes: &list, ..Recipe::FASTEST }.contender(bench, &operands)
    };
    let mut contenders: Vec<_> = plans.iter().map(enter).collect::<Result<_>>()?;
    let peers = bench.peers.contenders(&operands).into_iter();
    contenders.extend(peers.filter(|peer| peer.kind == Kind::Baseline));
    if contenders.len() == plans.len() {
        contenders[0].kind = Kind::Baseline;
    }
    let mut report = Report::new(bench);
    report.add(bench, "plans", &Race { title: format!("{shape} {element}"), contenders })?;

    let timed = |(at, plan): (usize, Plan)| {
        let ratio = report.races[0].rows[at].ratio.expect("the race has a baseline");
        Timed { case, plan, was_chosen: at == 0, ratio }
    };
    let mut fresh: Vec<Timed> = plans.into_iter().enumerate().map(timed).collect();
    fresh.sort_by(|a, b| b.ratio.median.total_cmp(&a.ratio.median));
    let place = all.iter().position(|timed| timed.case == case).unwrap_or(all.len());
    all.retain(|timed| timed.case != case);
    all.splice(place..place, fresh);
    Ok(())
}

/// What the planner gives away when it chooses among the timed plans of one case.
#[derive(Debug)]
pub struct Loss {
    pub case: Case,
    pub plans: usize,
    pub chosen: f64,
    pub best: f64,
    /// A share of the best speed. It is 0 for a plan within the best one's quartiles.
    pub share: f64,
}

/// Each distinct plan, with the means of its ratios.
fn merged(timed: &[&Timed]) -> Vec<(Plan, Spread)> {
    let is_first = |at: &usize| timed[..*at].iter().all(|other| other.plan != timed[*at].plan);
    let merge = |at: usize| {
        let same = || timed.iter().filter(move |other| other.plan == timed[at].plan);
        let mean = |part: fn(Spread) -> f64| {
            same().map(|each| part(each.ratio)).sum::<f64>() / same().count() as f64
        };
        let ratio = Spread {
            median: mean(|ratio| ratio.median),
            lower_quartile: mean(|ratio| ratio.lower_quartile),
            upper_quartile: mean(|ratio| ratio.upper_quartile),
        };
        (timed[at].plan, ratio)
    };
    (0..timed.len()).filter(is_first).map(merge).collect()
}

pub fn losses(all: &[Timed], machine: &Machine) -> Vec<Loss> {
    let is_first = |at: &usize| all[..*at].iter().all(|other| other.case != all[*at].case);
    let loss = |case: Case| {
        let mut plans = merged(&Vec::from_iter(all.iter().filter(|timed| timed.case == case)));
        // From the slowest up, so that the order of the file cannot settle a tie in the planner's favor.
        plans.sort_by(|a, b| a.1.median.total_cmp(&b.1.median));
        let requests: Vec<Request> = plans.iter().map(|(plan, _)| plan.request()).collect();
        let chosen = plans[plan::choose(&product(case), &requests, machine)].1.median;
        let best = plans[plans.len() - 1].1;
        let share = if chosen >= best.lower_quartile { 0.0 } else { 1.0 - chosen / best.median };
        Loss { case, plans: plans.len(), chosen, best: best.median, share }
    };
    (0..all.len()).filter(is_first).map(|at| loss(all[at].case)).collect()
}

/// The mean and the worst.
pub fn summary<'a>(losses: impl IntoIterator<Item = &'a Loss>) -> [f64; 2] {
    let shares: Vec<f64> = losses.into_iter().map(|loss| loss.share).collect();
    [shares.iter().sum::<f64>() / shares.len() as f64, shares.into_iter().fold(0.0, f64::max)]
}
