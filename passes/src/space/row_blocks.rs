//! Fuses a product, the stages that work along its rows, and the product after them, as in attention.
//!
//! All of them go by blocks of rows, so that no tensor between the products is ever whole. Where the
//! stages between allow a running maximum, they also go by blocks of keys: the first product's
//! columns, which the second sums over. Then a tile's scores stay in the first cache.

use std::collections::{BTreeSet, HashMap};

use super::annotate::{Stride, stride};
use super::rules::inline_all;
use super::{Outcome, Rule, Sketch, moves, register_tiles};
use crate::ceil_div;
use crate::ir::{Affine, Reduction, Var};
use crate::plan::prices::MIN_SHARE;
use crate::schedule::{Schedule, State, Step};
use crate::te::TensorId;

/// With up to this many rows, an operand is read too seldom to be worth packing.
pub(super) const FEW_ROWS: i64 = 3;
/// The rows over which a block of keys is packed once. Their sums are to stay in the second cache.
const PACKED_ROWS: i64 = 384;
/// The same where the scores of whole rows are kept.
const WHOLE_ROWS: i64 = 48;
/// The bytes of one operand's block of keys.
const KEY_BLOCK_BYTES: i64 = 64 << 10;

/// For each axis of a stage's result, the axis of the last stage that it is, if any.
type Labels = Vec<Option<usize>>;

/// Stages that each compute a row from the same row of those before.
#[derive(Clone)]
pub(super) struct Chain {
    pub first: TensorId,
    pub second: TensorId,
    last: TensorId,
    /// All stages but the last, in order.
    members: Vec<TensorId>,
    labels: HashMap<TensorId, Labels>,
    /// The axes of the last stage that all have.
    shared: BTreeSet<usize>,
    /// The one of those along which the products reuse their other operands.
    rows: Option<usize>,
}

/// Of each stage that only leads to `last`. An axis has a label if all reads agree on it.
fn labels(state: &State, last: TensorId) -> HashMap<TensorId, Labels> {
    let dag = &state.dag;
    let mut all = HashMap::from([(last, Labels::from_iter((0..dag[last].shape.len()).map(Some)))]);
    for &id in state.order.iter().rev().filter(|id| !dag[**id].is_output && **id != last) {
        let of_reader = |reader: &TensorId| {
            let theirs = all.get(reader)?;
            let reads = dag[*reader].reads().into_iter().filter(|(read, _)| *read == id);
            Some(Vec::from_iter(reads.map(|(_, index)| {
                let label = |index: &Affine| {
                    (0..theirs.len()).find(|axis| *index == Var(*axis as u32).into())
                };
                Labels::from_iter(index.iter().map(|index| theirs[label(index)?]))
            })))
        };
        let Some(reads) = state.readers(id).iter().map(of_reader).collect::<Option<Vec<_>>>()
        else {
            continue;
        };
        let agree =
            |a: Labels, b: Labels| a.iter().zip(b).map(|(a, b)| a.filter(|_| *a == b)).collect();
        all.extend(reads.into_iter().flatten().reduce(agree).map(|own| (id, own)));
    }
    all
}

/// A float sum along one axis, of two operands that both move along it.
fn is_product(state: &State, id: TensorId) -> bool {
    let (tensor, rank) = (&state.dag[id], state.dag[id].shape.len());
    let reads = tensor.reads();
    tensor.reduction() == Some(Reduction::Add)
        && tensor.element.is_float()
        && tensor.extents().len() == rank + 1
        && reads.len() == 2
        && reads[0].0 != reads[1].0
        && reads.iter().all(|(_, index)| moves(index, rank))
}

impl Chain {
    fn of(state: &State, second: TensorId) -> Option<Chain> {
        let (dag, mut last) = (&state.dag, second);
        is_product(state, second).then_some(())?;
        while let ([reader], false) = (&state.readers(last)[..], dag[last].is_output)
            && dag[*reader].reduction().is_none()
            && dag[*reader].cells() == dag[last].cells()
        {
            last = *reader;
        }
        let labels = labels(state, last);
        let of = |id: &TensorId| {
            labels.get(id).map(|own| BTreeSet::from_iter(own.iter().flatten().copied()))
        };
        let before = state.order.iter().copied().take_while(|id| *id != second);
        let first = before.filter(|id| labels.contains_key(id) && is_product(state, *id)).last()?;
        let shared = of(&first)?;
        let has_rows = |id: &TensorId| of(id).is_some_and(|own| own.is_superset(&shared));
        let mut members = vec![first];
        for id in state.order.iter().filter(|id| **id != last || last == second) {
            let follows = dag[*id].reads().iter().any(|(read, _)| members.contains(read));
            (!follows || has_rows(id)).then_some(())?;
            members.extend(follows.then_some(*id));
        }
        let reduces =
            |id: &TensorId| dag[*id].reduction().is_some() && ![first, second].contains(id);
        let is_alone =
            |id: &TensorId| state.readers(*id).iter().all(|it| *it == last || members.contains(it));
        let reads_once =
            dag[second].reads().iter().filter(|(read, _)| members.contains(read)).count() == 1;
        let is_chain = members.contains(&second)
            && reads_once
            && members.iter().any(reduces)
            && members.iter().filter(|id| **id != last).all(is_alone);
        let mut chain = Chain { first, second, last, members, labels, shared, rows: None };
        let is_reused = |label: &usize| {
            [first, second].iter().all(|id| {
                let axis = chain.axis(*id, *label);
                dag[*id].reads().iter().any(|(_, index)| !moves(index, axis))
            })
        };
        is_chain.then_some(())?;
        chain.rows =
            chain.shared.iter().copied().filter(is_reused).max_by_key(|it| dag[last].shape[*it]);
        [first, second].iter().all(|id| chain.columns(state, *id).is_some()).then_some(chain)
    }

    fn axis(&self, id: TensorId, label: usize) -> usize {
        self.labels[&id].iter().position(|it| *it == Some(label)).expect("all members have it")
    }

    /// The axes of a stage, those of its reduction too, that lie within one row.
    fn within_row(&self, state: &State, id: TensorId) -> Vec<usize> {
        let is_shared = |axis: &usize| {
            self.labels[&id]
                .get(*axis)
                .copied()
                .flatten()
                .is_some_and(|it| self.shared.contains(&it))
        };
        (0..state.dag[id].extents().len()).filter(|axis| !is_shared(axis)).collect()
    }

    /// The axis of a product's result that its other operand has.
    fn columns(&self, state: &State, id: TensorId) -> Option<usize> {
        let (tensor, mut axes) = (&state.dag[id], self.within_row(state, id));
        axes.pop();
        let long = Vec::from_iter(axes.iter().copied().filter(|axis| tensor.shape[*axis] > 1));
        if long.len() > 1 { None } else { long.last().or(axes.last()).copied() }
    }

    /// The first product's axis of rows.
    pub fn row_axis(&self) -> Option<usize> {
        self.rows.map(|label| self.axis(self.first, label))
    }
}

/// The factors of a chain's loops, as a template spells them.
struct Factors {
    /// Of a register tile: its rows, and its columns in each product.
    tile: (i64, [i64; 2]),
    /// The tiles in a block of rows, and those of the first product in a block of keys.
    row_tiles: String,
    key_tiles: String,
}

/// Writes the steps of a chain.
struct Writer<'a> {
    chain: &'a Chain,
    sketch: &'a Sketch,
    factors: &'a Factors,
    is_running: bool,
    lines: Vec<String>,
}

impl Writer<'_> {
    fn has_many_rows(&self) -> bool {
        self.chain
            .rows
            .is_some_and(|it| self.sketch.state.dag[self.chain.last].shape[it] > FEW_ROWS)
    }

    fn is_shared(&self) -> bool {
        let (sketch, id) = (self.sketch, self.chain.second);
        // With few rows, each multiplication waits for its operand.
        let cost = if self.has_many_rows() { 1.0 } else { 8.0 } / sketch.lanes(id) as f64;
        sketch.threads > 1 && sketch.state.dag[id].points() * cost >= MIN_SHARE
    }

    fn name(&self, id: TensorId, axis: usize) -> String {
        self.sketch.state.compute(id).axes[axis].clone()
    }

    fn rows(&self, id: TensorId) -> Option<String> {
        self.chain.rows.map(|label| self.name(id, self.chain.axis(id, label)))
    }

    fn step(&mut self, kind: &str, id: TensorId, rest: impl AsRef<str>) {
        self.lines.push(format!("{kind} {} {}", self.sketch.name(id), rest.as_ref()));
    }

    /// Puts `inner` innermost. Each names an axis, or a part of one.
    fn reorder(&mut self, id: TensorId, inner: &[String]) -> Vec<String> {
        let is_inner = |axis: &String| {
            inner.iter().any(|it| {
                it == axis
                    || it.strip_prefix(axis.as_str()).is_some_and(|rest| rest.starts_with('.'))
            })
        };
        let outer = Vec::from_iter(
            self.sketch.state.compute(id).axes.iter().filter(|it| !is_inner(it)).cloned(),
        );
        self.step("reorder", id, [&outer[..], inner].concat().join(" "));
        outer
    }

    /// Returns the loop over the blocks of rows, as `HOST LOOP`.
    fn arrange_last(&mut self) -> Option<String> {
        let (id, (rows, _)) = (self.chain.last, self.factors.tile);
        let within = self.chain.within_row(&self.sketch.state, id);
        let mut inner = Vec::from_iter(within.iter().map(|axis| self.name(id, *axis)));
        let (vector, mut blocks) = (inner.last()?.clone(), None);
        if let Some(axis) = self.rows(id) {
            self.step("split", id, format!("{axis} {}*{rows}", self.factors.row_tiles));
            inner.splice(0..0, [format!("{axis}.0"), format!("{axis}.1")]);
            blocks = Some(format!("{axis}.0"));
        }
        let mut outer = self.reorder(id, &inner).into_iter().chain(blocks);
        let mut place = outer.next()?;
        for next in outer {
            if self.is_shared() {
                self.step("fuse", id, format!("{place} {next}"));
            }
            place = if self.is_shared() { format!("{place}+{next}") } else { next };
        }
        self.step("vectorize", id, vector);
        if self.is_shared() {
            self.step("parallel", id, &place);
        }
        Some(format!("{} {place}", self.sketch.name(id)))
    }

    /// The operand of a product that its rows share.
    fn shared_operand(&self, id: TensorId) -> Option<TensorId> {
        let (state, columns) = (&self.sketch.state, self.chain.columns(&self.sketch.state, id)?);
        state.dag[id]
            .reads()
            .into_iter()
            .find(|(_, index)| moves(index, columns))
            .map(|(read, _)| read)
    }

    fn pack(&mut self, id: TensorId, place: &str) {
        let state = &self.sketch.state;
        if let Some(operand) =
            self.shared_operand(id).filter(|it| self.has_many_rows() && !state.looks_up(*it))
        {
            self.step("cache_read", id, format!("{} at {place}", self.sketch.name(operand)));
        }
    }

    /// Returns its loop over the blocks of keys, and the one over the tiles of rows inside that.
    fn arrange_second(&mut self) -> Option<[String; 2]> {
        let (id, state, (rows, widths)) =
            (self.chain.second, &self.sketch.state, self.factors.tile);
        let [columns, keys] = [self.chain.columns(state, id)?, state.dag[id].shape.len()]
            .map(|axis| self.name(id, axis));
        self.step("split", id, format!("{keys} {}*{}", self.factors.key_tiles, widths[0]));
        self.step("split", id, format!("{columns} {}", widths[1]));
        let parts = self.rows(id).map(|axis| {
            self.step("split", id, format!("{axis} {rows}"));
            [0, 1].map(|part| format!("{axis}.{part}"))
        });
        let (tiles, cells) = parts.map(|[tiles, cells]| (tiles, cells)).unzip();
        let order = [
            Some(format!("{keys}.0")),
            tiles.clone(),
            Some(format!("{columns}.0")),
            Some(format!("{keys}.1")),
            cells.clone(),
            Some(format!("{columns}.1")),
        ];
        self.reorder(id, &Vec::from_iter(order.into_iter().flatten()));
        cells.into_iter().for_each(|axis| self.step("unroll", id, axis));
        self.step("vectorize", id, format!("{columns}.1"));
        self.step("unroll", id, format!("{keys}.1 {}", if self.has_many_rows() { 4 } else { 2 }));
        let blocks = format!("{keys}.0");
        let places = [&blocks, tiles.as_ref().unwrap_or(&blocks)]
            .map(|axis| format!("{} {axis}", self.sketch.name(id)));
        self.pack(id, &places[0]);
        Some(places)
    }

    /// `blocks` is the second product's loop over the blocks of keys.
    fn arrange_first(&mut self, blocks: &str) -> Option<()> {
        let (id, state, (rows, widths)) = (self.chain.first, &self.sketch.state, self.factors.tile);
        let (tensor, columns) = (&state.dag[id], self.chain.columns(state, id)?);
        let [keys, depth] = [columns, tensor.shape.len()].map(|axis| self.name(id, axis));
        let is_across = |(read, index): &(TensorId, &[_])| {
            stride(&state.dag[*read], index, columns) == Stride::Contiguous
        };
        if !self.has_many_rows() && !tensor.reads().iter().any(is_across) {
            // Each score is a dot product of two rows as they lie.
            let order = Vec::from_iter(
                [Some(keys), self.rows(id), Some(depth.clone())].into_iter().flatten(),
            );
            self.reorder(id, &order);
            self.step("vectorize", id, depth);
            return Some(());
        }
        self.step("split", id, format!("{keys} {} {}", self.factors.key_tiles, widths[0]));
        let parts = self.rows(id).map(|axis| {
            self.step("split", id, format!("{axis} {rows}"));
            [0, 1].map(|part| format!("{axis}.{part}"))
        });
        let (tiles, cells) = parts.map(|[tiles, cells]| (tiles, cells)).unzip();
        let order = [
            Some(format!("{keys}.0")),
            tiles,
            Some(format!("{keys}.1")),
            Some(depth.clone()),
            cells.clone(),
            Some(format!("{keys}.2")),
        ];
        self.reorder(id, &Vec::from_iter(order.into_iter().flatten()));
        cells.into_iter().for_each(|axis| self.step("unroll", id, axis));
        self.step("vectorize", id, format!("{keys}.2"));
        self.step("unroll", id, format!("{depth} 4"));
        let own = format!("{} {keys}.0", self.sketch.name(id));
        self.pack(id, if self.is_running { blocks } else { &own });
        Some(())
    }

    /// Vectors go along a row, or across the rows if the stage has one cell for each.
    fn arrange_between(&mut self, id: TensorId) {
        let (tensor, within) =
            (&self.sketch.state.dag[id], self.chain.within_row(&self.sketch.state, id));
        let along = within.iter().rfind(|axis| tensor.extents()[**axis] > 1).or(within.last());
        let (rows, along) = (self.rows(id), along.map(|axis| self.name(id, *axis)));
        let order = Vec::from_iter(rows.iter().chain(&along).cloned());
        let Some(vector) = order.last().cloned() else { return };
        self.reorder(id, &order);
        self.step("vectorize", id, &vector);
        if tensor.reduction().is_some() {
            self.step("unroll", id, format!("{vector} 4"));
        }
    }

    fn write(mut self) -> Option<Vec<String>> {
        let (chain, state) = (self.chain, &self.sketch.state);
        let row_block = self.arrange_last()?;
        let [blocks, tiles] = self.arrange_second()?;
        self.arrange_first(&blocks)?;
        // What a sum reads is computed for each tile, and what only follows from the sums after them.
        let mut in_tile = vec![chain.second];
        for &id in chain.members.iter().rev() {
            if state.dag[id].reduction().is_some()
                || state.readers(id).iter().any(|it| in_tile.contains(it))
            {
                in_tile.push(id);
            }
            if ![chain.first, chain.second].contains(&id) {
                self.arrange_between(id);
            }
            let is_in_tile = self.is_running && id != chain.second && in_tile.contains(&id);
            self.step("compute_at", id, if is_in_tile { &tiles } else { &row_block });
        }
        Some(self.lines)
    }
}

impl Chain {
    /// The rows of the register tile, and its columns in each product.
    fn tile(&self, sketch: &Sketch) -> Option<(i64, [i64; 2])> {
        let (state, machine) = (&sketch.state, &sketch.machine);
        let count = self.rows.map_or(1, |label| state.dag[self.last].shape[label]);
        let lanes = sketch.lanes(self.second);
        let mut products = [self.first, self.second].map(|id| (state.dag[id].clone(), id));
        let mut tiles = Vec::new();
        for (tensor, id) in &mut products {
            let (columns, rows) =
                (self.columns(state, *id)?, self.rows.map(|it| self.axis(*id, it)));
            // One tile serves any number of keys, and the batch has no part in it.
            let width = if *id == self.first { 96 * lanes } else { tensor.shape[columns] };
            tensor.shape.fill(1);
            tensor.shape[columns] = width;
            rows.inspect(|axis| tensor.shape[*axis] = if count > FEW_ROWS { 840 } else { 1 });
            let best = register_tiles::best(tensor, columns, machine).into_iter();
            tiles.push(Vec::from_iter(
                best.map(|tile| (rows.map_or(1, |axis| tile[axis]), tile[columns])),
            ));
        }
        // Without a register to spare, the packed operand is loaded again for each row.
        let has_room = |(rows, vectors): &(i64, i64)| {
            rows * vectors + rows.min(vectors) + 2 <= machine.isa.registers()
        };
        tiles.iter_mut().for_each(|all| all.retain(has_room));
        let (rows, vectors) = *tiles[1].first()?;
        let fitting = (machine.isa.registers() - 1) / (rows + 1);
        let others =
            tiles[0].iter().find(|tile| tile.0 == rows).map_or(fitting.clamp(1, 4), |tile| tile.1);
        Some((rows, [others * lanes, vectors * lanes]))
    }

    /// Adds the chain's steps to the sketch. With `has_knobs`, a search may change its blocks.
    fn arrange(&self, sketch: &Sketch, is_running: bool, has_knobs: bool) -> Option<Sketch> {
        let (mut next, dag, tile) = (sketch.clone(), &sketch.state.dag, self.tile(sketch)?);
        let (rows, shape) = (tile.0, &dag[self.last].shape);
        let count = self.rows.map_or(1, |label| shape[label]);
        let batch: i64 =
            self.shared.iter().filter(|it| Some(**it) != self.rows).map(|it| shape[*it]).product();
        // Blocks are even, and there are enough of them to go round the threads.
        let mut blocks = ceil_div(count, if is_running { PACKED_ROWS } else { WHOLE_ROWS });
        let is_uneven = |blocks: i64| {
            blocks * batch % sketch.threads != 0 && blocks * batch < 8 * sketch.threads
        };
        while is_uneven(blocks) && count / (blocks + 1) >= WHOLE_ROWS / 2 {
            blocks += 1;
        }
        let row_tiles = if blocks > 1 {
            ceil_div(count, blocks * rows)
        } else if count > FEW_ROWS {
            ceil_div(if is_running { PACKED_ROWS } else { WHOLE_ROWS }, rows)
        } else {
            count
        };
        let depth = dag[self.first]
            .extents()
            .pop()?
            .max(dag[self.second].shape[self.columns(&sketch.state, self.second)?]);
        let keys = (KEY_BLOCK_BYTES / depth / dag[self.second].element.bytes()).clamp(64, 512);
        let stage = sketch.name(self.second);
        let mut knob = |name: &str, best: i64| {
            let choices = [best, ceil_div(best, 2), 2 * best, ceil_div(best, 4)];
            next.template.choice(
                &format!("{stage}_{name}"),
                choices.into_iter().take(if has_knobs { 4 } else { 1 }),
                &[0],
            )
        };
        let factors = Factors {
            tile,
            row_tiles: knob("rows", row_tiles),
            key_tiles: knob("keys", ceil_div(keys, tile.1[0])),
        };
        let lines =
            Writer { chain: self, sketch, factors: &factors, is_running, lines: Vec::new() }
                .write()?;

        let mut trial = next.template.clone();
        trial.lines.clone_from(&lines);
        let steps = trial.fill(&trial.starts()[0]).parse::<Schedule>().ok()?.steps;
        let state = sketch.state.clone().taking(&steps).ok()?;
        let sums = self.members.iter().filter(|id| dag[**id].reduction().is_some());
        (!is_running
            || sums
                .filter(|id| ![self.first, self.second].contains(id))
                .all(|id| state.is_running(*id)))
        .then_some(())?;
        next.template.lines.extend(lines);
        for id in self.members.iter().chain([&self.last]) {
            next.arranged.insert(*id, Vec::new());
            next.pending.retain(|other| other != id);
        }
        Some(next)
    }
}

/// The sketch with the chain arranged whose second product is `stage`, if there is one.
pub(super) fn fuse(sketch: &Sketch, stage: TensorId, has_knobs: bool) -> Option<(Sketch, Chain)> {
    let (mut chain, mut sketch) = (Chain::of(&sketch.state, stage)?, sketch.clone());
    if chain.last == stage {
        let step = Step::CacheWrite { stage: sketch.name(stage) };
        sketch.restructure(&step, step.to_string()).ok()?;
        chain =
            Chain::of(&sketch.state, *sketch.pending.last()?).filter(|it| it.last != it.second)?;
    }
    let is_free = |id: &TensorId| !sketch.arranged.contains_key(id);
    chain.members.iter().chain([&chain.last]).all(is_free).then_some(())?;
    let arranged =
        [true, false].into_iter().find_map(|runs| chain.arrange(&sketch, runs, has_knobs))?;
    Some((arranged, chain))
}

/// The rule that fuses two products, and the stages that work along the rows between them.
pub struct RowBlocks;

impl Rule for RowBlocks {
    fn name(&self) -> &str {
        "fuse with the product before it, by blocks of rows"
    }

    fn apply(&self, sketch: &Sketch, stage: TensorId) -> Outcome {
        let mut inlined = sketch.clone();
        if Chain::of(&sketch.state, stage).is_some() {
            inline_all(&mut inlined);
        }
        match fuse(&inlined, stage, true) {
            Some((fused, _)) => Outcome::Also(vec![fused]),
            None => Outcome::Pass,
        }
    }
}
