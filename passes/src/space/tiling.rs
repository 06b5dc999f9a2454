//! Multi-level tiling: each axis of the result in four levels, and each of the reduction in two.
//!
//! The innermost level is the register tile. No tile has to divide its extent, the order within
//! each level is a knob, and so is the level at which each operand is packed.

use super::annotate::{Stride, stride};
use super::moves;
use super::{NONE, Sketch, register_tiles};
use crate::ceil_div;
use crate::te::{Tensor, TensorId};

/// Levels of the result (S) and of the reduction (R), from the outside in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Ansor's.
    Ssrsrs,
    /// GotoBLAS's.
    Srssrs,
}

impl Order {
    pub const ALL: [Order; 2] = [Self::Ssrsrs, Self::Srssrs];
}

/// A reduction's axis up to this long is not split.
const SHORT: i64 = 16;

/// One sketch for each axis that is worth vectorizing. `reader` takes the leading S levels.
pub fn derive(
    sketch: &Sketch,
    id: TensorId,
    reader: Option<TensorId>,
    order: Order,
) -> Vec<Sketch> {
    let tensor = &sketch.state.dag[id];
    let is_loadable = |axis: &usize| {
        tensor.reads().iter().all(|(read, index)| {
            match stride(&sketch.state.dag[*read], index, *axis) {
                Stride::Fixed | Stride::Contiguous => true,
                Stride::Spaced => sketch.state.dag[*read].compute().is_none(),
                Stride::Irregular => false,
            }
        })
    };
    let long = || (0..tensor.shape.len()).rev().filter(|axis| tensor.shape[*axis] > 1);
    let is_batch = |axis: &usize| tensor.reads().iter().all(|(_, index)| moves(index, *axis));
    let last = long().next().filter(is_loadable);
    // Across the result's rows, vectors cost a transposition. That pays where the rows are awkward.
    let is_served = last.is_some_and(|last| {
        tensor.shape[last] == sketch.lanes(id)
            || reader.is_none() && tensor.is_output && tensor.shape[last] >= sketch.lanes(id)
    });
    let others = long().skip(1).filter(|axis| {
        !is_served
            && is_loadable(axis)
            && !is_batch(axis)
            && tensor.shape[*axis] * 2 > sketch.lanes(id)
    });
    let mut axes: Vec<usize> =
        last.into_iter().chain(others.max_by_key(|axis| tensor.shape[*axis])).collect();
    axes.extend(long().next().filter(|_| axes.is_empty()));
    axes.into_iter()
        .map(|vector| Tiler { sketch: sketch.clone(), tensor, id, reader, vector, order }.run())
        .collect()
}

/// The counts that are worth trying, up to `most`: a ladder, its small divisors, and those that cut
/// it in few equal parts.
fn counts(most: i64) -> Vec<i64> {
    let ladder = (0..31)
        .flat_map(|power| [1 << power, 3 << power])
        .filter(|count| *count < most && *count <= 1024);
    let mut counts: Vec<i64> = ladder
        .chain([1, 2, 3].map(|parts| ceil_div(most, parts)))
        .chain((5..=SHORT).filter(|count| most % count == 0))
        .collect();
    counts.sort_unstable();
    counts.dedup();
    counts
}

fn nearest(choices: &[i64], wanted: i64) -> usize {
    choices.iter().rposition(|choice| *choice <= wanted).unwrap_or(0)
}

/// The rotations of a list, and its reverse.
fn orders(axes: &[usize]) -> Vec<Vec<usize>> {
    let mut orders: Vec<Vec<usize>> =
        (0..axes.len().max(1)).map(|first| [&axes[first..], &axes[..first]].concat()).collect();
    orders.extend((axes.len() > 2).then(|| axes.iter().rev().copied().collect()));
    orders
}

/// The loops of one level: all in order, the first, and the last.
struct Band {
    all: String,
    first: String,
    last: String,
}

struct Tiler<'a> {
    sketch: Sketch,
    tensor: &'a Tensor,
    id: TensorId,
    reader: Option<TensorId>,
    vector: usize,
    order: Order,
}

impl Tiler<'_> {
    fn axis(&self, stage: TensorId, axis: usize) -> String {
        self.sketch.state.compute(stage).axes[axis].clone()
    }

    fn line(&mut self, line: String) {
        self.sketch.template.lines.push(line);
    }

    /// Whether the operand that the vectors are loaded from moves along the axis.
    fn moves_vectors(&self, axis: usize) -> bool {
        self.tensor.reads().iter().any(|(_, index)| moves(index, self.vector) && moves(index, axis))
    }

    /// A knob for the order of `axes`, whose loops `name` gives. It starts from the orders in which
    /// the axes of the vectors' operand are outermost, or innermost, as `starts` says.
    fn band(
        &mut self,
        knob: &str,
        axes: &[usize],
        name: impl Fn(&Self, usize) -> String,
        starts: [bool; 2],
    ) -> Band {
        let orders = orders(axes);
        let spell = |order: &Vec<usize>| {
            let names: Vec<String> = order.iter().map(|axis| name(self, *axis)).collect();
            [
                names.join(" "),
                names.first().cloned().unwrap_or(NONE.into()),
                names.last().cloned().unwrap_or(NONE.into()),
            ]
        };
        let start = |is_outermost: bool| {
            let lead = |order: &Vec<usize>| {
                order.iter().take_while(|axis| self.moves_vectors(**axis) == is_outermost).count()
            };
            (0..orders.len()).rev().max_by_key(|at| lead(&orders[*at])).unwrap_or(0)
        };
        let (choices, starts, stem) = (
            orders.iter().map(spell).collect(),
            starts.map(start),
            format!("{}_{knob}", self.tensor.name),
        );
        let [all, first, last] = self.sketch.template.knob(
            [&stem, &format!("{stem}_first"), &format!("{stem}_last")],
            choices,
            &starts,
        );
        Band { all, first, last }
    }

    /// Splits the result's axes. A search starts either from blocks, as GotoBLAS has them, or from
    /// register tiles that each go through the whole reduction.
    fn split_result(&mut self, axes: &[usize], outer_levels: usize) {
        let (tiles, lanes, stage) = (
            register_tiles::best(self.tensor, self.vector, &self.sketch.machine),
            self.sketch.lanes(self.id),
            self.tensor.name.clone(),
        );
        let vector = self.vector;
        let cells =
            |tile: &Vec<i64>, axis: usize| tile[axis] * if axis == vector { lanes } else { 1 };
        let names =
            axes.iter().map(|axis| format!("{stage}_{}3", self.axis(self.id, *axis))).collect();
        let choices = tiles
            .iter()
            .map(|tile| axes.iter().map(|axis| cells(tile, *axis).to_string()).collect())
            .collect();
        let sides = self.sketch.template.tuple(names, choices, &[0]);
        for (&axis, side) in axes.iter().zip(sides) {
            let (name, size) = (self.axis(self.id, axis), self.tensor.shape[axis]);
            let counts = counts(ceil_div(size, if axis == self.vector { lanes } else { 1 }));
            let (all, block) = (
                counts.len() - 1,
                nearest(&counts, if axis == self.vector { 96 / cells(&tiles[0], axis) } else { 2 }),
            );
            let (middle, inner) = if self.moves_vectors(axis) {
                ([0, 0], [block, 0])
            } else {
                ([0, all], [nearest(&counts, 32), 0])
            };
            let middle = self.sketch.template.choice(&format!("{stage}_{name}1"), &counts, &middle);
            let inner = self.sketch.template.choice(&format!("{stage}_{name}2"), &counts, &inner);
            let Some(reader) = self.reader else {
                self.line(format!("split {stage} {name} {middle} {inner} {side}"));
                continue;
            };
            let host = format!("{} {}", self.sketch.name(reader), self.axis(reader, axis));
            if outer_levels == 2 {
                self.line(format!("split {host} {middle} {inner}*{side}"));
                self.line(format!("split {stage} {name} {side}"));
            } else {
                self.line(format!("split {host} {middle}*{inner}*{side}"));
                self.line(format!("split {stage} {name} {inner} {side}"));
            }
        }
    }

    /// Splits the long axes of the reduction, and returns its outer and its inner loops.
    fn split_reduction(&mut self) -> (Vec<String>, Band) {
        let (extents, stage) = (self.tensor.extents(), self.tensor.name.clone());
        let axes: Vec<usize> =
            (self.tensor.shape.len()..extents.len()).filter(|axis| extents[*axis] > 1).collect();
        let (terms, mut outer) =
            (axes.iter().map(|axis| extents[*axis]).product::<i64>(), Vec::new());
        let is_split = |axis: usize| extents[axis] > SHORT || axis == axes[0] && terms > 16 * SHORT;
        for &axis in axes.iter().filter(|axis| is_split(**axis)) {
            let (name, counts) = (self.axis(self.id, axis), counts(extents[axis]));
            let starts = [nearest(&counts, 256 * extents[axis] / terms), counts.len() - 1];
            let depth = self.sketch.template.choice(&format!("{stage}_{name}1"), &counts, &starts);
            self.line(format!("split {stage} {name} {depth}"));
            outer.push(format!("{name}.0"));
        }
        let name = |tiler: &Self, axis: usize| {
            tiler.axis(tiler.id, axis) + if is_split(axis) { ".1" } else { "" }
        };
        (outer, self.band("depth", &axes, name, [true; 2]))
    }

    fn run(mut self) -> Sketch {
        let (stage, id, rank) = (self.tensor.name.clone(), self.id, self.tensor.shape.len());
        let axes: Vec<usize> = (0..rank).filter(|axis| self.tensor.shape[*axis] > 1).collect();
        let outer_levels = if self.order == Order::Ssrsrs { 2 } else { 1 };
        self.split_result(&axes, outer_levels);
        let (blocks, depth) = self.split_reduction();

        // An axis that is one vector long has only a register loop.
        let is_stepped = |axis: &usize| {
            *axis != self.vector
                || self.tensor.shape[*axis] > self.sketch.lanes(id)
                || axes.len() == 1
        };
        let stepped: Vec<usize> = axes.iter().copied().filter(is_stepped).collect();
        let host = self.reader.unwrap_or(id);
        let skipped = if self.reader.is_some() { outer_levels } else { 0 };
        let owner =
            |level: usize| if level < outer_levels { (host, level) } else { (id, level - skipped) };
        let name = |tiler: &Self, axis: usize, level: usize| {
            format!("{}.{}", tiler.axis(owner(level).0, axis), owner(level).1)
        };
        let bands = [(0, [true, true]), (1, [false, false]), (2, [false, false])];
        let [outer, middle, inner] = bands.map(|(level, starts)| {
            self.band(
                &format!("order{level}"),
                &stepped,
                |tiler, axis| name(tiler, axis, level),
                starts,
            )
        });
        let others = Vec::from_iter(axes.iter().copied().filter(|axis| *axis != self.vector));
        let tile: Vec<String> =
            others.iter().chain([&self.vector]).map(|axis| name(&self, *axis, 3)).collect();
        let mut levels =
            vec![outer.all.clone(), middle.all.clone(), inner.all, depth.all, tile.join(" ")];
        levels.insert(outer_levels, blocks.join(" "));

        let host_name = self.sketch.name(host);
        let mut places = vec![
            format!("{host_name} {}", outer.last),
            format!("{} {}", self.sketch.name(owner(1).0), middle.last),
        ];
        if self.reader.is_some() {
            let rest: Vec<String> = axes
                .iter()
                .map(|axis| format!("{}.{outer_levels}", self.axis(host, *axis)))
                .collect();
            self.line(format!(
                "reorder {host_name} {} {}",
                levels[..outer_levels].join(" "),
                rest.join(" ")
            ));
            rest.last()
                .into_iter()
                .for_each(|last| self.line(format!("vectorize {host_name} {last}")));
            self.line(format!("compute_at {stage} {}", places[outer_levels - 1]));
            self.sketch.arranged.insert(host, places[..outer_levels].into());
        }
        self.line(format!("reorder {stage} {}", levels[skipped..].join(" ")));
        for (at, each) in tile.iter().enumerate() {
            self.line(format!(
                "{} {stage} {each}",
                if at + 1 == tile.len() { "vectorize" } else { "unroll" }
            ));
        }
        let factor = self.sketch.template.choice(&format!("{stage}_unroll"), [4, 1, 2, 8], &[0]);
        self.line(format!("unroll {stage} {} {factor}", depth.last));
        if self.sketch.threads > 1 {
            let parallel = self.sketch.template.choice(
                &format!("{stage}_parallel"),
                [&outer.first, &outer.last, NONE],
                &[0],
            );
            self.line(format!("parallel {host_name} {parallel}"));
        }
        let prefetch =
            self.sketch.template.choice(&format!("{stage}_prefetch"), [&stage, NONE], &[0]);
        self.line(format!("prefetch {prefetch}"));

        places.splice(
            outer_levels..outer_levels,
            blocks.last().map(|last| format!("{stage} {last}")),
        );
        self.sketch.operands.push((
            id,
            self.vector,
            places.clone(),
            [if blocks.is_empty() { outer_levels - 1 } else { outer_levels }, 0],
        ));
        self.sketch.arranged.insert(id, places);
        let order = if self.order == Order::Ssrsrs { "SSRSRS" } else { "SRSSRS" };
        let detail = format!("{stage}: {order}, with vectors along {}", self.axis(id, self.vector));
        let title = &mut self.sketch.template.title;
        *title = if title.is_empty() { detail } else { format!("{detail}; {title}") };
        self.sketch
    }
}
