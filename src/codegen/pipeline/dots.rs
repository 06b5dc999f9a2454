//! Lowers each `hop.dot` to the instruction that computes it, or else to its meaning.

use hopt_passes::ir::{self, Dot, Scalar};
use hopt_passes::machine::Isa;
use hopt_passes::machine::instruction::{Fit, Form, Instruction};

use crate::diagnostic::Failed;
use crate::mlir::loops::dot::{self, DOT};
use crate::mlir::{Builder, Module, OpExt, Value, error_at, raw, types};

/// Returns what the code then needs: the vectors of `isa`, and only those features that it uses.
pub fn lower(module: &Module, isa: Isa) -> Result<Isa, Failed> {
    let mut needed = Isa::plain(isa.vectors);
    for op in module.root().find_all(DOT) {
        let (dot, lanes) = dot::read(op).ok_or_else(|| {
            error_at(
                op,
                format!("'{DOT}' op needs two words of i32, a sum, and cells such as \"u8*i8\""),
            )
        })?;
        let (at, operands) = (Builder::before(op), [0, 1, 2].map(|at| op.inputs()[at]));
        let fit = Instruction::computing(isa, dot);
        let called = fit.and_then(|fit| Some((fit, call(at, isa, fit, lanes, operands)?)));
        needed = needed.with(called.and_then(|(fit, _)| fit.instruction.feature).as_slice());
        let sum = called.map_or_else(|| dot::spell_out(at, dot, operands), |(_, sum)| sum);
        raw::replace_uses(op.outputs()[0], sum);
        raw::erase(op);
    }
    Ok(needed)
}

/// `None` if the instruction has no form for so many lanes.
fn call(at: Builder, isa: Isa, fit: Fit, lanes: i64, [a, b, sum]: [Value; 3]) -> Option<Value> {
    let (row, name) = (fit.instruction, fit.instruction.intrinsic(lanes)?);
    let vector =
        |element: Scalar| types::of(ir::Type { element, lanes: 4 * lanes / element.bytes() });
    let words = if fit.is_swapped { [b, a] } else { [a, b] };
    let [a, b] = words.map(|word| dot::recast(at, word, vector(row.meaning.0[0].element())));
    let result = vector(row.meaning.result());
    let products = match row.form {
        Form::Accumulating => return Some(at.intrinsic(name, &[sum, a, b], &[result])[0]),
        Form::Plain => at.intrinsic(name, &[a, b], &[result])[0],
        Form::InHalves => {
            let (halves, pairs) = (vector(Scalar::I16), Dot([ir::Cell::I16; 2]));
            let both = [at.intrinsic(name, &[a, b], &[halves])[0], at.constant(halves, 1.0)];
            let [halves, ones] = both.map(|each| dot::recast(at, each, result));
            let joining = Instruction::computing(Isa::plain(isa.vectors), pairs)?;
            return call(at, isa, joining, lanes, [halves, ones, sum]);
        }
    };
    Some(at.op("arith.addi", &[sum, products]).value(result))
}
