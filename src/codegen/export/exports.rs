//! Gives each public function of a module an entry point that C can call with plain pointers.

use anyhow::Result;
use hopt_passes::product::Extent;

use super::interface::{self, Function, Interface, Parameter};
use crate::diagnostic::Severity;
use crate::mlir::hop::usage;
use crate::mlir::raw::{self, DYNAMIC};
use crate::mlir::source::Source;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{
    Builder, Module, Op, OpExt, Type, TypeLike, Value, ValueLike, arguments, attribute, error_at,
};

const C_TYPES: [(&str, &str); 9] = [
    ("f64", "double"),
    ("f32", "float"),
    ("i8", "int8_t"),
    ("i16", "int16_t"),
    ("i32", "int32_t"),
    ("i64", "int64_t"),
    ("index", "int64_t"),
    ("f16", "uint16_t"),
    ("bf16", "uint16_t"),
];

/// C's type for the cells of an array. It has none for the narrow floats, so those go as their bits.
pub fn c_element(name: &str) -> Option<&'static str> {
    C_TYPES.iter().find(|(known, _)| *known == name).map(|(_, ty)| *ty)
}

fn c_value(ty: Type) -> Option<&'static str> {
    c_element(&raw::type_text(ty)).filter(|ty| *ty != "uint16_t")
}

/// What bufferization erases of a public function.
pub struct Public {
    pub name: String,
    /// Each parameter's name, and whether it may be written.
    pub parameters: Vec<(String, bool)>,
    returns_tensor: Vec<bool>,
}

pub fn signature(function: Op) -> (Vec<Type>, Vec<Type>) {
    let ty = function.get("function_type").and_then(attribute::as_type);
    ty.and_then(types::as_function).unwrap_or_default()
}

/// It also keeps bufferization from reusing the memory of the tensors that callers pass.
pub fn survey(module: &Module, source: &Source) -> Vec<Public> {
    let public = |function: Op| {
        let is_public = function.string("sym_visibility").is_none_or(|kind| kind == "public");
        let body = function.entry(0).filter(|_| is_public && function.is("func.func"))?;
        let parameter = |(at, value): (usize, Value)| {
            let is_tensor = value.r#type().is_tensor();
            is_tensor.then(|| {
                raw::set_argument(function, at, "bufferization.writable", attribute::boolean(false))
            });
            (source.argument_name(value, at), !is_tensor && usage::may_be_written(value))
        };
        Some(Public {
            name: function.string("sym_name")?,
            parameters: arguments(body).into_iter().enumerate().map(parameter).collect(),
            returns_tensor: signature(function).1.iter().map(TypeLike::is_tensor).collect(),
        })
    };
    module.top_level().filter_map(public).collect()
}

/// Adds the entry points to a module that has memrefs in place of tensors.
pub fn add(module: &Module, public: &[Public]) -> Result<Interface> {
    let (mut interface, top) = (Interface::default(), module.symbols());
    for each in public {
        let function = top[&each.name];
        let symbol = interface::symbol(&each.name);
        if interface.functions.iter().any(|other| other.symbol == symbol) {
            let message = format!("another function is exported as '{symbol}' too; rename one");
            return Err(error_at(function, message).into());
        }
        match Wrapper::plan(function, each) {
            Ok(wrapper) => interface.functions.push(wrapper.define(function, &each.name, symbol)),
            Err(reason) => {
                let message = format!("'{}' gets no plain entry point: {reason}", each.name);
                module.report(function, Severity::Warning, message);
            }
        }
        if function.get("llvm.emit_c_interface").is_some() {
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
            return Some(Parameter::value(c_value(ty)?, name));
        };
        let (element, rank) = (raw::type_text(memref.element), memref.sizes.len());
        let (cell, tag) = (c_element(&element)?, format!("hopt_memref_{rank}d_{element}"));
        let extents =
            if rank > 0 { format!(", sizes[{rank}], strides[{rank}]") } else { String::new() };
        let guard = tag.to_uppercase();
        interface.definitions.insert(format!(
            "#ifndef {guard}\n#define {guard}\ntypedef struct {{\n  {cell} *allocated, *aligned;\n  int64_t offset{extents};\n}} {tag};\n#endif\n"
        ));
        Some(Parameter::pointer(&tag, true, name, raw::type_text(ty)))
    };
    let (inputs, results) = signature(function);
    let mut prototype = || {
        let (result, first) = match results[..] {
            [] => ("void", None),
            [only] if only.is_mem_ref() => ("void", Some(parameter(only, "result")?)),
            [only] => (c_value(only)?, None),
            _ => return None,
        };
        let rest =
            inputs.iter().zip(&public.parameters).map(|(ty, (name, _))| parameter(*ty, name));
        Some((result, first.map(Some).into_iter().chain(rest).collect::<Option<_>>()?))
    };
    let symbol = format!("_mlir_ciface_{}", public.name);
    let is_plain = symbol.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    Function {
        prototype: if is_plain { prototype() } else { None },
        summary: vec![format!("@{}, on descriptors of memrefs.", public.name)],
        definition: symbol.clone(),
        symbol,
    }
}

/// A pointer stands for a memref. Its dynamic sizes follow it, and then its dynamic strides, unless
/// it is row-major. A tensor that is returned is copied to one more pointer.
struct Wrapper {
    parameters: Vec<Parameter>,
    types: Vec<Type>,
    result: Option<Type>,
}

impl Wrapper {
    fn plan(function: Op, public: &Public) -> Result<Wrapper, String> {
        let mut wrapper = Wrapper { parameters: Vec::new(), types: Vec::new(), result: None };
        let (inputs, results) = signature(function);
        for (ty, (name, is_written)) in inputs.iter().zip(&public.parameters) {
            wrapper
                .take(*ty, name, *is_written)
                .ok_or(format!("it takes a {}", raw::type_text(*ty)))?;
        }
        for (ty, is_tensor) in results.into_iter().zip(&public.returns_tensor) {
            let taken = match () {
                () if *is_tensor => wrapper.point_at(ty, "result", true).map(drop),
                () => c_value(ty).and_then(|_| wrapper.result.replace(ty).is_none().then_some(())),
            };
            taken.ok_or("C can be given one number, and tensors, as results; llvm.emit_c_interface gives others")?;
        }
        Ok(wrapper)
    }

    fn point_at(&mut self, ty: Type, name: &str, is_written: bool) -> Option<MemRef> {
        let memref = MemRef::of(ty).filter(|memref| memref.space.is_none())?;
        let element = c_element(&raw::type_text(memref.element))?;
        self.parameters.push(Parameter::pointer(element, is_written, name, raw::type_text(ty)));
        self.types.push(types::pointer());
        Some(memref)
    }

    fn take(&mut self, ty: Type, name: &str, is_written: bool) -> Option<()> {
        if !ty.is_mem_ref() {
            self.parameters.push(Parameter::value(c_value(ty)?, name));
            self.types.push(ty);
            return Some(());
        }
        let memref = self.point_at(ty, name, is_written)?;
        let strides: &[Extent] = if memref.is_row_major(ty) { &[] } else { &memref.strides };
        for (what, extents) in [("size", &memref.sizes[..]), ("stride", strides)] {
            for axis in (0..extents.len()).filter(|axis| extents[*axis].is_none()) {
                self.parameters.push(Parameter::value("int64_t", &format!("{name}_{what}{axis}")));
                self.types.push(types::index());
            }
        }
        Some(())
    }

    fn define(self, function: Op, name: &str, symbol: String) -> Function {
        let definition = format!("hopt.export.{symbol}");
        let ty = types::function(&self.types, self.result.as_slice());
        let wrapper = (Builder::before(function).op("func.func", &[]))
            .with("sym_name", attribute::string(&definition))
            .with("function_type", attribute::of_type(ty))
            .region(Some(&self.types))
            .build(&[]);
        let at = Builder::inside(wrapper, 0);
        let mut given = arguments(wrapper.entry(0).expect("it has a body")).into_iter();
        let (inputs, results) = signature(function);
        let operands: Vec<Value> = inputs.iter().map(|ty| receive(at, *ty, &mut given)).collect();
        let call =
            at.op("func.call", &operands).with("callee", attribute::symbol(name)).build(&results);
        let (arrays, numbers): (Vec<Value>, Vec<Value>) =
            call.outputs().into_iter().partition(|value| value.r#type().is_mem_ref());
        for &array in &arrays {
            let sizes = raw::shape(array.r#type())
                .into_iter()
                .flat_map(|(_, sizes)| sizes.into_iter().enumerate());
            let open =
                sizes.filter(|(_, size)| size.is_none()).map(|(axis, _)| at.dim(array, axis));
            let target = receive(at, array.r#type(), &mut given.next().into_iter().chain(open));
            at.op("memref.copy", &[array, target]).finish();
        }
        if function.get(crate::codegen::pipeline::LEAKS).is_none() {
            crate::codegen::pipeline::free_results(at, &arrays);
        }
        at.op("func.return", &numbers).finish();
        let result = self.result.and_then(c_value).unwrap_or("void");
        let summary = vec![format!("@{name}")];
        Function { definition, symbol, summary, prototype: Some((result, self.parameters)) }
    }
}

/// The value of type `ty` that the next few parameters stand for.
pub fn receive(at: Builder, ty: Type, given: &mut impl Iterator<Item = Value>) -> Value {
    let mut next = || given.next().expect("the parameters were planned from the same types");
    let Some(memref) = MemRef::of(ty) else { return next() };
    let base = at.pointee(next(), memref.element);
    let sizes: Vec<Value> = memref
        .sizes
        .iter()
        .map(|size| size.map_or_else(&mut next, |size| at.index(size)))
        .collect();
    let mut stride = |axis: usize| match memref.is_row_major(ty) {
        true => sizes[axis + 1..].iter().fold(at.index(1), |product, size| {
            at.op("arith.muli", &[product, *size]).value(types::index())
        }),
        false => next(),
    };
    let open =
        |extents: &[Extent]| Vec::from_iter((0..extents.len()).filter(|at| extents[*at].is_none()));
    let strides: Vec<Value> = open(&memref.strides).into_iter().map(&mut stride).collect();
    let sizes: Vec<Value> = open(&memref.sizes).into_iter().map(|axis| sizes[axis]).collect();
    let offset = Vec::from_iter(memref.offset.is_none().then(|| at.index(0)));
    let marked = |extents: &[Extent]| {
        attribute::integers(&extents.iter().map(|each| each.unwrap_or(DYNAMIC)).collect::<Vec<_>>())
    };
    (at.op("memref.reinterpret_cast", &[&[base], &offset[..], &sizes, &strides].concat()))
        .segments(&[1, offset.len(), sizes.len(), strides.len()])
        .with("static_offsets", marked(&[memref.offset]))
        .with("static_sizes", marked(&memref.sizes))
        .with("static_strides", marked(&memref.strides))
        .value(ty)
}
