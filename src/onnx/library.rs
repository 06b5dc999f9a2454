//! A library of one model: its kernels, its weights, its program, and the tables that describe it.

use anyhow::Result;
use hopt_graph::Dim;
use hopt_graph::plan::Plan;
use hopt_passes::ir::Scalar;

use super::blueprint::{Blueprint, Described};
use super::compile::{Compiled, Model};
use super::kernels::Kernel;
use super::program::{FIRST_PORT, Mode};
use super::weights;
use super::wording::counted;
use crate::codegen::export::interface::{Function, Interface};
use crate::codegen::export::plan::Declaration;
use crate::codegen::export::signature::{Parameter, Returns, Role, Signature, Status};
use crate::codegen::export::{self, Code, Format};
use crate::codegen::{Options, target};

pub(super) const RUNTIME: &str = include_str!("../../runtime/model.ll");
const EXPORTS: &str = include_str!("../../runtime/model-library.ll");
const TYPES: &str = include_str!("../../runtime/model.h");

const WITH_OPENMP: &str = "
    declare i32 @omp_get_max_threads()
    declare void @omp_set_num_threads(i32)
    define internal i32 @hopt.model.thread_count() {
      %count = call i32 @omp_get_max_threads()
      ret i32 %count
    }
    define internal void @hopt.model.use_threads(i32 %count) {
      call void @omp_set_num_threads(i32 %count)
      ret void
    }\n";

const WITHOUT_OPENMP: &str = "
    define internal i32 @hopt.model.thread_count() { ret i32 1 }
    define internal void @hopt.model.use_threads(i32 %count) { ret void }\n";

/// Constants, as LLVM IR.
#[derive(Default)]
struct Tables {
    text: String,
    count: usize,
}

impl Tables {
    fn define(&mut self, name: &str, constant: &str) {
        self.text += &format!("@hopt.model.{name} = private constant {constant}\n");
    }

    /// Returns a pointer to it.
    fn add(&mut self, constant: &str) -> String {
        self.count += 1;
        self.define(&self.count.to_string(), constant);
        format!("ptr @hopt.model.{}", self.count)
    }

    fn string(&mut self, text: &str) -> String {
        let bytes = text.bytes().chain([0]).map(|byte| match byte {
            b' ' | b'#'..=b'[' | b']'..=b'~' => char::from(byte).to_string(),
            _ => format!("\\{byte:02X}"),
        });
        self.add(&format!("[{} x i8] c\"{}\"", text.len() + 1, bytes.collect::<String>()))
    }

    /// A `hopt_port` for each.
    fn ports(&mut self, ports: &[Described]) -> String {
        let mut all = Vec::new();
        for Described { name, kind, axes, growth } in ports {
            let axis = |it: &super::blueprint::Axis| {
                format!("{{ {}, i64 {}, i64 {} }}", self.string(&it.name), it.least, it.most)
            };
            let axes = Vec::from_iter(axes.iter().map(axis));
            let (axis, partner) =
                growth.map_or((-1, -1), |(axis, partner)| (axis as i64, partner as i64));
            all.push(format!(
                "{{ {}, {}, i64 {}, i64 {}, {}, i64 {axis}, i64 {partner} }}",
                self.string(name),
                self.string(&kind.to_string()),
                kind.storage().bytes(),
                axes.len(),
                self.add(&array("{ ptr, i64, i64 }", axes)),
            ));
        }
        self.add(&array("{ ptr, ptr, i64, i64, ptr, i64, i64 }", all))
    }

    fn of(blueprint: &Blueprint, weights: &str, threads: i64) -> String {
        let (mut tables, Blueprint { inputs, outputs, program, symbols, .. }) =
            (Tables::default(), blueprint);
        let ports = [inputs, outputs].map(|ports| tables.ports(ports)).join(", ");
        let counts = format!("i64 1, i64 {}, i64 {}", inputs.len(), outputs.len());
        tables.define(
            "description",
            &format!("{{ i64, i64, i64, ptr, ptr }} {{ {counts}, {ports} }}"),
        );

        let statuses = Status::SmallWorkspace as i64..=program.messages.len() as i64 + 1;
        let messages = Vec::from_iter(
            statuses.map(|status| tables.string(program.message(status)).split_off(4)),
        );
        tables.define("last_message", &format!("i32 {}", messages.len() - 1));
        tables.define("messages", &array("ptr", messages));
        tables.define("most_threads", &format!("i32 {threads}"));

        let routines = ["hopt.model.copy"].into_iter().chain(symbols.iter().map(String::as_str));
        let routines =
            tables.add(&array("ptr", routines.map(|symbol| format!("@{symbol}")).collect()));
        let bytes = program.register_bytes;
        tables.define(
            "itself",
            &format!(
                "%hopt.model {{ ptr @hopt.program, {routines}, ptr @{weights}, i64 {bytes} }}"
            ),
        );
        let declared = symbols.iter().map(|symbol| format!("declare hidden i64 @{symbol}(ptr)\n"));
        let data = format!(
            "@hopt.program = external constant i8\n@{weights} = external hidden constant i8\n"
        );
        tables.text + &declared.collect::<String>() + &data
    }
}

fn array(element: &str, items: Vec<String>) -> String {
    let typed = Vec::from_iter(items.iter().map(|item| format!("{element} {item}")));
    format!("[{} x {element}] [{}]", items.len(), typed.join(", "))
}

/// The functions that every model has.
fn declare_any(blueprint: &Blueprint, symbol: &str, threads: i64, interface: &mut Interface) {
    let function =
        |name: &str, summary: Vec<String>, parameters: Vec<Parameter>, returns: Returns| Function {
            definition: format!("hopt.export.{name}"),
            ..Function::new(format!("{symbol}_{name}"), summary, Signature { parameters, returns })
        };
    let lines = |text: String| Vec::from_iter(text.lines().map(String::from));
    let listed = |side: &str, ports: &[Described]| {
        let line = |(at, port): (usize, &Described)| {
            format!("  {side}[{at}]: '{}', {port}{}", port.name, remark(blueprint, side, at, port))
        };
        Vec::from_iter(ports.iter().enumerate().map(line))
    };
    let tensors = |name, is_written| Parameter::pointer(name, "hopt_tensor", is_written);
    let integer = |name, element| Parameter::new(name, Role::Number(element));
    let run = lines(format!(
        "Runs the model; any number of threads may do so at once. The outputs have the shapes that\n\
         {symbol}_shapes gives. If the workspace is NULL, the call allocates one.\n\
         Returns 0, or a status. One about shapes, capacities or memory comes before anything is written."
    ));
    interface.definitions.insert(TYPES.into());
    interface.functions.extend([
        function("describe", lines("Lists the inputs and the outputs.".into()), Vec::new(), Returns::Pointer("hopt_model")),
        function(
            "shapes",
            lines("From the shapes of the inputs, sets those of the outputs, and the bytes of the workspace.\nEither may be NULL. Returns 0, or a status.".into()),
            vec![tensors("inputs", false), tensors("outputs", true), Parameter::pointer("workspace_bytes", "int64_t", true)],
            Returns::Status,
        ),
        function(
            "run",
            [run, listed("inputs", &blueprint.inputs), listed("outputs", &blueprint.outputs)].concat(),
            vec![
                tensors("inputs", false),
                tensors("outputs", false),
                Parameter::pointer("workspace", "void", true).saying("for this call alone, best aligned to 64"),
                integer("workspace_bytes", Scalar::I64),
            ],
            Returns::Status,
        ),
        function("message", lines("Says what a status means.".into()), vec![integer("status", Scalar::I32)], Returns::Pointer("char")),
        function(
            "set_threads",
            lines(format!("Has later calls use up to so many threads, and returns how many that is: at most {threads}.\nWith 0, OpenMP decides, as it does at first.")),
            vec![integer("count", Scalar::I32)],
            Returns::Status,
        ),
    ]);
}

fn remark(blueprint: &Blueprint, side: &str, number: usize, port: &Described) -> String {
    match (side, port.growth) {
        ("inputs", _) if blueprint.fixed.contains(&number) => "; its value is compiled in".into(),
        ("inputs", Some((_, output))) => {
            format!("; a cache, which may share its memory with outputs[{output}]")
        }
        _ => String::new(),
    }
}

/// The two functions of a model whose sizes are all fixed, which take a pointer for each port.
/// Returns their LLVM IR.
fn declare_fixed(
    plan: Plan<()>,
    blueprint: &Blueprint,
    symbol: &str,
    interface: &mut Interface,
) -> String {
    let [no_memory, wrong_cpu] =
        [Status::OutOfMemory, Status::WrongCpu].map(|status| status as i32);
    let summary = vec![
        format!(
            "Runs the model; any number of threads may do so at once. Returns 0, or {no_memory} if memory ran out."
        ),
        format!("It returns {wrong_cpu} if the CPU lacks instructions that the code needs."),
    ];
    let mut declaration =
        Declaration::of(&plan, symbol, summary, "for this call alone, best aligned to 64");
    declaration.workspace_bytes += blueprint.program.register_bytes;
    for (number, parameter) in
        declaration.parameters.iter_mut().enumerate().take(blueprint.inputs.len())
    {
        parameter
            .remark
            .iter_mut()
            .for_each(|it| *it += &remark(blueprint, "inputs", number, &blueprint.inputs[number]));
    }
    let (bytes, mode) = (declaration.workspace_bytes, Mode::Direct as i64);
    let [run, in_workspace] = declaration.add_to(interface).map(|function| function.definition);
    let ports =
        Vec::from_iter((0..plan.ports.len()).map(|port| format!("ptr %port{port}"))).join(", ");
    let store = |port: usize| {
        let register = FIRST_PORT + port as i64;
        format!(
            "%to{port} = getelementptr i64, ptr %workspace, i64 {register}\nstore ptr %port{port}, ptr %to{port}, align 1\n"
        )
    };
    let stores: String = (0..plan.ports.len()).map(store).collect();
    let call = format!(
        "{stores}%status = call i32 @hopt.model.on_threads(ptr null, ptr null, ptr %workspace, i64 {bytes}, i64 {mode})"
    );
    format!(
        "define i32 @{in_workspace}(ptr %workspace, {ports}) {{
           {call}
           ret i32 %status
         }}
         define i32 @{run}({ports}) {{
           %workspace = call ptr @aligned_alloc(i64 64, i64 {bytes})
           %has_failed = icmp eq ptr %workspace, null
           br i1 %has_failed, label %fail, label %work
         work:
           {call}
           call void @free(ptr %workspace)
           ret i32 %status
         fail:
           ret i32 {no_memory}
         }}\n"
    )
}

/// What a build says of its library.
fn summary(blueprint: &Blueprint) -> String {
    let mut names = Vec::new();
    for axis in
        blueprint.inputs.iter().flat_map(|input| &input.axes).filter(|axis| axis.is_dimension)
    {
        names.extend((!names.contains(&axis.name.as_str())).then_some(axis.name.as_str()));
    }
    let shapes = if names.is_empty() {
        "of fixed shapes".into()
    } else {
        format!("for any {}", names.join(", "))
    };
    format!(
        "{} and {} {shapes}, {}, {:.1} MiB of weights",
        counted(blueprint.inputs.len(), "input"),
        counted(blueprint.outputs.len(), "output"),
        counted(blueprint.symbols.len(), "kernel"),
        blueprint.weight_bytes as f64 / f64::from(1 << 20)
    )
}

/// A library takes the kernels' object files as they are. Any other format is made of one module.
pub fn compile(model: &Model, symbol: &str, format: Format, options: &Options) -> Result<Code> {
    let machine = options.cpu_or_host();
    let Compiled { graph, mut plan, .. } = model.compile(machine, options, !format.is_library())?;
    let (blueprint, mut interface) = (Blueprint::new(&graph, &plan), Interface::default());
    let mut objects = Vec::from_iter(
        plan.routines.iter_mut().map(|kernel: &mut Kernel| std::mem::take(&mut kernel.code)),
    );
    let (mut name, mut joined) = ("hopt.weights".to_owned(), Vec::new());
    if format.is_library() {
        let file;
        (file, name) = weights::object_file(
            std::mem::take(&mut plan.weights),
            plan.weight_bytes as usize,
            machine.isa,
        )?;
        objects.push(file);
    } else {
        joined = plan.joined_weights();
    }

    let threads = if options.threads > 1 { WITH_OPENMP } else { WITHOUT_OPENMP };
    let mut text =
        [RUNTIME, EXPORTS, threads, &Tables::of(&blueprint, &name, options.threads)].concat();
    if plan.ports.iter().all(|port| hopt_graph::fixed(&port.shape).is_some()) {
        text += &declare_fixed(plan.at(&Dim::typical, drop), &blueprint, symbol, &mut interface);
    }
    declare_any(&blueprint, symbol, options.threads, &mut interface);
    let mut unit = export::unit_of_text(&text, target::baseline(machine.isa))?;
    unit.features = blueprint.features();
    let program =
        Vec::from_iter(blueprint.program.words.iter().flat_map(|word| word.to_le_bytes()));
    unit.define_data(c"hopt.program", &program);
    if !format.is_library() {
        unit.define_data(c"hopt.weights", &joined);
        objects.drain(..).try_for_each(|bitcode| unit.absorb(&bitcode))?;
    }
    interface.summary = Some(summary(&blueprint));
    Ok(Code { unit, interface, objects })
}
