//! What results are held against. Nothing here goes through a schedule, a pass or LLVM.

use hopt_passes::enclosure::{Enclosure, Processor};
use hopt_passes::ir::Scalar;
use hopt_passes::product::Reading;
use hopt_passes::te::{self, Cells, Dag, Data};

use super::Arrays;
use super::memory::View;
use crate::npy;

/// Ranges can take ten times as long as values, and on tame numbers one tolerance serves all cells.
const MAX_TAME_OPERATIONS: f64 = 1e8;

pub struct Reference<'a> {
    /// What each cell may hold, by the rules of rounding.
    ranges: Option<Enclosure<'a>>,
    /// What each output must be near, by a share of its largest cell.
    values: Vec<Data>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("verification failed: {0}")]
pub struct Mismatch(pub String);

impl Reference<'_> {
    pub fn of_values(values: Vec<Data>) -> Reference<'static> {
        Reference { ranges: None, values }
    }

    pub fn of_expression<'a>(dag: &'a Dag, inputs: &[Data], processor: Processor) -> Reference<'a> {
        let is_tame = |cell: &f64| cell.abs() <= 16.0 && (cell * 16.0).fract() == 0.0;
        let needs_ranges = dag.operations() <= MAX_TAME_OPERATIONS
            || !inputs.iter().all(|input| input.floats().iter().all(is_tame));
        // The evaluator keeps subnormals and has libm's `f64`, so the ranges are all that can be asked.
        let has_doubles = dag.tensors.iter().any(|tensor| tensor.element == Scalar::F64);
        let differs =
            processor == Processor::FlushingCpu || processor == Processor::Gpu && has_doubles;
        let inputs = Vec::from_iter(inputs);
        Reference {
            ranges: needs_ranges.then(|| Enclosure::new(dag, &inputs, processor)),
            values: if needs_ranges && differs { Vec::new() } else { te::evaluate(dag, &inputs) },
        }
    }

    /// Of `C = alpha A B + beta C`, with C as it is before.
    pub fn of_product(
        operands: [&View; 3],
        readings: [Reading; 2],
        alpha: f64,
        beta: f64,
    ) -> Reference<'static> {
        let mut operands = operands.map(View::data);
        for (data, Reading { is_unsigned, zero_point }) in operands.iter_mut().zip(readings) {
            if is_unsigned || zero_point != 0 {
                let number =
                    |byte: &u8| if is_unsigned { i64::from(*byte) } else { (*byte as i8).into() };
                let cells =
                    data.bytes.iter().map(|byte| number(byte).wrapping_sub(zero_point)).collect();
                *data = Data::new(Scalar::I32, &data.shape, Cells::Integers(cells));
            }
        }
        let ranges = Some(Enclosure::of_product(operands.each_ref(), alpha, beta));
        Reference { ranges, values: Vec::new() }
    }

    pub fn check_product(&self, c: &View) -> Result<(), Mismatch> {
        self.check(&vec![("C".into(), npy::Array::plain(c.data()))])
    }

    pub fn check(&self, outputs: &Arrays) -> Result<(), Mismatch> {
        let violation = self.ranges.as_ref().and_then(|ranges| {
            ranges.violation(&Vec::from_iter(outputs.iter().map(|(_, array)| array.data.clone())))
        });
        let mut differences =
            outputs.iter().zip(&self.values).filter_map(|((name, found), value)| {
                Some(format!("in {name}, {}", found.difference(value.clone())?))
            });
        violation.or_else(|| differences.next()).map_or(Ok(()), |reason| Err(Mismatch(reason)))
    }
}
