//! Machine code for one tensor expression, and calls of it.

use anyhow::{Result, ensure};
use hopt_passes::analysis::Layout;
use hopt_passes::ir::Scalar;
use hopt_passes::machine::Machine;
use hopt_passes::schedule::{Lowered, packing_dag};
use hopt_passes::te::{self, Cells, Dag, Data, Tensor, TensorId};

use crate::codegen::Options;
use crate::codegen::llvm::{self, Output};
use crate::execute::jit::Routines;
use crate::execute::memory::{Array, Placement};

/// Numbers on which a wrong result cannot hide in rounding: floats are sixteenths from -1 to 1.
/// Long sums of those would round, so there they are 1, -1 or 0. A DAG of inputs
/// alone stands for any sum over them.
pub fn random_inputs(dag: &Dag, seed: u64) -> Vec<Data> {
    const EXACT_TERMS: i64 = 1 << 16;
    let (mut random, is_known) = (fastrand::Rng::with_seed(seed), !dag.outputs().is_empty());
    let terms = |tensor: &Tensor| {
        if is_known { tensor.points() as i64 / tensor.cells() } else { tensor.cells() }
    };
    let longest = dag.tensors.iter().map(terms).max().unwrap_or(1);
    let input = |id: TensorId| {
        let (tensor, scale) = (&dag[id], if dag[id].element.is_float() { 16.0 } else { 1.0 });
        let cells = (0..tensor.cells()).map(|_| match longest {
            ..=EXACT_TERMS => f64::from(random.i8(-16..=16)) / scale,
            _ if random.i64(0..longest) < 1 << 22 => f64::from(random.i8(-1..=1)),
            _ => 0.0,
        });
        Data::new(tensor.element, &tensor.shape, Cells::Floats(cells.collect()))
    };
    dag.inputs().into_iter().map(input).collect()
}

pub struct Compiled {
    pub dag: Dag,
    packed: Vec<(TensorId, Layout)>,
    code: Routines,
}

impl Compiled {
    pub fn new(dag: &Dag, lowered: &Lowered, machine: &Machine) -> Result<Compiled> {
        Compiled::with_options(dag, lowered, &Options::new(*machine, 1))
    }

    pub fn with_options(dag: &Dag, lowered: &Lowered, options: &Options) -> Result<Compiled> {
        let object = crate::codegen::export::unit(&lowered.kernel, "entry", options)?
            .emit(Output::Object)?;
        let code =
            Routines::load(&[("entry", &object)], &llvm::Options::new(options.cpu_or_host()))?;
        Ok(Compiled { dag: dag.clone(), packed: lowered.packed.clone(), code })
    }

    /// Copies the inputs, and packs the constants. Each output starts as bytes that are NaN.
    pub fn bind(&self, inputs: &[&Data], placement: fn(usize) -> Placement) -> Result<Bound> {
        let (ids, mut arrays) = (self.dag.inputs(), Vec::new());
        ensure!(
            ids.len() == inputs.len(),
            "the expression takes {} inputs, not {}",
            ids.len(),
            inputs.len()
        );
        for (id, data) in ids.into_iter().zip(inputs) {
            let tensor = &self.dag[id];
            let describe = |element: Scalar, shape: &[i64]| format!("{element}{shape:?}");
            let (wanted, found) =
                (describe(tensor.element, &tensor.shape), describe(data.element, &data.shape));
            ensure!(
                wanted == found && data.bytes.len() as i64 == tensor.bytes(),
                "{} must be {wanted}, but is {found}",
                tensor.name
            );
            let layout = self.packed.iter().find(|(packed, _)| *packed == id);
            let packed = layout
                .map(|(_, layout)| te::evaluate(&packing_dag(tensor, layout), &[data]).remove(0));
            arrays.push(Array::of(packed.as_ref().unwrap_or(data), placement(arrays.len()))?);
        }
        for id in self.dag.outputs() {
            let mut output =
                Array::dense(self.dag[id].element, &self.dag[id].shape, placement(arrays.len()))?;
            output.bytes_mut().fill(0xff);
            arrays.push(output);
        }
        let pointers = arrays.iter().map(|array| array.view.start()).collect();
        Ok(Bound { owner: self.code.identity(), inputs: inputs.len(), arrays, pointers })
    }

    pub fn run(&self, bound: &mut Bound) {
        assert_eq!(bound.owner, self.code.identity(), "the arguments were made for other code");
        // SAFETY: `bind` made these arrays for this code.
        unsafe { self.code.call(0, &bound.pointers) }
    }
}

/// The arguments for a call.
pub struct Bound {
    owner: usize,
    inputs: usize,
    arrays: Vec<Array>,
    pointers: Vec<*mut u8>,
}

impl Bound {
    pub fn outputs(&mut self) -> Vec<Data> {
        self.arrays[self.inputs..].iter_mut().map(Array::data).collect()
    }
}
