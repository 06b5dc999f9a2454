//! The cells of constant globals, which is what constant tensors bufferize to.

use hopt_passes::machine::CACHE_LINE;
use hopt_passes::te::Data;

use super::hop::weights;
use super::types::{self, MemRef};
use super::{
    AttributeLike, Builder, Op, OpExt, OperationLike, Value, ValueLike, attribute, definition,
    extras, raw,
};

/// Evaluating a constant takes some 30 bytes for each cell. Larger ones are left as they are.
pub const MAX_CELLS: i64 = 1 << 26;

/// The ops that give the same cells, in the same order, another shape.
pub const RESHAPES: [&str; 3] = ["memref.expand_shape", "memref.collapse_shape", "memref.cast"];

fn is_row_major(memref: Value) -> bool {
    MemRef::of(memref.r#type()).is_some_and(|ty| ty.is_row_major(memref.r#type()))
}

/// The row-major memref that this one is a reshaping of, or else itself.
pub fn whole(memref: Value) -> Value {
    let source = definition(memref).filter(|op| RESHAPES.contains(&op.kind()));
    source.map(|op| op.inputs()[0]).filter(|it| is_row_major(*it)).map_or(memref, whole)
}

/// What a row-major memref holds, if it is all of a constant global.
pub fn cells(memref: Value) -> Option<Data> {
    let value = weights::constant_global(definition(whole(memref))?)?.get("initial_value")?;
    let (element, sizes) = raw::shape(memref.r#type()).filter(|_| is_row_major(memref))?;
    let (element, shape) =
        (types::as_scalar(element)?, sizes.into_iter().collect::<Option<Vec<_>>>()?);
    let count = shape.iter().copied().fold(1, i64::saturating_mul);
    let bytes = (count <= MAX_CELLS).then(|| count * element.bytes())?;
    Some(Data { element, shape, bytes: bytes_of(value, bytes as usize)? })
}

/// The cells of a `dense` or `dense_resource` attribute, if they take so many bytes.
pub fn bytes_of(value: super::Attribute, bytes: usize) -> Option<Vec<u8>> {
    let resource = extras::resource_bytes(value).filter(|blob| blob.len() == bytes);
    resource.map(Vec::from).or_else(|| raw::dense_bytes(value, bytes))
}

/// Adds a constant global to the innermost module, and gets it `at` some place.
pub fn define(at: Builder, stem: &str, data: &Data) -> Value {
    let (element, sizes) =
        (types::scalar(data.element), Vec::from_iter(data.shape.iter().copied().map(Some)));
    let ty = MemRef::dense(element, &sizes);
    let access = at.op("memref.get_global", &[]).build(&[ty]);
    let members = Vec::from_iter(weights::members_of_module(access));
    let taken = Vec::from_iter(members.iter().filter_map(|op| op.string("sym_name")));
    let mut names = (0..).map(|number| format!("{stem}_{number}"));
    let name = names.find(|name| !taken.contains(name)).expect("the numbers do not end");
    (Builder::before(members[0]).op("memref.global", &[]))
        .with("sym_name", attribute::string(&name))
        .with("sym_visibility", attribute::string("private"))
        .with("type", attribute::of_type(ty))
        .with("constant", attribute::unit())
        .with("initial_value", raw::dense(element, &data.shape, &data.bytes))
        .with("alignment", attribute::integer(CACHE_LINE))
        .finish();
    raw::set(access, "name", attribute::symbol(&name));
    access.outputs()[0]
}

/// Removes the ops behind those constants that nothing uses, and so on up to their private globals.
pub fn remove_unused(memrefs: impl Iterator<Item = Value>) {
    let mut pending = Vec::from_iter(memrefs);
    while let Some(memref) = pending.pop() {
        let Some(op) = definition(memref).filter(|_| raw::users(memref).is_empty()) else {
            continue;
        };
        pending.retain(|other| *other != memref);
        if RESHAPES.contains(&op.kind()) {
            pending.push(op.inputs()[0]);
            raw::erase(op);
        } else {
            remove_access(op);
        }
    }
}

fn remove_access(op: Op) {
    let Some(global) = weights::constant_global(op) else { return };
    raw::erase(op);
    let reads = |access: &Op| access.string("name") == global.string("sym_name");
    if global.string("sym_visibility").as_deref() == Some("private")
        && !global
            .parent_operation()
            .is_some_and(|it| it.find_all("memref.get_global").iter().any(reads))
    {
        raw::erase(global);
    }
}

/// Says why a global's resource cannot be its cells. LLVM would read past the end of a short one.
pub fn fault_of(global: Op) -> Option<String> {
    let value = global.get("initial_value").filter(|value| extras::is_resource(*value))?;
    let Some(blob) = extras::resource_bytes(value) else {
        return Some(
            "the file does not have the cells of this constant: its resource was left out".into(),
        );
    };
    let (element, sizes) = raw::shape(value.r#type())?;
    let wanted =
        sizes.into_iter().flatten().fold(types::as_scalar(element)?.bytes(), i64::saturating_mul);
    (blob.len() as i64 != wanted)
        .then(|| format!("this constant takes {wanted} bytes, but its resource has {}", blob.len()))
}
