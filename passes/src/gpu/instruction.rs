//! The tensor cores' instructions, described by the tile that each multiplies.

use std::ops::RangeInclusive;

use super::{Gpu, Platform, WARP};
use crate::ir::{MatrixUnit, Scalar};

/// `sums[rows, columns] += left[rows, DEPTH] * right[DEPTH, columns]`, on 16-bit floats with sums
/// in `f32`. Each warp holds 16 rows of the sums.
#[derive(Debug, PartialEq)]
pub struct Instruction {
    /// What `tensorize` calls it.
    pub name: &'static str,
    pub unit: MatrixUnit,
    pub rows: i64,
    /// The widths that it comes in.
    pub columns: &'static [i64],
    pub instruction_sets: RangeInclusive<u32>,
    /// Its operands lie in panels of this many columns, if not in plain rows.
    pub panel: Option<i64>,
    /// How much of the tensor cores' rate it can reach on a GPU that has a later one too.
    pub share_when_superseded: f64,
}

impl Instruction {
    pub const DEPTH: i64 = 16;
    pub const OPERANDS: [Scalar; 2] = [Scalar::F16, Scalar::BF16];

    /// From the oldest on.
    pub const TABLE: &[Instruction] = &[
        Instruction {
            name: "mma",
            unit: MatrixUnit::Warp,
            rows: 16,
            columns: &[16],
            instruction_sets: 80..=u32::MAX,
            panel: None,
            share_when_superseded: 0.63,
        },
        Instruction {
            name: "wgmma",
            unit: MatrixUnit::WarpGroup,
            rows: 64,
            columns: &[64, 128, 192, 256],
            instruction_sets: 90..=90,
            panel: Some(64),
            share_when_superseded: 1.0,
        },
    ];

    /// The threads that run it together.
    pub fn threads(&self) -> i64 {
        self.rows / 16 * WARP
    }

    pub fn is_on(&self, gpu: &Gpu) -> bool {
        self.instruction_sets.contains(&gpu.instruction_set)
    }

    /// OpenCL has none, and runs the meaning of any.
    pub fn can_run_on(&self, gpu: &Gpu) -> bool {
        gpu.platform == Platform::OpenCl || self.is_on(gpu)
    }

    /// The multiplications that one multiprocessor does with `unit` in a cycle.
    pub fn rate(unit: MatrixUnit, gpu: &Gpu) -> f64 {
        let mut present = Instruction::TABLE.iter().filter(|each| each.is_on(gpu));
        match present.find(|each| each.unit == unit) {
            None => gpu.f32_multiplies / 4.0,
            Some(own) if present.next().is_some() => {
                gpu.tensor_multiplies * own.share_when_superseded
            }
            Some(_) => gpu.tensor_multiplies,
        }
    }
}
