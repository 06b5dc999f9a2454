//! Turns strided vector stores that fill a rectangle into a transposition in registers.

use crate::ir::{Access, Block, Kernel, Lanes, Op, Stmt, Value, Var};

/// Shuffles within this many bytes are the cheap ones on every vector unit.
const SEGMENT_BYTES: i64 = 16;

/// Rewrites the body of the loop over `var`, if all its stores are unmasked strided vectors that
/// lie side by side along the last axis of one buffer, which it does not read. Says if it did.
pub fn interleave_stores(kernel: &mut Kernel, var: Var) -> bool {
    let Some((corner, rows)) = rectangle(kernel, &kernel.get(var).body) else { return false };
    let Some(Lanes { axis, width, .. }) = corner.lanes else { return false };
    let last = corner.index.len() - 1;
    let mut body = kernel.get(var).body.clone();
    body.retain(|stmt| stmt.written().is_none());
    let mut done = 0;
    while done < rows.len() {
        let group = 1 << (rows.len() - done).min(width as usize).ilog2();
        for piece in transpose(kernel, &rows[done..done + group], &mut body) {
            for (at, lane) in piece.lanes.iter().enumerate() {
                let mut value = piece.value;
                if group < width as usize {
                    let picks = (at * group..(at + 1) * group).map(|pick| pick as i64).collect();
                    value = kernel.define(
                        &mut body,
                        value.ty.with_lanes(group as i64),
                        Op::Shuffle(value, value, picks),
                    );
                }
                let mut target = Access::new(corner.buffer, corner.index.clone());
                target.index[axis] = &target.index[axis] + *lane;
                target.index[last] = &target.index[last] + done as i64;
                target.lanes = (group > 1).then(|| Lanes {
                    axis: last,
                    width: group as i64,
                    active: Vec::new(),
                });
                body.push(Stmt::Store(target, value));
            }
        }
        done += group;
    }
    kernel.get_mut(var).body = body;
    true
}

/// The first store's access, and the stored vectors in order.
fn rectangle(kernel: &Kernel, body: &Block) -> Option<(Access, Vec<Value>)> {
    let corner = body.iter().find_map(Stmt::written)?;
    let (lanes, last) = (corner.lanes.as_ref()?, corner.index.len() - 1);
    let is_strided = lanes.axis != last && kernel.buffer(corner.buffer).unit_stride;
    if !is_strided || !lanes.active.is_empty() || lanes.width.count_ones() != 1 {
        return None;
    }
    let (mut expected, mut rows) = (corner.clone(), Vec::new());
    for stmt in body {
        match stmt {
            Stmt::Store(access, value) if *access == expected => {
                rows.push(*value);
                expected.index[last] = &expected.index[last] + 1;
            }
            Stmt::Let(..) if stmt.access().is_none_or(|access| access.buffer != corner.buffer) => {}
            Stmt::Prefetch(..) => {}
            _ => return None,
        }
    }
    Some((corner.clone(), rows))
}

/// A vector made of columns: for each of `lanes`, that lane of every row in turn.
struct Columns {
    value: Value,
    lanes: Vec<i64>,
}

/// Transposes a power of two of rows, by merging the columns of each half.
fn transpose(kernel: &Kernel, rows: &[Value], out: &mut Block) -> Vec<Columns> {
    let ty = rows[0].ty;
    if rows.len() == 1 {
        return vec![Columns { value: rows[0], lanes: (0..ty.lanes).collect() }];
    }
    let (top, bottom) = rows.split_at(rows.len() / 2);
    let height = top.len() as i64;
    let per_segment = ((SEGMENT_BYTES / ty.element.bytes()).min(ty.lanes) / height).max(2);
    let (tops, bottoms) = (transpose(kernel, top, out), transpose(kernel, bottom, out));
    let mut merged = Vec::new();
    for (top, bottom) in tops.iter().zip(&bottoms) {
        for half in 0..2 {
            let chosen = (0..ty.lanes / height)
                .filter(|column| column % per_segment * 2 / per_segment == half);
            let both = |column: i64| {
                [0, ty.lanes].map(|side| (0..height).map(move |row| side + column * height + row))
            };
            let picks = chosen.clone().flat_map(both).flatten().collect();
            let value = kernel.define(out, ty, Op::Shuffle(top.value, bottom.value, picks));
            merged.push(Columns {
                value,
                lanes: chosen.map(|column| top.lanes[column as usize]).collect(),
            });
        }
    }
    merged
}
