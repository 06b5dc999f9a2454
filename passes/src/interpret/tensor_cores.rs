//! A matrix instruction as PTX's manual defines it: by the cells that the threads name, and by which
//! lane holds which. It does not look at the instruction's plain meaning, and so is a check of that.

use super::shadow::Touch;
use super::{Fault, State};
use crate::gpu::{Instruction, WARP};
use crate::ir::{Access, MatrixUnit, Multiply, Tile};

/// The cells in a row of a quarter tile, which are 16 bytes; and in a row of a panel.
const ROW: i64 = 8;
const PANEL: i64 = 64;

/// Where `ldmatrix` finds the cell that ends up in one register of a fragment, in the lane for the
/// `line`-th row or column and the `term`-th term. `named` has the cell that each lane names.
fn in_fragment(tile: &Tile, named: &[i64], register: i64, line: i64, term: i64) -> i64 {
    let (row, column) = if tile.is_depth_contiguous { (line, term) } else { (term, line) };
    named[(ROW * register + row % ROW) as usize] + column % ROW
}

/// The same for a descriptor, before the swizzle.
fn in_panels(tile: &Tile, corner: i64, line: i64, term: i64) -> i64 {
    match tile.is_depth_contiguous {
        true => corner + line * PANEL + term,
        false => corner + line / PANEL * tile.panel_cells + term * PANEL + line % PANEL,
    }
}

/// Whether the hardware takes these as the cells that the threads of one instruction name.
pub fn can_be_named(unit: MatrixUnit, tile: &Tile, named: &[i64]) -> bool {
    let within_swizzle = named[0] % (ROW * PANEL);
    match unit {
        MatrixUnit::Warp => named.iter().all(|cell| cell % ROW == 0),
        MatrixUnit::WarpGroup => {
            let last_start = if tile.is_depth_contiguous { PANEL - Instruction::DEPTH } else { 0 };
            named.iter().all(|cell| *cell == named[0])
                && within_swizzle % Instruction::DEPTH == 0
                && within_swizzle <= last_start
        }
    }
}

impl State<'_> {
    /// The part of the thread that is number `member` among those of the instruction.
    pub(super) fn multiply(
        &mut self,
        multiply: &Multiply,
        named: &[Vec<i64>; 2],
        member: i64,
    ) -> Result<(), Fault> {
        let Multiply { unit, sums, tiles } = multiply;
        let (warp, lane) = (member / WARP, member % WARP);
        for register in 0..sums.width() {
            let row = 16 * warp + lane / 4 + ROW * (register / 2 % 2);
            let column = ROW * (register / 4) + 2 * (lane % 4) + register % 2;
            for term in 0..Instruction::DEPTH {
                let registers = [row / ROW + 2 * (term / ROW), term / ROW + 2 * (column / ROW)];
                let mut product = 1.0;
                for (side, line) in [row, column].into_iter().enumerate() {
                    let (tile, named) = (&tiles[side], &named[side]);
                    let offset = match unit {
                        MatrixUnit::Warp => in_fragment(tile, named, registers[side], line, term),
                        MatrixUnit::WarpGroup => in_panels(tile, named[0], line, term),
                    };
                    let cell = Access::new(tile.cell.buffer, vec![offset.into()]);
                    product *= *self.cell(&cell, &[], Touch::Read)?;
                }
                *self.cell(sums, &[(0, register)], Touch::Write)? += product;
            }
        }
        Ok(())
    }
}
