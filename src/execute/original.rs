//! Checks a call of a nest's kernel against the loops that the user wrote.
//!
//! Those run first, on copies of the memrefs, so the program goes on with the kernel's own results.

use hopt_passes::ir::Scalar;

use super::memory::{Array, Placement, View};
use super::reference::{Mismatch, Reference};
use crate::codegen::llvm::Code;
use crate::codegen::pipeline;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Module, Op, OpExt, Type, attribute, loops, nests};
use crate::npy;

/// What to add to a mismatch in a module, since a plain loop may magnify rounding without bound.
pub fn doubt(module: &Module) -> &'static str {
    let has_nests = module.root().descendants().iter().any(|op| op.get(nests::ORIGINAL).is_some());
    match has_nests && !loops::is_strict(module.root()) {
        true => {
            "; sums were reordered, which an unstable computation magnifies: compile with --strict-loops to rule that out"
        }
        false => "",
    }
}

/// A parameter of a nest's kernel.
#[derive(Clone, Copy)]
pub enum Parameter {
    Number,
    MemRef { element: Scalar, rank: usize, is_scratch: bool },
}

impl Parameter {
    /// Those of a lowered kernel, and of its original.
    pub fn all_of(kernel: Op, original: Op) -> Option<Vec<Parameter>> {
        let scratch =
            kernel.get(nests::SCRATCH).and_then(attribute::as_integers).unwrap_or_default();
        let parameter = |(at, ty): (i64, Type)| match MemRef::of(ty) {
            Some(MemRef { element, sizes, .. }) => Some(Parameter::MemRef {
                element: types::as_scalar(element)?,
                rank: sizes.len(),
                is_scratch: scratch.contains(&at),
            }),
            None => Some(Parameter::Number),
        };
        (0..).zip(pipeline::signature(original)?).map(parameter).collect()
    }

    /// How many parameters it is in LLVM.
    pub fn words(self) -> usize {
        match self {
            Parameter::Number => 1,
            Parameter::MemRef { rank, .. } => 3 + 2 * rank,
        }
    }
}

/// The memrefs of a call that is under way, and what they should hold after it.
pub struct Expected {
    /// Each with its position among the parameters.
    views: Vec<(usize, View)>,
    reference: Reference<'static>,
}

impl Expected {
    /// `None` if there is no memory for the copies.
    ///
    /// # Safety
    ///
    /// `words` must be a call's arguments, which `original` takes too. Their cells must outlive this.
    pub unsafe fn of(
        parameters: &[Parameter],
        words: *const u64,
        original: Code,
    ) -> Option<Expected> {
        let (mut views, mut copies, mut passed) = (Vec::new(), Vec::new(), Vec::new());
        for (at, parameter) in parameters.iter().enumerate() {
            let own =
                unsafe { std::slice::from_raw_parts(words.add(passed.len()), parameter.words()) };
            let Parameter::MemRef { element, is_scratch, .. } = *parameter else {
                passed.extend(own);
                continue;
            };
            let (view, offset) = (unsafe { View::from_words(element, own) }, own[2] as i64);
            let copy =
                Array::strided(element, &view.sizes, &view.strides, offset, Placement::Start)
                    .ok()?;
            copy.view.write(&view.data());
            passed.extend(copy.view.words());
            views.extend((!is_scratch).then_some((at, view)));
            copies.push((copy, is_scratch));
        }
        unsafe { original(passed.as_ptr()) };
        let lasting = copies.iter().filter(|(_, is_scratch)| !is_scratch);
        let reference = Reference::of_values(lasting.map(|(copy, _)| copy.view.data()).collect());
        Some(Expected { views, reference })
    }

    pub fn check(&self, doubt: &str) -> Result<(), Mismatch> {
        let output = |(at, view): &(usize, View)| {
            (format!("memref {at} of the nest"), npy::Array::plain(view.data()))
        };
        self.reference
            .check(&self.views.iter().map(output).collect())
            .map_err(|it| Mismatch(it.0 + doubt))
    }
}
