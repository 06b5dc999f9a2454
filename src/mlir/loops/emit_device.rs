//! From a launch in the loop IR to a function of MLIR's gpu dialect.

use hopt_passes::gpu::{Gpu, Launch, Platform, WARP};
use hopt_passes::ir::{self, Access, BufferId, Intrinsic, IntrinsicKind, Scalar, Storage};

use super::emit::Emitter;
use crate::mlir::types::{self, MemRef};
use crate::mlir::{Builder, Draft, OpExt, Type, Value, ValueLike, arguments, attribute};

/// The address spaces, as both NVPTX and SPIR-V number them.
const GLOBAL: i64 = 1;
pub const SHARED: i64 = 3;
/// Every buffer starts on a multiple of this many bytes, which is the widest access.
pub const ALIGNMENT: i64 = 16;

#[derive(Clone, Copy)]
pub struct OnDevice<'a> {
    pub gpu: &'a Gpu,
    pub launch: &'a Launch,
    pub index_bits: u32,
    /// On CUDA, the `memref.global` that stands for all of a block's shared memory. OpenCL passes
    /// each buffer as an argument.
    pub shared_symbol: &'a str,
}

impl OnDevice<'_> {
    fn is_cuda(&self) -> bool {
        self.gpu.platform != Platform::OpenCl
    }

    /// What lowering makes of a memref, and its pointers' type.
    fn descriptor_types(&self, id: BufferId) -> [Type; 2] {
        let (buffer, bits) = (self.launch.kernel.buffer(id), self.index_bits);
        let (pointer, rank) = (format!("ptr<{}>", space(buffer.storage)), buffer.shape.len());
        let extents = format!("array<{rank} x i{bits}>");
        let descriptor = format!("struct<({pointer}, {pointer}, i{bits}, {extents}, {extents})>");
        [descriptor, pointer].map(|ty| types::parse(&format!("!llvm.{ty}")))
    }

    /// OpenCL's lowering would pass each memref as all its fields, so its buffers start as pointers.
    fn parameter_type(&self, id: BufferId) -> Type {
        if self.is_cuda() { self.buffer_type(id) } else { self.descriptor_types(id)[1] }
    }

    fn as_memref(&self, at: Builder, id: BufferId, start: Value) -> Value {
        let ([descriptor, pointer], memref) = (self.descriptor_types(id), self.buffer_type(id));
        if start.r#type() == pointer { at.memref_at(start, descriptor, memref) } else { start }
    }

    fn buffer_type(&self, id: BufferId) -> Type {
        let buffer = self.launch.kernel.buffer(id);
        let sizes = Vec::from_iter(buffer.shape.iter().map(ir::Affine::as_constant));
        MemRef::dense_in(types::scalar(buffer.element), &sizes, space(buffer.storage))
    }
}

fn space(storage: Storage) -> i64 {
    match storage {
        Storage::Argument => GLOBAL,
        Storage::Shared => SHARED,
        Storage::Local | Storage::Private => 0,
    }
}

/// Adds the launch's kernel to a `gpu.module`.
pub fn emit_launch(at: Builder, name: &str, device: OnDevice<'_>) {
    let OnDevice { launch, .. } = device;
    let shared = launch.shared_layout();
    let mut passed = Vec::from_iter((0..launch.arguments.len()).map(BufferId));
    passed.extend(shared.iter().map(|(id, _)| *id).filter(|_| !device.is_cuda()));
    let inputs = Vec::from_iter(passed.iter().map(|id| device.parameter_type(*id)));
    let sizes = |first: i64| attribute::segments(&[first as usize, 1, 1]);
    let function = (at.op("gpu.func", &[]).with("sym_name", attribute::string(name)))
        .with("function_type", attribute::of_type(types::function(&inputs, &[])))
        .with("gpu.kernel", attribute::unit())
        .with("known_block_size", sizes(launch.threads))
        .with("known_grid_size", sizes(launch.blocks))
        .region(Some(&inputs))
        .build(&[]);

    let (at, mut emitter) = (Builder::inside(function, 0), Emitter::new(function, &launch.kernel));
    emitter.device = Some(device);
    for (id, given) in passed.into_iter().zip(arguments(function.entry(0).expect("it has a body")))
    {
        emitter.buffers.insert(id, device.as_memref(at, id, given));
    }
    for (var, kind) in [(launch.block, "gpu.block_id"), (launch.thread, "gpu.thread_id")] {
        let id = at.op(kind, &[]).with("dimension", attribute::parse("#gpu<dim x>"));
        emitter.vars.insert(var, id.value(types::index()));
    }
    for (id, bytes) in shared.into_iter().filter(|_| device.is_cuda()) {
        let all =
            (at.op("memref.get_global", &[]).with("name", attribute::symbol(device.shared_symbol)))
                .value(MemRef::dense_in(types::integer(8), &[Some(0)], SHARED));
        let view = at.op("memref.view", &[all, at.index(bytes.start)]);
        emitter.buffers.insert(id, view.value(device.buffer_type(id)));
    }
    let ids = (0..launch.kernel.buffers.len()).map(BufferId);
    for id in ids.filter(|id| launch.kernel.buffer(*id).storage == Storage::Private) {
        let buffer = launch.kernel.buffer(id);
        let element = buffer.element.name();
        // SPIR-V has no array of a size that is an operand.
        let array =
            types::parse(&format!("!llvm.array<{} x {element}>", buffer.shape[0].constant_term()));
        let own = (at.op("llvm.alloca", &[at.constant(types::integer(32), 1.0)]))
            .with("elem_type", attribute::of_type(array))
            .with("alignment", attribute::integer(ALIGNMENT));
        emitter.buffers.insert(id, device.as_memref(at, id, own.value(types::pointer())));
    }
    emitter.block(at, launch.body());
    at.op("gpu.return", &[]).finish();
}

impl<'a> Emitter<'a> {
    pub(super) fn on_device(&self) -> OnDevice<'a> {
        self.device.expect("only a launch has this")
    }

    /// In a panel, the 16-byte pieces of each row are exchanged by the row's number, so that a
    /// column of them lies in all the banks. The tensor cores expect that.
    fn swizzled(&self, at: Builder, access: &Access) -> Vec<Value> {
        let (device, mut address) = (self.on_device(), self.address(at, access));
        if device.is_cuda() && device.launch.panelled.contains(&access.buffer) {
            let apply = |kind, value, other| at.op(kind, &[value, other]).value(types::index());
            let row = apply("arith.andi", address[1], at.index(7 << 6));
            address[1] = apply("arith.xori", address[1], apply("arith.shrui", row, at.index(3)));
        }
        address
    }

    fn aligned(&self, draft: Draft, access: &Access) -> Draft {
        let bytes = self.kernel.buffer(access.buffer).element.bytes();
        let mut widths = std::iter::successors(Some(ALIGNMENT / bytes), |width| Some(width / 2));
        let width = widths.find(|width| access.index[0].is_multiple_of(*width)).unwrap_or(1);
        draft.with("alignment", attribute::integer(width * bytes))
    }

    /// A vector may not straddle two pieces of a panel.
    fn goes_by_lanes(&self, access: &Access) -> bool {
        let is_whole = access.width() <= 8 && access.index[0].is_multiple_of(access.width());
        self.on_device().launch.panelled.contains(&access.buffer) && !is_whole
    }

    fn lanes_of(access: &Access) -> impl Iterator<Item = Access> {
        (0..access.width()).map(|lane| Access::new(access.buffer, vec![&access.index[0] + lane]))
    }

    pub(super) fn load_on_device(&self, at: Builder, access: &Access, ty: Type) -> Value {
        if access.width() == 1 {
            return at.op("memref.load", &self.swizzled(at, access)).value(ty);
        }
        if self.goes_by_lanes(access) {
            let lanes = Vec::from_iter(Self::lanes_of(access).map(|lane| self.load(at, &lane)));
            return at.op("vector.from_elements", &lanes).value(ty);
        }
        self.aligned(at.op("vector.load", &self.swizzled(at, access)), access).value(ty)
    }

    pub(super) fn store_on_device(&self, at: Builder, access: &Access, value: Value) {
        if access.width() > 1 && self.goes_by_lanes(access) {
            let cells = Self::lanes_of(access).zip(lanes(at, value));
            return cells.for_each(|(lane, value)| self.store(at, &lane, value));
        }
        let operands = [vec![value], self.swizzled(at, access)].concat();
        match access.width() {
            1 => at.op("memref.store", &operands).finish(),
            _ => self.aligned(at.op("vector.store", &operands), access).finish(),
        }
    }

    /// An `!llvm.ptr` to the cell, for an instruction that MLIR has no op on memrefs for.
    pub(super) fn pointer(&self, at: Builder, access: &Access) -> Value {
        let (buffer, bits) = (self.kernel.buffer(access.buffer), self.on_device().index_bits);
        let [descriptor, pointer] = self.on_device().descriptor_types(access.buffer);
        let address = self.swizzled(at, access);
        let fields = at.op("builtin.unrealized_conversion_cast", &address[..1]).value(descriptor);
        let start =
            at.op("llvm.extractvalue", &[fields]).with("position", attribute::integers(&[1]));
        let cells = at.op("arith.index_cast", &address[1..]).value(types::integer(bits));
        (at.op("llvm.getelementptr", &[start.value(pointer), cells]))
            .with("rawConstantIndices", attribute::parse(&format!("array<i32: {}>", i32::MIN)))
            .with("elem_type", attribute::of_type(types::scalar(buffer.element)))
            .value(pointer)
    }

    /// Lanes exchange 32 bits at a time.
    pub(super) fn exchange(&self, at: Builder, value: ir::Value, mask: i64) -> Value {
        let (word, element) = (types::integer(32), value.ty.element);
        let shuffle = |own: Value| {
            let [mask, width] = [mask, WARP].map(|number| at.constant(word, number as f64));
            let op = at.op("gpu.shuffle", &[own, mask, width]);
            let op = op.with("mode", attribute::parse("#gpu<shuffle_mode xor>"));
            op.build(&[own.r#type(), types::integer(1)]).outputs()[0]
        };
        let cast = |kind, value: Value, ty| at.op(kind, &[value]).value(ty);
        let (own, ty) = (self.values[&value], types::scalar(element));
        match element {
            Scalar::I8 | Scalar::I16 => {
                cast("arith.trunci", shuffle(cast("arith.extsi", own, word)), ty)
            }
            Scalar::I64 | Scalar::F64 if self.on_device().is_cuda() => {
                let pair = types::vector(2, word);
                let words = Vec::from_iter(lanes(at, cast("llvm.bitcast", own, pair)).map(shuffle));
                cast("llvm.bitcast", at.op("vector.from_elements", &words).value(pair), ty)
            }
            _ => shuffle(own),
        }
    }

    pub(super) fn intrinsic(&mut self, at: Builder, intrinsic: &Intrinsic) {
        let device = self.on_device();
        match &intrinsic.kind {
            IntrinsicKind::Barrier => {
                self.publish_to_tensor_cores(at);
                at.op("gpu.barrier", &[]).finish();
            }
            _ if !device.gpu.has_async_copies() => self.block(at, &intrinsic.meaning),
            IntrinsicKind::Fetch { from, to, conditions } => self.fetch(at, from, to, conditions),
            IntrinsicKind::Commit => at.op("nvvm.cp.async.commit.group", &[]).finish(),
            IntrinsicKind::Await { pending, .. } => (at.op("nvvm.cp.async.wait.group", &[]))
                .with("n", attribute::typed_integer(types::integer(32), *pending))
                .finish(),
            IntrinsicKind::Multiply(multiply) => self.multiply(at, multiply),
            IntrinsicKind::Overlap { sums } => self.overlap(at, *sums, &intrinsic.meaning),
        }
    }
}

pub(super) fn lanes(at: Builder, vector: Value) -> impl Iterator<Item = Value> {
    let ty = types::as_value_type(vector.r#type()).expect("it is a vector of numbers");
    (0..ty.lanes).map(move |lane| {
        (at.op("vector.extract", &[vector]).with("static_position", attribute::integers(&[lane])))
            .value(types::scalar(ty.element))
    })
}
