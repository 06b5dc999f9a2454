//! Random loops: axes that are cut into blocks and tiles in each of the ways that people write.

use fastrand::Rng;

use super::arrays::Length;
use super::{one_in, pick};

/// One of i, j and k. Expressions are MLIR's text, in the loops' variables and `%n`.
#[derive(Clone)]
pub struct Axis {
    pub length: Length,
    /// The steps of the loops that are still to be opened, from the inside out.
    pub steps: Vec<i64>,
    /// The first index of the piece that the open loops have come to.
    pub start: String,
    /// The piece ends at the least of these.
    ends: Vec<String>,
    /// Its length, if that is constant.
    piece: Option<i64>,
    pub is_open: bool,
}

/// A loop's head: it runs from `lower` to the least of `upper`.
pub struct Range {
    pub lower: String,
    pub upper: Vec<String>,
    pub step: i64,
}

impl Axis {
    pub fn new(length: Length, steps: Vec<i64>) -> Axis {
        let piece = (length.per_n == 0).then_some(length.constant);
        let ends = vec![piece.map_or("%n".into(), |piece| piece.to_string())];
        Axis { length, steps, start: "0".into(), ends, piece, is_open: false }
    }

    /// Steps for up to two levels of tiles, which divide a constant length now and then.
    pub fn tiled(
        random: &mut Rng,
        mut length: Length,
        tile: Option<i64>,
        has_blocks: bool,
    ) -> Axis {
        let mut steps = Vec::from_iter([1].into_iter().chain(tile));
        if has_blocks {
            let block = tile.map_or(random.i64(9..30), |tile| tile * random.i64(2..5));
            steps.push(block + i64::from(one_in(random, 6)));
        }
        if length.per_n == 0 && random.bool() {
            let step = pick(random, &steps);
            length.constant = (length.constant + step - 1) / step * step;
        }
        Axis::new(length, steps)
    }

    /// Ends an axis that no loop has entered after, or starts it at, the index of another.
    pub fn lean_on(&mut self, other: &Axis, is_end: bool) {
        match is_end {
            true => self.ends.push(format!("{} + 1", other.start)),
            false => self.start = other.start.clone(),
        }
        self.piece = None;
    }

    /// Enters its next loop, whose variable is `var`.
    pub fn open(&mut self, random: &mut Rng, var: &str) -> Range {
        let step = self.steps.pop().expect("it has a loop left");
        let lengths = match self.piece {
            Some(piece) => vec![piece.to_string()],
            None => Vec::from_iter(self.ends.iter().map(|end| format!("{end} - ({})", self.start))),
        };
        let counted = lengths.iter().map(|length| format!("({length}) ceildiv {step}")).collect();
        let (range, start) = match random.u8(..4) {
            0 => (
                Range { lower: "0".into(), upper: lengths, step },
                format!("{} + {var}", self.start),
            ),
            1 => (
                Range { lower: "0".into(), upper: counted, step: 1 },
                format!("{} + {var} * {step}", self.start),
            ),
            _ => (Range { lower: self.start.clone(), upper: self.ends.clone(), step }, var.into()),
        };
        self.piece = self.piece.filter(|piece| piece % step == 0).map(|_| step);
        if self.piece.is_some() {
            self.ends.clear();
        }
        self.ends.insert(0, format!("{start} + {step}"));
        (self.start, self.is_open) = (start, true);
        range
    }
}

/// The axis of each loop, from the outside in. Often it is the order of a library's product.
pub fn order(random: &mut Rng, axes: &[Axis]) -> Vec<usize> {
    let mut levels = Vec::new();
    for (axis, each) in axes.iter().enumerate() {
        levels.extend((0..each.steps.len()).map(|level| (level, axis)));
    }
    random.shuffle(&mut levels);
    let is_depth_outside = random.bool();
    if !one_in(random, 4) {
        let rank = |&(level, axis): &(usize, usize)| match axis {
            2 if level > 0 => 4,
            2 if is_depth_outside => 1,
            2 => -1,
            _ => 2 * level as i64,
        };
        levels.sort_by_key(|level| -rank(level));
    }
    levels.into_iter().map(|(_, axis)| axis).collect()
}
