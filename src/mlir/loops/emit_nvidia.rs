//! NVIDIA's asynchronous copies and matrix instructions, as PTX's manual defines them.

use hopt_passes::ir::{
    Access, Affine, Block, BufferId, IntrinsicKind, Lanes, MatrixUnit, Multiply, Scalar, Stmt,
    Tile, count,
};

use super::emit::Emitter;
use super::emit_device::lanes;
use crate::mlir::{Builder, OpExt, Type, Value, ValueLike, attribute, types};

const SIGNED_AT_LEAST: i64 = 5;
/// The bytes of eight rows of a panel.
const ROW_GROUP_BYTES: i64 = 1024;
/// The top bits of a descriptor whose rows are swizzled in 128 bytes.
const SWIZZLE_128: i64 = 1 << 62;

fn structure(field: &str, count: usize) -> Type {
    types::parse(&format!("!llvm.struct<({})>", vec![field; count].join(", ")))
}

fn fields(at: Builder, whole: Value, count: usize, field: Type) -> Vec<Value> {
    let extract = |position| {
        at.op("llvm.extractvalue", &[whole]).with("position", attribute::integers(&[position]))
    };
    (0..count as i64).map(|position| extract(position).value(field)).collect()
}

/// Runs `text`, which may change `sums` and reads `descriptors`. Returns the new sums.
fn assembly(at: Builder, text: &str, sums: &[Value], descriptors: &[Value]) -> Vec<Value> {
    let written = sums.iter().map(|_| "=f".to_owned());
    let read = (0..sums.len()).map(|tied| tied.to_string());
    let others = descriptors.iter().map(|_| "l").chain(["~{memory}"]).map(String::from);
    let constraints = Vec::from_iter(written.chain(read).chain(others)).join(",");
    let results = Vec::from_iter((!sums.is_empty()).then(|| structure("f32", sums.len())));
    let op = (at.op("llvm.inline_asm", &[sums, descriptors].concat()))
        .with("asm_string", attribute::string(text))
        .with("constraints", attribute::string(&constraints))
        .with("has_side_effects", attribute::unit())
        .build(&results);
    let whole = op.outputs().pop();
    whole.map_or(Vec::new(), |whole| fields(at, whole, sums.len(), types::scalar(Scalar::F32)))
}

impl Emitter<'_> {
    pub(super) fn fetch(&self, at: Builder, from: &Access, to: &Access, conditions: &[Affine]) {
        let (bytes, word) =
            (self.kernel.buffer(from.buffer).element.bytes() * from.width(), types::integer(32));
        // Only the widest copy may pass L1 by.
        let cache = if bytes == 16 { "cg" } else { "ca" };
        let name = format!("llvm.nvvm.cp.async.{cache}.shared.global.{bytes}");
        let mut operands = vec![self.pointer(at, to), self.pointer(at, from)];
        if conditions.is_empty() {
            at.intrinsic(&name, &operands, &[]);
            return;
        }
        // It reads as many bytes as it is told, and fills the rest with zeros.
        let none = at.constant(word, 0.0);
        operands.push(conditions.iter().fold(
            at.constant(word, bytes as f64),
            |read, condition| {
                let slack = self.least(at, std::slice::from_ref(condition));
                let holds = at.compare("arith.cmpi", SIGNED_AT_LEAST, slack, at.index(0));
                at.op("arith.select", &[holds, read, none]).value(word)
            },
        ));
        at.intrinsic(&(name + ".s"), &operands, &[]);
    }

    fn update_sums(&self, at: Builder, sums: &Access, change: impl FnOnce(&[Value]) -> Vec<Value>) {
        let before = self.load(at, sums);
        let after = change(&Vec::from_iter(lanes(at, before)));
        self.store(at, sums, at.op("vector.from_elements", &after).value(before.r#type()));
    }

    pub(super) fn multiply(&self, at: Builder, multiply: &Multiply) {
        let element = self.kernel.buffer(multiply.tiles[0].cell.buffer).element;
        self.update_sums(at, &multiply.sums, |sums| match multiply.unit {
            MatrixUnit::Warp => self.multiply_in_warp(at, &multiply.tiles, element, sums),
            MatrixUnit::WarpGroup => self.multiply_in_group(at, &multiply.tiles, element, sums),
        });
    }

    /// Two instructions, each for eight of the columns.
    fn multiply_in_warp(
        &self,
        at: Builder,
        tiles: &[Tile; 2],
        element: Scalar,
        sums: &[Value],
    ) -> Vec<Value> {
        let [left, right] = tiles.each_ref().map(|tile| {
            let order = if tile.is_depth_contiguous { "" } else { ".trans" };
            let name = format!("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{order}.b16");
            let quarters =
                at.intrinsic(&name, &[self.pointer(at, &tile.cell)], &[structure("i32", 4)]);
            let pair = |word: Value| match element {
                Scalar::F16 => {
                    at.op("llvm.bitcast", &[word]).value(types::vector(2, types::scalar(element)))
                }
                _ => word,
            };
            Vec::from_iter(fields(at, quarters[0], 4, types::integer(32)).into_iter().map(pair))
        });
        let types = if element == Scalar::F16 { "f32.f32" } else { "bf16" };
        let name = format!("llvm.nvvm.mma.m16n8k16.row.col.{types}");
        let half = |(right, sums): (&[Value], &[Value])| {
            let added = at.intrinsic(&name, &[&left, right, sums].concat(), &[structure("f32", 4)]);
            fields(at, added[0], 4, types::scalar(Scalar::F32))
        };
        right.chunks(2).zip(sums.chunks(4)).flat_map(half).collect()
    }

    /// Where a tile starts, and how far apart its panels and its groups of eight rows are, each in
    /// units of 16 bytes.
    fn descriptor(&self, at: Builder, tile: &Tile) -> Value {
        let long = types::integer(64);
        let constant = |value| {
            at.op("arith.constant", &[])
                .with("value", attribute::typed_integer(long, value))
                .value(long)
        };
        let apply = |kind, value, operand| at.op(kind, &[value, constant(operand)]).value(long);
        let address = at.op("llvm.ptrtoint", &[self.pointer(at, &tile.cell)]).value(long);
        let start = apply("arith.shrui", apply("arith.andi", address, 0x3ffff), 4);
        let panels = if tile.is_depth_contiguous { 1 } else { 2 * tile.panel_cells / 16 };
        apply("arith.ori", start, SWIZZLE_128 | (ROW_GROUP_BYTES / 16) << 32 | panels << 16)
    }

    fn multiply_in_group(
        &self,
        at: Builder,
        tiles: &[Tile; 2],
        element: Scalar,
        sums: &[Value],
    ) -> Vec<Value> {
        let count = sums.len();
        let registers = Vec::from_iter((0..count).map(|at| format!("${at}"))).join(", ");
        let [left, right] = tiles.each_ref().map(|tile| u8::from(!tile.is_depth_contiguous));
        let text = format!(
            "wgmma.mma_async.sync.aligned.m64n{}k16.f32.{element}.{element} {{{registers}}}, ${}, ${}, 1, 1, 1, {left}, {right};",
            2 * count,
            2 * count,
            2 * count + 1
        );
        assembly(at, &text, sums, &tiles.each_ref().map(|tile| self.descriptor(at, tile)))
    }

    /// The sums pass through both ends, so that nothing touches them in between.
    pub(super) fn overlap(&mut self, at: Builder, sums: BufferId, body: &Block) {
        let width = self.kernel.buffer(sums).shape[0].constant_term();
        let lanes = Some(Lanes { axis: 0, width, active: Vec::new() });
        let all = Access { buffer: sums, index: vec![Affine::default()], lanes };
        self.update_sums(at, &all, |sums| assembly(at, "wgmma.fence.sync.aligned;", sums, &[]));
        // The group is closed as soon as it is whole, and awaited after whatever else there is to do.
        let multiplies = |stmt: &Stmt| {
            let is_one = |it: &Stmt| matches!(it.as_intrinsic(), Some(IntrinsicKind::Multiply(_)));
            count(std::slice::from_ref(stmt), is_one) > 0
        };
        let (products, rest) =
            body.split_at(body.iter().rposition(multiplies).map_or(0, |at| at + 1));
        self.block(at, products);
        assembly(at, "wgmma.commit_group.sync.aligned;", &[], &[]);
        self.block(at, rest);
        self.update_sums(at, &all, |sums| {
            assembly(at, "wgmma.wait_group.sync.aligned 0;", sums, &[])
        });
    }

    /// Tensor cores that read shared memory by themselves see a thread's writes only after this.
    pub(super) fn publish_to_tensor_cores(&self, at: Builder) {
        let device = self.on_device();
        if device.gpu.has_async_copies() && device.launch.uses(MatrixUnit::WarpGroup) {
            assembly(at, "fence.proxy.async.shared::cta;", &[], &[]);
        }
    }
}
