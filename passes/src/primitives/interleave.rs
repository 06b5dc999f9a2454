//! Turns strided vectors that fill a rectangle into rows, and a transposition in registers.

use std::collections::{BTreeMap, HashMap};

use super::cleanup::written_buffers;
use crate::ir::{Access, Block, Kernel, Lanes, Op, Stmt, Type, Value, rename_values};

/// Shuffles within this many bytes are the cheap ones on every vector unit.
pub const SEGMENT_BYTES: i64 = 16;

/// Rewrites each block in which unmasked strided vectors lie side by side along the last axis of a
/// buffer. It must only read that buffer, or else only write it and no other. Says if any changed.
pub fn interleave(kernel: &mut Kernel) -> bool {
    fn rewrite(kernel: &Kernel, block: &mut Block, renames: &mut HashMap<Value, Value>) -> bool {
        let mut has_acted =
            interleave_loads(kernel, block, renames) | interleave_stores(kernel, block);
        for nested in block.iter_mut().flat_map(Stmt::blocks_mut) {
            has_acted |= rewrite(kernel, nested, renames);
        }
        has_acted
    }
    let (mut body, mut renames) = (std::mem::take(&mut kernel.body), HashMap::new());
    let has_acted = rewrite(kernel, &mut body, &mut renames);
    if !renames.is_empty() {
        rename_values(&mut body, &renames);
    }
    kernel.body = body;
    has_acted
}

/// The lanes of an access that takes one whole column of a rectangle.
fn column_lanes<'a>(kernel: &Kernel, access: &'a Access) -> Option<&'a Lanes> {
    access.lanes.as_ref().filter(|lanes| {
        lanes.axis + 1 < access.index.len()
            && kernel.buffer(access.buffer).unit_stride
            && lanes.active.is_empty()
            && lanes.width.count_ones() == 1
    })
}

/// `length` cells of the rectangle that starts with the column `corner`.
fn row_of(corner: &Access, row: i64, start: i64, length: i64) -> Access {
    let (mut index, last) = (corner.index.clone(), corner.index.len() - 1);
    let axis = corner.lanes.as_ref().expect("it is a column").axis;
    index[axis] = &index[axis] + row;
    index[last] = &index[last] + start;
    let lanes = (length > 1).then(|| Lanes { axis: last, width: length, active: Vec::new() });
    Access { buffer: corner.buffer, index, lanes }
}

/// A column as the first of its rectangle, and how far it is from that.
fn locate(column: &Access) -> (Access, i64) {
    let (mut corner, last) = (column.clone(), column.index.len() - 1);
    let offset = column.index[last].constant_term();
    corner.index[last] = &corner.index[last] - offset;
    (corner, offset)
}

/// Each column comes with the neighbours that share a segment with it, at the first use of any. The
/// old values go in `renames`.
fn interleave_loads(
    kernel: &Kernel,
    block: &mut Block,
    renames: &mut HashMap<Value, Value>,
) -> bool {
    let mut rectangles: HashMap<Access, BTreeMap<i64, Option<Value>>> = HashMap::new();
    for stmt in &*block {
        if let Stmt::Let(_, Op::Load(access)) = stmt
            && column_lanes(kernel, access).is_some()
        {
            let (corner, offset) = locate(access);
            rectangles.entry(corner).or_default().insert(offset, None);
        }
    }
    if rectangles.is_empty() {
        return false;
    }
    let (written, known) = (written_buffers(block), renames.len());
    rectangles.retain(|corner, _| !written.contains(&corner.buffer));
    for stmt in std::mem::take(block) {
        if let Stmt::Let(value, Op::Load(access)) = &stmt
            && column_lanes(kernel, access).is_some()
            && let (corner, offset) = locate(access)
            && let Some(columns) = rectangles.get_mut(&corner)
        {
            let length = (SEGMENT_BYTES / value.ty.element.bytes()).min(value.ty.lanes);
            let is_inside =
                |start: &i64| columns.range(*start..start + length).count() as i64 == length;
            // The last segment of a ragged rectangle overlaps the one before.
            if columns[&offset].is_none()
                && let Some(start) = (offset + 1 - length..=offset).rfind(is_inside)
            {
                for (column, at) in
                    load_columns(kernel, &corner, start, length, block).into_iter().zip(start..)
                {
                    columns.entry(at).or_default().get_or_insert(column);
                }
            }
            if let Some(column) = columns[&offset] {
                renames.insert(*value, column);
                continue;
            }
        }
        block.push(stmt);
    }
    renames.len() > known
}

/// Loads put the pieces of rows in their segments for nothing, so no shuffle has to cross one.
fn load_columns(
    kernel: &Kernel,
    corner: &Access,
    start: i64,
    length: i64,
    out: &mut Block,
) -> Vec<Value> {
    let piece = Type::from(kernel.buffer(corner.buffer).element).with_lanes(length);
    let joined_rows = |first: i64| {
        let rows = (first..corner.width()).step_by(length as usize);
        let load = |row| kernel.define(out, piece, Op::Load(row_of(corner, row, start, length)));
        let mut pieces: Vec<Value> = rows.map(load).collect();
        while pieces.len() > 1 {
            let ty = piece.with_lanes(2 * pieces[0].ty.lanes);
            let join = |pair: &[Value]| {
                kernel.define(out, ty, Op::Shuffle(pair[0], pair[1], (0..ty.lanes).collect()))
            };
            pieces = pieces.chunks(2).map(join).collect();
        }
        pieces[0]
    };
    let rows: Vec<Value> = (0..length).map(joined_rows).collect();
    let mut columns = transpose(kernel, &rows, out);
    columns.sort_by_key(|column| column.lanes[0]);
    columns.into_iter().map(|column| column.value).collect()
}

fn interleave_stores(kernel: &Kernel, body: &mut Block) -> bool {
    let Some((corner, rows)) = stored_rectangle(kernel, body) else { return false };
    let width = corner.width();
    body.retain(|stmt| stmt.written().is_none());
    let mut done = 0;
    while done < rows.len() {
        let group = 1 << (rows.len() - done).min(width as usize).ilog2();
        for piece in transpose(kernel, &rows[done..done + group], body) {
            for (at, lane) in piece.lanes.iter().enumerate() {
                let mut value = piece.value;
                if group < width as usize {
                    let picks = (at * group..(at + 1) * group).map(|pick| pick as i64).collect();
                    value = kernel.define(
                        body,
                        value.ty.with_lanes(group as i64),
                        Op::Shuffle(value, value, picks),
                    );
                }
                let target = row_of(&corner, *lane, done as i64, group as i64);
                body.push(Stmt::Store(target, value));
            }
        }
        done += group;
    }
    true
}

/// The first store's access, and the stored vectors in order.
fn stored_rectangle(kernel: &Kernel, body: &Block) -> Option<(Access, Vec<Value>)> {
    let corner = body.iter().find_map(Stmt::written)?;
    column_lanes(kernel, corner)?;
    let last = corner.index.len() - 1;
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
    (rows.len() > 1).then(|| (corner.clone(), rows))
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
