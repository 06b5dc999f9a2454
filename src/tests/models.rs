//! The Rust interface of models and functions. `python/tests` has the rest of what lies behind it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hopt_graph::onnx::proto;
use ndarray::{Array2, Array3, array, s};
use prost::Message;

use crate::{Compiler, Error, Extent, Observer, Operator, Pause, Source, Type};

/// A negative size is symbolic.
fn port(name: &str, element: i32, shape: &[i64]) -> proto::ValueInfo {
    let dimension = |size: &i64| match size {
        0.. => proto::Dimension { size: Some(*size), symbol: String::new() },
        _ => proto::Dimension { size: None, symbol: format!("n{}", -size) },
    };
    let shape = Some(proto::Shape { dimensions: shape.iter().map(dimension).collect() });
    let tensor = Some(proto::TensorType { element, shape });
    proto::ValueInfo { name: name.into(), ty: Some(proto::Type { tensor }) }
}

fn node(operator: &str, inputs: &[&str], output: &str) -> proto::Node {
    let inputs = inputs.iter().map(ToString::to_string).collect();
    proto::Node {
        operator: operator.into(),
        inputs,
        outputs: vec![output.into()],
        ..Default::default()
    }
}

fn source(inputs: Vec<proto::ValueInfo>, nodes: Vec<proto::Node>) -> Source {
    let outputs = nodes.iter().map(|it| proto::ValueInfo { name: it.outputs[0].clone(), ty: None });
    let graph = proto::Graph { outputs: outputs.collect(), inputs, nodes, ..Default::default() };
    let opsets = vec![proto::Opset { domain: String::new(), version: 18 }];
    Source::in_memory(
        proto::Model { graph: Some(graph), opsets, functions: Vec::new() }.encode_to_vec(),
    )
}

fn compiler() -> Compiler {
    Compiler::new().disk_cache(false)
}

fn comparison() -> Source {
    const U8: i32 = 2;
    let inputs = vec![port("x", U8, &[-1, 2]), port("y", U8, &[2])];
    source(inputs, vec![node("Max", &["x", "y"], "most"), node("Less", &["x", "y"], "less")])
}

#[test]
fn a_model_takes_and_gives_views_of_any_type() {
    let model = compiler().model(comparison()).unwrap();
    assert_eq!(model.outputs()[1].ty, Some(Type::BOOL));
    assert_eq!(model.inputs()[0].shape, Some(vec![Extent::Named("n1".into()), Extent::Fixed(2)]));
    let (x, y) = (array![[1_u8, 200, 3], [4, 5, 250]], array![100_u8, 5]);
    let inputs = [("y", (&y).into()), ("x", x.t().into())];
    let outputs = model.run(&inputs).unwrap();
    assert_eq!(outputs[0].view::<u8>().unwrap(), array![[100, 5], [200, 5], [100, 250]].into_dyn());
    assert!(matches!(outputs[0].view::<i8>(), Err(Error::Type(_))));

    let mut room = Array2::from_elem((3, 4), false);
    let made = model.call(&inputs, &[("less", room.slice_mut(s![.., ..;2]).into())], None).unwrap();
    assert!(matches!(made[..], [Some(_), None]));
    assert_eq!(room.slice(s![.., ..;2]), array![[true, true], [false, false], [true, false]]);

    let signed = y.mapv(|cell| cell as i8);
    assert!(matches!(
        model.run(&[("y", (&signed).into()), ("x", x.t().into())]),
        Err(Error::Type(_))
    ));
    assert!(matches!(model.run(&inputs[..1]), Err(Error::Name(_))));
}

#[test]
fn a_cache_keeps_its_positions_as_it_grows() {
    const F32: i32 = 1;
    let axis = proto::Attribute { name: "axis".into(), integer: 1, ty: 2, ..Default::default() };
    let join =
        proto::Node { attributes: vec![axis], ..node("Concat", &["past", "new"], "present") };
    let inputs = vec![port("past", F32, &[2, -1, 3]), port("new", F32, &[2, -2, 3])];
    let model = compiler().model(source(inputs, vec![join])).unwrap();
    let all = Array3::from_shape_fn((2, 400, 3), |(a, b, c)| (2000 * a + 3 * b + c) as f32);
    let mut cache = model.cache(0).unwrap();
    for end in [1, 64, 65, 66, 200, 400] {
        let new = all.slice(s![.., cache.len()..end, ..]);
        model.call(&[("new", new.into())], &[], Some(&mut cache)).unwrap();
        let held = cache.get("present").unwrap();
        assert_eq!(held.view::<f32>().unwrap(), all.slice(s![.., ..end, ..]).into_dyn());
    }
}

#[test]
fn an_observer_hears_of_progress_and_can_interrupt() {
    struct Impatient(AtomicUsize);
    impl Observer for Impatient {
        fn progress(&self, _: usize, _: usize, _: &str) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }

        fn is_interrupted(&self) -> bool {
            self.0.load(Ordering::Relaxed) > 0
        }
    }
    let observed = compiler().observer(Arc::new(Impatient(0.into())));
    assert_eq!(observed.model(comparison()).err(), Some(Error::Interrupted));
    drop(Pause::begin());
    assert!(compiler().model(comparison()).is_ok());
}

#[test]
fn an_operator_takes_no_unsigned_cells_for_signed_ones() {
    let operator =
        Operator::compile(&"input X: i8[1] Y[i: 1] = X[i] / 2".parse().unwrap(), None, 1);
    let outcome = operator.unwrap().call(&[(&array![200_u8]).into(), (&mut array![0_i8]).into()]);
    assert_eq!(outcome, Err(Error::Input("X must be of i8, but is of u8".into())));
}

#[test]
fn safe_code_cannot_compile_mlir() {
    let refusal = compiler().function(Source::in_memory("func.func @f() { return }")).err();
    assert!(matches!(refusal, Some(Error::Compile(reason)) if reason.contains("trusting_mlir")));
}
