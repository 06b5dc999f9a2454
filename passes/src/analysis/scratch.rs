//! Whether a loop uses a buffer as scratch space: no value in it outlives an iteration.

use std::collections::BTreeMap;

use super::{Effect, Site};
use crate::ir::{Affine, Kernel, Var};
use crate::isl::{self, Clause};

/// One of the ways in which an instance of a write runs before an instance of a read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Earlier {
    /// The write's position among the sites.
    write: usize,
    /// How many of the loops around both are in the same iteration.
    depth: usize,
    /// Whether the next loop is in an earlier iteration. If not, the write stands before the read.
    is_carried: bool,
}

/// Whether each cell that an iteration of the loop over `var` reads or updates was written earlier
/// in that iteration. `sites` are all those of one buffer in the kernel, in program order.
pub fn is_scratch(kernel: &Kernel, sites: &[Site<'_>], var: Var) -> bool {
    let Some(first) = sites.first().filter(|_| sites.iter().all(|site| site.binds(var))) else {
        return false;
    };
    let outer = first.loops.iter().take_while(|each| each.var != var).count() + 1;
    let fresh = |count: usize| Vec::from_iter((0..count).map(|_| kernel.fresh_var()));
    let most = sites.iter().map(|site| site.loops.len() + site.spread.len()).max().unwrap_or(0);
    let (cell, hidden, lanes) = (fresh(first.cell.len()), fresh(most), fresh(most));
    let (writes, reads): (Vec<_>, Vec<_>) =
        sites.iter().enumerate().partition(|(_, site)| site.effect == Effect::Write);

    // The reads of an unrolled tile follow the same writes, and so make one question.
    let mut questions: BTreeMap<Vec<Earlier>, Cells> = BTreeMap::new();
    for (at, read) in reads {
        let mut sources = Vec::new();
        for &(write, site) in &writes {
            let shared = site.loops.iter().zip(&read.loops).take_while(|(a, b)| a.var == b.var);
            let depth = shared.count();
            sources.extend((write < at).then_some(Earlier { write, depth, is_carried: false }));
            sources.extend((outer..depth).map(|depth| Earlier { write, depth, is_carried: true }));
        }
        questions.entry(sources).or_default().add(read, &read.spread, &lanes, None);
    }
    let covers = |sources: &[Earlier], read: &Cells| {
        let mut written = Cells::default();
        for &Earlier { write, depth, is_carried } in sources {
            let site = &sites[write];
            let inner = site.loops[depth..].iter().map(|each| each.var);
            let own = Vec::from_iter(inner.chain(site.spread.iter().copied()));
            written.add(site, &own, &hidden, is_carried.then(|| own[0] - hidden[0] - 1));
        }
        isl::covers(&written.pieces(&cell), &hidden, &read.pieces(&cell))
    };
    // The nearest writes are usually enough, and make a far smaller question.
    questions.iter().all(|(sources, read)| {
        let shared = |source: &Earlier| source.depth + usize::from(source.is_carried);
        let (most, mut nearest) = (sources.iter().map(shared).max(), sources.clone());
        nearest.retain(|source| Some(shared(source)) == most);
        covers(&nearest, read) || nearest.len() < sources.len() && covers(sources, read)
    })
}

/// The first and the last constant that is added to an index, along each axis.
type Offsets = Vec<[i64; 2]>;

/// What some sites touch. Unrolling makes hundreds that differ in constants alone, which ISL would
/// take seconds to join. So they are kept by their facts and the rest of their index.
#[derive(Default)]
struct Cells(BTreeMap<(Vec<Clause>, Vec<Affine>), Vec<Offsets>>);

impl Cells {
    /// Adds a site with `new` in place of its variables `old`, where `condition` is at least zero.
    fn add(&mut self, site: &Site<'_>, old: &[Var], new: &[Var], condition: Option<Affine>) {
        let renamed = |var| old.iter().position(|own| *own == var).map(|at| new[at].into());
        let rename = |exprs: &Vec<Affine>| -> Vec<Affine> {
            exprs.iter().map(|expr| expr.substitute(&renamed)).collect()
        };
        let facts = site.facts.clauses().iter().map(rename).chain(condition.map(|only| vec![only]));
        let split = |index: &Affine| (index - index.constant_term(), [index.constant_term(); 2]);
        let (index, offsets) = rename(&site.cell).iter().map(split).unzip();
        self.0.entry((facts.collect(), index)).or_default().push(offsets);
    }

    /// The ways in which `cell` can be among them.
    fn pieces(&self, cell: &[Var]) -> Vec<Vec<Clause>> {
        let mut pieces = Vec::new();
        for ((facts, index), offsets) in &self.0 {
            for offsets in (0..cell.len()).fold(offsets.clone(), join_along) {
                let within = offsets.iter().enumerate().flat_map(|(axis, [first, last])| {
                    let offset = cell[axis] - &index[axis];
                    [vec![&offset - *first], vec![-offset + *last]]
                });
                pieces.push(facts.iter().cloned().chain(within).collect());
            }
        }
        pieces
    }
}

/// Joins the boxes that touch along `axis`, and are the same along the others.
fn join_along(mut boxes: Vec<Offsets>, axis: usize) -> Vec<Offsets> {
    let others = |each: &Offsets| [&each[..axis], &each[axis + 1..]].concat();
    boxes.sort_by_key(|each| (others(each), each[axis]));
    boxes.dedup_by(|next, kept| {
        let touches = others(next) == others(kept) && next[axis][0] <= kept[axis][1] + 1;
        if touches {
            kept[axis][1] = kept[axis][1].max(next[axis][1]);
        }
        touches
    });
    boxes
}
