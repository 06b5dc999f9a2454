//! The parts of MLIR's C API that melior lacks, or wraps in a way that can panic.
//!
//! Every call here passes handles that melior gave out or that MLIR has just returned, which is
//! all that these functions require. Blocks that need more say so.

use std::ffi::c_void;

use hopt_passes::product::Extent;
use melior::dialect::DialectRegistry;
use melior::ir::operation::OperationPrintingFlags;
use melior::ir::{AffineExpr, AffineMap, Identifier};
use melior::pass::PassManager;
use melior::{Context, utility};
use mlir_sys::*;

use super::{Attribute, AttributeLike, Block, Location, Op, Type, TypeLike, Value, ValueLike};
use crate::diagnostic::{Diagnostic, Failed, Position, Reporter, Severity};

/// The dialects whose ops hopt builds. The parser and the passes load the others as they need them.
const BUILT_DIALECTS: [&str; 9] =
    ["affine", "arith", "cf", "func", "llvm", "math", "memref", "scf", "vector"];

/// IRDL checks only the number of operands. `Matmul::read` checks the rest, with better messages.
const HOP_DIALECT: &str = "
irdl.dialect @hop {
  irdl.operation @matmul {
    %a = irdl.any
    %b = irdl.any
    %c = irdl.any
    %factor = irdl.any
    irdl.operands(a: %a, b: %b, c: %c, factors: variadic %factor)
  }
  irdl.operation @dot {
    %words = irdl.any
    %sum = irdl.any
    %cells = irdl.base \"#builtin.string\"
    irdl.operands(a: %words, b: %words, sum: %sum)
    irdl.results(result: %sum)
    irdl.attributes {\"cells\" = %cells}
  }
}";

thread_local! {
    static CONTEXT: Context = new_context();
}

fn new_context() -> Context {
    let registry = DialectRegistry::new();
    utility::register_all_dialects(&registry);
    utility::register_all_passes();
    let context = Context::new_with_registry(&registry, false);
    utility::register_all_llvm_translations(&context);
    for name in BUILT_DIALECTS {
        context.get_or_load_dialect(name);
    }
    let definition =
        melior::ir::Module::parse(&context, HOP_DIALECT).expect("the dialect's IRDL parses");
    assert!(utility::load_irdl_dialects(&definition), "the dialect's IRDL loads");
    // Without a handler, MLIR would print. Whoever wants to hear uses `listening`.
    unsafe extern "C" fn ignore(_: MlirDiagnostic, _: *mut c_void) -> MlirLogicalResult {
        MlirLogicalResult { value: 1 }
    }
    unsafe {
        mlirContextAttachDiagnosticHandler(
            context.to_raw(),
            Some(ignore),
            std::ptr::null_mut(),
            None,
        )
    };
    drop(definition);
    context
}

pub fn context() -> &'static Context {
    // A context is neither `Send` nor `Sync`, so the reference ends with the thread, as it does.
    CONTEXT.with(|context| unsafe { &*std::ptr::from_ref(context) })
}

/// Does `work`, and returns what MLIR reported meanwhile.
fn listening<T>(work: impl FnOnce() -> T) -> (T, Vec<Diagnostic>) {
    unsafe extern "C" fn keep(raw: MlirDiagnostic, heard: *mut c_void) -> MlirLogicalResult {
        unsafe { (*heard.cast::<Vec<Diagnostic>>()).push(convert(raw)) };
        MlirLogicalResult { value: 1 }
    }
    struct Handler(MlirDiagnosticHandlerID);
    impl Drop for Handler {
        fn drop(&mut self) {
            unsafe { mlirContextDetachDiagnosticHandler(context().to_raw(), self.0) }
        }
    }
    let mut heard = Vec::<Diagnostic>::new();
    // The newest handler is asked first. It goes before `heard` does, even in a panic.
    let handler = Handler(unsafe {
        let heard = (&raw mut heard).cast();
        mlirContextAttachDiagnosticHandler(context().to_raw(), Some(keep), heard, None)
    });
    let result = work();
    drop(handler);
    (result, heard)
}

/// Gives `reporter` the warnings and remarks, and keeps the errors for a failure.
pub fn errors_among(heard: Vec<Diagnostic>, reporter: &Reporter) -> Failed {
    let (errors, others): (_, Vec<_>) =
        heard.into_iter().partition(|each| each.severity == Severity::Error);
    others.into_iter().for_each(|each| reporter.report(each));
    Failed(errors)
}

fn convert(raw: MlirDiagnostic) -> Diagnostic {
    let severities = [Severity::Error, Severity::Warning, Severity::Note, Severity::Remark];
    let notes = 0..unsafe { mlirDiagnosticGetNumNotes(raw) };
    Diagnostic {
        severity: severities[unsafe { mlirDiagnosticGetSeverity(raw) } as usize],
        position: position(unsafe { Location::from_raw(mlirDiagnosticGetLocation(raw)) }),
        message: collect(|write, out| unsafe { mlirDiagnosticPrint(raw, write, out) }),
        notes: notes.map(|at| convert(unsafe { mlirDiagnosticGetNote(raw, at) })).collect(),
    }
}

/// The first place in a file that `location` names.
pub fn position(location: Location) -> Option<Position> {
    if location.is_file_line_col_range() {
        let file = identifier_text(location.file_line_col_range_filename()).to_owned();
        let (line, column) = (
            location.file_line_col_range_start_line(),
            location.file_line_col_range_start_column(),
        );
        Some(Position { file, line, column })
    } else if location.is_name() {
        position(location.name_child_location())
    } else if location.is_call_site() {
        position(location.call_site_callee())
    } else if location.is_fused() {
        (0..location.fused_num_locations()).find_map(|at| position(location.fused_location(at)))
    } else {
        None
    }
}

fn string_ref(text: &str) -> MlirStringRef {
    MlirStringRef { data: text.as_ptr().cast(), length: text.len() }
}

/// The caller chooses a lifetime for which MLIR keeps the bytes.
pub(super) unsafe fn bytes<'a>(string: MlirStringRef) -> &'a [u8] {
    if string.length == 0 {
        &[]
    } else {
        unsafe { std::slice::from_raw_parts(string.data.cast(), string.length) }
    }
}

/// Runs a printer of the C API, and returns what it wrote.
pub(super) fn collect(print: impl FnOnce(MlirStringCallback, *mut c_void)) -> String {
    String::from_utf8_lossy(&collect_bytes(print)).into_owned()
}

fn collect_bytes(print: impl FnOnce(MlirStringCallback, *mut c_void)) -> Vec<u8> {
    unsafe extern "C" fn append(chunk: MlirStringRef, out: *mut c_void) {
        unsafe { (*out.cast::<Vec<u8>>()).extend_from_slice(bytes(chunk)) };
    }
    let mut out = Vec::<u8>::new();
    print(Some(append), (&raw mut out).cast());
    out
}

pub fn identifier_text(identifier: Identifier<'static>) -> &'static str {
    std::str::from_utf8(unsafe { bytes(mlirIdentifierStr(identifier.to_raw())) })
        .unwrap_or("\u{fffd}")
}

pub fn attribute_text(attribute: Attribute) -> String {
    collect(|write, out| unsafe { mlirAttributePrint(attribute.to_raw(), write, out) })
}

pub fn type_text(ty: Type) -> String {
    collect(|write, out| unsafe { mlirTypePrint(ty.to_raw(), write, out) })
}

/// The text of a string, or the name in a flat symbol reference.
pub fn string_value(attribute: Attribute) -> Option<String> {
    let raw = attribute.to_raw();
    let value = match () {
        () if attribute.is_string() => unsafe { mlirStringAttrGetValue(raw) },
        () if attribute.is_flat_symbol_ref() => unsafe { mlirFlatSymbolRefAttrGetValue(raw) },
        () => return None,
    };
    Some(String::from_utf8_lossy(unsafe { bytes(value) }).into_owned())
}

pub fn splat(ty: Type, element: Attribute) -> Attribute {
    unsafe { Attribute::from_raw(mlirDenseElementsAttrSplatGet(ty.to_raw(), element.to_raw())) }
}

pub fn splat_value(attribute: Attribute) -> Option<Attribute> {
    let is_splat = attribute.is_dense_elements()
        && unsafe { mlirDenseElementsAttrIsSplat(attribute.to_raw()) };
    is_splat.then(|| unsafe {
        Attribute::from_raw(mlirDenseElementsAttrGetSplatValue(attribute.to_raw()))
    })
}

/// The cells of a `dense<...>` attribute of whole bytes, if they take `bytes` in all.
pub fn dense_bytes(attribute: Attribute, bytes: usize) -> Option<Vec<u8>> {
    let raw = attribute.to_raw();
    unsafe {
        let cells =
            mlirAttributeIsADenseElements(raw).then(|| mlirElementsAttrGetNumElements(raw))?;
        let (element, _) = shape(attribute.r#type())?;
        let each = super::types::as_scalar(element)?.bytes() as usize;
        let stored = if mlirDenseElementsAttrIsSplat(raw) { each } else { bytes };
        (cells as usize * each == bytes && bytes > 0).then(|| {
            std::slice::from_raw_parts(mlirDenseElementsAttrGetRawData(raw).cast(), stored)
                .repeat(bytes / stored)
        })
    }
}

/// The `dense<...>` attribute of a tensor with these cells.
pub fn dense(element: Type, shape: &[i64], cells: &[u8]) -> Attribute {
    unsafe {
        let (rank, none) = (shape.len() as isize, mlirAttributeGetNull());
        let ty = mlirRankedTensorTypeGet(rank, shape.as_ptr(), element.to_raw(), none);
        let raw = mlirDenseElementsAttrRawBufferGet(ty, cells.len(), cells.as_ptr().cast());
        Attribute::from_option_raw(raw).expect("the cells are those of the shape")
    }
}

pub fn map_attribute(map: AffineMap<'static>) -> Attribute {
    unsafe { Attribute::from_raw(mlirAffineMapAttrGet(map.to_raw())) }
}

pub fn map_value(attribute: Attribute) -> Option<AffineMap<'static>> {
    attribute
        .is_affine_map()
        .then(|| unsafe { AffineMap::from_raw(mlirAffineMapAttrGetValue(attribute.to_raw())) })
}

/// The set in which each result of `map` is at least zero.
pub fn set_attribute(map: AffineMap<'static>) -> Attribute {
    let constraints: Vec<_> = (0..map.result_count())
        .filter_map(|at| map.result(at).ok())
        .map(|expr| expr.to_raw())
        .collect();
    let is_equality = vec![false; constraints.len()];
    let (dims, symbols, count) =
        (map.dim_count() as isize, map.symbol_count() as isize, constraints.len() as isize);
    unsafe {
        let set = mlirIntegerSetGet(
            context().to_raw(),
            dims,
            symbols,
            count,
            constraints.as_ptr(),
            is_equality.as_ptr(),
        );
        Attribute::from_raw(mlirIntegerSetAttrGet(set))
    }
}

/// A map whose results are all at least zero exactly in the set.
pub fn set_value(attribute: Attribute) -> Option<AffineMap<'static>> {
    if !attribute.is_integer_set() {
        return None;
    }
    unsafe {
        let set = mlirIntegerSetAttrGetValue(attribute.to_raw());
        let mut results = Vec::new();
        for at in 0..mlirIntegerSetGetNumConstraints(set) {
            let expr = AffineExpr::from_raw(mlirIntegerSetGetConstraint(set, at));
            results.push(expr);
            results.extend(
                mlirIntegerSetIsConstraintEq(set, at)
                    .then(|| expr * AffineExpr::constant(context(), -1)),
            );
        }
        let (dims, symbols) = (mlirIntegerSetGetNumDims(set), mlirIntegerSetGetNumSymbols(set));
        Some(AffineMap::new(context(), dims as usize, symbols as usize, &results))
    }
}

/// MLIR's mark for a dynamic size, stride or offset.
pub const DYNAMIC: i64 = i64::MIN;

pub fn extent(value: i64) -> Extent {
    (value != DYNAMIC).then_some(value)
}

/// The element type and sizes of a ranked memref, tensor or vector.
pub fn shape(ty: Type) -> Option<(Type, Vec<Extent>)> {
    let raw = ty.to_raw();
    (ty.is_shaped() && unsafe { mlirShapedTypeHasRank(raw) }).then(|| unsafe {
        let sizes = (0..mlirShapedTypeGetRank(raw))
            .map(|axis| extent(mlirShapedTypeGetDimSize(raw, axis as isize)));
        (Type::from_raw(mlirShapedTypeGetElementType(raw)), sizes.collect())
    })
}

/// The strides and offset of a memref whose layout has them.
pub fn strides(ty: Type) -> Option<(Vec<Extent>, Extent)> {
    let (_, sizes) = shape(ty).filter(|_| ty.is_mem_ref())?;
    let (mut strides, mut offset) = (vec![0; sizes.len()], 0);
    let found = unsafe {
        mlirMemRefTypeGetStridesAndOffset(ty.to_raw(), strides.as_mut_ptr(), &mut offset)
    };
    (found.value != 0).then(|| (strides.into_iter().map(extent).collect(), extent(offset)))
}

pub fn owner(value: Value) -> Option<Op> {
    value
        .is_operation_result()
        .then(|| unsafe { Op::from_raw(mlirOpResultGetOwner(value.to_raw())) })
}

pub fn defining_block(value: Value) -> Block {
    match owner(value) {
        Some(op) => unsafe { Block::from_raw(mlirOperationGetBlock(op.to_raw())) },
        None => unsafe { Block::from_raw(mlirBlockArgumentGetOwner(value.to_raw())) },
    }
}

/// Something to key a table by.
pub fn identity(value: Value) -> usize {
    value.to_raw().ptr as usize
}

/// The op behind each use of `value`.
pub fn users(value: Value) -> Vec<Op> {
    let mut found = Vec::new();
    unsafe {
        let mut operand = mlirValueGetFirstUse(value.to_raw());
        while !mlirOpOperandIsNull(operand) {
            found.push(Op::from_raw(mlirOpOperandGetOwner(operand)));
            operand = mlirOpOperandGetNextUse(operand);
        }
    }
    found
}

pub fn replace_uses(old: Value, new: Value) {
    unsafe { mlirValueReplaceAllUsesOfWith(old.to_raw(), new.to_raw()) }
}

pub fn set(op: Op, name: &str, value: Attribute) {
    unsafe { mlirOperationSetAttributeByName(op.to_raw(), string_ref(name), value.to_raw()) }
}

pub fn unset(op: Op, name: &str) {
    unsafe { mlirOperationRemoveAttributeByName(op.to_raw(), string_ref(name)) };
}

/// `function` must be a `func.func` with more than `at` arguments.
pub fn set_argument(function: Op, at: usize, name: &str, value: Attribute) {
    unsafe { mlirFuncSetArgAttr(function.to_raw(), at as isize, string_ref(name), value.to_raw()) }
}

pub fn set_operands(op: Op, operands: &[Value]) {
    let operands: Vec<_> = operands.iter().map(ValueLike::to_raw).collect();
    unsafe { mlirOperationSetOperands(op.to_raw(), operands.len() as isize, operands.as_ptr()) }
}

pub fn set_type(value: Value, ty: Type) {
    unsafe { mlirValueSetType(value.to_raw(), ty.to_raw()) }
}

pub fn set_location(op: Op, location: Location) {
    unsafe { mlirOperationSetLocation(op.to_raw(), location.to_raw()) }
}

/// `argument` must be one of a block.
pub fn set_argument_location(argument: Value, location: Location) {
    unsafe { mlirBlockArgumentSetLocation(argument.to_raw(), location.to_raw()) }
}

/// Its results must have no uses left, and no handle to it or into it may be used again.
pub fn erase(op: Op) {
    unsafe { mlirOperationDestroy(op.to_raw()) }
}

pub fn move_before(op: Op, next: Op) {
    unsafe { mlirOperationMoveBefore(op.to_raw(), next.to_raw()) }
}

pub fn duplicate(op: Op) -> melior::ir::Operation<'static> {
    unsafe { melior::ir::Operation::from_raw(mlirOperationClone(op.to_raw())) }
}

pub const PARSED_FILE: &str = "-";

/// Bytecode must lie in memory at the alignment of its resources.
const BLOB_ALIGNMENT: usize = 4096;

/// How a module is printed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub is_generic: bool,
    pub with_locations: bool,
    pub without_aliases: bool,
    /// Constants of more cells than this are left out.
    pub most_cells: Option<u32>,
    /// So are resources whose text is longer than this.
    pub longest_resource: Option<u32>,
}

impl Style {
    pub(super) fn flags(&self) -> OperationPrintingFlags {
        let mut flags = OperationPrintingFlags::new().enable_debug_info(self.with_locations, false);
        if self.without_aliases {
            flags = flags.use_local_scope();
        }
        if self.is_generic {
            flags = flags.print_generic_operation_form();
        }
        if let Some(cells) = self.most_cells {
            flags = flags.elide_large_elements_attributes(cells as usize);
        }
        if let Some(length) = self.longest_resource {
            unsafe { mlirOpPrintingFlagsElideLargeResourceString(flags.to_raw(), length as isize) };
        }
        flags
    }
}

pub struct Module {
    inner: melior::ir::Module<'static>,
    /// Where its warnings and remarks go, MLIR's and hopt's alike.
    pub reporter: Reporter,
}

impl Module {
    /// For text that hopt has written.
    pub fn parse(text: &str) -> Option<Module> {
        Module::parse_with_diagnostics(text.as_bytes()).0
    }

    /// Takes text or bytecode. Positions in text have the file name [`PARSED_FILE`].
    pub fn parse_with_diagnostics(source: &[u8]) -> (Option<Module>, Vec<Diagnostic>) {
        listening(|| {
            // The lexer reads up to a terminator.
            let mut padded = Vec::<u8>::with_capacity(source.len() + BLOB_ALIGNMENT + 1);
            let start = padded.as_ptr().align_offset(BLOB_ALIGNMENT);
            padded.resize(start, 0);
            padded.extend_from_slice(source);
            padded.push(0);
            let source =
                MlirStringRef { data: padded[start..].as_ptr().cast(), length: source.len() };
            let raw = unsafe { mlirModuleCreateParse(context().to_raw(), source) };
            let inner = unsafe { melior::ir::Module::from_option_raw(raw) }?;
            Some(Module { inner, reporter: Reporter::default() })
        })
    }

    fn outcome<T>(&self, (result, heard): (Option<T>, Vec<Diagnostic>)) -> Result<T, Failed> {
        let mut failed = errors_among(heard, &self.reporter);
        result.ok_or_else(|| {
            if failed.0.is_empty() {
                failed = super::error_at(self.root(), "MLIR failed, and gave no reason");
            }
            failed
        })
    }

    pub fn verify(&self) -> Result<(), Failed> {
        self.outcome(listening(|| {
            unsafe { mlirOperationVerify(self.root().to_raw()) }.then_some(())
        }))
    }

    pub fn root(&self) -> Op {
        unsafe { Op::from_raw(mlirModuleGetOperation(self.inner.to_raw())) }
    }

    pub fn print(&self, is_generic: bool, with_locations: bool, without_aliases: bool) -> String {
        self.print_as(&Style { is_generic, with_locations, without_aliases, ..Style::default() })
    }

    pub fn print_as(&self, style: &Style) -> String {
        collect(|write, out| unsafe {
            mlirOperationPrintWithFlags(self.root().to_raw(), style.flags().to_raw(), write, out)
        })
    }

    /// In this version of the format, or else in the newest.
    pub fn bytecode(&self, version: Option<i64>) -> Result<Vec<u8>, Failed> {
        self.outcome(listening(|| unsafe {
            let (root, config) = (self.root().to_raw(), mlirBytecodeWriterConfigCreate());
            version.inspect(|it| mlirBytecodeWriterConfigDesiredEmitVersion(config, *it));
            let mut written = MlirLogicalResult { value: 0 };
            let bytes = collect_bytes(|write, out| {
                written = mlirOperationWriteBytecodeWithConfig(root, config, write, out)
            });
            mlirBytecodeWriterConfigDestroy(config);
            (written.value != 0).then_some(bytes)
        }))
    }

    pub fn run(&mut self, passes: &PassManager<'static>) -> Result<(), Failed> {
        let ran = listening(|| passes.run(&mut self.inner).ok());
        self.outcome(ran)
    }

    /// A new `LLVMModuleRef` in `llvm_context`.
    ///
    /// # Safety
    ///
    /// `llvm_context` must be a live `LLVMContextRef`.
    pub unsafe fn translate(&self, llvm_context: *mut c_void) -> Result<*mut c_void, Failed> {
        self.outcome(listening(|| {
            let new =
                unsafe { mlirTranslateModuleToLLVMIR(self.root().to_raw(), llvm_context.cast()) };
            (!new.is_null()).then_some(new.cast())
        }))
    }
}

/// Upstream's passes for a module, from their textual form.
pub fn pass_manager(pipeline: &str) -> Result<PassManager<'static>, String> {
    let manager = unsafe {
        PassManager::from_raw(mlirPassManagerCreateOnOperation(
            context().to_raw(),
            string_ref("builtin.module"),
        ))
    };
    let mut parsed = MlirLogicalResult { value: 0 };
    let passes = manager.as_operation_pass_manager().to_raw();
    let complaint = collect(|write, out| {
        parsed = unsafe { mlirOpPassManagerAddPipeline(passes, string_ref(pipeline), write, out) }
    });
    if parsed.value == 0 { Err(complaint) } else { Ok(manager) }
}
