//! The few schedules among which a function with symbolic sizes chooses when it is called.
//!
//! The kinds of call that are considered are those of `hop.matmul`. A kind gets a variant if the plan
//! that would otherwise serve it is priced well above its own.

use super::Sketch;
use super::descent::complete;
use super::planned::{self, Planned};
use super::row_blocks::FEW_ROWS;
use crate::ir::{Affine, Var};
use crate::machine::Machine;
use crate::plan;
use crate::product::{Extent, Request};
use crate::schedule::Schedule;
use crate::te::{Function, Size};

/// Each takes as long to compile as the first.
const MAX_VARIANTS: usize = 5;
/// A variant has to be this many times as fast as what would serve its calls without it.
const MIN_GAIN: f64 = 1.2;
/// The same for the largest calls, where a small share is a long time.
const MIN_LARGE_GAIN: f64 = 1.02;
/// A size that is typically under this bounds the calls that the typical plan takes.
const MEDIUM: i64 = 512;
/// That bound, as a multiple of the typical value.
const NEAR: i64 = 4;
/// A loop with fewer steps than this may get no vectors, which longer calls would miss.
const SHORT: i64 = 16;

/// The function for a part of its sizes.
#[derive(Clone, Debug)]
pub struct Variant {
    /// Its upper bounds say which calls it can take.
    pub function: Function,
    /// Best first. The last always lowers.
    pub schedules: Vec<Schedule>,
}

/// A call goes to the first that can take it. The last takes every call.
pub fn variants(function: &Function, machine: &Machine, threads: i64) -> Vec<Variant> {
    let finish = |Start { function, sketch, .. }| {
        let schedules = complete(function.typical(), sketch);
        Variant { function, schedules }
    };
    starts(function, machine, threads).into_iter().map(finish).collect()
}

/// A variant whose contractions are planned.
pub(super) struct Start {
    pub function: Function,
    pub sketch: Sketch,
    pub planned: Vec<Planned>,
}

impl Start {
    /// How many times as long its contractions would take by the plans of `other`.
    fn gain_over(&self, other: &Start) -> f64 {
        let (mut own, mut theirs) = (f64::MIN_POSITIVE, 0.0);
        for Planned { stage, contraction, plan, .. } in &self.planned {
            let Some(other) = other.planned.iter().find(|it| it.stage == *stage) else { continue };
            let count = contraction.product.batch.flatten().unwrap_or(1) as f64;
            let cycles = |plan: &plan::Plan| {
                let request = Request { up_to: contraction.request.up_to, ..plan.request() };
                let priced = plan::try_plan(&contraction.product, &request, &self.sketch.machine);
                count * priced.map_or(f64::INFINITY, |it| it.cycles)
            };
            own += cycles(plan);
            theirs += cycles(&other.plan);
        }
        theirs / own
    }

    fn busiest(&self) -> Option<&Planned> {
        self.planned
            .iter()
            .max_by_key(|planned| self.function.typical()[planned.stage].points() as u64)
    }

    fn admits(&self, sizes: &[Size]) -> bool {
        self.function.sizes().iter().zip(sizes).all(|(own, other)| other.typical <= own.most)
    }
}

/// The function with another upper bound and typical value for each size.
fn narrowed(function: &Function, change: impl Fn(usize, &Size) -> (i64, i64)) -> Option<Function> {
    function.sizes().iter().enumerate().try_fold(function.clone(), |narrowed, (number, size)| {
        let (most, typical) = change(number, size);
        narrowed.within(number, size.least, most.min(size.most), typical.min(size.most)).ok()
    })
}

/// The function for the calls in which the contraction's M, N and K are within `bounds`. `None` if there
/// are none, or if all are.
fn of_kind(function: &Function, planned: &Planned, bounds: [Extent; 3]) -> Option<Function> {
    let (contraction, extents) = (&planned.contraction, function.extents(planned.stage));
    let groups = [&contraction.sides[0], &contraction.sides[1], &contraction.depth];
    let mut limits = Vec::from_iter(function.sizes().iter().map(|size| size.most));
    for (group, bound) in groups.into_iter().zip(bounds) {
        let Some(bound) = bound else { continue };
        let own = || group.iter().map(|axis| &extents[*axis]);
        let left = bound / own().filter_map(Affine::as_constant).fold(1, i64::saturating_mul);
        if left == 0 {
            return None;
        }
        for extent in own().filter(|extent| extent.as_constant().is_none()) {
            let number = (0..limits.len()).find(|number| extent.uses(Var(*number as u32)))?;
            let slope = extent.coefficient(Var(number as u32)).filter(|slope| *slope > 0)?;
            let offset = extent.with(Var(number as u32), 0).as_constant()?;
            limits[number] = limits[number].min((left - offset) / slope);
        }
    }
    let is_narrower = |number: usize| limits[number] < function.sizes()[number].most;
    (0..limits.len()).any(is_narrower).then_some(())?;
    narrowed(function, |number, size| (limits[number], size.typical.min(limits[number])))
}

/// The function for the calls that the plan for its typical sizes should keep.
fn near_typical(typical: &Start) -> Option<Function> {
    let function = &typical.function;
    if function.sizes().iter().any(is_small) {
        return narrowed(function, |_, size| {
            (if is_small(size) { NEAR * size.typical } else { size.most }, size.typical)
        });
    }
    // With few rows, the packing of B counts, however large the other sizes are.
    let busiest = typical.busiest()?;
    let rows = busiest.contraction.product.nesting.typical[0]?;
    of_kind(function, busiest, [Some(2 * rows), None, None])
}

/// If fused products may have few rows or many: the function for a decoder's steps, and for any call.
fn by_rows(Start { function, sketch, .. }: &Start) -> Option<[Function; 2]> {
    let fused = sketch.fused.first()?;
    let rows = &function.extents(fused.products[0])[fused.rows?];
    let number = (0..function.sizes().len()).find(|number| *rows == Var(*number as u32).into())?;
    (function.sizes()[number].most > FEW_ROWS).then_some(())?;
    let with = |own: &dyn Fn(&Size) -> (i64, i64)| {
        narrowed(
            function,
            |at, size| if at == number { own(size) } else { (size.most, size.typical) },
        )
    };
    Some([
        with(&|size| (FEW_ROWS, size.least.max(1)))?,
        with(&|size| (size.most, size.typical.max(SHORT)))?,
    ])
}

fn is_small(size: &Size) -> bool {
    size.typical < MEDIUM && size.most > NEAR * size.typical
}

pub(super) fn starts(function: &Function, machine: &Machine, threads: i64) -> Vec<Start> {
    let start = |function: Function, general: &[Planned]| {
        let (sketch, planned) = planned::start(&function, machine, threads, general);
        Start { function, sketch, planned }
    };
    // From the last to the first.
    let mut chosen = vec![start(function.clone(), &[])];
    if let Some([few, many]) = by_rows(&chosen[0]) {
        let general = start(many, &[]);
        return vec![start(few, &general.planned), general];
    }
    // A tensor of several such sizes may be past the limit of cells.
    let grown = |least: i64| narrowed(function, |_, size| (size.most, size.typical.max(least)));
    if let Some(near) = near_typical(&chosen[0])
        && let Some(large) = [plan::ASSUMED_SIZE, MEDIUM, 2 * SHORT].into_iter().find_map(grown)
    {
        // Constants are laid out for the typical call, unless that is too short to speak for others.
        let is_short = function.sizes().iter().any(|size| is_small(size) && size.typical < SHORT);
        let large = start(large, if is_short { &[] } else { &chosen[0].planned });
        if is_short || large.gain_over(&chosen[0]) > MIN_LARGE_GAIN {
            let near = start(near, &large.planned);
            chosen = vec![large, near];
        }
    }

    let Some(busiest) = chosen[0].busiest() else {
        chosen.reverse();
        return chosen;
    };
    let kinds = plan::kinds_of_call().filter_map(|bounds| of_kind(function, busiest, bounds));
    let mut kinds = Vec::from_iter(kinds.map(|kind| start(kind, &chosen[0].planned)).enumerate());
    let mut added: Vec<(usize, Start)> = Vec::new();
    while chosen.len() + added.len() < MAX_VARIANTS {
        let gain = |(order, kind): &(usize, Start)| {
            let is_before = |(other, start): &&(usize, Start)| {
                other < order && start.admits(kind.function.sizes())
            };
            let later = added.iter().filter(|(other, _)| other > order).map(|(_, start)| start);
            let mut fallbacks = later.chain(chosen.iter().rev());
            let serving = fallbacks.find(|start| start.admits(kind.function.sizes()));
            serving
                .filter(|_| !added.iter().any(|it| is_before(&it)))
                .map_or(0.0, |it| kind.gain_over(it))
        };
        let gains = kinds.iter().map(gain).enumerate().filter(|(_, gain)| *gain > MIN_GAIN);
        let Some((best, _)) = gains.max_by(|a, b| a.1.total_cmp(&b.1)) else { break };
        added.push(kinds.remove(best));
        added.sort_by_key(|(order, _)| *order);
    }
    added.into_iter().map(|(_, start)| start).chain(chosen.into_iter().rev()).collect()
}
