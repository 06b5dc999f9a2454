//! Fuses a product, the stages that work along its rows, and the product after them, as in attention.
//!
//! All of them go by blocks of rows, so that no tensor between the products is ever whole. Where the
//! stages between allow a running maximum, they also go by blocks of keys: the first product's
//! columns, which the second sums over. Then a tile's scores stay in the first cache.

mod chain;
mod steps;

pub(super) use chain::Chain;
use steps::{Factors, Writer};

use super::rules::inline_all;
use super::{Outcome, Rule, Sketch, register_tiles};
use crate::ceil_div;
use crate::schedule::{Schedule, Step};
use crate::te::{Dag, Definition, TensorId};

/// With up to this many rows, an operand is read too seldom to be worth packing.
pub(super) const FEW_ROWS: i64 = 3;
/// The rows over which a block of keys is packed once. Their sums are to stay in the second cache.
const PACKED_ROWS: i64 = 384;
/// The same where the scores of whole rows are kept.
const WHOLE_ROWS: i64 = 48;
/// The longest sum in a first product that is always fused.
const MAX_SHALLOW: i64 = 256;
/// The bytes of one operand's block of keys.
const KEY_BLOCK_BYTES: i64 = 64 << 10;

impl Chain {
    /// Whether the trips of the scores through memory count beside the products. Those of a deep
    /// product do not, and the planner would pack a constant ahead of the calls.
    pub fn pays(&self, dag: &Dag) -> bool {
        let [depth, keys] =
            [self.first, self.second].map(|id| dag[id].extents()[dag[id].shape.len()]);
        let mut operands = [self.first, self.second].into_iter().flat_map(|id| dag[id].reads());
        (depth <= MAX_SHALLOW || keys >= 2 * depth)
            && !operands.any(|(read, _)| dag[read].definition == Definition::Constant)
    }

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
            // Every height of a tile divides 840.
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
        let is_between = |id: &&TensorId| ![self.first, self.second].contains(id);
        let waits = |id: &TensorId| dag[*id].reduction().is_some() && !state.is_running(*id);
        if is_running && self.members.iter().filter(is_between).any(waits) {
            return None;
        }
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
