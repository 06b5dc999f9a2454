//! The values that a call of `hopt run` or of the tuner starts with: those given, or random ones.

use anyhow::{Result, ensure};
use hopt_graph::{Kind, check_names};
use hopt_passes::te::{Cells, Dag, Data, Tensor, TensorId};

use super::Arrays;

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

/// What a user has chosen of a call.
#[derive(Default)]
pub struct Given {
    pub arrays: Arrays,
    /// Of the random numbers in all that is not given.
    pub seed: u64,
}

impl Given {
    /// A value for each input of `dag`.
    pub fn values(self, dag: &Dag) -> Result<Vec<Data>> {
        let cells = dag.tensors.iter().map(|tensor| tensor.cells().saturating_mul(16));
        super::check_memory(cells.fold(0, i64::saturating_add))?;
        let (ids, mut inputs) = (dag.inputs(), random_inputs(dag, self.seed));
        let names: Vec<&str> = ids.iter().map(|id| dag[*id].name.as_str()).collect();
        check_names(self.arrays.iter().map(|(name, _)| name), &names)?;
        for (name, array) in self.arrays {
            let input =
                &mut inputs[names.iter().position(|known| *known == name).expect("it is checked")];
            let data = array.into_data(Kind::Plain(input.element), &name)?;
            ensure!(
                data.shape == input.shape,
                "the input '{name}' must have the shape {:?}, but has {:?}",
                input.shape,
                data.shape
            );
            *input = data;
        }
        Ok(inputs)
    }
}
