//! Stores once what a value repeats along an axis.
//!
//! Exporters expand a mask of padding to a cell for each pair of positions, and compute on that.
//! Without those repeats it has a cell for each position.

use hopt_passes::ir::{Affine, Var};
use hopt_passes::te::Expr;

use crate::{Graph, Work};

pub fn drop_all(graph: &mut Graph) {
    let users = graph.users();
    for at in 0..graph.nodes.len() {
        let (node, value) = (&graph.nodes[at], graph.nodes[at].outputs[0]);
        let Some(dag) = node.dag().filter(|_| node.outputs.len() == 1) else { continue };
        let takes_any_shape = |reader: &usize| {
            let reader = graph.nodes.get(*reader).filter(|reader| reader.dag().is_some());
            reader.is_some_and(|reader| !crate::passes::fuse::looks_up(reader, value))
        };
        let result = dag.outputs()[0];
        let Some(compute) =
            dag[result].compute().filter(|_| users[value.0].iter().all(takes_any_shape))
        else {
            continue;
        };
        let is_idle = |axis: &usize| {
            dag[result].shape[*axis] > 1
                && !compute.body.indices().any(|index| index.uses(Var(*axis as u32)))
        };
        for axis in Vec::from_iter((0..dag[result].shape.len()).filter(is_idle)) {
            graph[value].shape[axis] = 1.into();
            graph.nodes[at].dag_mut().expect("it has one")[result].shape[axis] = 1;
            for reader in &users[value.0] {
                let node = &mut graph.nodes[*reader];
                let Work::Formulas(dag) = &mut node.work else { continue };
                for (id, _) in
                    dag.inputs().into_iter().zip(&node.inputs).filter(|(_, it)| **it == value)
                {
                    dag[id].shape[axis] = 1;
                    for compute in dag.tensors.iter_mut().filter_map(|tensor| tensor.compute_mut())
                    {
                        compute.body.rewrite(&mut |part| match part {
                            Expr::Load(read, index) if *read == id => {
                                index[axis] = Affine::default()
                            }
                            _ => {}
                        });
                    }
                }
            }
        }
    }
}
