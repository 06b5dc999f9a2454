//! Exports the public functions of an MLIR module.

use anyhow::{Result, ensure};
use hopt_graph::Kind;
use hopt_passes::ir::{Affine, Scalar};
use hopt_passes::product::Extent;

use super::entry::Entry;
use super::interface::{self, Function, Interface};
use super::signature::{
    Access, Array, Parameter, Returns, Role, Signature, Size, c_type, parameter,
};
use super::{Caller, Exported, results};
use crate::codegen::Options;
use crate::codegen::pipeline::{self, Own, Step};
use crate::diagnostic::{Failed, Severity};
use crate::mlir::hop::usage;
use crate::mlir::source::Source;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{
    Module, Op, OpExt, Type, TypeLike, Value, ValueLike, arguments, attribute, error_at, raw,
};

fn element(ty: Type) -> Option<Scalar> {
    if ty.is_index() { Some(Scalar::I64) } else { types::as_scalar(ty) }
}

/// A memref has a byte for each `i1`.
fn kind(cell: Type) -> Option<Kind> {
    if cell == types::integer(1) { Some(Kind::Bool) } else { element(cell).map(Kind::Plain) }
}

/// The type of a number that C can pass by value.
fn number(ty: Type) -> Option<Scalar> {
    element(ty).filter(|element| element.arithmetic() == *element)
}

/// What bufferization erases of a public function.
pub struct Public {
    pub name: String,
    /// Each parameter's name, and whether it may be written.
    pub parameters: Vec<(String, bool)>,
    returns_tensor: Vec<bool>,
    /// How many results follow the one that is a number.
    pub results_after_number: usize,
}

/// It also keeps bufferization from reusing the memory of the tensors that callers pass, but for those
/// that the function names as destinations.
pub fn survey(module: &Module, source: &Source) -> Vec<Public> {
    let public = |function: Op| {
        let is_public = function.string("sym_visibility").is_none_or(|kind| kind == "public");
        let body = function.entry(0).filter(|_| is_public && function.is("func.func"))?;
        let parameter = |(at, value): (usize, Value)| {
            let is_tensor = value.r#type().is_tensor();
            let is_written =
                if is_tensor { usage::is_destination(value) } else { usage::may_be_written(value) };
            is_tensor.then(|| {
                raw::set_argument(
                    function,
                    at,
                    "bufferization.writable",
                    attribute::boolean(is_written),
                )
            });
            (source.argument_name(value, at), is_written)
        };
        let (_, results) = types::of_function(function);
        Some(Public {
            name: function.string("sym_name")?,
            parameters: arguments(body).into_iter().enumerate().map(parameter).collect(),
            results_after_number: results
                .iter()
                .rev()
                .position(|ty| number(*ty).is_some())
                .unwrap_or(0),
            returns_tensor: results.iter().map(TypeLike::is_tensor).collect(),
        })
    };
    module.top_level().filter_map(public).collect()
}

/// Lifts its linalg ops to expressions, and applies `-hopt-all`.
pub fn optimize(module: &mut Module, options: &Options) -> Result<(), Failed> {
    [Own::Operators, Own::All]
        .into_iter()
        .try_for_each(|own| pipeline::run(module, &Step::Own(own), options))
}

pub fn export_all(source: &Source, options: &Options) -> Result<Exported> {
    let mut module = pipeline::load(source, &options.reporter)?;
    let public = survey(&module, source);
    pipeline::bufferize(&mut module)?;
    optimize(&mut module, options)?;
    let interface = export(&module, &public, Caller::Library)?;
    ensure!(
        !interface.functions.is_empty(),
        "'{}' has no public function that can be exported",
        source.name
    );
    Ok(Exported { module, interface })
}

/// Adds the entry points to a module that has memrefs in place of tensors.
pub fn export(module: &Module, public: &[Public], caller: Caller) -> Result<Interface> {
    let (mut interface, top) = (Interface::default(), module.symbols());
    for each in public {
        let function = top[&each.name];
        let symbol = interface::symbol(&each.name);
        if interface.functions.iter().any(|other| other.symbol == symbol) {
            let message = format!("another function is exported as '{symbol}' too; rename one");
            return Err(error_at(function, message).into());
        }
        match plain_signature(function, each, caller) {
            Ok(signature) => {
                let exported = Function::new(symbol, vec![format!("@{}", each.name)], signature);
                exported.define(module, |entry| call(entry, function, each));
                interface.functions.push(exported);
            }
            Err(reason) if caller == Caller::ThisProcess => {
                return Err(error_at(
                    function,
                    format!("'{}' cannot be called: {reason}", each.name),
                )
                .into());
            }
            Err(reason) => {
                let message = format!("'{}' gets no plain entry point: {reason}", each.name);
                module.report(function, Severity::Warning, message);
            }
        }
        if function.get("llvm.emit_c_interface").is_some() && caller == Caller::Library {
            let entry = with_descriptors(function, each, &mut interface);
            interface.functions.push(entry);
        }
    }
    Ok(interface)
}

/// MLIR's own entry point, which takes each memref as a pointer to its descriptor.
fn with_descriptors(function: Op, public: &Public, interface: &mut Interface) -> Function {
    let mut parameter = |ty: Type, name: &str| {
        let Some(memref) = MemRef::of(ty) else {
            return Some(Parameter::new(name, Role::Number(number(ty)?)));
        };
        let (cell, rank) = (c_type(Kind::Plain(element(memref.element)?)), memref.sizes.len());
        let tag = format!("hopt_memref_{rank}d_{}", raw::type_text(memref.element));
        let extents =
            if rank > 0 { format!(", sizes[{rank}], strides[{rank}]") } else { String::new() };
        let guard = tag.to_uppercase();
        interface.definitions.insert(format!(
            "#ifndef {guard}\n#define {guard}\ntypedef struct {{\n  {cell} *allocated, *aligned;\n  int64_t offset{extents};\n}} {tag};\n#endif\n"
        ));
        Some(Parameter::pointer(name, &tag, true).saying(raw::type_text(ty)))
    };
    let (inputs, results) = types::of_function(function);
    let mut signature = || {
        let (returns, first) = match results[..] {
            [] => (Returns::Nothing, None),
            [only] if only.is_mem_ref() => (Returns::Nothing, Some(parameter(only, "result")?)),
            [only] => (Returns::Number(number(only)?), None),
            _ => return None,
        };
        let rest =
            inputs.iter().zip(&public.parameters).map(|(ty, (name, _))| parameter(*ty, name));
        let parameters = first.map(Some).into_iter().chain(rest).collect::<Option<_>>()?;
        Some(Signature { parameters, returns })
    };
    let symbol = format!("_mlir_ciface_{}", public.name);
    let is_plain = symbol.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    Function {
        signature: if is_plain { signature() } else { None },
        summary: vec![format!("@{}, on descriptors of memrefs.", public.name)],
        definition: symbol.clone(),
        symbol,
    }
}

/// A pointer stands for a memref, and one that is returned is copied to one more.
fn plain_signature(function: Op, public: &Public, caller: Caller) -> Result<Signature, String> {
    let mut signature = Signature { parameters: Vec::new(), returns: Returns::Nothing };
    let (inputs, results) = types::of_function(function);
    for (ty, (name, is_written)) in inputs.into_iter().zip(&public.parameters) {
        let access = if *is_written { Access::Update } else { Access::Read };
        let taken = match element(ty) {
            Some(element) => Some(vec![Parameter::new(name, Role::Number(element))]),
            None => array(ty, name, access, signature.parameters.len()),
        };
        signature.parameters.extend(taken.ok_or(format!("it takes a {}", raw::type_text(ty)))?);
    }
    let sizes_of_inputs = signature.sizes().count();
    for ty in results {
        match number(ty) {
            Some(element) if signature.returns == Returns::Nothing => {
                signature.returns = Returns::Number(element)
            }
            Some(_) => return Err("it returns more than one number".into()),
            None => {
                let taken = result(ty, signature.parameters.len(), caller);
                signature
                    .parameters
                    .extend(taken.ok_or(format!("it returns a {}", raw::type_text(ty)))?)
            }
        }
    }
    let open = signature.sizes().count() - sizes_of_inputs;
    signature.parameters.extend((open > 0).then(|| results::sizes_parameter(open)));
    Ok(signature)
}

/// The pointer, which is parameter number `first`. Its dynamic sizes follow it, and then its dynamic
/// strides, unless it is row-major.
fn array(ty: Type, name: &str, access: Access, first: usize) -> Option<Vec<Parameter>> {
    let memref = MemRef::of(ty).filter(|memref| memref.space.is_none())?;
    let mut all = Vec::new();
    let mut open = |what: &str, role: Role, extents: &[Extent]| {
        let each = |(axis, extent): (usize, &Extent)| {
            extent.map(Affine::from).unwrap_or_else(|| {
                all.push(Parameter::new(format!("{name}_{what}{axis}"), role.clone()));
                parameter(first + all.len())
            })
        };
        Vec::from_iter(extents.iter().enumerate().map(each))
    };
    let shape = open("size", Role::Size(Size::ANY), &memref.sizes);
    let strides = (!memref.is_row_major(ty)).then(|| open("stride", Role::Stride, &memref.strides));
    let (kind, offset) = (kind(memref.element)?, memref.offset.unwrap_or(0));
    let array = Array { kind, shape, strides, offset, access, packer: None };
    all.insert(0, Parameter::new(name, Role::Array(array)).saying(raw::type_text(ty)));
    Some(all)
}

/// Only the function knows the dynamic sizes of its result. A library trusts that there is room for
/// it. This process says how much there is, and starts with none.
fn result(ty: Type, first: usize, caller: Caller) -> Option<Vec<Parameter>> {
    let mut all = array(results::dense_like(ty)?, "result", Access::Write, first)?;
    if all.len() > 1 && caller == Caller::Library {
        all.truncate(1);
        all[0].role = Role::Pointer { target: c_type(all[0].array()?.kind), is_written: true };
    }
    all[1..]
        .iter_mut()
        .for_each(|size| size.role = Role::Size(Size { typical: Some(0), ..Size::ANY }));
    Some(all)
}

fn call(entry: &mut Entry<'_>, function: Op, public: &Public) {
    let (at, (inputs, results)) = (entry.at, types::of_function(function));
    let mut numbers = entry.signature.operands().map(|(number, _)| number);
    let operands =
        inputs.into_iter().zip(&mut numbers).map(|(ty, number)| entry.operand(number, ty));
    let callee = attribute::symbol(&function.string("sym_name").expect("it has a name"));
    let call = at.op("func.call", &Vec::from_iter(operands)).with("callee", callee).build(&results);
    let (arrays, returned): (Vec<Value>, Vec<Value>) =
        call.outputs().into_iter().partition(|value| value.r#type().is_mem_ref());
    results::copy(entry, &Vec::from_iter(arrays.into_iter().zip(numbers)));
    // Nothing is known of who owns the tensors of a function that deallocation has not seen.
    let leaks = function.get(pipeline::LEAKS).is_some();
    let owned = call.outputs().into_iter().zip(&public.returns_tensor);
    let owned =
        owned.filter(|(value, is_tensor)| value.r#type().is_mem_ref() && !(leaks && **is_tensor));
    results::free(entry, &Vec::from_iter(owned.map(|(value, _)| value)));
    let as_integer = |value: &Value| match value.r#type().is_index() {
        true => at.op("arith.index_cast", &[*value]).value(types::integer(64)),
        false => *value,
    };
    entry.result = returned.first().map(as_integer);
}
