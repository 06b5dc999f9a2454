//! Restates a function for arguments that lie in memory otherwise than it declares.

use super::{Expr, Function, Passing, Strides, TensorId};
use crate::ir::{Affine, Var};

/// How the cells of an input or an output lie.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Arrangement {
    /// Its axes, from the one whose neighbours are farthest apart.
    pub order: Vec<usize>,
    /// Those of the axes in that order.
    pub strides: Strides,
}

fn reordered<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    let first = order.iter().map(|axis| items[*axis].clone());
    first.chain(items[order.len()..].iter().cloned()).collect()
}

/// The function whose tensors have their axes in those orders. It computes the same cells.
pub fn arranged(
    function: &Function,
    arrangements: &[(TensorId, Arrangement)],
) -> Result<Function, String> {
    let mut dag = function.widest.clone();
    for (id, Arrangement { order, .. }) in arrangements {
        let place = |axis: usize| order.iter().position(|it| *it == axis);
        dag[*id].shape = reordered(&dag[*id].shape, order);
        if let Some(compute) = dag[*id].compute_mut() {
            let moved =
                |Var(axis): Var| place(axis as usize).map(|it| Affine::from(Var(it as u32)));
            compute.axes = reordered(&compute.axes, order);
            compute.body = compute.body.map_indices(|index| index.substitute(&moved));
        }
        for reader in dag.tensors.iter_mut().filter_map(|tensor| tensor.compute_mut()) {
            reader.body.rewrite(&mut |part| match part {
                Expr::Load(tensor, index) if tensor == id => *index = reordered(index, order),
                Expr::Lookup { tensor, index, axis, .. } if tensor == id => {
                    *index = reordered(index, order);
                    *axis = place(*axis).expect("the order has every axis");
                }
                _ => {}
            });
        }
    }
    Function::over(&dag, function.sizes().to_vec(), |id| {
        let (extents, passing) = (function.extents(id), function.overlay.passing(id));
        match arrangements.iter().find(|(other, _)| *other == id) {
            Some((_, Arrangement { order, strides })) => {
                (reordered(&extents, order), Passing { strides: *strides, ..passing })
            }
            None => (extents, passing),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_axes_follow_the_order() {
        let parse = |text: &str| text.parse::<Function>().unwrap();
        let given = parse(
            "size N
             input I: i64[N]
             input X: f32[2, 3, 4]
             output Y[i: N, j: 3] = sum[k: 4] X[at(I[i]), j, k]
             output Z[i: N] = Y[i, 2] + X[1, 2, 3]",
        );
        let wanted = parse(
            "size N
             input I: i64[N]
             strided input X: f32[3, 4, 2]
             output Y[j: 3, i: N] = sum[k: 4] X[j, k, at(I[i])]
             output Z[i: N] = Y[2, i] + X[2, 3, 1]",
        );
        let arrangements = [
            (TensorId(1), Arrangement { order: vec![1, 2, 0], strides: Strides::Outer }),
            (TensorId(2), Arrangement { order: vec![1, 0], strides: Strides::Dense }),
        ];
        assert_eq!(arranged(&given, &arrangements), Ok(wanted));
    }
}
