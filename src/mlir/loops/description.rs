//! What a kernel computes, kept as an attribute so that the runner can count and check its work
//! after any amount of lowering.

use hopt_passes::ir::Scalar;
use hopt_passes::product::{Batching, Factor, Major, Product, Reading};

use crate::mlir::{Op, OpExt, attribute, raw, types};

const PRODUCT: &str = "hopt.product";
const OPERATIONS: &str = "hopt.operations";

/// For A, B and C in turn, then alpha and beta.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Description {
    pub input: Scalar,
    pub ranks: [usize; 3],
    /// Whether the kernel takes the operand with its last two axes swapped.
    pub transposed: [bool; 3],
    pub factors: [Factor; 2],
    /// Of A and B.
    pub readings: [Reading; 2],
}

impl Description {
    pub fn of(product: &Product) -> Description {
        let operands = [product.a, product.b, product.c];
        Description {
            input: product.a.element,
            ranks: operands.map(|operand| if operand.batching == Batching::Absent { 2 } else { 3 }),
            transposed: operands.map(|operand| operand.major == Major::Column),
            factors: [product.alpha, product.beta],
            readings: [product.a.reading, product.b.reading],
        }
    }

    pub fn write(&self, function: Op, operations: Option<i64>) {
        let factor = |factor| match factor {
            Factor::Constant(value) => attribute::number(types::scalar(Scalar::F64), value),
            Factor::RunTime => attribute::string("operand"),
        };
        let mut entries = vec![
            ("input", attribute::of_type(types::scalar(self.input))),
            ("ranks", attribute::integers(&self.ranks.map(|rank| rank as i64))),
            ("transposed", attribute::integers(&self.transposed.map(i64::from))),
            ("alpha", factor(self.factors[0])),
            ("beta", factor(self.factors[1])),
        ];
        if self.readings != [Reading::default(); 2] {
            entries.push((
                "unsigned",
                attribute::integers(&self.readings.map(|it| it.is_unsigned.into())),
            ));
            entries
                .push(("zero_points", attribute::integers(&self.readings.map(|it| it.zero_point))));
        }
        raw::set(function, PRODUCT, attribute::dictionary(&entries));
        operations
            .into_iter()
            .for_each(|count| raw::set(function, OPERATIONS, attribute::integer(count)));
    }

    pub fn read(function: Op) -> Option<Description> {
        let entry = |name| attribute::entry(function.get(PRODUCT)?, name);
        let triple = |name| <[i64; 3]>::try_from(attribute::as_integers(entry(name)?)?).ok();
        let factor = |name| {
            entry(name)
                .map(|value| attribute::as_number(value).map_or(Factor::RunTime, Factor::Constant))
        };
        let of_side = |name, side: usize| attribute::as_integers(entry(name)?)?.get(side).copied();
        let reading = |side| Reading {
            is_unsigned: of_side("unsigned", side) == Some(1),
            zero_point: of_side("zero_points", side).unwrap_or(0),
        };
        Some(Description {
            readings: [0, 1].map(reading),
            input: types::as_scalar(attribute::as_type(entry("input")?)?)?,
            ranks: triple("ranks")?.map(|rank| rank.clamp(2, 3) as usize),
            transposed: triple("transposed")?.map(|flag| flag != 0),
            factors: [factor("alpha")?, factor("beta")?],
        })
    }

    /// The number of parameters that the kernel has in LLVM, where a memref is its fields.
    pub fn lowered_parameters(&self) -> usize {
        let run_time = self.factors.iter().filter(|factor| **factor == Factor::RunTime).count();
        self.ranks.iter().map(|rank| 3 + 2 * rank).sum::<usize>() + 2 * run_time
    }
}
