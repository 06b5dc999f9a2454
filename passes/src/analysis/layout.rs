//! Layouts of packed buffers, and the layout in which a nest reads its operand in sequence.

use super::Site;
use crate::ir::Affine;

/// One axis of a packed buffer: a step along it is `stride` steps along `axis` of the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digit {
    pub axis: usize,
    pub stride: i64,
}

/// The axes of a packed buffer, outermost first. An offset along each original axis is written
/// in mixed radix, with the strides of that axis's digits as place values; one of them is 1.
///
/// BLIS's `[M_C / M_R][K_C][M_R]` is `(0, M_R), (1, 1), (0, 1)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout(pub Vec<Digit>);

impl Layout {
    pub fn row_major(rank: usize) -> Layout {
        Layout((0..rank).map(|axis| Digit { axis, stride: 1 }).collect())
    }

    /// The layout that `site` walks front to back, as its loops run.
    pub fn read_in_order_by(site: &Site<'_>) -> Layout {
        let index = &site.access.index;
        let mut digits = Vec::new();
        for each in &site.loops {
            for (axis, expr) in index.iter().enumerate() {
                let stride = expr.coefficient(each.var).unwrap_or(0).abs();
                digits.extend((stride > 0).then_some(Digit { axis, stride }));
            }
        }
        // Steps that were unrolled no longer have a loop. Those of the innermost loop come first.
        let mut axes: Vec<usize> = digits.iter().rev().map(|digit| digit.axis).collect();
        axes.extend(0..index.len());
        for axis in axes {
            let unit = Digit { axis, stride: 1 };
            if !digits.contains(&unit) {
                let is_moved = digits.iter().any(|digit| digit.axis == axis);
                let is_leading = !is_moved && axis + 2 < index.len();
                digits.insert(if is_leading { 0 } else { digits.len() }, unit);
            }
        }
        // Lanes, present or to come, have to be contiguous.
        let marked = site.loops.iter().find(|each| each.marks.vectorize);
        let planned = marked.and_then(|each| site.access.axis_stepped_by(each.var));
        if let Some(axis) = site.access.lanes.as_ref().map(|lanes| lanes.axis).or(planned) {
            digits.retain(|digit| *digit != Digit { axis, stride: 1 });
            digits.push(Digit { axis, stride: 1 });
        }

        let mut merged: Vec<Digit> = Vec::new();
        for digit in digits {
            if merged
                .last()
                .is_some_and(|last| last.axis == digit.axis && last.stride > digit.stride)
            {
                merged.pop();
            }
            if !merged.contains(&digit) {
                merged.push(digit);
            }
        }
        Layout(merged)
    }

    /// Drops each leading digit that rounds its axis up, where long runs are left without it.
    pub fn with_less_padding(mut self, extents: &[i64]) -> Layout {
        const LONG_RUN: i64 = 512;
        for (axis, extent) in extents.iter().enumerate() {
            while let [outer, next, ..] = self.strides(axis)[..] {
                let after = self.0.iter().zip(self.shape(extents)).rev();
                let inside = after.take_while(|(digit, _)| **digit != Digit { axis, stride: next });
                let run = inside.map(|(_, size)| size).fold(1, i64::saturating_mul);
                if extent % outer == 0 || run < LONG_RUN {
                    break;
                }
                self.0.retain(|digit| *digit != Digit { axis, stride: outer });
            }
        }
        self
    }

    /// The strides of `axis`'s digits, largest first.
    pub fn strides(&self, axis: usize) -> Vec<i64> {
        let digits = self.0.iter().filter(|digit| digit.axis == axis);
        let mut strides: Vec<i64> = digits.map(|digit| digit.stride).collect();
        strides.sort_unstable_by(|a, b| b.cmp(a));
        strides
    }

    pub fn is_valid_for(&self, rank: usize) -> bool {
        self.0.iter().all(|digit| digit.axis < rank)
            && (0..rank).map(|axis| self.strides(axis)).all(|strides| {
                strides.last() == Some(&1) && strides.windows(2).all(|pair| pair[0] > pair[1])
            })
    }

    /// The strides of the more significant digits of `digit`'s axis, largest first.
    fn above(&self, digit: Digit) -> Vec<i64> {
        self.strides(digit.axis).into_iter().filter(|stride| *stride > digit.stride).collect()
    }

    /// The packed shape for a box of these extents.
    pub fn shape(&self, extents: &[i64]) -> Vec<i64> {
        let size = |digit: &Digit| {
            let span = self.above(*digit).last().copied().unwrap_or(extents[digit.axis]);
            (span + digit.stride - 1) / digit.stride
        };
        self.0.iter().map(size).collect()
    }

    /// The packed index of the cell at these offsets.
    pub fn index(&self, offsets: &[Affine]) -> Vec<Affine> {
        let value = |digit: &Digit| {
            let above = self.above(*digit).into_iter();
            let rest = above.fold(offsets[digit.axis].clone(), |rest, stride| rest.modulo(stride));
            rest.floor_div(digit.stride)
        };
        self.0.iter().map(value).collect()
    }
}
