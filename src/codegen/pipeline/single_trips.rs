//! Replaces each loop that runs exactly once by its body.
//!
//! The passes keep such loops for their roles. LLVM would remove them too late: by then it has
//! moved a register tile's FMAs past the loop's end and left their loads behind, and all those
//! operands no longer fit the registers.

use hopt_passes::ir::{Affine, Var};

use crate::mlir::{Builder, Op, OpExt, Value, affine, arguments, ops, raw, types};

pub fn inline(kernel: Op) {
    for each in kernel.find_all("affine.for") {
        if let Some(bounds) = Bounds::of(each).filter(Bounds::are_one_apart) {
            replace_by_body(each, &bounds);
        }
    }
}

/// The operands of a loop, and its two bounds, in which a variable stands for each distinct one.
struct Bounds {
    from: Vec<Value>,
    initial: Vec<Value>,
    lower: Vec<Affine>,
    upper: Vec<Affine>,
}

impl Bounds {
    fn of(each: Op) -> Option<Bounds> {
        let map = |name: &str| raw::map_value(each.get(name)?);
        let (lower, upper, inputs) = (map("lowerBoundMap")?, map("upperBoundMap")?, each.inputs());
        let first_use = |value| inputs.iter().position(|other| other == value).unwrap_or(0);
        let vars: Vec<Affine> = inputs.iter().map(|it| Var(first_use(it) as u32).into()).collect();
        let (middle, end) = (lower.input_count(), lower.input_count() + upper.input_count());
        Some(Bounds {
            from: inputs[..middle].to_vec(),
            initial: inputs[end..].to_vec(),
            lower: affine::apply(lower, &vars[..middle], 1 << 48).ok()?,
            upper: affine::apply(upper, &vars[middle..end], 1 << 48).ok()?,
        })
    }

    fn are_one_apart(&self) -> bool {
        matches!((&self.lower[..], &self.upper[..]), ([lower], [upper]) if *upper == lower + 1)
    }
}

fn replace_by_body(each: Op, bounds: &Bounds) {
    let (body, at) = (each.entry(0).expect("a loop has a body"), Builder::before(each));
    let index = match bounds.lower[0].as_constant() {
        Some(first) => at.index(first),
        None => (at.op("affine.apply", &bounds.from))
            .with("map", each.get("lowerBoundMap").expect("a loop has bounds"))
            .value(types::index()),
    };
    let handed = std::iter::once(&index).chain(&bounds.initial);
    arguments(body).into_iter().zip(handed).for_each(|(old, new)| raw::replace_uses(old, *new));
    let mut inside: Vec<Op> = ops(body).collect();
    let last = inside.pop().expect("a block has a terminator").inputs();
    inside.into_iter().for_each(|op| raw::move_before(op, each));
    each.outputs().into_iter().zip(last).for_each(|(old, new)| raw::replace_uses(old, new));
    raw::erase(each);
}
