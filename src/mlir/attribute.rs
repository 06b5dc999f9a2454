//! Attributes, to and from Rust values.

use melior::ir::Identifier;
use melior::ir::attribute::{
    ArrayAttribute, DenseI32ArrayAttribute, DenseI64ArrayAttribute, DictionaryAttribute,
    FlatSymbolRefAttribute, FloatAttribute, IntegerAttribute, StringAttribute, TypeAttribute,
};

use super::{Attribute, AttributeLike, Type, TypeLike, context, raw, types};

pub fn unit() -> Attribute {
    Attribute::unit(context())
}

pub fn string(text: &str) -> Attribute {
    StringAttribute::new(context(), text).into()
}

pub fn symbol(name: &str) -> Attribute {
    FlatSymbolRefAttribute::new(context(), name).into()
}

pub fn typed_integer(ty: Type, value: i64) -> Attribute {
    IntegerAttribute::new(ty, value).into()
}

pub fn integer(value: i64) -> Attribute {
    typed_integer(types::integer(64), value)
}

pub fn boolean(value: bool) -> Attribute {
    typed_integer(types::integer(1), value.into())
}

/// A constant of a scalar or vector type.
pub fn number(ty: Type, value: f64) -> Attribute {
    match raw::shape(ty) {
        Some((element, _)) => raw::splat(ty, number(element, value)),
        None if ty.is_integer() || ty.is_index() => typed_integer(ty, value as i64),
        None => FloatAttribute::new(context(), ty, value).into(),
    }
}

pub fn of_type(ty: Type) -> Attribute {
    TypeAttribute::new(ty).into()
}

pub fn array(items: &[Attribute]) -> Attribute {
    ArrayAttribute::new(context(), items).into()
}

pub fn integers(values: &[i64]) -> Attribute {
    DenseI64ArrayAttribute::new(context(), values).into()
}

/// The value for `operandSegmentSizes`.
pub fn segments(sizes: &[usize]) -> Attribute {
    let sizes: Vec<i32> = sizes.iter().map(|size| *size as i32).collect();
    DenseI32ArrayAttribute::new(context(), &sizes).into()
}

pub fn dictionary(entries: &[(&str, Attribute)]) -> Attribute {
    let named: Vec<_> =
        entries.iter().map(|(name, value)| (Identifier::new(context(), name), *value)).collect();
    DictionaryAttribute::new(context(), &named).into()
}

/// An attribute of a dialect for which the C API has no constructor.
pub fn parse(text: &str) -> Attribute {
    Attribute::parse(context(), text).expect("hopt's own attributes parse")
}

pub fn as_string(attribute: Attribute) -> Option<String> {
    raw::string_value(attribute)
}

/// The value of an integer of any width and signedness, if it fits.
pub fn as_integer(attribute: Attribute) -> Option<i64> {
    let ty = attribute.is_integer().then(|| attribute.r#type())?;
    if ty.is_index() || ty == types::integer(64) {
        return Some(IntegerAttribute::try_from(attribute).ok()?.value());
    }
    raw::attribute_text(attribute).split(' ').next()?.parse().ok()
}

/// The value of a float, an integer, or a vector that has one of them in every lane.
pub fn as_number(attribute: Attribute) -> Option<f64> {
    let attribute = raw::splat_value(attribute).unwrap_or(attribute);
    let float = FloatAttribute::try_from(attribute).ok().map(|float| float.value());
    float.or_else(|| as_integer(attribute).map(|value| value as f64))
}

pub fn as_type(attribute: Attribute) -> Option<Type> {
    Some(TypeAttribute::try_from(attribute).ok()?.value())
}

pub fn as_array(attribute: Attribute) -> Option<Vec<Attribute>> {
    let array = attribute.is_array().then(|| ArrayAttribute::try_from(attribute).ok())??;
    (0..array.len()).map(|at| array.element(at).ok()).collect()
}

pub fn as_integers(attribute: Attribute) -> Option<Vec<i64>> {
    let array = DenseI64ArrayAttribute::try_from(attribute).ok()?;
    (0..array.len()).map(|at| array.element(at).ok()).collect()
}

pub fn entry(dictionary: Attribute, name: &str) -> Option<Attribute> {
    DictionaryAttribute::try_from(dictionary).ok()?.element_by_name(name)
}

pub fn as_segments(attribute: Attribute) -> Option<Vec<usize>> {
    let array = DenseI32ArrayAttribute::try_from(attribute).ok()?;
    (0..array.len()).map(|at| usize::try_from(array.element(at).ok()?).ok()).collect()
}
