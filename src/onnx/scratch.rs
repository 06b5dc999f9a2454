//! The buffers of a kernel that the stack has no room for. They are part of the model's workspace.

use std::collections::BTreeSet;

use hopt_graph::Dim;
use hopt_passes::analysis::{Facts, sites};
use hopt_passes::ir::{Affine, Atom, Kernel, Param, Storage};
use serde::{Deserialize, Serialize};

use crate::codegen::pipeline::stack;

/// An extent in terms of the kernel's sizes, in a form that the cache can hold.
#[derive(Clone, Serialize, Deserialize)]
enum Extent {
    Size(usize),
    Floor(Box<Extent>, i64),
    /// A constant, and terms with their factors.
    Sum(i64, Vec<(Extent, i64)>),
}

impl Extent {
    fn new(sum: &Affine) -> Extent {
        let term = |(atom, factor): (&Atom, i64)| match atom {
            Atom::Var(var) => (Extent::Size(var.0 as usize), factor),
            Atom::Floor(inner, divisor) => {
                (Extent::Floor(Extent::new(inner).into(), *divisor), factor)
            }
        };
        Extent::Sum(sum.constant_term(), sum.terms().map(term).collect())
    }

    fn at(&self, sizes: &[Dim]) -> Dim {
        match self {
            Extent::Size(number) => sizes[*number].clone(),
            Extent::Floor(inner, divisor) => inner.at(sizes).floor_div(*divisor),
            Extent::Sum(constant, terms) => {
                terms.iter().map(|(term, factor)| term.at(sizes) * *factor).sum::<Dim>() + *constant
            }
        }
    }
}

/// For each word that a kernel takes for scratch memory, the buffers that its variants put there.
/// The bytes of one are the product of its extents.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Scratch(Vec<Vec<Vec<Extent>>>);

impl Scratch {
    pub fn of_bytes(all: &[i64]) -> Scratch {
        Scratch(all.iter().map(|bytes| vec![vec![Extent::Sum(*bytes, Vec::new())]]).collect())
    }

    /// Makes such buffers the last parameters of one variant.
    pub fn take_from(&mut self, kernel: &mut Kernel) {
        let all = sites(kernel, &kernel.body, &Facts::default());
        let mut local = BTreeSet::from_iter(all.iter().map(|site| site.buffer()));
        local.retain(|id| kernel.buffer(*id).storage == Storage::Local);
        let fixed = local.iter().filter_map(|id| Some((*id, kernel.buffer(*id).bytes()?)));
        stack::buffers_that_fit(fixed.collect()).iter().for_each(|(id, _)| _ = local.remove(id));
        self.0.resize(self.0.len().max(local.len()), Vec::new());
        for (id, word) in local.into_iter().zip(&mut self.0) {
            let buffer = &mut kernel.buffers[id.0];
            word.push(
                buffer
                    .shape
                    .iter()
                    .chain([&buffer.element.bytes().into()])
                    .map(Extent::new)
                    .collect(),
            );
            buffer.storage = Storage::Argument;
            kernel.params.push(Param::Buffer(id));
        }
    }

    pub fn bytes(&self, sizes: &[Dim]) -> Vec<Dim> {
        let bytes =
            |extents: &Vec<Extent>| extents.iter().map(|it| it.at(sizes).max(0)).product::<Dim>();
        self.0
            .iter()
            .map(|word| word.iter().map(bytes).fold(Dim::default(), |a, b| a.max(b)))
            .collect()
    }
}
