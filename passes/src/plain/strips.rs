//! Lets two sums that stream the same large array take turns, a strip of rows at a time. The second
//! then finds each strip in L2.

use super::arrange::Node;
use super::rows::{Rows, usable_bytes};
use super::statement::Statement;
use super::{Settings, levels};
use crate::analysis::Facts;
use crate::ir::{Affine, Block, Kernel, Loop, Marks};

/// A strip has a whole number of register tiles of up to this many rows.
const ROWS: i64 = 8;
/// An array of fewer strips comes from L3 about as fast as the sums can take it.
const MIN_STRIPS: f64 = 16.0;

/// Threads gain more from sharing each sum. Returns what `--explain` says.
pub fn fuse(kernel: &Kernel, nodes: &mut Vec<Node>, settings: &Settings) -> Vec<String> {
    let (mut notes, mut at) = (Vec::new(), 0);
    while at + 1 < nodes.len() && settings.threads == 1 {
        if let [Node::Free(first), Node::Free(second)] = &nodes[at..at + 2]
            && let Some((fused, note)) = in_turns(kernel, [first, second], settings)
        {
            nodes.splice(at..at + 2, fused);
            notes.push(note);
            at += 2;
        }
        at += 1;
    }
    notes
}

fn in_turns(
    kernel: &Kernel,
    both: [&Statement; 2],
    settings: &Settings,
) -> Option<(Vec<Node>, String)> {
    let facts = &Facts::of(kernel);
    // It reads each cell of such an array once.
    let streamed = |it: &Statement| {
        let mut loads = it.formula.loads().into_iter().filter(|_| !it.summed().is_empty());
        let array = loads.find(|load| it.vars.iter().all(|var| load.uses(*var)))?;
        Some((array.buffer, Rows::of(kernel, it, array, facts)?))
    };
    let ((array, rows), (other, later)) = (streamed(both[0])?, streamed(both[1])?);
    let height = (usable_bytes(&settings.machine) / rows.bytes) as i64 / ROWS * ROWS;
    let levels = [rows.var, later.var].map(Affine::from);
    if array != other || height == 0 || rows.count < MIN_STRIPS * height as f64 {
        return None;
    }
    levels::keeps_order(kernel, (both[0], &levels[0]), (both[1], &levels[1]), facts)
        .then_some(())?;
    let (all, _) = levels::around(kernel, &both.map(Statement::clone), &levels, facts)?;
    let ([first], [end]) = (&all.lower[..], &all.upper[..]) else { return None };
    let (strip, count) = (kernel.fresh_var(), (end - first).floor_div(height));
    let parts = |bounds: &dyn Fn(&Affine) -> Vec<Affine>| {
        Vec::from_iter(both.iter().zip(&levels).map(|(it, row)| Node::Free(it.within(bounds(row)))))
    };
    let (start, rest) = (first + strip * height, first + count.clone() * height);
    let each = Loop::new(strip, vec![count], Marks::default(), Block::new());
    let whole = Node::Loop(each, parts(&|row| vec![row - &start, &start + height - row - 1]));
    let name = &kernel.buffer(array).name;
    let note =
        format!("two sums take turns on strips of {height} rows of {name}, which stay in L2");
    Some(([vec![whole], parts(&|row| vec![row - &rest])].concat(), note))
}
