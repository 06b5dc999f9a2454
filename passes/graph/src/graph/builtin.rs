//! The two kernels that no formula can state in the time that they need.

use std::cmp::Ordering;

use hopt_passes::ir::{Reduction, Scalar};
use hopt_passes::te::{Cells, Data};

use crate::{Dim, Graph, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// Copies `data[rows, width]`. Then, in order, it combines each row of `updates[count, width]`
    /// with the row that `positions[count]` names, or replaces that. It takes those three.
    Scatter { element: Scalar, combine: Option<Reduction> },
    /// Gives the places of the `count` greatest or least of each row of `keys[rows, width]`, in order.
    /// The keys are `f64` or `i64`. Of two that are equal the earlier is first, and NaN is greatest.
    Extremes { element: Scalar, are_greatest: bool },
}

impl Builtin {
    /// The rows, the width and the count, which its kernel takes first.
    pub fn sizes(self, graph: &Graph, node: &Node) -> Vec<Dim> {
        let count = match self {
            Builtin::Scatter { .. } => &graph[node.inputs[1]].shape[0],
            Builtin::Extremes { .. } => &graph[node.outputs[0]].shape[1],
        };
        [&graph[node.inputs[0]].shape[..], std::slice::from_ref(count)].concat()
    }

    /// `sizes` are those of [`Builtin::sizes`].
    pub fn evaluate(self, sizes: &[i64], inputs: &[&Data]) -> Data {
        let [rows, width, count] = [0, 1, 2].map(|at| sizes[at] as usize);
        match self {
            Builtin::Scatter { element, combine } => {
                let (positions, combine) =
                    (inputs[1].cells().into_integers(), combine.map(Reduction::binary));
                let places = positions
                    .into_iter()
                    .flat_map(|row| (0..width).map(move |at| row as usize * width + at));
                let cells = match (inputs[0].cells(), inputs[2].cells()) {
                    (Cells::Integers(data), Cells::Integers(updates)) => {
                        let apply = |a, b| combine.map_or(b, |it| it.on_integers(a, b, element));
                        Cells::Integers(scatter(data, places.zip(updates), apply))
                    }
                    (data, updates) => {
                        let apply = |a, b| combine.map_or(b, |it| it.apply(a, b));
                        Cells::Floats(scatter(
                            data.into_floats(),
                            places.zip(updates.into_floats()),
                            apply,
                        ))
                    }
                };
                Data::new(element, &sizes[..2], cells)
            }
            Builtin::Extremes { are_greatest, .. } => {
                let keys = inputs[0].cells();
                let order = |a: usize, b: usize| match &keys {
                    Cells::Integers(keys) => keys[a].cmp(&keys[b]),
                    Cells::Floats(keys) => (keys[a].is_nan().cmp(&keys[b].is_nan()))
                        .then(keys[a].partial_cmp(&keys[b]).unwrap_or(Ordering::Equal)),
                };
                let of_row = |row: usize| {
                    let mut places = Vec::from_iter(0..width);
                    places.sort_by(|a, b| {
                        let rising = order(row * width + a, row * width + b);
                        if are_greatest { rising.reverse() } else { rising }
                    });
                    places.into_iter().take(count).map(|place| place as i64)
                };
                let places = Cells::Integers((0..rows).flat_map(of_row).collect());
                Data::new(Scalar::I64, &[sizes[0], sizes[2]], places)
            }
        }
    }
}

fn scatter<T: Copy>(
    mut cells: Vec<T>,
    updates: impl Iterator<Item = (usize, T)>,
    combine: impl Fn(T, T) -> T,
) -> Vec<T> {
    for (place, update) in updates {
        // A position outside fails a check, so no call sees this result.
        cells.get_mut(place).into_iter().for_each(|cell| *cell = combine(*cell, update));
    }
    cells
}
