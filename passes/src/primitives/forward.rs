//! Hands a stored value straight to what reads it next, and drops the stores that nothing reads.
//!
//! A register tile is cleared, summed into, and read by its epilogue. With this, it need never be
//! in memory.

use std::collections::{HashMap, HashSet};

use super::remove_dead_values;
use crate::ir::{Access, Block, BufferId, Kernel, Op, Stmt, Storage, Value};
use crate::ir::{rename_values, visit_mut};

pub fn forward_stores(kernel: &mut Kernel) {
    let mut body = std::mem::take(&mut kernel.body);
    let mut forwarder = Forwarder { kernel, renames: HashMap::new() };
    forwarder.block(&mut body);
    rename_values(&mut body, &forwarder.renames);
    kernel.body = body;
    remove_dead_values(kernel);
    remove_unread_stores(kernel);
}

/// The buffers that a statement may read or write, at any depth.
fn touched(stmt: &mut Stmt) -> HashSet<BufferId> {
    let mut buffers = HashSet::new();
    visit_mut(std::slice::from_mut(stmt), &mut |stmt| {
        buffers.extend(stmt.accesses_mut().iter().map(|access| access.buffer));
    });
    buffers
}

/// A store whose cells nothing has touched since, but for loads that were given its value.
struct Pending {
    access: Access,
    value: Value,
    position: usize,
}

struct Forwarder<'a> {
    kernel: &'a Kernel,
    renames: HashMap<Value, Value>,
}

impl Forwarder<'_> {
    fn block(&mut self, block: &mut Block) {
        let (mut out, mut overwritten) = (Block::new(), HashSet::new());
        let mut pending: Vec<Pending> = Vec::new();
        for mut stmt in std::mem::take(block) {
            stmt.blocks_mut().into_iter().for_each(|nested| self.block(nested));
            let Some(access) = stmt.access().cloned() else {
                if !pending.is_empty() {
                    let buffers = touched(&mut stmt);
                    pending.retain(|store| !buffers.contains(&store.access.buffer));
                }
                out.push(stmt);
                continue;
            };
            match (pending.iter().find(|store| store.access == access), &stmt) {
                // A masked load gives zeros in lanes where the value has anything.
                (Some(store), Stmt::Let(loaded, _)) if access.mask().is_empty() => {
                    self.renames.insert(*loaded, store.value);
                    continue;
                }
                (Some(store), Stmt::Update(_, kind, term)) => {
                    let total = Op::Binary(kind.binary(), store.value, *term);
                    overwritten.insert(store.position);
                    stmt =
                        Stmt::Store(access.clone(), self.kernel.define(&mut out, term.ty, total));
                }
                (Some(store), Stmt::Store(..)) => _ = overwritten.insert(store.position),
                _ => {}
            }
            pending.retain(|store| store.access.lies_apart_from(&access));
            if let Stmt::Store(_, value) = stmt {
                let value = self.renames.get(&value).copied().unwrap_or(value);
                pending.push(Pending { access, value, position: out.len() });
            }
            out.push(stmt);
        }
        let kept = out.into_iter().enumerate().filter(|(at, _)| !overwritten.contains(at));
        *block = kept.map(|(_, stmt)| stmt).collect();
    }
}

/// Drops the writes to each local buffer that is never read.
fn remove_unread_stores(kernel: &mut Kernel) {
    let mut read = HashSet::new();
    visit_mut(&mut kernel.body, &mut |stmt| {
        if stmt.written().is_none() {
            read.extend(stmt.accesses_mut().iter().map(|access| access.buffer));
        }
    });
    let buffers = &kernel.buffers;
    let is_unread = |access: &Access| {
        buffers[access.buffer.0].storage == Storage::Local && !read.contains(&access.buffer)
    };
    let sweep = |block: &mut Block| block.retain(|stmt| !stmt.written().is_some_and(is_unread));
    sweep(&mut kernel.body);
    visit_mut(&mut kernel.body, &mut |stmt| stmt.blocks_mut().into_iter().for_each(sweep));
    remove_dead_values(kernel);
}
