//! `-hopt`, on MLIR's side: replaces each `hop.matmul` by a call to a kernel of its own.
//!
//! In a function of its own, every size is a valid affine symbol, and the runner has something to
//! time and to check.

use std::collections::{HashMap, HashSet};

use hopt_passes::Refusal;
use hopt_passes::ir::{BufferId, Kernel, Packing, Param};
use hopt_passes::machine::Machine;
use hopt_passes::pass::blis::GivenTile;
use hopt_passes::pass::{generate, pack_ahead};
use hopt_passes::product::{Major, Operand, Request};

use super::operands::{Agreement, NAMES};
use super::weights::Packer;
use super::{MATMUL, Matmul, attributes, variants};
use crate::diagnostic::{self, Failed, Severity};
use crate::mlir::dispatch;
use crate::mlir::loops::{self, Description};
use crate::mlir::types::{self, MemRef};
use crate::mlir::{
    Builder, Module, Op, OpExt, OperationLike, TypeLike, Value, ValueLike, attribute, error_at,
    ops, raw,
};
use crate::system::deadline;

/// May rewrite each kernel of a product before it is emitted. It is told which are fallbacks.
pub type Improve<'a> = &'a dyn Fn(Op, &mut Kernel, bool) -> Result<(), Refusal>;

/// Expands every product.
pub fn run(module: &Module, machine: &Machine, improve: Improve<'_>) -> Result<(), Failed> {
    let mut names = Names::default();
    let outline = |matmul: Matmul| {
        let Request { schedule, tiles, .. } = &matmul.request;
        if schedule.is_some() && tiles.to_array()[..5].iter().any(Option::is_some) {
            let message = "the schedule overrides the tile attributes, but for K_U";
            module.report(matmul.op, Severity::Warning, message);
        }
        let kernels = deadline::within(|| Kernels::of(&matmul, machine, improve));
        replace(
            &matmul,
            &kernels.map_err(|refusal| {
                error_at(matmul.op, format!("'{MATMUL}' op {}", explain(refusal)))
            })?,
            &mut names,
        )
    };
    diagnostic::all(Matmul::read_all(module)?.into_iter().map(outline)).map(drop)
}

/// All the kernels of one product.
struct Kernels {
    /// Each with what it was asked for. The last takes any call.
    variants: Vec<(Kernel, Request)>,
    given: GivenTile,
    /// Packs B ahead of the calls.
    packer: Option<Kernel>,
}

impl Kernels {
    fn of(matmul: &Matmul, machine: &Machine, improve: Improve<'_>) -> Result<Kernels, Refusal> {
        let generate =
            |request: Request| Ok((generate::run(&matmul.product, &request, machine)?, request));
        let requests = variants::sharing_kernels(&matmul.variants).into_iter().map(|(it, _)| it);
        let mut variants: Vec<_> = requests
            .chain([matmul.request.clone()])
            .map(generate)
            .collect::<Result<_, Refusal>>()?;
        let (general, _) = variants.last_mut().expect("there is a request");
        let given = match matmul.request.schedule {
            Some(_) => GivenTile::of_loops(general),
            None => attributes::given_tile(matmul),
        };
        let mut packer = None;
        if matmul.request.packing[1] == Some(Packing::Once) {
            match pack_ahead::split(general, BufferId(1)) {
                Ok(kernel) => packer = Some(kernel),
                // A product that never reads B has nothing to pack.
                Err(Refusal::Unsupported(_)) => general.buffers[1].packing = Packing::Block,
                Err(refusal) => return Err(refusal),
            }
        }
        variants
            .iter_mut()
            .map(|(kernel, request)| (kernel, request.is_fallback))
            .chain(packer.iter_mut().map(|kernel| (kernel, false)))
            .try_for_each(|(kernel, is_fallback)| improve(matmul.op, kernel, is_fallback))?;
        Ok(Kernels { variants, given, packer })
    }
}

fn explain(refusal: Refusal) -> String {
    match refusal {
        Refusal::NotInjective(first, second) => {
            let [first, second] = [first, second]
                .map(|point| point.iter().map(i64::to_string).collect::<Vec<_>>().join(", "));
            format!(
                "schedule is not injective: it gives (i, j, k) = ({first}) and ({second}) the same time"
            )
        }
        other => format!("cannot be compiled: {other}"),
    }
}

/// The symbols in each module that gets kernels.
#[derive(Default)]
struct Names {
    taken: HashMap<usize, HashSet<String>>,
    next: usize,
}

impl Names {
    /// The kernel's name that `name` is, or could be derived from.
    fn stem(name: &str) -> Option<String> {
        Some(format!("hopt_matmul_{}", name.strip_prefix("hopt_matmul_")?.split('_').next()?))
    }

    fn fresh(&mut self, module: Op) -> String {
        let symbols = || {
            module
                .entry(0)
                .into_iter()
                .flat_map(ops)
                .filter_map(|op| op.string("sym_name"))
                .filter_map(|name| Names::stem(&name))
                .collect()
        };
        let taken = self.taken.entry(module.to_raw().ptr as usize).or_insert_with(symbols);
        loop {
            let name = format!("hopt_matmul_{}", self.next);
            self.next += 1;

            if !taken.contains(&name) {
                return name;
            }
        }
    }
}

fn replace(matmul: &Matmul, kernels: &Kernels, names: &mut Names) -> Result<(), Failed> {
    let Matmul { op, product, .. } = matmul;
    let (kernel, _) = &kernels.variants[0];
    let host = op
        .ancestors()
        .find(|op| op.parent_operation().is_some_and(|parent| parent.is("builtin.module")));
    let (host, module) = host
        .filter(|host| host != op)
        .and_then(|host| Some((host, host.parent_operation()?)))
        .ok_or_else(|| error_at(*op, format!("'{MATMUL}' op must be inside a function")))?;

    let (at, inputs) = (Builder::before(*op), op.inputs());
    check_sizes(at, matmul);
    let mut arguments = Vec::new();
    for (param, (value, operand)) in
        kernel.params.iter().zip(inputs.iter().zip([product.a, product.b, product.c]))
    {
        let Param::Buffer(buffer) = param else { continue };
        let sizes = kernel.buffer(*buffer).shape.iter().map(|size| size.as_constant()).collect();
        arguments.push(adapt(at, *value, operand, sizes));
    }
    arguments.extend(inputs[3..].iter().flat_map(|factor| [*factor, classify(at, *factor)]));

    let name = names.fresh(module);
    let mut at_module = Builder::before(host);
    at_module.location = op.location();
    if let Some(packer) = &kernels.packer {
        let buffer = packer.buffers.last().expect("it has packed");
        let packed = MemRef::dense(
            types::scalar(buffer.element),
            &buffer.shape.iter().map(|size| size.as_constant()).collect::<Vec<_>>(),
        );
        let name = &format!("{name}_pack");
        loops::emit(
            loops::declare(at_module, name, &[arguments[1].r#type(), packed], packer),
            packer,
        );
        arguments.push(Packer { name, packed }.call_ahead(*op, arguments[1], at_module));
    }
    let types: Vec<_> = arguments.iter().map(ValueLike::r#type).collect();
    let name_of = |number: usize| match kernels.variants.len() {
        1 => name.clone(),
        _ => format!("{name}_{number}"),
    };
    let fallback = kernels.variants.iter().position(|(_, request)| request.is_fallback);
    for (number, (kernel, request)) in kernels.variants.iter().enumerate() {
        let function = loops::declare(at_module, &name_of(number), &types, kernel);
        Description::of(product).write(function, product.operations());
        loops::write_given_tile(function, kernels.given);
        if request.is_fallback {
            raw::set(function, loops::IS_FALLBACK, attribute::unit());
        } else if let Some(fallback) = fallback {
            raw::set(function, loops::FALLBACK, attribute::symbol(&name_of(fallback)));
        }
        loops::emit(function, kernel);
    }
    if kernels.variants.len() > 1 {
        let callee = |variant: &Request| {
            let serves = |(_, kernel): &(Kernel, Request)| variants::is_for(kernel, variant);
            (
                name_of(kernels.variants.iter().position(serves).expect("each has one")),
                variant.up_to.to_vec(),
            )
        };
        let general = (name_of(kernels.variants.len() - 1), Vec::new());
        let callees = Vec::from_iter(matmul.variants.iter().map(callee).chain([general]));
        let sizes = |at, operands: &[Value]| variants::sizes(at, product, operands);
        dispatch::define(at_module, &name, &types, sizes, &callees);
    }
    at.call(&name, &arguments);
    raw::erase(*op);
    Ok(())
}

/// Stops the program where sizes that must agree turn out not to.
fn check_sizes(at: Builder, matmul: &Matmul) {
    let inputs = matmul.op.inputs();
    let place =
        raw::position(at.location).map_or(String::new(), |position| format!("{position}: "));
    for Agreement { sides } in Agreement::all(&matmul.product) {
        let axes = sides.map(|(operand, from_end)| {
            let (_, sizes) =
                raw::shape(inputs[operand].r#type()).expect("the operands are checked");
            (inputs[operand], sizes.len() - 1 - from_end, sizes[sizes.len() - 1 - from_end])
        });
        if axes.iter().any(|(.., size)| size.is_none()) {
            let [first, second] = axes.map(|(value, axis, size)| {
                size.map_or_else(|| at.dim(value, axis), |size| at.index(size))
            });
            let [this, that] = sides.map(|(operand, from_end)| {
                format!("{} of {}", Agreement::noun(from_end), NAMES[operand])
            });
            let message = format!(
                "{place}error: '{MATMUL}' op has mismatched sizes: the {this} and the {that} differ in number"
            );
            at.op("cf.assert", &[at.compare("arith.cmpi", 0, first, second)])
                .with("msg", attribute::string(&message))
                .finish();
        }
    }
}

/// The view of an operand that the kernel takes: contiguous along its last axis if along any, and
/// with each size that some operand's type gives.
fn adapt(at: Builder, mut value: Value, operand: Operand, sizes: Vec<Option<i64>>) -> Value {
    if operand.major == Major::Column {
        let mut order: Vec<usize> = (0..sizes.len()).collect();
        order.swap(sizes.len() - 2, sizes.len() - 1);
        value = super::raise::permute(at, value, &order);
    }
    let memref = MemRef::of(value.r#type()).expect("the operands are checked");
    match MemRef::resized(value.r#type(), &sizes) {
        Some(ty) if memref.sizes != sizes => at.op("memref.cast", &[value]).value(ty),
        _ => value,
    }
}

/// An index that is 0 if `factor` is zero, 1 if it is one, and else 2.
fn classify(at: Builder, factor: Value) -> Value {
    let ty = factor.r#type();
    let (compare, equal) = if ty.is_integer() { ("arith.cmpi", 0) } else { ("arith.cmpf", 1) };
    [1, 0].into_iter().fold(at.index(2), |otherwise, class| {
        let is_class = at.compare(compare, equal, factor, at.constant(ty, class as f64));
        at.op("arith.select", &[is_class, at.index(class), otherwise]).value(types::index())
    })
}
