//! A DAG, and all that a call of it leaves open: sizes, strides, scalars and sums into its outputs.

use super::sizes::{Overlay, Passing, Size, Strides};
use super::{Compute, Dag, Definition, Expr, MAX_CELLS, Scan, Tensor, TensorId};
use crate::ir::{Affine, Reduction, Var};

/// It is planned as the DAG that it is at its typical sizes, and is right at all that their bounds allow.
///
/// ```
/// use hopt_passes::te::Function;
///
/// let text = "size N to 4096 typical 100
///             input X: f32[N + 1]
///             output Y[i: N] += X[i + 1] - X[i]";
/// let function: Function = text.parse().unwrap();
/// let x = function.typical().inputs()[0];
/// assert_eq!(function.typical()[x].shape, [101]);
/// assert_eq!(function.at(&[7])[x].shape, [8]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    typical: Dag,
    /// Each extent is at its upper bound, and the formulas have the sizes in them.
    pub(crate) widest: Dag,
    pub(crate) overlay: Overlay,
}

impl From<Dag> for Function {
    fn from(dag: Dag) -> Function {
        Function { typical: dag.clone(), widest: dag, overlay: Overlay::default() }
    }
}

/// `tensor` with these extents, those of its reduction last.
fn resized(mut tensor: Tensor, extents: impl IntoIterator<Item = i64>) -> Tensor {
    let reduced = match &mut tensor.definition {
        Definition::Computed(Compute { reduction: Some((_, extents)), .. }) => &mut extents[..],
        _ => &mut [],
    };
    tensor.shape.iter_mut().chain(reduced).zip(extents).for_each(|(old, new)| *old = new);
    tensor
}

/// `tensor` with a number in place of each size.
fn instance(tensor: &Tensor, extents: &[Affine], sizes: &[i64]) -> Tensor {
    let value = |Var(number): Var| sizes[number as usize];
    let mut tensor = resized(tensor.clone(), extents.iter().map(|extent| extent.evaluate(&value)));
    if let Some(compute) = tensor.compute_mut().filter(|_| !sizes.is_empty()) {
        let value = |var| Some(Affine::from(*sizes.get(Size::named_by(var)?)?));
        compute.body = compute.body.map_indices(|index| index.substitute(&value));
    }
    tensor
}

impl Function {
    /// The tensors of `dag`, each with the extents and the passing that `declare` gives it.
    pub fn over(
        dag: &Dag,
        sizes: impl IntoIterator<Item = Size>,
        declare: impl Fn(TensorId) -> (Vec<Affine>, Passing),
    ) -> Result<Function, String> {
        let mut function = Function::default();
        sizes.into_iter().try_for_each(|size| function.add_size(size).map(drop))?;
        for id in dag.ids() {
            let (extents, passing) = declare(id);
            function.add(dag[id].clone(), &extents, passing)?;
        }
        Ok(function)
    }

    /// Returns what stands for it in an extent. Size number `n` is `Var(n)` there.
    pub fn add_size(&mut self, size: Size) -> Result<Affine, String> {
        self.check_size(&size)?;
        self.overlay.sizes.push(size);
        Ok(Var(self.sizes().len() as u32 - 1).into())
    }

    /// What stands for an extent in a formula, where the first variables are the axes.
    pub fn in_formula(extent: &Affine) -> Affine {
        extent.substitute(&|Var(number)| Some(Size::in_formula(number as usize).into()))
    }

    /// Adds `tensor` if it is valid at all sizes. `extents` replace its own, its reduction's too.
    pub fn add(
        &mut self,
        tensor: Tensor,
        extents: &[Affine],
        passing: Passing,
    ) -> Result<TensorId, String> {
        let (id, name) = (TensorId(self.typical.tensors.len()), tensor.name.clone());
        let in_tensor = |fault| format!("in {name}: {fault}");
        self.check_declaration(&tensor, extents, passing).map_err(in_tensor)?;
        self.typical.tensors.push(instance(&tensor, extents, &self.typical_sizes()));
        let most = |extent| self.overlay.widest(extent);
        self.widest.tensors.push(resized(tensor, extents.iter().map(most)));
        self.overlay.set_extents(id, extents.into());
        self.overlay.set_passing(id, passing);
        if let Err(fault) = self.check_tensor(id) {
            self.typical.tensors.pop();
            self.widest.tensors.pop();
            self.overlay.set_extents(id, Vec::new());
            self.overlay.set_passing(id, Passing::default());
            return Err(in_tensor(fault));
        }
        Ok(id)
    }

    /// Makes a computed tensor an output.
    pub fn output(&mut self, tensor: TensorId) {
        self.typical.output(tensor);
        self.widest.output(tensor);
    }

    /// Whether it is no more than its [`Function::typical`] DAG.
    pub fn is_plain(&self) -> bool {
        self.overlay == Overlay::default()
    }

    /// What schedules are made for. A scalar is an input of rank 0 in it.
    pub fn typical(&self) -> &Dag {
        &self.typical
    }

    pub fn sizes(&self) -> &[Size] {
        &self.overlay.sizes
    }

    pub fn typical_sizes(&self) -> Vec<i64> {
        self.sizes().iter().map(|size| size.typical).collect()
    }

    /// Of all its axes, the reduction's included. Size number `n` is `Var(n)` in them.
    pub fn extents(&self, id: TensorId) -> Vec<Affine> {
        self.overlay.extents(&self.widest, id)
    }

    pub fn shape(&self, id: TensorId) -> Vec<Affine> {
        self.overlay.shape(&self.widest, id)
    }

    pub fn strides(&self, id: TensorId) -> Strides {
        self.overlay.passing(id).strides
    }

    pub fn is_scalar(&self, id: TensorId) -> bool {
        self.overlay.passing(id).is_scalar
    }

    /// Whether the text calls its cells `u8`. In the DAG they are `i8`, with the same bits.
    pub fn is_unsigned(&self, id: TensorId) -> bool {
        self.overlay.passing(id).is_unsigned
    }

    pub fn accumulates(&self, id: TensorId) -> bool {
        self.overlay.passing(id).accumulates
    }

    /// The same function for a part of the range of size `number`.
    pub fn within(
        &self,
        number: usize,
        least: i64,
        most: i64,
        typical: i64,
    ) -> Result<Function, String> {
        let mut sizes = self.sizes().to_vec();
        let size = sizes.get_mut(number).ok_or(format!("there is no size number {number}"))?;
        *size = Size { name: size.name.clone(), least, most, typical };
        Function::over(&self.widest, sizes, |id| (self.extents(id), self.overlay.passing(id)))
    }

    /// Says why it cannot be called with these sizes.
    pub fn check_sizes(&self, sizes: &[i64]) -> Result<(), String> {
        if sizes.len() != self.sizes().len() {
            return Err(format!("it takes {} sizes, not {}", self.sizes().len(), sizes.len()));
        }
        for (Size { name, least, most, .. }, value) in self.sizes().iter().zip(sizes) {
            if !(least..=most).contains(&value) {
                return Err(format!("{name} must be from {least} to {most}, but is {value}"));
            }
        }
        for id in self.typical.ids() {
            let (tensor, value) = (&self.typical[id], |Var(number): Var| sizes[number as usize]);
            let extents = Vec::from_iter(self.extents(id).iter().map(|it| it.evaluate(&value)));
            let cells = extents[..tensor.shape.len()].iter().copied().fold(1, i64::saturating_mul);
            if extents.into_iter().fold(cells, i64::max) > MAX_CELLS {
                let name = &tensor.name;
                return Err(format!("{name} would have more than the limit of {MAX_CELLS} cells"));
            }
        }
        Ok(())
    }

    /// The DAG at sizes that pass [`Function::check_sizes`]. An extent may be 0 in it.
    pub fn at(&self, sizes: &[i64]) -> Dag {
        let tensor = |id| instance(&self.widest[id], &self.extents(id), sizes);
        Dag { tensors: self.widest.ids().map(tensor).collect() }
    }

    /// The DAG that gives what a call leaves in the outputs. After the function's inputs, it takes
    /// what each accumulating output held before.
    pub fn reference(&self, sizes: &[i64]) -> Dag {
        let mut dag = self.at(sizes);
        let summed = Vec::from_iter(dag.ids().filter(|id| self.accumulates(*id)));
        if summed.is_empty() {
            return dag;
        }
        let mut computed = Vec::new();
        for id in dag.ids().filter(|id| self.typical[*id].compute().is_some()) {
            if !summed.contains(&id) {
                computed.push(id);
                continue;
            }
            let tensor = dag[id].clone();
            // One more term would hide that it is a scan, and make the references quadratic.
            if Scan::of(&dag, id).is_some() {
                let name = dag.fresh_name(&format!("{}_scan", tensor.name));
                let scan = dag.add(&name, tensor.element, &tensor.shape, tensor.definition.clone());
                let copy = Compute::numbered(tensor.shape.len(), None, scan.at(tensor.identity()));
                dag[id].definition = Definition::Computed(copy);
                computed.push(scan);
            }
            computed.push(id);
            let name = dag.fresh_name(&format!("{}_before", tensor.name));
            let before = dag.input(&name, tensor.element, &tensor.shape).at(tensor.identity());
            let compute = dag[id].compute_mut().expect("it is an output");
            add_term(compute, tensor.shape.len(), before);
        }
        let order = [dag.inputs(), computed].concat();
        let moved = |id: TensorId| TensorId(order.iter().position(|it| *it == id).unwrap_or(id.0));
        let mut tensors = Vec::from_iter(order.iter().map(|id| dag[*id].clone()));
        let computes = tensors.iter_mut().filter_map(Tensor::compute_mut);
        computes.for_each(|compute| compute.body.rename_tensors(moved));
        Dag { tensors }
    }
}

/// Adds `before` to a formula. In a sum it is one more term, which may be taken at any point.
fn add_term(compute: &mut Compute, rank: usize, before: Expr) {
    let body = compute.body.clone();
    let extents = match &mut compute.reduction {
        Some((Reduction::Add, extents)) if !extents.is_empty() => extents,
        Some(_) => {
            compute.axes.push("before".into());
            &mut compute.reduction.insert((Reduction::Add, vec![1])).1
        }
        None => return compute.body = before + body,
    };
    if extents.contains(&0) {
        extents.fill(1);
        return compute.body = before;
    }
    let axis = |at: usize| Var((rank + at) as u32);
    let is_first = (1..extents.len()).map(|at| axis(at) * -1).collect();
    let last = before.where_inside(is_first, 0.0);
    compute.body = body.where_inside(vec![axis(0) * -1 + (extents[0] - 1)], last);
    extents[0] += 1;
}
