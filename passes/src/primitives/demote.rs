//! Keeps what a loop carries in memory, where the other primitives can see how it flows. This is the
//! inverse of [`super::promote`].

use super::remove_dead_values;
use crate::analysis::{Facts, may_overlap, sites};
use crate::ir::{Access, Carried, Kernel, Op, Stmt, Value, Var, count};

/// Where a carried value may live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// Only in the cell to which its result is stored. One that has no such cell stays carried.
    Destination,
    /// There, or else in a local buffer of one cell.
    Anywhere,
}

/// Demotes the scalars that the loop over `var` carries. No operation changes its operands.
pub fn demote(kernel: &mut Kernel, var: Var, home: Home) {
    // Threads would share a new cell.
    let is_shared = kernel.enclosing_loops(&kernel.place(var)).iter().any(|it| it.marks.parallel);
    for slot in (0..kernel.get(var).carried.len()).rev() {
        let result = kernel.get(var).carried[slot].result;
        let cell = match destination(kernel, var, result) {
            _ if result.ty.is_vector() => continue,
            Some((position, cell)) => {
                kernel.block_mut(&kernel.place(var)).remove(position);
                cell
            }
            None if home == Home::Destination || is_shared => continue,
            None => Access::new(kernel.add_local("sum", result.ty.element, &[1]), vec![0.into()]),
        };
        let carried = kernel.get_mut(var).carried.remove(slot);
        keep_in(kernel, var, &carried, cell);
    }
    remove_dead_values(kernel);
}

/// The position of a later store of `result`, and its cell, if nothing touches that on the way.
fn destination(kernel: &Kernel, var: Var, result: Value) -> Option<(usize, Access)> {
    let place = kernel.place(var);
    let rest = &kernel.block(&place)[place.position..];
    let is_store = |stmt: &Stmt| matches!(stmt, Stmt::Store(_, value) if *value == result);
    let distance = rest.iter().position(is_store)?;
    let mut earlier = sites(kernel, &rest[..=distance], &Facts::at(kernel, &place));
    let store = earlier.pop()?;
    let is_free = !earlier.iter().any(|site| may_overlap(kernel, &store, site));
    is_free.then(|| (place.position + distance, store.access.clone()))
}

fn keep_in(kernel: &mut Kernel, var: Var, carried: &Carried, cell: Access) {
    // The load and the store go as near each other as they can, where a sum looks like an update.
    let body = &mut kernel.get_mut(var).body;
    let definition = body.iter().position(|stmt| stmt.defined().contains(&carried.next));
    body.insert(
        definition.map_or(body.len(), |at| at + 1),
        Stmt::Store(cell.clone(), carried.next),
    );
    let is_due = |stmt: &Stmt| {
        let reads = |stmt: &Stmt| stmt.operands().contains(&carried.current);
        stmt.written() == Some(&cell) || count(std::slice::from_ref(stmt), reads) > 0
    };
    let first = body.iter().position(is_due).expect("the store is there");
    body.insert(first, Stmt::Let(carried.current, Op::Load(cell.clone())));

    let place = kernel.place(var);
    let block = kernel.block_mut(&place);
    block.insert(place.position + 1, Stmt::Let(carried.result, Op::Load(cell.clone())));
    let mut since_write = block[..place.position]
        .iter()
        .rev()
        .take_while(|stmt| stmt.blocks().is_empty() && !matches!(stmt, Stmt::Call(_)))
        .take_while(|stmt| stmt.written().is_none_or(|other| other.lies_apart_from(&cell)));
    let load = Stmt::Let(carried.initial, Op::Load(cell.clone()));
    if !since_write.any(|stmt| *stmt == load) {
        block.insert(place.position, Stmt::Store(cell, carried.initial));
    }
}
