//! What each pass is for.

use hopt_graph::Kind;
use hopt_graph::passes::Pass;
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Cells, Data, Definition};

use crate::net::{FLOAT, Name, Net, code, integer, integers};
use crate::run::{Caches, Compiled, Evaluated, verified};
use crate::symbolic::decoder_net;

/// A convolution, a normalized one with a shortcut around it, and a dense layer.
fn residual_net() -> Net {
    let mut net = Net::new(1);
    let image = net.input(&[1, 3, 8, 6]);
    let first = net.conv(&image, 3, 32, 1);
    let second = net.conv(&first, 32, 32, 3);
    let [scale, shift, mean, spread] = [(); 4].map(|()| net.weights(&[32]));
    let variance = net.apply("Exp", [&spread]);
    let normal = net.apply("BatchNormalization", [&second, &scale, &shift, &mean, &variance]);
    let sum = net.apply("Add", [&normal, &first]);
    let active = net.apply("Relu", [&sum]);
    let row = net.apply("Flatten", [&active]);
    let weights = net.weights(&[5, 32 * 8 * 6]);
    let scores = net.with("Gemm", [&row, &weights], vec![integer("transB", 1)]);
    net.output(&scores);
    net
}

#[test]
fn a_convolution_takes_the_nodes_after_it() {
    let compiled = verified(&residual_net(), &[Pass::Winograd]);
    assert_eq!(compiled.calls(), ["Conv", "Conv+Add+Add+Relu", "Unblock", "Gemm"]);
}

#[test]
fn each_optional_pass_changes_the_graph_and_not_the_result() {
    for (pass, name, _) in Pass::TABLE.into_iter().filter(|(pass, ..)| pass.is_optional()) {
        let net = match pass {
            Pass::Attention | Pass::Caches => decoder_net(),
            _ => residual_net(),
        };
        let [with, without] = [&[][..], &[pass]].map(|it| verified(&net, it).graph.text());
        assert_ne!(with, without, "{name}");
    }
}

#[test]
fn two_products_and_the_softmax_between_them_are_one_kernel() {
    assert_eq!(verified(&decoder_net(), &[]).calls(), ["MatMul", "MatMul", "Attention"]);
}

#[test]
fn repeated_and_dead_nodes_go() {
    let mut net = Net::new(2);
    let x = net.input(&[4, 5]);
    let [a, b] = [(); 2].map(|()| net.apply("Exp", [&x]));
    net.apply("Sin", [&a]);
    let sum = net.apply("Add", [&a, &b]);
    net.output(&sum);
    assert_eq!(verified(&net, &[Pass::Fuse]).calls(), ["Exp", "Add"]);
}

#[test]
fn a_chain_of_equal_products_has_one_kernel_and_two_buffers() {
    let workspace_of = |length: usize| {
        let mut net = Net::new(3);
        let mut x = net.input(&[8, 8]);
        for _ in 0..length {
            let weights = net.weights(&[8, 8]);
            x = net.apply("MatMul", [&x, &weights]);
        }
        net.output(&x);
        let Compiled { plan, .. } = verified(&net, &[]);
        assert_eq!((plan.routines.len(), plan.steps.len()), (1, length));
        plan.workspace_bytes
    };
    assert_eq!(workspace_of(100), workspace_of(4));
}

#[test]
fn a_constant_is_transposed_at_compile_time() {
    let routes: [fn(&mut Net) -> Name; 4] = [
        |net| net.weights(&[600, 500]),
        |net| {
            let weights = net.weights(&[500, 20, 30]);
            let turned = net.with("Transpose", [&weights], vec![integers("perm", &[2, 0, 1])]);
            net.reshape(&turned, &[600, 500])
        },
        |net| {
            let bytes = net.typed_weights(Kind::Plain(Scalar::I8), &[600, 500]);
            net.with("Cast", [&bytes], vec![integer("to", code(FLOAT).into())])
        },
        |net| {
            let halves = [(); 2].map(|()| net.weights(&[300, 500]));
            net.concat(&halves, 0)
        },
    ];
    for route in routes {
        let mut net = Net::new(4);
        let x = net.input(&[500, 600]);
        let constant = route(&mut net);
        let turned = net.apply("Transpose", [&constant]);
        let sum = net.apply("Add", [&x, &turned]);
        net.output(&sum);
        assert_eq!(verified(&net, &[]).calls(), ["Add"]);
    }
}

#[test]
fn a_product_may_have_its_transposed_weights_packed() {
    let compiled = Compiled::new(&residual_net(), &[]);
    let Evaluated(last) = compiled.plan.routines.last().unwrap();
    let gemm = last.typical();
    let definitions = Vec::from_iter(gemm.inputs().into_iter().map(|id| &gemm[id].definition));
    assert_eq!(definitions, [&Definition::Input, &Definition::Constant]);
}

#[test]
fn an_index_out_of_range_ends_the_run() {
    let gathering = |index: i64| {
        let mut net = Net::new(5);
        let table = net.weights(&[6, 4]);
        let indices = Data::new(Scalar::I64, &[2], Cells::Integers(vec![0, index]));
        let indices = net.given(Kind::Plain(Scalar::I64), indices);
        let rows = net.apply("Gather", [&table, &indices]);
        net.output(&rows);
        net
    };
    let compiled = verified(&gathering(-6), &[]);
    let message = compiled.run(&gathering(6), Caches::Apart).unwrap_err();
    assert!(message.ends_with("it must be from -6 to 5"), "{message}");
}
