//! The entry point of a [`Signature`]: what a header declares, and what this process calls too.

use hopt_passes::ir::{Affine, Scalar, Var};
use hopt_passes::product::Extent;

use super::signature::{Returns, Role, Signature, Status};
use crate::codegen::pipeline::heap;
use crate::mlir::raw::{self, DYNAMIC};
use crate::mlir::types::{self, MemRef};
use crate::mlir::{
    Builder, Module, Op, OpExt, Type, TypeLike, Value, ValueLike, affine, arguments, attribute,
};

/// An entry point whose body is being written.
pub struct Entry<'a> {
    /// Where the body goes on.
    pub at: Builder,
    /// One for each parameter.
    pub values: Vec<Value>,
    pub signature: &'a Signature,
    pub result: Option<Value>,
    /// Points at what it will return, if that is a status.
    status: Option<Value>,
}

/// Adds the function `name`. It returns the `result` that its `body` leaves, if that is a number.
///
/// Where it returns a status, the body runs only for sizes within their bounds, and a kernel that
/// gets no memory for its buffers does nothing.
pub fn define(
    module: &Module,
    name: &str,
    signature: &Signature,
    body: impl FnOnce(&mut Entry<'_>),
) {
    let inputs = Vec::from_iter(signature.parameters.iter().map(|each| match each.role {
        Role::Size(_) | Role::Stride => types::index(),
        // C has no types for the narrow floats, so those come as their bits.
        Role::Number(Scalar::F16 | Scalar::BF16) => types::integer(16),
        Role::Number(element) => types::scalar(element),
        Role::Array(_) | Role::Pointer { .. } => types::pointer(),
    }));
    let result = match signature.returns {
        Returns::Nothing => None,
        Returns::Number(element) => Some(types::scalar(element)),
        Returns::Status => Some(types::integer(32)),
        Returns::Pointer(_) => Some(types::pointer()),
    };
    let function = (Builder::inside(module.root(), 0).op("func.func", &[]))
        .with("sym_name", attribute::string(name))
        .with("function_type", attribute::of_type(types::function(&inputs, result.as_slice())))
        .region(Some(&inputs))
        .build(&[]);
    let top = Builder::inside(function, 0);
    let values = arguments(function.entry(0).expect("it has a body"));
    let status = (signature.returns == Returns::Status).then(|| top.slots(types::integer(32), 1));
    let mut entry = Entry { at: top, values, signature, result: None, status };
    if status.is_some() {
        entry.set_status(top.constant(types::integer(32), 0.0));
        entry.check_sizes();
    }
    body(&mut entry);
    let status = status.map(|status| {
        heap::report_failures(module, function, status, Status::OutOfMemory as i32);
        top.op("llvm.load", &[status]).value(types::integer(32))
    });
    top.op("func.return", status.or(entry.result).as_slice()).finish();
}

impl Entry<'_> {
    pub fn set_status(&self, value: Value) {
        let status = self.status.expect("the signature returns one");
        self.at.op("llvm.store", &[value, status]).finish();
    }

    /// The rest of the body runs only if `condition` holds. Otherwise the call returns `status`.
    pub fn require(&mut self, condition: Value, status: i32) {
        let [then, otherwise] = self.at.op("scf.if", &[condition]).sides("scf.yield");
        self.at = otherwise;
        self.set_status(otherwise.constant(types::integer(32), status.into()));
        self.at = then;
    }

    fn check_sizes(&mut self) {
        const AT_MOST: i64 = 3;
        let at = self.at;
        let tests = self.signature.sizes().flat_map(|(number, size)| {
            let value = self.values[number];
            [[at.index(size.least), value], [value, at.index(size.most)]]
                .map(|[low, high]| at.compare("arith.cmpi", AT_MOST, low, high))
        });
        if let Some(all) = tests.reduce(|a, b| at.op("arith.andi", &[a, b]).value(a.r#type())) {
            self.require(all, Status::SizeOutOfBounds as i32);
        }
    }

    /// The value of an expression in the parameters.
    pub(super) fn evaluate(&self, extent: &Affine) -> Value {
        let mut used = Vec::new();
        extent.collect_vars(&mut used);
        let operands = Vec::from_iter(used.iter().map(|Var(number)| self.values[*number as usize]));
        let map = raw::map_attribute(affine::map(std::slice::from_ref(extent), &[], &used));
        self.at.op("affine.apply", &operands).with("map", map).value(types::index())
    }

    /// A parameter, as a callee takes it that has `ty` for it.
    pub fn operand(&self, number: usize, ty: Type) -> Value {
        let value = self.values[number];
        match self.signature.parameters[number].array() {
            _ if value.r#type() == ty => value,
            _ if ty.is_index() => self.at.op("arith.index_cast", &[value]).value(ty),
            Some(array) => {
                let size = |axis: usize| self.evaluate(&array.shape[axis]);
                let stride = |axis: usize| {
                    self.evaluate(&array.strides.as_ref().expect("it has a layout")[axis])
                };
                view(self.at, value, ty, size, stride)
            }
            None => self.at.op("arith.bitcast", &[value]).value(ty),
        }
    }

    /// Calls a function that takes each parameter but the strides, in the same order.
    pub fn forward(&self, callee: Op) {
        let parameters = self.signature.parameters.iter().enumerate();
        let taken = parameters.filter(|(_, parameter)| !matches!(parameter.role, Role::Stride));
        let (inputs, _) = types::of_function(callee);
        let operands = taken.zip(inputs).map(|((number, _), ty)| self.operand(number, ty));
        self.at.call(&callee.string("sym_name").expect("it has a name"), &Vec::from_iter(operands));
    }
}

/// The memref of type `ty` at `base`. `size` and `stride` give what the type leaves open for an
/// axis, but for the strides of a row-major one. An offset that it leaves open is 0.
pub fn view(
    at: Builder,
    base: Value,
    ty: Type,
    size: impl Fn(usize) -> Value,
    stride: impl Fn(usize) -> Value,
) -> Value {
    let memref = MemRef::of(ty).expect("an array is a strided memref");
    let sizes = memref.sizes.iter().enumerate();
    let sizes = Vec::from_iter(
        sizes.map(|(axis, known)| known.map_or_else(|| size(axis), |it| at.index(it))),
    );
    let stride = |axis: usize| match memref.is_row_major(ty) {
        true => sizes[axis + 1..].iter().fold(at.index(1), |product, size| {
            at.op("arith.muli", &[product, *size]).value(types::index())
        }),
        false => stride(axis),
    };
    let open =
        |extents: &[Extent]| Vec::from_iter((0..extents.len()).filter(|at| extents[*at].is_none()));
    let strides: Vec<Value> = open(&memref.strides).into_iter().map(stride).collect();
    let sizes: Vec<Value> = open(&memref.sizes).into_iter().map(|axis| sizes[axis]).collect();
    let offset = Vec::from_iter(memref.offset.is_none().then(|| at.index(0)));
    let marked = |extents: &[Extent]| {
        attribute::integers(&extents.iter().map(|each| each.unwrap_or(DYNAMIC)).collect::<Vec<_>>())
    };
    let base = at.pointee(base, memref.element);
    (at.op("memref.reinterpret_cast", &[&[base], &offset[..], &sizes, &strides].concat()))
        .segments(&[1, offset.len(), sizes.len(), strides.len()])
        .with("static_offsets", marked(&[memref.offset]))
        .with("static_sizes", marked(&memref.sizes))
        .with("static_strides", marked(&memref.strides))
        .value(ty)
}
