//! Writes a plan as a program for the machine in `runtime/model.ll`.
//!
//! An instruction is six words: an [`Operation`], a target, and two operands. Each operand is a
//! register plus a constant. So a model of any length has the same few lines of machine code around
//! its kernels, and takes no time to compile beyond theirs.
//!
//! The program has three parts. The first works out the shapes and the workspace, and is all that a
//! query runs. The second checks a call's outputs and works out every other size. Only the third
//! writes to the caller's arrays.

use std::collections::HashMap;

use hopt_graph::onnx::MAX_RANK;
use hopt_graph::plan::{Area, Place, Plan, Step, Transfer};
use hopt_graph::sizes::{Sizes, Symbol};
use hopt_graph::{Cache, Dim};
use hopt_passes::ir::{Affine, Atom, Var};
use hopt_passes::machine::CACHE_LINE;
use serde::{Deserialize, Serialize};

use crate::codegen::export::signature::Status;

/// Of the operands `x` and `y`. An overflow ends the program with [`Status::SizeOutOfBounds`].
#[derive(Clone, Copy)]
enum Operation {
    Add,
    Multiply,
    /// As [`Symbol::Quotient`].
    Divide,
    Min,
    Max,
    /// The word at `x`.
    Load,
    LoadByte,
    /// Writes `y` at `x`.
    Store,
    /// If `x` is negative, goes on at the instruction that the target numbers.
    Jump,
    /// If `x` is negative, returns `y`.
    End,
    /// Calls routine `x` on the registers from the target on. `y` is what a watcher is told.
    Call,
}

/// What the machine is started for.
#[derive(Clone, Copy)]
pub enum Mode {
    /// A query is 0.
    Call = 1,
    /// The same, for a model of fixed sizes whose ports are already in their registers.
    Direct,
}

/// A register, plus a constant.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Operand(i64, i64);

const INPUTS: Operand = Operand(1, 0);
const OUTPUTS: Operand = Operand(2, 0);
const WORKSPACE: Operand = Operand(3, 0);
/// A call starts with the bytes of its workspace here, and a query ends so.
const BYTES: Operand = Operand(4, 0);
const MODE: Operand = Operand(5, 0);
const WEIGHTS: Operand = Operand(6, 0);
/// The address of each port follows.
pub const FIRST_PORT: i64 = 7;
const ALWAYS: Operand = Operand(0, -1);

/// In a `hopt_tensor`, by words.
const SHAPE_FIELD: i64 = 1;
const CAPACITY_FIELD: i64 = SHAPE_FIELD + MAX_RANK as i64;
const TENSOR_WORDS: i64 = CAPACITY_FIELD + 1;

/// The plan's routines follow the one that copies. A watcher is told this number for a copy.
const COPY: i64 = -1;

impl Operand {
    fn constant(value: i64) -> Operand {
        Operand(0, value)
    }

    fn plus(self, constant: i64) -> Operand {
        Operand(self.0, self.1 + constant)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Program {
    pub words: Vec<i64>,
    /// They lie at the start of the workspace.
    pub register_bytes: i64,
    /// That of each status from 1 on. The plan's checks are first.
    pub messages: Vec<String>,
    /// The routine and the label of each call, by the number that a watcher is told.
    pub calls: Vec<(usize, String)>,
}

type Instruction = [i64; 6];

struct Writer<'a> {
    sizes: &'a Sizes,
    input_count: usize,
    /// The first two parts, and the third. A jump in the third counts from its start.
    head: Vec<Instruction>,
    body: Vec<Instruction>,
    registers: i64,
    /// The registers that a routine takes: the first, and how many there is room for.
    arguments: (i64, usize),
    /// Those that the head has worked out.
    sums: HashMap<Affine, Operand>,
    symbols: HashMap<Var, Operand>,
    /// A query takes these for 0.
    capacities: HashMap<usize, Operand>,
    program: Program,
}

fn instruction(operation: Operation, target: i64, x: Operand, y: Operand) -> Instruction {
    [operation as i64, target, x.0, x.1, y.0, y.1]
}

/// Adds a jump, whose target [`land`] gives.
fn jump(code: &mut Vec<Instruction>, condition: Operand) -> usize {
    code.push(instruction(Operation::Jump, 0, condition, Operand::constant(0)));
    code.len() - 1
}

fn land(code: &mut [Instruction], jumps: impl IntoIterator<Item = usize>) {
    let here = code.len() as i64;
    jumps.into_iter().for_each(|jump| code[jump][1] = here);
}

impl Writer<'_> {
    fn register(&mut self) -> Operand {
        self.registers += 1;
        Operand(self.registers - 1, 0)
    }

    /// Adds an instruction to the head, and returns its result.
    fn compute(&mut self, operation: Operation, x: Operand, y: Operand) -> Operand {
        let result = self.register();
        self.head.push(instruction(operation, result.0, x, y));
        result
    }

    fn difference(&mut self, x: Operand, y: Operand) -> Operand {
        let negated = self.compute(Operation::Multiply, y, Operand::constant(-1));
        self.compute(Operation::Add, x, negated)
    }

    /// It is 0 if the two are equal, and else negative.
    fn mismatch(&mut self, x: Operand, y: Operand) -> Operand {
        let (up, down) = (self.difference(x, y), self.difference(y, x));
        self.compute(Operation::Min, up, down)
    }

    /// Ends the program unless all of `conditions` are at least zero.
    fn require(&mut self, conditions: &[Operand], message: String) {
        self.program.messages.push(message);
        let status = Operand::constant(self.program.messages.len() as i64);
        self.head.extend(conditions.iter().map(|it| instruction(Operation::End, 0, *it, status)));
    }

    /// The address of one word of a port's `hopt_tensor`.
    fn field(&self, port: usize, word: i64) -> Operand {
        let (all, number) = match port.checked_sub(self.input_count) {
            None => (INPUTS, port),
            Some(number) => (OUTPUTS, number),
        };
        all.plus(8 * (TENSOR_WORDS * number as i64 + word))
    }

    fn load(&mut self, port: usize, word: i64) -> Operand {
        self.compute(Operation::Load, self.field(port, word), Operand::constant(0))
    }

    fn symbol(&mut self, var: Var) -> Operand {
        if let Some(known) = self.symbols.get(&var) {
            return *known;
        }
        let symbol = self.sizes.symbol(var);
        let mut combine = |operation, sums: &[Affine]| {
            let all = Vec::from_iter(sums.iter().map(|sum| self.sum(sum)));
            all.into_iter().reduce(|x, y| self.compute(operation, x, y)).expect("it has operands")
        };
        let value = match symbol {
            Symbol::Product(factors) => {
                combine(Operation::Multiply, &Vec::from_iter(factors.into_iter().map(Affine::from)))
            }
            Symbol::Quotient(pair) => combine(Operation::Divide, &pair),
            Symbol::Min(pair) => combine(Operation::Min, &pair),
            Symbol::Max(pair) => combine(Operation::Max, &pair),
            Symbol::Axis(axis) => self.load(axis.port, SHAPE_FIELD + axis.number as i64),
            Symbol::Capacity { port, .. } => self.capacities[&port],
        };
        self.symbols.insert(var, value);
        value
    }

    fn sum(&mut self, sum: &Affine) -> Operand {
        let terms = sum - sum.constant_term();
        let total = self.sums.get(&terms).copied().unwrap_or_else(|| {
            let mut total = None;
            for (atom, factor) in terms.terms() {
                let Atom::Var(var) = atom else { unreachable!("a quotient is a symbol") };
                let mut term = self.symbol(*var);
                if factor != 1 {
                    term = self.compute(Operation::Multiply, term, Operand::constant(factor));
                }
                total = Some(total.map_or(term, |total| self.compute(Operation::Add, total, term)));
            }
            total.unwrap_or(Operand::constant(0))
        });
        self.sums.insert(terms, total);
        total.plus(sum.constant_term())
    }

    fn size(&mut self, size: &Dim) -> Operand {
        self.sum(size.affine())
    }

    /// Checks the sizes, and ends a query. Returns the bytes of the workspace.
    fn answer_query<R>(&mut self, plan: &Plan<R, Dim>, caches: &[[usize; 2]]) -> Operand {
        for port in caches.as_flattened() {
            let capacity = self.compute(Operation::Add, Operand::constant(0), Operand::constant(0));
            let in_query = jump(&mut self.head, MODE.plus(-1));
            self.head.push(instruction(
                Operation::Load,
                capacity.0,
                self.field(*port, CAPACITY_FIELD),
                ALWAYS,
            ));
            land(&mut self.head, [in_query]);
            self.capacities.insert(*port, capacity);
        }
        for requirement in self.sizes.requirements() {
            let conditions = Vec::from_iter(requirement.conditions.iter().map(|it| self.size(it)));
            self.require(&conditions, requirement.message);
        }
        let (bytes, mut stores) = (self.size(&plan.workspace_bytes), Vec::new());
        for (number, port) in plan.ports.iter().enumerate().skip(self.input_count) {
            for (size, word) in port.shape.iter().zip(SHAPE_FIELD..) {
                stores.push(instruction(
                    Operation::Store,
                    0,
                    self.field(number, word),
                    self.size(size),
                ));
            }
        }
        let is_query = self.difference(Operand::constant(0), MODE);
        let in_call = jump(&mut self.head, is_query);
        let without_outputs = jump(&mut self.head, OUTPUTS.plus(-1));
        self.head.extend(stores);
        land(&mut self.head, [without_outputs]);
        self.head.push(instruction(Operation::Add, BYTES.0, bytes, Operand::constant(0)));
        self.head.push(instruction(Operation::End, 0, ALWAYS, Operand::constant(0)));
        land(&mut self.head, [in_call]);
        bytes
    }

    /// Checks what only a call gives, and loads the ports.
    fn bind<R>(&mut self, plan: &Plan<R, Dim>, caches: &[Cache], bytes: Operand) {
        for (number, port) in plan.ports.iter().enumerate() {
            let name = &port.name;
            self.head.push(instruction(
                Operation::Load,
                FIRST_PORT + number as i64,
                self.field(number, 0),
                ALWAYS,
            ));
            if port.is_written && !port.shape.is_empty() {
                let gap = |(size, word): (&Dim, i64)| {
                    let (given, size) = (self.load(number, word), self.size(size));
                    self.mismatch(given, size)
                };
                let gaps = Vec::from_iter(port.shape.iter().zip(SHAPE_FIELD..).map(gap));
                self.require(
                    &gaps,
                    format!("the output '{name}' must have the shape {:?}", port.shape),
                );
            }
            if !self.capacities.contains_key(&number) {
                let capacity = self.load(number, CAPACITY_FIELD);
                let gap = self.mismatch(capacity, Operand::constant(0));
                self.require(&[gap], format!("'{name}' is not a cache, so its capacity must be 0"));
            }
        }
        for Cache { input, output, lengths, .. } in caches {
            let ports = [*input, self.input_count + output];
            let [past, present] = ports.map(|port| Operand(FIRST_PORT + port as i64, 0));
            let [before, after] = [0, 1].map(|side| {
                let length = self.size(&lengths[side]);
                self.compute(Operation::Max, length, self.capacities[&ports[side]])
            });
            let (distance, gap) = (self.mismatch(past, present), self.mismatch(before, after));
            let [are_apart, has_none] =
                [distance, past.plus(-1)].map(|it| jump(&mut self.head, it));
            let [past, present] = ports.map(|port| &plan.ports[port].name);
            self.require(
                &[gap],
                format!(
                    "'{past}' and '{present}' share their memory, so they must have one capacity, other than 0"
                ),
            );
            land(&mut self.head, [are_apart, has_none]);
        }
        let room = self.difference(BYTES, bytes);
        self.head.push(instruction(
            Operation::End,
            0,
            room,
            Operand::constant(Status::SmallWorkspace as i64),
        ));
    }

    /// The two operands whose sum is its address.
    fn place(&mut self, Place { area, offset }: &Place<Dim>) -> [Operand; 2] {
        let start = match area {
            Area::Port(number) => Operand(FIRST_PORT + *number as i64, 0),
            Area::Weights => WEIGHTS,
            Area::Workspace => WORKSPACE,
        };
        [start, self.size(offset)]
    }

    /// A new register, which the body sets to a sum.
    fn hold(&mut self, [x, y]: [Operand; 2]) -> Operand {
        let register = self.register();
        self.body.push(instruction(Operation::Add, register.0, x, y));
        register
    }

    /// A new register, with the word or the byte at a place.
    fn read(&mut self, load: Operation, place: &Place<Dim>) -> Operand {
        let address = self.place(place);
        let value = self.hold(address);
        self.body.push(instruction(load, value.0, value, ALWAYS));
        value
    }

    /// Each argument is a sum.
    fn call(&mut self, routine: i64, arguments: &[[Operand; 2]], told: i64) {
        if arguments.len() > self.arguments.1 {
            self.arguments = (self.registers, arguments.len().next_power_of_two());
            self.registers += self.arguments.1 as i64;
        }
        let first = self.arguments.0;
        self.body.extend(
            arguments
                .iter()
                .zip(first..)
                .map(|([x, y], at)| instruction(Operation::Add, at, *x, *y)),
        );
        self.body.push(instruction(
            Operation::Call,
            first,
            Operand::constant(routine + 1),
            Operand::constant(told),
        ));
    }

    fn alone(&mut self, size: &Dim) -> [Operand; 2] {
        [self.size(size), Operand::constant(0)]
    }

    /// `cursor` stands for the target or the source, whose number it comes with.
    fn copy(
        &mut self,
        Transfer { from, to, bytes, rows }: &Transfer<Dim>,
        cursor: Option<(usize, Operand)>,
    ) {
        let mut arguments = vec![self.place(to), self.place(from)];
        arguments.extend(
            [bytes, &rows.count, &rows.to_stride, &rows.from_stride].map(|it| self.alone(it)),
        );
        cursor.inspect(|(side, cursor)| arguments[*side] = [*cursor, Operand::constant(0)]);
        self.call(COPY, &arguments, COPY);
        if let Some((_, cursor)) = cursor {
            self.body.push(instruction(Operation::Add, cursor.0, cursor, arguments[2][0]));
        }
    }

    fn repeat(
        &mut self,
        count: &Dim,
        flag: Option<&Place<Dim>>,
        [taken, given]: &[Vec<Transfer<Dim>>; 2],
        body: &[Step<Dim>],
    ) {
        let mut cursor = |place: &Place<Dim>| {
            let address = self.place(place);
            self.hold(address)
        };
        let sources = Vec::from_iter(taken.iter().map(|slice| cursor(&slice.from)));
        let targets = Vec::from_iter(given.iter().map(|slice| cursor(&slice.to)));
        let count = self.alone(count);
        let (left, start) = (self.hold(count), self.body.len() as i64);
        self.body.push(instruction(Operation::Add, left.0, left, Operand::constant(-1)));
        let mut exits = vec![jump(&mut self.body, left)];
        if let Some(flag) = flag.map(|flag| self.read(Operation::LoadByte, flag)) {
            exits.push(jump(&mut self.body, flag.plus(-1)));
        }
        taken.iter().zip(sources).for_each(|(slice, cursor)| self.copy(slice, Some((1, cursor))));
        self.steps(body);
        given.iter().zip(targets).for_each(|(slice, cursor)| self.copy(slice, Some((0, cursor))));
        self.body.push(instruction(Operation::Jump, start, ALWAYS, ALWAYS));
        land(&mut self.body, exits);
    }

    fn step(&mut self, step: &Step<Dim>) {
        match step {
            Step::Call { routine, sizes, operands, unless_zero, label } => {
                let counts = Vec::from_iter(unless_zero.iter().map(|count| self.size(count)));
                let skips =
                    Vec::from_iter(counts.into_iter().map(|it| jump(&mut self.body, it.plus(-1))));
                let mut arguments = Vec::from_iter(sizes.iter().map(|size| self.alone(size)));
                arguments.extend(operands.iter().map(|place| self.place(place)));
                self.call(*routine as i64, &arguments, self.program.calls.len() as i64);
                self.program.calls.push((*routine, label.clone()));
                land(&mut self.body, skips);
            }
            Step::Copy(transfer) => self.copy(transfer, None),
            Step::Check { number, flag } => {
                let flag = self.read(Operation::Load, flag);
                let is_fine = jump(&mut self.body, flag.plus(-1));
                self.body.push(instruction(
                    Operation::End,
                    0,
                    ALWAYS,
                    Operand::constant(*number as i64 + 1),
                ));
                land(&mut self.body, [is_fine]);
            }
            Step::Branch { flag, sides: [then, otherwise] } => {
                let flag = self.read(Operation::LoadByte, flag);
                let is_false = jump(&mut self.body, flag.plus(-1));
                self.steps(then);
                let is_done = jump(&mut self.body, ALWAYS);
                land(&mut self.body, [is_false]);
                self.steps(otherwise);
                land(&mut self.body, [is_done]);
            }
            Step::Repeat { count, flag, slices, body } => {
                self.repeat(count, flag.as_ref(), slices, body)
            }
        }
    }

    fn steps(&mut self, steps: &[Step<Dim>]) {
        steps.iter().for_each(|step| self.step(step));
    }
}

impl Program {
    pub fn new<R>(plan: &Plan<R, Dim>, sizes: &Sizes, caches: &[Cache]) -> Program {
        let input_count = plan.ports.iter().filter(|port| !port.is_written).count();
        let program = Program {
            words: Vec::new(),
            register_bytes: 0,
            messages: plan.checks.clone(),
            calls: Vec::new(),
        };
        let (head, body, arguments, sums, symbols, capacities) = Default::default();
        let registers = FIRST_PORT + plan.ports.len() as i64;
        let mut writer = Writer {
            sizes,
            input_count,
            head,
            body,
            registers,
            arguments,
            sums,
            symbols,
            capacities,
            program,
        };

        let is_checked = writer.difference(Operand::constant(Mode::Call as i64), MODE);
        let is_direct = jump(&mut writer.head, is_checked);
        let pairs =
            Vec::from_iter(caches.iter().map(|cache| [cache.input, input_count + cache.output]));
        let bytes = writer.answer_query(plan, &pairs);
        writer.bind(plan, caches, bytes);
        // Where every size is fixed, the steps add nothing to the head.
        land(&mut writer.head, [is_direct]);
        writer.steps(&plan.steps);
        let Writer { head, mut body, registers, program, .. } = writer;
        body.push(instruction(Operation::End, 0, ALWAYS, Operand::constant(0)));
        let jumps = body.iter_mut().filter(|[operation, ..]| *operation == Operation::Jump as i64);
        jumps.for_each(|jump| jump[1] += head.len() as i64);
        let register_bytes = (8 * registers + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
        Program { words: [head, body].concat().into_flattened(), register_bytes, ..program }
    }

    /// What a status of a call means.
    pub fn message(&self, status: i64) -> &str {
        match usize::try_from(status - 1).ok().and_then(|number| self.messages.get(number)) {
            Some(message) => message,
            None if status == 0 => "the call has succeeded",
            None => (Status::ALL.into_iter().find(|known| *known as i64 == status))
                .map_or("the model has no such status", Status::message),
        }
    }
}
