//! Types, to and from the loop IR's.

use hopt_passes::ir::{self, Scalar};
use hopt_passes::product::Extent;
use melior::ir::attribute::StridedLayoutAttribute;
use melior::ir::r#type::{FunctionType, IntegerType, MemRefType};

use super::raw::{self, DYNAMIC};
use super::{Attribute, Op, OpExt, Type, TypeLike, context};

/// A type of a dialect for which the C API has no constructor.
pub fn parse(text: &str) -> Type {
    Type::parse(context(), text).expect("hopt's own types parse")
}

pub fn pointer() -> Type {
    parse("!llvm.ptr")
}

pub fn index() -> Type {
    Type::index(context())
}

pub fn integer(bits: u32) -> Type {
    IntegerType::new(context(), bits).into()
}

pub fn scalar(element: Scalar) -> Type {
    match element {
        Scalar::F16 => Type::float16(context()),
        Scalar::BF16 => Type::bfloat16(context()),
        Scalar::F32 => Type::float32(context()),
        Scalar::F64 => Type::float64(context()),
        _ => integer(8 * element.bytes() as u32),
    }
}

pub fn as_scalar(ty: Type) -> Option<Scalar> {
    Scalar::ALL.into_iter().find(|element| scalar(*element) == ty)
}

pub fn vector(lanes: i64, element: Type) -> Type {
    Type::vector(&[lanes as u64], element)
}

/// `ty`, which is a scalar or a vector, with another element type.
pub fn with_element(ty: Type, element: Type) -> Type {
    match raw::shape(ty).as_ref().map(|(_, sizes)| sizes.as_slice()) {
        Some([Some(lanes)]) => vector(*lanes, element),
        _ => element,
    }
}

pub fn of(ty: ir::Type) -> Type {
    if ty.is_vector() { vector(ty.lanes, scalar(ty.element)) } else { scalar(ty.element) }
}

pub fn as_value_type(ty: Type) -> Option<ir::Type> {
    match raw::shape(ty) {
        None => as_scalar(ty).map(ir::Type::from),
        Some((element, sizes)) => match sizes[..] {
            [Some(lanes)] if lanes > 1 && ty.is_vector() && !ty.is_scalable_vector() => {
                Some(ir::Type { element: as_scalar(element)?, lanes })
            }
            _ => None,
        },
    }
}

pub fn function(inputs: &[Type], results: &[Type]) -> Type {
    FunctionType::new(context(), inputs, results).into()
}

/// A function type's inputs and results.
pub fn as_function(ty: Type) -> Option<(Vec<Type>, Vec<Type>)> {
    let function = FunctionType::try_from(ty).ok()?;
    let inputs = (0..function.input_count()).filter_map(|at| function.input(at).ok());
    let results = (0..function.result_count()).filter_map(|at| function.result(at).ok());
    Some((inputs.collect(), results.collect()))
}

/// The inputs and the results of a `func.func`.
pub fn of_function(function: Op) -> (Vec<Type>, Vec<Type>) {
    let ty = function.get("function_type").and_then(super::attribute::as_type);
    ty.and_then(as_function).unwrap_or_default()
}

/// A ranked memref with a strided layout.
#[derive(Clone, Debug)]
pub struct MemRef {
    pub element: Type,
    pub sizes: Vec<Extent>,
    pub strides: Vec<Extent>,
    pub offset: Extent,
    pub space: Option<Attribute>,
}

fn marked(extents: &[Extent]) -> Vec<i64> {
    extents.iter().map(|extent| extent.unwrap_or(DYNAMIC)).collect()
}

impl MemRef {
    pub fn of(ty: Type) -> Option<MemRef> {
        let ((element, sizes), (strides, offset)) = (raw::shape(ty)?, raw::strides(ty)?);
        Some(MemRef {
            element,
            sizes,
            strides,
            offset,
            space: MemRefType::try_from(ty).ok()?.memory_space(),
        })
    }

    /// The type, with its layout spelled out.
    pub fn build(&self) -> Type {
        let layout = StridedLayoutAttribute::new(
            context(),
            self.offset.unwrap_or(DYNAMIC),
            &marked(&self.strides),
        );
        MemRefType::new(self.element, &marked(&self.sizes), Some(layout.into()), self.space).into()
    }

    /// Whether `ty`, which this was read from, has no layout of its own.
    pub fn is_row_major(&self, ty: Type) -> bool {
        MemRef::dense(self.element, &self.sizes) == ty
    }

    /// A row-major memref.
    pub fn dense(element: Type, sizes: &[Extent]) -> Type {
        MemRefType::new(element, &marked(sizes), None, None).into()
    }

    /// The same, in an address space.
    pub fn dense_in(element: Type, sizes: &[Extent], space: i64) -> Type {
        MemRefType::new(element, &marked(sizes), None, Some(super::attribute::integer(space)))
            .into()
    }

    /// A memref type like `ty`, but for its sizes.
    pub fn resized(ty: Type, sizes: &[Extent]) -> Option<Type> {
        let (old, (element, _)) = (MemRefType::try_from(ty).ok()?, raw::shape(ty)?);
        Some(
            MemRefType::new(element, &marked(sizes), Some(old.layout()), old.memory_space()).into(),
        )
    }
}
