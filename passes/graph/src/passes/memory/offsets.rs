//! Lays buffers in one workspace, so that those that are live together do not overlap.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug)]
pub struct Buffer<S = i64> {
    pub bytes: S,
    /// The first and the last node at which it is live.
    pub first: usize,
    pub last: usize,
}

/// Ranges of bytes, each end by its start. Those that touch are one.
#[derive(Clone, Default)]
struct Taken(BTreeMap<i64, i64>);

impl Taken {
    fn insert(&mut self, mut start: i64, mut end: i64) {
        while let Some((&from, &to)) =
            self.0.range(..=end).next_back().filter(|(_, to)| **to >= start)
        {
            self.0.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.0.insert(start, end);
    }

    /// The end of the last range that meets this one.
    fn clash(&self, start: i64, end: i64) -> Option<i64> {
        self.0.range(..end).next_back().map(|(_, to)| *to).filter(|to| *to > start)
    }
}

/// The bytes that are taken in a span of nodes. Spans are halved into a tree, whose root is 1. So a
/// buffer meets a few merged sets, and not each of the buffers before it.
#[derive(Clone, Default)]
struct Span {
    throughout: Taken,
    sometime: Taken,
}

/// The spans that make up a buffer's life, and those that have only a part in it.
fn spans_of(buffer: &Buffer, leaves: usize) -> (Vec<usize>, Vec<usize>) {
    let (mut whole, mut partial) = (Vec::new(), Vec::new());
    let mut pending = vec![(1, 0, leaves - 1)];
    while let Some((span, first, last)) = pending.pop() {
        if buffer.first <= first && last <= buffer.last {
            whole.push(span);
        } else if buffer.first <= last && first <= buffer.last {
            partial.push(span);
            let middle = first.midpoint(last);
            pending.extend([(2 * span, first, middle), (2 * span + 1, middle + 1, last)]);
        }
    }
    (whole, partial)
}

/// From the largest on, each buffer takes the lowest gap among those that it is live with.
pub fn offsets(buffers: &[Buffer]) -> Vec<i64> {
    let leaves =
        buffers.iter().map(|buffer| buffer.last + 1).max().unwrap_or(1).next_power_of_two();
    let mut spans = vec![Span::default(); 2 * leaves];
    let mut offsets = vec![0; buffers.len()];
    let mut order = Vec::from_iter(0..buffers.len());
    order.sort_by_key(|at| -buffers[*at].bytes);
    for at in order {
        let (whole, partial) = spans_of(&buffers[at], leaves);
        let rivals = (whole.iter().map(|span| &spans[*span].sometime))
            .chain(partial.iter().map(|span| &spans[*span].throughout));
        let (mut start, bytes) = (0, buffers[at].bytes);
        while let Some(end) = rivals.clone().find_map(|taken| taken.clash(start, start + bytes)) {
            start = end;
        }
        whole.iter().for_each(|span| spans[*span].throughout.insert(start, start + bytes));
        for span in whole.into_iter().chain(partial) {
            spans[span].sometime.insert(start, start + bytes);
        }
        offsets[at] = start;
    }
    offsets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_takes_turns_in_two_buffers() {
        let chain = [0, 1, 2].map(|first| Buffer { bytes: 640, first, last: first + 1 });
        assert_eq!(offsets(&chain), [0, 640, 0]);
    }

    #[test]
    fn each_buffer_takes_the_lowest_gap() {
        let mut random = fastrand::Rng::with_seed(1);
        let buffer = |at: usize| {
            let longest = if at.is_multiple_of(10) { 60 } else { 6 };
            Buffer {
                bytes: random.i64(1..40),
                first: at / 2,
                last: at / 2 + random.usize(..longest),
            }
        };
        let buffers = Vec::from_iter((0..200).map(buffer));
        let mut placed = Vec::from_iter(offsets(&buffers).into_iter().zip(buffers));
        placed.sort_by_key(|(_, buffer)| -buffer.bytes);
        for (at, (offset, own)) in placed.iter().enumerate() {
            let is_free = |start: &i64| {
                placed[..at].iter().all(|(from, other)| {
                    let is_apart = from + other.bytes <= *start || start + own.bytes <= *from;
                    is_apart || other.last < own.first || own.last < other.first
                })
            };
            assert_eq!((0..).find(is_free), Some(*offset));
        }
    }
}
