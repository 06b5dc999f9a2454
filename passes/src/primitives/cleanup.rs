//! Removes values that are unused, and values that were computed before.

use std::collections::{HashMap, HashSet};

use crate::ir::{Access, Block, BufferId, Kernel, Op, Stmt, Type, Value, visit};

/// Removes unused values, and the loops and branches that are left with nothing to do.
pub fn remove_dead_values(kernel: &mut Kernel) {
    sweep(&mut kernel.body, &mut HashSet::new());
}

fn sweep(block: &mut Block, used: &mut HashSet<Value>) {
    let mut kept = Block::new();
    while let Some(mut stmt) = block.pop() {
        if matches!(&stmt, Stmt::Let(value, _) if !used.contains(value)) {
            continue;
        }
        used.extend(stmt.operands());
        stmt.blocks_mut().into_iter().for_each(|nested| sweep(nested, used));
        let nested = stmt.blocks();
        let is_idle = !nested.is_empty() && nested.iter().all(|nested| nested.is_empty());
        if !is_idle || !stmt.defined().is_empty() {
            kept.push(stmt);
        }
    }
    kept.reverse();
    *block = kept;
}

/// The buffers that `block` writes, at any depth.
pub(super) fn written_buffers(block: &[Stmt]) -> HashSet<BufferId> {
    let mut written = HashSet::new();
    visit(block, &mut |stmt| match stmt {
        Stmt::Call(call) => _ = written.insert(call.output.corner.buffer),
        other => written.extend(other.written().map(|access| access.buffer)),
    });
    written
}

/// Reuses the earlier value wherever an operation repeats. A load repeats only until its buffer
/// is written. A store of what its cells hold already is dropped.
pub fn remove_repeats(kernel: &mut Kernel) {
    reuse(&mut kernel.body, Available::new(), &mut HashMap::new());
}

/// `stored` has, for each buffer, the stores whose cells nothing can have written since.
fn is_repeated_store(stmt: &Stmt, stored: &mut HashMap<BufferId, HashMap<Access, Value>>) -> bool {
    let Stmt::Store(access, value) = stmt else {
        written_buffers(std::slice::from_ref(stmt))
            .iter()
            .for_each(|buffer| _ = stored.remove(buffer));
        return false;
    };
    let earlier = stored.entry(access.buffer).or_default();
    if earlier.get(access) == Some(value) {
        return true;
    }
    earlier.retain(|other, _| other.lies_apart_from(access));
    earlier.insert(access.clone(), *value);
    false
}

type Available = HashMap<(Op, Type), Value>;

fn reuse(block: &mut Block, mut available: Available, renames: &mut HashMap<Value, Value>) {
    fn rename(stmt: &mut Stmt, renames: &HashMap<Value, Value>) {
        for operand in stmt.operands_mut() {
            *operand = renames.get(operand).copied().unwrap_or(*operand);
        }
    }
    let mut loaded: HashSet<BufferId> = (available.keys())
        .filter_map(|(op, _)| if let Op::Load(access) = op { Some(access.buffer) } else { None })
        .collect();
    let mut stored = HashMap::new();
    block.retain_mut(|stmt| {
        rename(stmt, renames);
        if is_repeated_store(stmt, &mut stored) {
            return false;
        }
        if let Stmt::Let(value, op) = stmt {
            if let Op::Load(access) = op {
                loaded.insert(access.buffer);
            }
            let earlier = *available.entry((op.clone(), value.ty)).or_insert(*value);
            return earlier == *value || renames.insert(*value, earlier).is_some();
        }
        for buffer in written_buffers(std::slice::from_ref(stmt)) {
            if loaded.remove(&buffer) {
                available
                    .retain(|(op, _), _| !matches!(op, Op::Load(from) if from.buffer == buffer));
            }
        }
        for nested in stmt.blocks_mut() {
            reuse(nested, available.clone(), renames);
        }
        // What a loop hands on is defined in its body.
        rename(stmt, renames);
        true
    });
}
