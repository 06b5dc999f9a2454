//! The bytes behind the interpreter's numbers.

use half::bf16;

use crate::ir::Scalar;

/// The same bytes as lanes of another type. Both are integers or `bf16`. A lane is NaN if any of its
/// bytes came from one, since that marks a cell that was never written.
pub fn recast(lanes: &[f64], from: Scalar, to: Scalar) -> Vec<f64> {
    let bytes_of = |lane: &f64| {
        let bits = match from {
            Scalar::BF16 => bf16::from_f64(*lane).to_bits().into(),
            _ => *lane as i64,
        };
        let is_known = !lane.is_nan();
        bits.to_le_bytes()
            .into_iter()
            .take(from.bytes() as usize)
            .map(move |it| is_known.then_some(it))
    };
    let lane_of = |bytes: &[Option<u8>]| {
        let bits =
            bytes.iter().try_rfold(0_i64, |high, byte| Some(high << 8 | i64::from((*byte)?)))?;
        let unused = 64 - 8 * to.bytes();
        Some(match to {
            Scalar::BF16 => bf16::from_bits(bits as u16).into(),
            _ => (bits << unused >> unused) as f64,
        })
    };
    let bytes = Vec::from_iter(lanes.iter().flat_map(bytes_of));
    bytes.chunks(to.bytes() as usize).map(|lane| lane_of(lane).unwrap_or(f64::NAN)).collect()
}
