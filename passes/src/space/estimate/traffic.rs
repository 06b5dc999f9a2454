//! How many cache lines a stage's accesses bring into each cache.
//!
//! Going outward through the loops, a loop reuses data as long as all that one of its iterations
//! touches fits in the cache. Past that, each iteration brings its data in anew.

use crate::ir::{Affine, Atom, Var};
use crate::machine::{CACHE_LINE, Machine, Prices};
use crate::plan::prices::MAX_ROWS_IN_TURN;
use crate::schedule::Level;

const LINE: f64 = CACHE_LINE as f64;

/// Reuse does not end at once. It fades while the data grows through these shares of what is usable.
const FADING: [f64; 2] = [0.6, 1.15];

/// How far one step of `var` moves an index, on average.
fn slope(index: &Affine, var: Var) -> f64 {
    let term = |(atom, factor): (&Atom, i64)| match atom {
        Atom::Var(own) => f64::from(*own == var) * factor as f64,
        Atom::Floor(inner, divisor) => slope(inner, var) * factor as f64 / *divisor as f64,
    };
    // A remainder moves as its dividend does, until it wraps.
    let (total, direct) = (
        index.terms().map(term).sum::<f64>(),
        index.terms().filter(|(atom, _)| matches!(atom, Atom::Var(_))).map(term).sum(),
    );
    if total == 0.0 { direct } else { total }
}

/// What the loops from some depth inward touch of a buffer.
#[derive(Clone, Copy, Default)]
pub struct Patch {
    pub lines: f64,
    /// The bytes in each contiguous piece.
    pub run: f64,
    /// The bytes of L1 that it takes, where its pieces fall on few of the sets.
    crowding: f64,
}

impl Patch {
    /// Whether its pieces are few enough for a loop around it to make longer runs of them.
    fn is_followed(&self) -> bool {
        self.lines * LINE <= MAX_ROWS_IN_TURN as f64 * self.run.max(LINE)
    }
}

pub struct Stream {
    /// For each depth, the last being a single point.
    pub patches: Vec<Patch>,
    /// The bytes of the buffer, or of all that has to stay in cache for it to be there when it is read.
    pub resident: f64,
    pub is_written: bool,
}

impl Stream {
    /// `packed` is the depth from which on it is contiguous, and whether outer loops reuse one buffer.
    pub fn patches(
        chain: &[&Level],
        index: &[Affine],
        shape: &[i64],
        bytes: i64,
        packed: Option<(usize, bool)>,
        machine: &Machine,
    ) -> Vec<Patch> {
        let (mut spans, mut counts) = (vec![1.0_f64; index.len()], vec![1.0_f64; index.len()]);
        let mut patches = vec![Patch::default(); chain.len() + 1];
        for depth in (0..=chain.len()).rev() {
            if let Some(level) = chain
                .get(depth)
                .filter(|_| packed.is_none_or(|(from, is_reused)| depth >= from || !is_reused))
            {
                for (axis, index) in
                    index.iter().enumerate().filter(|(_, index)| index.uses(level.var))
                {
                    spans[axis] = (spans[axis]
                        + slope(index, level.var).abs() * (level.extent - 1) as f64)
                        .min(shape[axis] as f64);
                    counts[axis] = (counts[axis] * level.extent as f64).min(spans[axis]);
                }
            }
            let cells: f64 = counts.iter().product();
            let (mut run, mut pitch, mut pieces) = (bytes as f64, bytes, 1.0);
            let mut axes = (0..index.len()).rev();
            for axis in axes.by_ref() {
                (run, pitch) = (run * spans[axis], pitch.saturating_mul(shape[axis]));
                if spans[axis] < shape[axis] as f64 {
                    break;
                }
            }
            for axis in axes {
                if pieces == 1.0 && counts[axis] == 1.0 {
                    pitch = pitch.saturating_mul(shape[axis]);
                }
                pieces *= counts[axis];
            }
            if packed.is_some() {
                (run, pieces) = (cells * bytes as f64, 1.0);
            }
            let lines =
                pieces * if run % LINE == 0.0 { run / LINE } else { (run / LINE + 0.5).max(1.0) };
            let period =
                (1_i64 << pitch.trailing_zeros().min(30)).min(machine.caches[0].way_bytes()) as f64;
            // A few pieces fit in the ways of any set.
            let crowded =
                if pieces > machine.caches[0].ways as f64 * 0.75 { pieces * period } else { 0.0 };
            patches[depth] = Patch { lines, run, crowding: (lines * LINE).max(crowded) };
        }
        patches
    }
}

/// The lines that one stream brings into one cache, and the bytes in each contiguous piece of them.
#[derive(Clone, Copy, Default)]
pub struct Misses {
    pub lines: f64,
    pub run: f64,
}

/// For each stream, its misses in L1, L2 and L3.
pub fn misses(
    chain: &[&Level],
    streams: &[Stream],
    machine: &Machine,
    prices: &Prices,
) -> Vec<[Misses; 3]> {
    let mut all = vec![[Misses::default(); 3]; streams.len()];
    for (cache, price) in prices.iter().enumerate() {
        let room = price.share() * machine.caches[cache].bytes as f64;
        let total = |depth: usize| {
            streams.iter().map(|stream| stream.patches[depth].lines * LINE).sum::<f64>()
        };
        for (stream, misses) in streams.iter().zip(&mut all) {
            let kept = |depth: usize| {
                let own = &stream.patches[depth];
                let bytes = if cache == 0 { total(depth).max(own.crowding) } else { total(depth) };
                ((FADING[1] - bytes / room) / (FADING[1] - FADING[0])).clamp(0.0, 1.0)
            };
            let (mut lines, mut run) = (stream.patches[chain.len()].lines, 0.0);
            for depth in (0..chain.len()).rev() {
                let (inner, outer, level) =
                    (stream.patches[depth + 1], stream.patches[depth], chain[depth]);
                let (kept, growth) =
                    (kept(depth + 1), (outer.lines / inner.lines).min(level.trips));
                lines *= kept * growth + (1.0 - kept) * level.trips;

                run = if kept > 0.5 && inner.is_followed() { outer.run } else { run };
            }
            let is_there = stream.resident <= room && total(0) <= room;
            misses[cache] = Misses { lines: if is_there { 0.0 } else { lines }, run };
        }
    }
    all
}
