//! Lays out buffers whose sizes each call decides.
//!
//! They take turns in a few slots, each as large as its largest tenant. So a call works out one
//! offset for each slot, however many buffers there are.

use std::collections::BTreeMap;

use super::offsets::Buffer;
use crate::Dim;

#[derive(Default)]
struct Slot {
    sizes: Vec<Dim>,
    /// The last node of each tenant, by its first.
    turns: BTreeMap<usize, usize>,
}

/// The offset of each buffer, and the end of all. Slots start at multiples of `alignment`.
pub fn offsets(buffers: &[Buffer<Dim>], alignment: i64) -> (Vec<Dim>, Dim) {
    let mut order = Vec::from_iter(0..buffers.len());
    order.sort_by_cached_key(|at| -buffers[*at].bytes.typical());
    let (mut slots, mut numbers) = (Vec::<Slot>::new(), vec![0; buffers.len()]);
    for at in order {
        let Buffer { bytes, first, last } = &buffers[at];
        let is_free = |number: &usize| {
            slots[*number].turns.range(..=last).next_back().is_none_or(|(_, end)| end < first)
        };
        let free = (0..slots.len()).filter(is_free);
        numbers[at] =
            free.min_by_key(|it| !slots[*it].sizes.contains(bytes)).unwrap_or(slots.len());
        slots.resize_with(slots.len().max(numbers[at] + 1), Slot::default);
        let slot = &mut slots[numbers[at]];
        slot.turns.insert(*first, *last);
        if !slot.sizes.contains(bytes) {
            slot.sizes.push(bytes.clone());
        }
    }
    let mut starts = vec![Dim::default()];
    for Slot { sizes, .. } in slots {
        let largest = sizes.into_iter().reduce(|a, b| a.max(b)).unwrap_or_default();
        starts.push(&starts[starts.len() - 1] + largest.ceil_div(alignment) * alignment);
    }
    (
        numbers.into_iter().map(|number| starts[number].clone()).collect(),
        starts.pop().unwrap_or_default(),
    )
}
