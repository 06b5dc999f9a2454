//! The values that a call of `hopt run` or of the tuner starts with: those given, or random ones.

use anyhow::{Context, Result, anyhow, bail, ensure};
use hopt_graph::{Kind, check_names};
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Cells, Dag, Data, Tensor, TensorId};

use super::Arrays;
use super::arguments;
use super::compiled::Values;
use crate::codegen::export::signature::{Parameter, Role, Signature};

/// Numbers on which a wrong result cannot hide in rounding: floats are sixteenths from -1 to 1.
/// Long sums of those would round, so there they are 1, -1 or 0. A DAG of inputs
/// alone stands for any sum over them.
pub fn random_inputs(dag: &Dag, seed: u64) -> Vec<Data> {
    const EXACT_TERMS: i64 = 1 << 16;
    let (mut random, is_known) = (fastrand::Rng::with_seed(seed), !dag.outputs().is_empty());
    let terms = |tensor: &Tensor| {
        if is_known { tensor.points() as i64 / tensor.cells().max(1) } else { tensor.cells() }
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
    pub sizes: Vec<(String, i64)>,
    /// As text, since only the function knows the type.
    pub scalars: Vec<(String, String)>,
    /// Of the random numbers in all that is not given.
    pub seed: u64,
}

/// The number of the parameter that has this name and a role that is `wanted`.
fn find(signature: &Signature, what: &str, name: &str, wanted: fn(&Role) -> bool) -> Result<usize> {
    let all = signature.parameters.iter().enumerate().filter(|(_, it)| wanted(&it.role));
    let (numbers, names): (Vec<usize>, Vec<&str>) = all.map(|(at, it)| (at, &it.name[..])).unzip();
    match names.iter().position(|known| *known == name) {
        Some(at) => Ok(numbers[at]),
        None if names.is_empty() => bail!("there is no {what} '{name}'; the function has none"),
        None => bail!("there is no {what} '{name}'; the {what}s are {}", names.join(", ")),
    }
}

fn number(element: Scalar, text: &str) -> Option<Data> {
    let cell = match element.is_float() {
        true => Cells::Floats(vec![text.parse().ok()?]),
        false => Cells::Integers(vec![text.parse().ok()?]),
    };
    let data = Data::new(element, &[], cell.clone());
    (element.is_float() || data.cells() == cell).then_some(data)
}

impl Given {
    /// Each size as it is given, or as the shape of an array decides it, or else at its typical value.
    pub fn sizes(&self, signature: &Signature) -> Result<Vec<i64>> {
        let mut known = arguments::with_sizes(signature, &[]);
        for (name, value) in &self.sizes {
            let number = find(signature, "size", name, |role| matches!(role, Role::Size(_)))?;
            let earlier = known[number].replace(*value).unwrap_or(*value);
            ensure!(
                earlier == *value,
                "the size '{name}' is given two values, {earlier} and {value}"
            );
        }
        let shapes = signature.operands().filter_map(|(number, parameter)| {
            let (_, array) = self.arrays.iter().find(|(name, _)| *name == parameter.name)?;
            Some((number, &array.data.shape[..]))
        });
        for (number, size) in signature.sizes() {
            arguments::solve(signature, &mut known, shapes.clone());
            let name = &signature.parameters[number].name;
            known[number] = Some(known[number].or(size.typical).with_context(|| {
                format!("no --input decides the size '{name}'; give it with --size {name}=N")
            })?);
        }
        arguments::check_sizes(signature, &known).map_err(|reason| anyhow!(reason))?;
        Ok(known.into_iter().flatten().collect())
    }

    /// A value for each operand that the function reads. They are the inputs of `dag`.
    pub fn values(mut self, signature: &Signature, dag: &Dag) -> Result<Vec<Data>> {
        for (name, text) in self.scalars {
            let at = find(signature, "scalar", &name, |role| matches!(role, Role::Number(_)))?;
            let Role::Number(element) = signature.parameters[at].role else { continue };
            let value = number(element, &text).with_context(|| {
                format!("the scalar '{name}' must be an {element}, but is '{text}'")
            })?;
            ensure!(
                self.arrays.iter().all(|(other, _)| *other != name),
                "the scalar '{name}' is given twice"
            );
            self.arrays.push((name, crate::npy::Array::plain(value)));
        }
        let cells = dag.tensors.iter().map(|tensor| tensor.cells().saturating_mul(16));
        super::check_memory(cells.fold(0, i64::saturating_add))?;
        let mut inputs = random_inputs(dag, self.seed);
        let names = Vec::from_iter(signature.read().map(|(_, parameter)| parameter.name.as_str()));
        let kind = |(_, parameter): (usize, &Parameter)| parameter.array().map(|array| array.kind);
        let kinds = Vec::from_iter(signature.read().map(kind));
        for (input, _) in
            inputs.iter_mut().zip(&kinds).filter(|(_, kind)| **kind == Some(Kind::Bool))
        {
            input.bytes.iter_mut().for_each(|byte| *byte &= 1);
        }
        check_names(self.arrays.iter().map(|(name, _)| name), &names)?;
        for (name, array) in self.arrays {
            let at = names.iter().position(|known| *known == name).expect("it is checked");
            let input = &mut inputs[at];
            let data = array.into_data(kinds[at].unwrap_or(Kind::Plain(input.element)), &name)?;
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

    /// The same for a function of which only the signature is known.
    pub fn for_signature(self, signature: &Signature) -> Result<Values> {
        let sizes = self.sizes(signature)?;
        let (known, mut inputs) = (arguments::with_sizes(signature, &sizes), Dag::default());
        for (_, Parameter { name, role, .. }) in signature.read() {
            let is_given = self
                .scalars
                .iter()
                .map(|it| &it.0)
                .chain(self.arrays.iter().map(|it| &it.0))
                .any(|it| it == name);
            match role {
                Role::Array(array) => {
                    inputs.input(name, array.kind.storage(), &arguments::shape(array, &known))
                }
                Role::Number(element) if element.is_float() || is_given => {
                    inputs.input(name, *element, &[])
                }
                // It may be a size or an index, for which a random number will not do.
                Role::Number(_) => {
                    bail!("the scalar '{name}' has no value; give it with --scalar {name}=N")
                }
                _ => unreachable!("what this process calls has no bare pointers"),
            };
        }
        Ok(Values { sizes, operands: self.values(signature, &inputs)? })
    }
}
