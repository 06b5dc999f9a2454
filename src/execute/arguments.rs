//! The arguments of a call, and the words that they become. Nothing is copied.

use std::marker::PhantomData;

use hopt_graph::Kind;
use hopt_passes::ir::{Affine, Atom, Scalar, Var};
use hopt_passes::te::Data;
use smallvec::{SmallVec, smallvec};

use super::compiled::Packed;
use super::memory::{Extents, View, dense_strides};
use crate::codegen::export::signature::{Access, Array, Role, Signature};

/// One for each parameter.
pub type Words = SmallVec<[u64; 16]>;

/// The value of each parameter that is a size or a stride, as far as it is known.
pub type Known = SmallVec<[Option<i64>; 16]>;

/// An input or an output of an [`Operator`](crate::Operator), in the caller's own memory.
///
/// `into()` makes one of an `ndarray` array or view, a [`Data`], a [`Packed`] constant or a number.
/// An output is made of a mutable one.
#[derive(Debug)]
pub struct Argument<'a> {
    pub(crate) value: Value<'a>,
    memory: PhantomData<&'a mut [u8]>,
}

#[derive(Clone, Debug)]
pub(crate) enum Value<'a> {
    Number(Scalar, u64),
    Array {
        view: View,
        kind: Kind,
        is_writable: bool,
    },
    Packed(&'a Packed),
    /// What claims to be an array, but has no such memory.
    Malformed,
}

impl<'a> Argument<'a> {
    pub(crate) fn new(value: Value<'a>) -> Self {
        Argument { value, memory: PhantomData }
    }

    pub(crate) fn number(element: Scalar, bits: u64) -> Self {
        Argument::new(Value::Number(element, bits))
    }

    /// An array that something else owns, such as NumPy. `start` points at the cell whose indices are
    /// all 0, and `strides` count cells.
    ///
    /// # Safety
    ///
    /// For as long as the argument lives, each cell must be readable, and nothing else may write it.
    /// If it `is_writable`, each must be writable too, and be neither another of its cells nor
    /// something that others read.
    pub unsafe fn from_raw_parts(
        element: Scalar,
        start: *mut u8,
        shape: &[i64],
        strides: &[i64],
        is_writable: bool,
    ) -> Self {
        if shape.len() != strides.len() || shape.iter().any(|size| *size < 0) {
            return Argument::new(Value::Malformed);
        }
        let view = unsafe { View::new(element, start, shape, strides) };
        Argument::new(Value::Array { view, kind: Kind::Plain(element), is_writable })
    }

    /// The same cells, as those of a type that is stored as theirs is.
    pub(crate) fn of_kind(mut self, given: Kind) -> Self {
        if let Value::Array { kind, .. } = &mut self.value {
            *kind = given;
        }
        self
    }

    /// The fields of a [`Data`] are public, and need not agree.
    fn of_data(data: &Data, start: *mut u8, is_writable: bool) -> Self {
        let bytes =
            data.shape.iter().try_fold(data.element.bytes(), |all, it| all.checked_mul(*it));
        if bytes != Some(data.bytes.len() as i64) {
            return Argument::new(Value::Malformed);
        }
        let strides = dense_strides(&data.shape);
        // SAFETY: it has these bytes, and the argument borrows it.
        unsafe { Argument::from_raw_parts(data.element, start, &data.shape, &strides, is_writable) }
    }

    pub(crate) fn view(&self) -> Option<&View> {
        if let Value::Array { view, .. } = &self.value { Some(view) } else { None }
    }

    /// Those of a number, or of an array without axes.
    pub(crate) fn bits(&self) -> Option<u64> {
        match &self.value {
            Value::Number(_, bits) => Some(*bits),
            _ => self.view().filter(|view| view.sizes.is_empty()).map(View::bits),
        }
    }

    /// The array whose axes are these of its own.
    pub(crate) fn reordered(&self, order: &[usize]) -> Self {
        let mut value = self.value.clone();
        if let Value::Array { view, .. } = &mut value {
            *view = view.reordered(order);
        }
        Argument::new(value)
    }

    pub(crate) fn shape(&self) -> Option<&[i64]> {
        self.view().map(|view| &view.sizes[..])
    }
}

impl<'a> From<&'a Data> for Argument<'a> {
    fn from(data: &'a Data) -> Self {
        Argument::of_data(data, data.bytes.as_ptr().cast_mut(), false)
    }
}

impl<'a> From<&'a mut Data> for Argument<'a> {
    fn from(data: &'a mut Data) -> Self {
        let start = data.bytes.as_mut_ptr();
        Argument::of_data(data, start, true)
    }
}

impl<'a> From<&'a Packed> for Argument<'a> {
    fn from(packed: &'a Packed) -> Self {
        Argument::new(Value::Packed(packed))
    }
}

/// What is known from the first of the sizes.
pub fn with_sizes(signature: &Signature, sizes: &[i64]) -> Known {
    let mut known: Known = smallvec![None; signature.parameters.len()];
    signature.sizes().zip(sizes).for_each(|((number, _), size)| known[number] = Some(*size));
    known
}

/// Learns a parameter from `extent == actual`, if that has one unknown. Says whether it did.
fn learn(known: &mut Known, extent: &Affine, actual: i64) -> bool {
    let (mut rest, mut unknown) = (i128::from(actual) - i128::from(extent.constant_term()), None);
    for (atom, factor) in extent.terms() {
        let Atom::Var(Var(number)) = *atom else { return false };
        match known[number as usize] {
            Some(value) => rest -= i128::from(factor) * i128::from(value),
            None if unknown.is_none() => unknown = Some((number as usize, i128::from(factor))),
            None => return false,
        }
    }
    let Some((number, factor)) = unknown else { return false };
    known[number] = i64::try_from(rest / factor).ok();
    known[number].is_some()
}

/// Learns what the shapes of some arrays say of the sizes. Each comes with its parameter's number.
pub fn solve<'a>(
    signature: &Signature,
    known: &mut Known,
    shapes: impl Iterator<Item = (usize, &'a [i64])> + Clone,
) {
    let mut has_learned = true;
    while has_learned && signature.sizes().any(|(number, _)| known[number].is_none()) {
        has_learned = false;
        for (number, shape) in shapes.clone() {
            let declared = signature.parameters[number].array().map_or(&[][..], |it| &it.shape);
            for (extent, actual) in
                declared.iter().zip(shape).filter(|_| declared.len() == shape.len())
            {
                has_learned |= learn(known, extent, *actual);
            }
        }
    }
}

/// Every size must be known by now.
pub fn check_sizes(signature: &Signature, known: &Known) -> Result<(), String> {
    signature.sizes().try_for_each(|(number, size)| {
        let (name, least, most) = (&signature.parameters[number].name, size.least, size.most);
        match known[number] {
            None => Err(format!("no shape decides the size '{name}', so it must be given")),
            Some(value) if (least..=most).contains(&value) => Ok(()),
            Some(value) => {
                Err(format!("the size '{name}' must be from {least} to {most}, but is {value}"))
            }
        }
    })
}

/// For sizes that have passed [`check_sizes`].
pub fn shape(array: &Array, known: &Known) -> Extents {
    array.shape.iter().map(|extent| evaluate(extent, known)).collect()
}

fn evaluate(extent: &Affine, known: &Known) -> i64 {
    extent.evaluate(&|Var(number)| known[number as usize].expect("it is known by now"))
}

/// The strides that an array may have. Those that a call chooses are the least that keep its cells
/// apart, in row-major order.
pub fn strides(array: &Array, known: &Known) -> Extents {
    let shape = shape(array, known);
    let Some(declared) = &array.strides else { return dense_strides(&shape) };
    let is_open =
        |stride: &Affine| stride.mentions(&|Var(number)| known[number as usize].is_none());
    let fixed = declared.iter().map(|it| if is_open(it) { 0 } else { evaluate(it, known) });
    let mut strides = Extents::from_iter(fixed);
    let reaches = strides
        .iter()
        .zip(&shape)
        .map(|(it, size)| it.saturating_abs().saturating_mul((size - 1).max(0)));
    let mut reach = reaches.fold(1, i64::saturating_add);
    for axis in (0..shape.len()).rev().filter(|axis| is_open(&declared[*axis])) {
        strides[axis] = reach;
        reach = reach.saturating_mul(shape[axis]);
    }
    strides
}

/// A float or a signed integer stands for any type that is stored as it is. No other type does.
pub(super) fn check_kind(name: &str, role: &Role, given: &Argument<'_>) -> Result<(), String> {
    match (&given.value, role.kind()) {
        (Value::Array { kind: Kind::Plain(_), .. }, _) => Ok(()),
        (Value::Array { kind, .. }, Some(wanted)) if *kind != wanted => {
            Err(format!("{name} must be of {wanted}, but is of {kind}"))
        }
        _ => Ok(()),
    }
}

pub fn check_type(name: &str, array: &Array, view: &View, known: &Known) -> Result<(), String> {
    let (element, shape) = (array.kind.storage(), shape(array, known));
    match (element, &shape) == (view.element, &view.sizes) {
        true => Ok(()),
        false => Err(format!(
            "{name} must be {element}{shape:?}, but is {}{:?}",
            view.element, view.sizes
        )),
    }
}

/// Checks a view against what the function takes, and learns the strides that are parameters.
pub fn admit(name: &str, array: &Array, view: &View, known: &mut Known) -> Result<(), String> {
    check_type(name, array, view, known)?;
    let (element, shape) = (view.element, &view.sizes);
    for (declared, actual) in array.strides.iter().flatten().zip(&view.strides) {
        learn(known, declared, *actual);
    }
    if shape.contains(&0) {
        return Ok(());
    }
    let wanted = strides(array, known);
    if let Some(axis) =
        (0..shape.len()).rfind(|at| shape[*at] > 1 && wanted[*at] != view.strides[*at])
    {
        return Err(format!(
            "{name} must have a stride of {} along axis {axis}, but has {}",
            wanted[axis], view.strides[axis]
        ));
    }
    match view.is_aligned() {
        true => Ok(()),
        false => Err(format!("{name} must start at a multiple of {} bytes", element.bytes())),
    }
}

/// `arguments` are for the signature's operands. `sizes` has all its sizes, or else none.
///
/// The word of a constant that has a packer is left for the caller.
pub fn words(
    signature: &Signature,
    sizes: &[i64],
    arguments: &[Argument<'_>],
) -> Result<Words, String> {
    let (wanted, found) = (signature.operands().count(), arguments.len());
    if wanted != found {
        return Err(format!("the function takes {wanted} arguments, not {found}"));
    }
    let (wanted, found) = (signature.sizes().count(), sizes.len());
    if wanted != found && found > 0 {
        return Err(format!("the function has {wanted} sizes, not {found}"));
    }
    let mut known = with_sizes(signature, sizes);
    let given = signature.operands().zip(arguments);
    let shapes = given.clone().filter_map(|((number, _), it)| Some((number, it.shape()?)));
    solve(signature, &mut known, shapes);
    check_sizes(signature, &known)?;

    let mut words: Words = smallvec![0; known.len()];
    for ((number, parameter), argument) in given {
        let name = &parameter.name;
        check_kind(name, &parameter.role, argument)?;
        words[number] = match (&parameter.role, &argument.value) {
            (_, Value::Malformed) => {
                return Err(format!("{name} does not have the cells of its shape"));
            }
            (Role::Number(element), Value::Number(found, bits)) if element == found => *bits,
            (Role::Number(element), Value::Array { view, .. })
                if *element == view.element && view.sizes.is_empty() =>
            {
                view.bits()
            }
            (Role::Number(element), _) => return Err(format!("{name} must be one {element}")),
            (Role::Array(array), Value::Array { view, is_writable, .. }) => {
                if array.access != Access::Read && !is_writable {
                    return Err(format!("{name} is written, so it must be mutable"));
                }
                admit(name, array, view, &mut known)?;
                (view.start() as u64).wrapping_sub((array.offset * view.element.bytes()) as u64)
            }
            (Role::Array(_), Value::Packed(_)) => 0,
            _ => return Err(format!("{name} must be an array")),
        };
    }
    for (word, value) in words.iter_mut().zip(known) {
        *word = value.map_or(*word, |value| value as u64);
    }
    Ok(words)
}
