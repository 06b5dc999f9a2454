//! Takes several time steps of a stencil at once, where its arrays do not fit in L2.
//!
//! Each sweep follows the one before it a few rows behind, so that it finds those rows in cache. Every
//! cell is computed as before, to the bit.

use super::arrange::{Arranged, Arranger};
use super::rows::{Rows, usable_bytes};
use super::statement::Statement;
use super::{cost, levels};
use crate::ir::{Affine, Block, Loop, Marks};

/// The most rows by which one sweep may have to follow another.
const MAX_LAG: i64 = 4;
/// Fewer steps at once save too little, and more save no more.
const MIN_STEPS: i64 = 3;
const MAX_STEPS: i64 = 16;
/// The share of its time that is left to a sweep whose rows are in L2.
const IN_CACHE: f64 = 0.6;

/// Threads gain more from sharing each sweep.
pub fn run(place: &Arranger<'_>, statements: &[Statement]) -> Option<Arranged> {
    let (kernel, facts) = (place.kernel, &place.facts);
    let time = *statements[0].vars.first().filter(|_| place.settings.threads == 1)?;
    let steps = vec![Affine::from(time); statements.len()];
    let is_sweep = |it: &Statement| {
        it.vars.len() >= 3
            && it.vars[0] == time
            && it.time.starts_with(&statements[0].time[..2])
            && it.time[1] == time.into()
            && it.summed().iter().all(|var| *var == time)
            && it.accesses().iter().all(|(access, _)| !access.uses(time))
            && cost::strides(kernel, it, it.vars[it.vars.len() - 1]) == 0.0
    };
    statements.iter().all(is_sweep).then_some(())?;
    let rows: Vec<Rows> = statements
        .iter()
        .map(|it| Rows::of(kernel, it, &it.target, facts))
        .collect::<Option<_>>()?;
    let usable = usable_bytes(&place.settings.machine);
    rows.iter().find(|rows| rows.count * rows.bytes > usable)?;

    let (lag, waves) = (1..=MAX_LAG * statements.len() as i64)
        .find_map(|lag| Some((lag, waves(place, statements, &rows, lag)?)))?;
    let mut buffers =
        Vec::from_iter(statements.iter().flat_map(Statement::accesses).map(|it| it.0.buffer));
    buffers.sort();
    buffers.dedup();
    let row_bytes = rows.iter().map(|rows| rows.bytes).fold(0.0, f64::max) * buffers.len() as f64;
    let count = MAX_STEPS.min((usable / row_bytes) as i64 / lag - 1);
    let (all, _) = levels::around(kernel, statements, &steps, facts)?;
    let ([first], [end]) = (&all.lower[..], &all.upper[..]) else { return None };
    if count < MIN_STEPS || cost::trips_along(&statements[0], time, facts) < MIN_STEPS as f64 {
        return None;
    }

    let (block, blocks) = (kernel.fresh_var(), (end - first).ceil_div(count));
    let block = Loop::new(block, vec![blocks], Marks::default(), Block::new());
    let (place, start) = (place.blocked().inside(&block), first + block.var * count);
    let within = |it: &Statement| it.within([time - &start, &start + count - time - 1]);
    let in_block = Vec::from_iter(statements.iter().map(within));
    let (wave, in_wave) = levels::around(kernel, &in_block, &waves, &place.facts)?;
    let mut arranged = place.inside(&wave).around(&in_wave, &steps)?.inside(wave).inside(block);
    arranged.cycles *= IN_CACHE;
    arranged.notes.push(format!(
        "{count} time steps run together, each {lag} rows behind the last, so that those stay in L2"
    ));
    Some(arranged)
}

/// Legal levels at which each time step is `lag` rows behind the one before.
fn waves(place: &Arranger<'_>, all: &[Statement], rows: &[Rows], lag: i64) -> Option<Vec<Affine>> {
    let (mut levels, mut behind) = (Vec::new(), 0);
    for (statement, rows) in all.iter().zip(rows) {
        let level = |behind: i64| statement.vars[0] * lag + rows.var + behind;
        behind = (behind..=lag).find(|behind| {
            let longer = [levels.as_slice(), &[level(*behind)]].concat();
            levels::is_last_legal(place.kernel, all, &longer, &place.facts)
        })?;
        levels.push(level(behind));
    }
    Some(levels)
}
