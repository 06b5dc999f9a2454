//! The arrays of one call: finding them by name, checking them, and telling how they lie.

use std::cmp::Reverse;

use hopt_passes::te::{Arrangement, Strides};
use smallvec::SmallVec;

use super::{Argument, Error, Type};
use crate::execute::arguments::Value;
use crate::execute::memory::{Array, Placement, View, dense_strides};
use crate::execute::overlap;
use crate::onnx::wording::first_few;

/// A list that needs no allocation in the usual call.
pub type Few<T> = SmallVec<[T; 6]>;

/// For each of `names`, the argument that has it. `noun` is what messages call them.
pub fn by_name<'a, 'b, 'c>(
    given: &'a [(&str, Argument<'b>)],
    names: impl ExactSizeIterator<Item = &'c str> + Clone,
    noun: &str,
) -> Result<Few<Option<&'a Argument<'b>>>, Error> {
    const MAX_NAMED: usize = 12;
    let mut found = Few::from_elem(None, names.len());
    for (name, argument) in given {
        let Some(at) = names.clone().position(|known| known == *name) else {
            let known = match Vec::from_iter(names.map(|known| format!("'{known}'"))) {
                all if all.is_empty() => "there are none".into(),
                all => format!("the {noun}s are {}", first_few(&all, MAX_NAMED)),
            };
            return Err(Error::Name(format!("there is no {noun} '{name}'; {known}")));
        };
        if found[at].replace(argument).is_some() {
            return Err(Error::Name(format!("the {noun} '{name}' is given twice")));
        }
    }
    Ok(found)
}

/// An array of the caller's, and what messages call it.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub name: &'a str,
    pub ty: Type,
    pub view: &'a View,
    pub is_written: bool,
}

impl<'a> Operand<'a> {
    /// `wanted` is its type, if that is known.
    pub fn new(
        name: &'a str,
        argument: &'a Argument<'_>,
        wanted: Option<Type>,
        is_written: bool,
    ) -> Result<Operand<'a>, Error> {
        let Value::Array { view, kind, is_writable } = &argument.value else {
            return Err(Error::Type(format!("'{name}' must be an array")));
        };
        let operand = Operand { name, ty: Type(*kind), view, is_written };
        wanted.map(|wanted| operand.check_type(wanted)).transpose()?;
        let complaint = match is_written {
            true if !is_writable => "is read-only",
            true if overlap::may_repeat_cells(view) => "has strides that let its cells overlap",
            _ => return Ok(operand),
        };
        Err(Error::Input(format!("the output '{name}' {complaint}")))
    }

    pub fn check_type(&self, wanted: Type) -> Result<(), Error> {
        let Operand { name, ty, .. } = self;
        let complaint = || format!("'{name}' must be of {wanted}, but is of {ty}");
        if *ty == wanted { Ok(()) } else { Err(Error::Type(complaint())) }
    }

    pub fn check_shape(&self, wanted: &[i64]) -> Result<(), Error> {
        let (name, found) = (self.name, &self.view.sizes[..]);
        let complaint = || format!("'{name}' must have the shape {wanted:?}, but has {found:?}");
        if found == wanted { Ok(()) } else { Err(Error::Input(complaint())) }
    }
}

pub fn overlap(output: &str, other: &str) -> Error {
    Error::Input(format!("the output '{output}' overlaps '{other}'"))
}

/// Copies of the arrays that some code cannot take where they lie.
#[derive(Default)]
pub struct StandIns {
    /// Each with the view that it stands for, if it is written.
    copies: Vec<(Array, Option<View>)>,
}

impl StandIns {
    /// Makes one with these strides, which keep its cells apart, and returns its start.
    pub fn add(
        &mut self,
        view: &View,
        strides: &[i64],
        is_written: bool,
    ) -> Result<*mut u8, Error> {
        let copy = Array::strided(view.element, &view.sizes, strides, 0, Placement::Heap);
        let copy = copy.map_err(|_| Error::OutOfMemory)?;
        view.copy_to(&copy.view);
        let start = copy.view.start();
        self.copies.push((copy, is_written.then(|| view.clone())));
        Ok(start)
    }

    /// The start of the operand if that is dense and aligned, and else of a copy that is. The same goes
    /// for bools that are 0 or 1, since NumPy takes any other byte for true.
    pub fn dense(
        &mut self,
        Operand { ty, view, is_written, .. }: Operand<'_>,
    ) -> Result<*mut u8, Error> {
        let has_odd_bools = ty == Type::BOOL && !is_written && view.has_byte_over_one();
        if view.is_dense() && view.is_aligned() && !has_odd_bools {
            return Ok(view.start());
        }
        let start = self.add(view, &dense_strides(&view.sizes), is_written)?;
        if let Some((copy, _)) = self.copies.last_mut().filter(|_| has_odd_bools) {
            copy.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(start)
    }

    /// Copies those that are written to the arrays that they stand for.
    pub fn write_back(&self) {
        for (copy, own) in &self.copies {
            own.iter().for_each(|own| copy.view.copy_to(own));
        }
    }
}

/// How a view lies, unless it is dense and row-major.
pub fn arrangement(view: &View) -> Option<Arrangement> {
    if view.is_dense() {
        return None;
    }
    // An axis of one cell may have any stride, and stays where it is. One that is broadcast goes first.
    let mut order = Vec::from_iter(0..view.sizes.len());
    let places = Few::from_iter(order.iter().copied().filter(|axis| view.sizes[*axis] > 1));
    let mut sorted = places.clone();
    sorted.sort_by_key(|axis| Reverse(view.strides[*axis].unsigned_abs().wrapping_sub(1)));
    places.iter().zip(sorted).for_each(|(place, axis)| order[*place] = axis);
    let view = view.reordered(&order);
    let has_runs = view.strides.last() == Some(&1) || view.sizes.last() == Some(&1);
    let strides = match has_runs {
        _ if view.is_dense() => Strides::Dense,
        true => Strides::Outer,
        false => Strides::All,
    };
    Some(Arrangement { order, strides })
}
