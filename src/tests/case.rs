//! One product, one way to compile it, and the check of the result.

use hopt_passes::ir::Scalar;
use hopt_passes::product::Reading;

use super::expressions::pick;
use super::extremes;
use crate::codegen::pipeline::{self, Own, Step};
use crate::codegen::{self, llvm, target};
use crate::execute;
use crate::execute::jit::Program;
use crate::execute::memory::{Array, Call, Placement};
use crate::execute::reference::Reference;
use crate::mlir::source::Source;

/// What fills the cells between those of a view. It fits every type, and spoils any sum.
const GAP: f64 = 111.0;

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The size of the batch dimension: `Some(false)` is 1, and `Some(true)` the batch's.
    pub batched: Option<bool>,
    pub is_column_major: bool,
    /// Cells between neighbours in a run, and after each run.
    pub gaps: [i64; 2],
    /// Whether the runs go backward in memory.
    pub is_reversed: bool,
    pub offset: i64,
    /// Which of the batch, rows and columns its type leaves out even if they are static.
    pub hidden_sizes: [bool; 3],
    pub hides_strides: bool,
    pub hides_unit_stride: bool,
    pub is_at_page_end: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Factor {
    Attribute(f64),
    Operand(f64),
}

impl Factor {
    fn value(self) -> f64 {
        let (Factor::Attribute(value) | Factor::Operand(value)) = self;
        value
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub input: Scalar,
    /// The batch, M, N and K of each call. A size that differs between calls is dynamic.
    pub calls: Vec<[i64; 4]>,
    pub layouts: [Layout; 3],
    pub factors: [Factor; 2],
    pub readings: [Reading; 2],
    pub attributes: Vec<String>,
    pub passes: Vec<Own>,
    /// Whether the module is printed and parsed again after each pass.
    pub is_piped: bool,
    pub options: codegen::Options,
    pub level: u8,
}

impl Case {
    pub fn new(input: Scalar, [m, n, k]: [i64; 3]) -> Case {
        Case {
            input,
            calls: vec![[1, m, n, k]],
            layouts: Default::default(),
            factors: [Factor::Attribute(1.0); 2],
            readings: Default::default(),
            attributes: Vec::new(),
            passes: vec![Own::All],
            is_piped: false,
            options: codegen::Options::default(),
            level: 3,
        }
    }

    fn element(&self, operand: usize) -> Scalar {
        if operand == 2 { self.input.accumulator() } else { self.input }
    }

    /// An operand's sizes and strides in one call.
    fn extents(&self, operand: usize, [batch, m, n, k]: [i64; 4]) -> [Vec<i64>; 2] {
        let layout = &self.layouts[operand];
        let mut sizes = vec![[m, k], [k, n], [m, n]].swap_remove(operand).to_vec();
        let (runs, length) =
            if layout.is_column_major { (sizes[1], sizes[0]) } else { (sizes[0], sizes[1]) };
        let step = 1 + layout.gaps[0];
        let leading = length.max(1) * step + layout.gaps[1];
        let mut strides = vec![if layout.is_reversed { -leading } else { leading }, step];
        if layout.is_column_major {
            strides.reverse();
        }
        if let Some(is_each) = layout.batched {
            sizes.insert(0, if is_each { batch } else { 1 });
            strides.insert(0, leading * runs.max(1));
        }
        [sizes, strides]
    }

    fn memref(&self, operand: usize) -> String {
        let layout = &self.layouts[operand];
        let all: Vec<_> = self.calls.iter().map(|call| self.extents(operand, *call)).collect();
        let spell = |which: usize, axis: usize, is_hidden: bool| {
            let first = all[0][which][axis];
            let is_static = !is_hidden && all.iter().all(|extents| extents[which][axis] == first);
            if is_static { first.to_string() } else { "?".into() }
        };
        let rank = all[0][0].len();
        let size = |axis: usize| {
            let is_broadcast = rank - axis == 3 && layout.batched == Some(false);
            spell(0, axis, layout.hidden_sizes[axis + 3 - rank] && !is_broadcast) + "x"
        };
        let stride = |axis: usize| {
            spell(
                1,
                axis,
                if all[0][1][axis] == 1 { layout.hides_unit_stride } else { layout.hides_strides },
            )
        };
        let offset = if layout.hides_strides { "?".into() } else { layout.offset.to_string() };
        let (sizes, strides): (String, Vec<String>) =
            (0..rank).map(|axis| (size(axis), stride(axis))).unzip();
        format!(
            "memref<{sizes}{}, strided<[{}], offset: {offset}>>",
            self.element(operand),
            strides.join(", ")
        )
    }

    pub fn source(&self) -> String {
        let mut operands: Vec<(String, String)> =
            (0..3).map(|at| (["%A", "%B", "%C"][at].into(), self.memref(at))).collect();
        let mut attributes = self.attributes.clone();
        for (name, factor) in ["alpha", "beta"].into_iter().zip(self.factors) {
            match factor {
                Factor::Operand(_) => {
                    operands.push((format!("%{name}"), self.element(2).to_string()))
                }
                Factor::Attribute(1.0) => {}
                Factor::Attribute(value) => attributes.push(format!("{name} = {value:?}")),
            }
        }
        for (name, Reading { is_unsigned, zero_point }) in ["a", "b"].into_iter().zip(self.readings)
        {
            attributes.extend(is_unsigned.then(|| format!("hopt.unsigned_{name}")));
            attributes.extend(
                (zero_point != 0).then(|| format!("hopt.zero_point_{name} = {zero_point}")),
            );
        }
        let parameters: Vec<String> =
            operands.iter().map(|(name, ty)| format!("{name}: {ty}")).collect();
        let (names, types): (Vec<_>, Vec<_>) = operands.into_iter().unzip();
        let [parameters, names, attributes, types] =
            [parameters, names, attributes, types].map(|list| list.join(", "));
        format!(
            "func.func @product({parameters}) {{\n  hop.matmul {names} {{{attributes}}} : ({types})\n  return\n}}\n"
        )
    }

    pub fn compile(&self) -> anyhow::Result<Program> {
        let parse = |text| Source { name: "case".into(), text }.parse(&self.options.reporter);
        let mut module = parse(self.source())?;
        for own in &self.passes {
            pipeline::run(&mut module, &Step::Own(*own), &self.options)?;
            if self.is_piped {
                module = parse(module.print(false, false, false))?;
            }
        }
        // LLVM can make the host's code of vectors that were meant for any CPU.
        let cpu = self
            .options
            .cpu
            .filter(|cpu| target::host().isa.includes(cpu.isa))
            .unwrap_or_else(target::host);
        execute::lower(&mut module, &codegen::Options { cpu: Some(cpu), ..self.options.clone() })?;
        Program::compile(
            &module,
            &["product"],
            &llvm::Options { level: self.level, ..llvm::Options::new(cpu) },
        )
    }

    /// Random operands between unreadable pages. What BLAS says is never read is NaN.
    pub fn operands(&self, call: [i64; 4], random: &mut fastrand::Rng) -> [Array; 3] {
        [0, 1, 2].map(|at| {
            let (layout, [sizes, strides]) = (&self.layouts[at], self.extents(at, call));
            let placement = if layout.is_at_page_end { Placement::End } else { Placement::Start };
            let array =
                Array::strided(self.element(at), &sizes, &strides, layout.offset, placement)
                    .unwrap();
            if layout.gaps[1] < 1 << 20 {
                array.span().fill(|| GAP);
            }
            array.view.randomize(random);
            if self.factors[at / 2].value() == 0.0 && self.input.is_float() {
                array.view.fill(|| f64::NAN);
            }
            array
        })
    }

    /// Scales the rows of A and the columns of B far up or down, and scatters extreme cells.
    fn exaggerate(&self, arrays: &[Array; 3], random: &mut fastrand::Rng) {
        for (at, Array { view, .. }) in arrays.iter().enumerate() {
            let (mut cells, element) = (view.read(), view.element);
            let ([most, least], columns) =
                (extremes::limits(element), view.sizes[view.sizes.len() - 1]);
            if self.factors[at / 2].value() == 0.0 || cells.is_empty() {
                continue;
            }
            if element.is_float() {
                let choices =
                    [1.0, 1.0, 1.0, 0.7, 0.0, most.sqrt(), most / 4.0, least.sqrt(), least];
                let scales = [(); 16].map(|()| pick(random, &choices));
                for (place, cell) in (0..).zip(&mut cells) {
                    let line = if at == 1 { place % columns } else { place / columns };
                    *cell *= scales[line as usize % scales.len()];
                }
            }
            let last = cells.len() - 1;
            for place in [0, last, random.usize(..=last), random.usize(..=last)] {
                cells[place] = match random.u8(..3) {
                    _ if !element.is_float() => extremes::integer(random, element) as f64,
                    0 => cells[place],
                    1 => f64::INFINITY,
                    _ => extremes::float(random, element),
                };
            }
            let mut cells = cells.into_iter();
            view.fill(|| cells.next().expect("it has as many cells as before"));
        }
    }

    /// Makes one call on `arrays`, and checks C and the cells between its own.
    pub fn call(&self, program: &Program, arrays: &[Array; 3]) -> anyhow::Result<()> {
        let [alpha, beta] = self.factors.map(Factor::value);
        let expected = Reference::of_product(
            arrays.each_ref().map(|array| &array.view),
            self.readings,
            alpha,
            beta,
        );
        let bits = |factor: &Factor| match (*factor, self.element(2)) {
            (Factor::Attribute(_), _) => None,
            (Factor::Operand(value), Scalar::F64) => Some(value.to_bits()),
            (Factor::Operand(value), Scalar::F32) => Some((value as f32).to_bits().into()),
            (Factor::Operand(value), _) => Some((value as i32 as u32).into()),
        };
        Call::new(program, arrays, &self.factors.iter().filter_map(bits).collect::<Vec<_>>())?
            .run();
        Ok(expected.check_product(&arrays[2].view)?)
    }

    pub fn check(&self) -> anyhow::Result<()> {
        let (program, mut random) = (self.compile()?, fastrand::Rng::with_seed(0));
        // Subnormals are slow, so large products get tame numbers only.
        let small = self.calls.iter().filter(|call| call.iter().product::<i64>() < 1 << 20);
        let tame = self.calls.iter().map(|call| (call, false));
        for (call, is_extreme) in tame.chain(small.map(|call| (call, true))) {
            let arrays = self.operands(*call, &mut random);
            if is_extreme {
                self.exaggerate(&arrays, &mut random);
            }
            self.call(&program, &arrays).map_err(|error| {
                error.context(format!("at sizes {call:?}, extreme: {is_extreme}"))
            })?;
            if self.layouts[2].gaps[1] < 1 << 20 {
                arrays[2].view.fill(|| GAP);
                anyhow::ensure!(
                    arrays[2].span().read().iter().all(|cell| *cell == GAP),
                    "at sizes {call:?}, a cell outside C changed"
                );
            }
        }
        Ok(())
    }

    #[track_caller]
    pub fn assert_right(&self) {
        if let Err(error) = self.check() {
            panic!("{error:#}\n{}{:?}, {:?}", self.source(), self.passes, self.options);
        }
    }
}
