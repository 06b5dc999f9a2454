//! Checks a call of a nest's kernel against the loops that the user wrote.
//!
//! Those run first, on copies of the memrefs, so the program goes on with the kernel's own results.

use hopt_passes::ir::Scalar;

use super::memory::{Array, Placement, View};
use super::reference::{Mismatch, Reference};
use crate::codegen::llvm::Code;
use crate::codegen::pipeline;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Op, Type};
use crate::npy;

/// A parameter of a nest's kernel.
#[derive(Clone, Copy)]
pub enum Parameter {
    Number,
    MemRef { element: Scalar, rank: usize },
}

impl Parameter {
    /// Those of a lowered function.
    pub fn all_of(function: Op) -> Option<Vec<Parameter>> {
        let parameter = |ty: Type| match MemRef::of(ty) {
            Some(MemRef { element, sizes, .. }) => {
                Some(Parameter::MemRef { element: types::as_scalar(element)?, rank: sizes.len() })
            }
            None => Some(Parameter::Number),
        };
        pipeline::signature(function)?.into_iter().map(parameter).collect()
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
    views: Vec<View>,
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
        for parameter in parameters {
            let own =
                unsafe { std::slice::from_raw_parts(words.add(passed.len()), parameter.words()) };
            let Parameter::MemRef { element, .. } = *parameter else {
                passed.extend(own);
                continue;
            };
            let (view, offset) = (unsafe { View::from_words(element, own) }, own[2] as i64);
            let copy =
                Array::strided(element, &view.sizes, &view.strides, offset, Placement::Start)
                    .ok()?;
            copy.view.write(&view.data());
            passed.extend(copy.view.words());
            views.push(view);
            copies.push(copy);
        }
        unsafe { original(passed.as_ptr()) };
        let reference = Reference::of_values(copies.iter().map(|copy| copy.view.data()).collect());
        Some(Expected { views, reference })
    }

    pub fn check(&self) -> Result<(), Mismatch> {
        let output = |(at, view): (usize, &View)| {
            (format!("memref {at} of the nest"), npy::Array::plain(view.data()))
        };
        self.reference.check(&self.views.iter().enumerate().map(output).collect())
    }
}
