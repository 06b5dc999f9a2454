//! The references of `--verify` refuse wrong results, also where one tolerance for all would not.

use hopt_passes::enclosure::{Enclosure, Processor};
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Cells, Dag, Data};

use crate::execute::memory::{Array, Placement};
use crate::execute::reference::Reference;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn data(element: Scalar, shape: &[i64], cells: &[f64]) -> Data {
    Data::new(element, shape, Cells::Floats(cells.into()))
}

/// Whether `y` may be the result of `definition` for two cells of X.
fn allows(definition: &str, x: [f64; 2], y: &[f64], may_flush: bool) -> bool {
    let dag: Dag = format!("input X: f32[2]\n{definition}").parse().unwrap();
    let (x, output) = (data(Scalar::F32, &[2], &x), &dag[dag.outputs()[0]]);
    let y = data(output.element, &output.shape, y);
    let processor = if may_flush { Processor::FlushingCpu } else { Processor::Cpu };
    Enclosure::new(&dag, &[&x], processor).violation(&[y]).is_none()
}

#[test]
fn an_expression_is_judged_cell_by_cell() {
    #[track_caller]
    fn judge(definition: &str, x: [f64; 2], right: &[&[f64]], wrong: &[&[f64]]) {
        right.iter().for_each(|y| assert!(allows(definition, x, y, false), "{y:?} is refused"));
        wrong.iter().for_each(|y| assert!(!allows(definition, x, y, false), "{y:?} is allowed"));
    }
    let sum = "Y[] = sum[k: 2] X[k]";
    judge("Y[i: 2] = X[i] * 2", [1e30, 1.0], &[&[2e30, 2.0]], &[&[2e30, 2.000001], &[2e30, NAN]]);
    judge("Y[] = X[0] * X[0] - X[1] * X[1]", [0.1; 2], &[&[0.0]], &[&[4e-10]]);
    judge("Y[i: 2] = floor(tanh(X[i]))", [100.0, 1.0], &[&[1.0, 0.0]], &[&[0.0, 0.0]]);
    judge("Y[] = exp(X[0])", [1.0; 2], &[&[2.718283]], &[&[2.71829]]);
    judge("Y[] = i32(X[0])", [3e9; 2], &[&[i32::MAX.into()]], &[&[i32::MIN.into()]]);
    judge(sum, [0.5, 0.25], &[&[0.75]], &[&[0.7500001]]);
    judge(sum, [INF, 1.0], &[&[INF]], &[&[NAN], &[-INF], &[1.0]]);
    judge(sum, [INF, -INF], &[&[NAN]], &[&[INF], &[0.0]]);
    judge("Y[] = sum[k: 2] X[k] * X[0]", [0.1, -0.1], &[&[0.0], &[4e-10]], &[&[1e-7]]);
    let halves = |may_flush| allows("Y[] = X[0] * 0.5", [2e-38; 2], &[0.0], may_flush);
    assert_eq!([false, true].map(halves), [false, true]);
}

#[test]
fn a_product_is_judged_at_its_extremes() {
    let allows = |element: Scalar, a: [f64; 3], b: [f64; 3], c: f64| {
        let array = |shape: &[i64], cells: &[f64]| {
            Array::of(&data(element, shape, cells), Placement::Start).unwrap()
        };
        let [a, b, c] = [array(&[1, 3], &a), array(&[3, 1], &b), array(&[1, 1], &[c])];
        Reference::of_product([&a.view, &b.view, &c.view], Default::default(), 1.0, 0.0)
            .check_product(&c.view)
            .is_ok()
    };
    let sums = |a, results: [f64; 3]| results.map(|c| allows(Scalar::F32, a, [1.0; 3], c));
    assert_eq!(sums([INF, 1.0, 2.0], [INF, NAN, -INF]), [true, false, false]);
    assert_eq!(sums([INF, -INF, 2.0], [NAN, INF, 2.0]), [true, false, false]);
    assert_eq!(sums([3e38, 3e38, -3e38], [3e38, INF, 0.0]), [true, true, false]);
    let most = f64::from(i32::MAX);
    assert_eq!([3.0, 0.0].map(|c| allows(Scalar::I32, [most; 3], [most; 3], c)), [true, false]);
}
