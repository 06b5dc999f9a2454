//! Exports one tensor expression, and the functions that pack its constants.

use anyhow::Result;
use hopt_graph::Kind;
use hopt_passes::analysis::Layout;
use hopt_passes::ir::{Affine, Scalar};
use hopt_passes::machine::CACHE_LINE;
use hopt_passes::schedule::{Schedule, Target, packing_dag};
use hopt_passes::te::{self, Definition, MAX_CELLS, TensorId};

use super::entry::Entry;
use super::interface::{self, Function, Interface};
use super::signature::{
    Access, Array, Parameter, Returns, Role, Signature, Size, Status, parameter,
};
use super::{Caller, Exported};
use crate::codegen::Options;
use crate::codegen::expression::{self, Variant, open_strides};
use crate::mlir::{Builder, Module, Op, dispatch};

fn size(size: &te::Size) -> Parameter {
    let te::Size { name, least, most, typical, .. } = size.clone();
    let bound = if most == MAX_CELLS { "2^31".into() } else { most.to_string() };
    Parameter::new(name, Role::Size(Size { least, most, typical: Some(typical) }))
        .saying(format!("from {least} to {bound}"))
}

pub fn kind(function: &te::Function, id: TensorId) -> Kind {
    let element = function.typical()[id].element;
    if function.is_unsigned(id) { Kind::Unsigned(element) } else { Kind::Plain(element) }
}

/// An input or an output, which is parameter number `first`, and then the strides that it is given.
fn operand(function: &te::Function, id: TensorId, first: usize) -> Vec<Parameter> {
    let (tensor, shape) = (&function.typical()[id], function.shape(id));
    if function.is_scalar(id) {
        return vec![Parameter::new(&tensor.name, Role::Number(tensor.element))];
    }
    let open = open_strides(function, id);
    let stride = |axis| if axis < open { parameter(first + 1 + axis) } else { Affine::from(1) };
    let strides = (open > 0).then(|| (0..shape.len()).map(stride).collect());
    let spelled = Vec::from_iter(shape.iter().map(|extent| function.spell(extent))).join(", ");
    let (access, remark) = match tensor.is_output {
        false => (Access::Read, ""),
        true if function.accumulates(id) => (Access::Update, ", which is added to"),
        true => (Access::Write, ""),
    };
    let array = Array { kind: kind(function, id), shape, strides, offset: 0, access, packer: None };
    let pointer = Parameter::new(&tensor.name, Role::Array(array))
        .saying(format!("{}[{spelled}]{remark}", kind(function, id)));
    let strides =
        (0..open).map(|axis| Parameter::new(format!("{}_stride{axis}", tensor.name), Role::Stride));
    [pointer].into_iter().chain(strides).collect()
}

/// Each size, then each input, and then each output.
pub fn signature(function: &te::Function, returns: Returns) -> Signature {
    let mut parameters = Vec::from_iter(function.sizes().iter().map(size));
    for id in expression::operands(function) {
        parameters.extend(operand(function, id, parameters.len()));
    }
    Signature { parameters, returns }
}

fn summary(function: &te::Function, signature: &Signature) -> Vec<String> {
    let text = function.to_string();
    let formulas = text.lines().filter(|line| line.contains(" = ") || line.contains(" += "));
    let mut lines = Vec::from_iter(formulas.map(String::from));
    if signature.parameters.iter().any(|parameter| matches!(parameter.role, Role::Stride)) {
        lines.push("A stride counts cells.".into());
    }
    if signature.returns == Returns::Status {
        let [memory, cpu, size] =
            [Status::OutOfMemory, Status::WrongCpu, Status::SizeOutOfBounds].map(|it| it as i32);
        lines.push(format!("Returns 0, or writes nothing and returns {memory} if memory ran out, {cpu} if the CPU lacks"));
        lines.push(format!(
            "instructions that the code needs, or {size} if a size is out of its bounds."
        ));
    }
    lines
}

/// A constant in each layout that some variant reads it in, one after the other.
struct Packing {
    id: TensorId,
    /// Its number in the signature.
    parameter: usize,
    /// Each with the bytes before it.
    layouts: Vec<(Layout, i64)>,
    cells: i64,
}

fn layout_in(variant: &Variant, id: TensorId) -> Layout {
    let packed = variant.lowered.packed.iter().find(|(packed, _)| *packed == id);
    packed.map_or(Layout::row_major(variant.function.shape(id).len()), |(_, it)| it.clone())
}

impl Packing {
    fn new(tensor: &te::Tensor, id: TensorId, parameter: usize, variants: &[Variant]) -> Packing {
        let (mut layouts, mut bytes) = (Vec::new(), 0_i64);
        for layout in variants.iter().map(|variant| layout_in(variant, id)) {
            if layouts.iter().all(|(other, _)| *other != layout) {
                let start = (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
                bytes = start
                    + layout.shape(&tensor.shape).iter().product::<i64>() * tensor.element.bytes();
                layouts.push((layout, start));
            }
        }
        Packing { id, parameter, layouts, cells: bytes / tensor.element.bytes() }
    }

    fn offset_for(&self, variant: &Variant) -> i64 {
        let wanted = layout_in(variant, self.id);
        self.layouts.iter().find(|(layout, _)| *layout == wanted).expect("each is listed").1
    }
}

/// Calls `kernel`, with some of the entry's pointers moved on by so many bytes.
fn forward_moved(entry: &mut Entry<'_>, kernel: Op, moves: impl Iterator<Item = (usize, i64)>) {
    let (at, given) = (entry.at, entry.values.clone());
    for (number, bytes) in moves {
        let bytes = at.constant(crate::mlir::types::scalar(Scalar::I64), bytes as f64);
        entry.values[number] = at.advance(given[number], bytes);
    }
    entry.forward(kernel);
    entry.values = given;
}

struct Exporter<'a> {
    module: Module,
    interface: Interface,
    symbol: &'a str,
    returns: Returns,
}

impl Exporter<'_> {
    /// A kernel for each variant, named for the function that calls them.
    fn kernels(&self, caller: &str, variants: &[Variant]) -> Vec<Op> {
        let define = |(number, variant): (usize, &Variant)| {
            let name = format!("hopt.kernel.{caller}.{number}");
            expression::define_kernel(
                Builder::inside(self.module.root(), 0),
                &name,
                &variant.function,
                &variant.lowered.kernel,
            )
        };
        variants.iter().enumerate().map(define).collect()
    }

    fn add_packer(
        &mut self,
        (tensor, kind): (&te::Tensor, Kind),
        packing: &Packing,
        options: &Options,
    ) -> Result<()> {
        let mut name = format!("{}_pack_{}", self.symbol, interface::identifier(&tensor.name));
        while self.interface.functions.iter().any(|other| other.symbol == name) {
            name.push('_');
        }
        let target = Target::new(options.cpu_or_host(), 1);
        let copy = |(layout, _): &(Layout, i64)| {
            Variant::new(packing_dag(tensor, layout).into(), (&Schedule::default()).into(), &target)
        };
        let copies: Vec<Variant> = packing.layouts.iter().map(copy).collect::<Result<_, _>>()?;
        let kernels = self.kernels(&name, &copies);

        let cells = format!("{}_CELLS", name.to_uppercase());
        let mut signature = signature(&copies[0].function, self.returns);
        let given = Role::Array(Array::dense(kind, &tensor.shape, Access::Read));
        signature.parameters[0] =
            Parameter::new("given", given).saying(format!("{kind}{:?}", tensor.shape));
        let packed = Array::dense(kind, &[packing.cells], Access::Write);
        signature.parameters[1] =
            Parameter::new("packed", Role::Array(packed)).saying(format!("{cells} cells"));
        let packer = Function::new(
            name,
            vec![format!("Packs {} for {}.", tensor.name, self.symbol)],
            signature,
        );
        packer.define(&self.module, |entry| {
            for (kernel, (_, offset)) in kernels.into_iter().zip(&packing.layouts) {
                forward_moved(entry, kernel, [(1, *offset)].into_iter());
            }
        });
        self.interface.sizes.push((cells, packing.cells));
        self.interface.functions.push(packer);
        Ok(())
    }
}

/// In a library each constant gets a function that packs it, whatever the schedule, so that callers
/// need not know that.
pub fn export(
    function: &te::Function,
    variants: &[Variant],
    symbol: &str,
    caller: Caller,
    options: &Options,
) -> Result<Exported> {
    let returns = if function.is_plain() { caller.returns() } else { Returns::Status };
    let (module, interface) = (expression::empty_module(), Interface::default());
    let mut exporter = Exporter { module, interface, symbol, returns };
    let (mut own, mut packings) = (signature(function, returns), Vec::new());
    let numbers = Vec::from_iter(own.operands().map(|(number, _)| number));
    for (id, number) in expression::operands(function).into_iter().zip(numbers) {
        let tensor = &function.typical()[id];
        let is_packed = |variant: &Variant| variant.lowered.packed.iter().any(|it| it.0 == id);
        let needs_packer = caller == Caller::Library || variants.iter().any(is_packed);
        if tensor.definition != Definition::Constant || !needs_packer {
            continue;
        }
        let packing = Packing::new(tensor, id, number, variants);
        exporter.add_packer((tensor, kind(function, id)), &packing, options)?;
        packings.push(packing);
        let parameter = &mut own.parameters[number];
        parameter.remark.iter_mut().for_each(|it| *it += ", as its packing function gives it");
        if let Role::Array(array) = &mut parameter.role {
            array.packer = Some(packings.len());
        }
    }

    let kernels = exporter.kernels(symbol, variants);
    let Exporter { module, mut interface, .. } = exporter;
    let main = Function::new(symbol.into(), summary(function, &own), own);
    main.define(&module, |entry| {
        let sizes = entry.values[..function.sizes().len()].to_vec();
        dispatch::choose(
            entry.at,
            &sizes,
            &expression::bounds(function, variants),
            |at, number| {
                let moves =
                    packings.iter().map(|it| (it.parameter, it.offset_for(&variants[number])));
                entry.at = at;
                forward_moved(entry, kernels[number], moves);
            },
        );
    });
    interface.functions.insert(0, main);
    Ok(Exported { module, interface })
}
