//! The vector math functions, against the C library's in `f64`.

use hopt_passes::te::{Cells, Dag, Data};

use crate::{Operator, Scalar, Unary};

/// Every magnitude with both signs, a fine grid near zero, and the special values.
fn arguments() -> Vec<f64> {
    let magnitudes = (0..0x7f80_0000).step_by(100_003).map(|bits| f64::from(f32::from_bits(bits)));
    let grid = (0..20_000).map(|step| f64::from(step as f32 / 199.0));
    magnitudes.chain(grid).chain([f64::INFINITY, f64::NAN]).flat_map(|x| [x, -x]).collect()
}

#[test]
fn each_function_is_within_a_millionth() {
    let all = arguments();
    let shape = [all.len() as i64];
    let input = Data::new(Scalar::F32, &shape, Cells::Floats(all.clone()));
    for function in Unary::ALL {
        let mut dag = Dag::default();
        let x = dag.input("X", Scalar::F32, &shape);
        let y = dag.compute("Y", [("i", shape[0])], |[i]| x.at([i]).apply(function));
        dag.output(y);
        let found = Operator::compile(&dag, None, 1).unwrap().run(&[&input]).unwrap().remove(0);
        for (x, found) in all.iter().zip(found.floats()) {
            let exact = f64::from(function.apply(*x) as f32);
            let is_close = (found - exact).abs() <= 1e-6 * exact.abs() + 2e-38;
            let is_same = found == exact || found.is_nan() && exact.is_nan();
            assert!(
                is_same || is_close && exact.is_finite(),
                "{function:?}({x:e}) is {found:e}, not {exact:e}"
            );
        }
    }
}
