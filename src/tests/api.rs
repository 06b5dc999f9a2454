//! The interface for Rust programs.

use hopt_passes::schedule::Schedule;
use hopt_passes::te::{Cells, Data};
use ndarray::{Array1, Array2, arr0, array, s};

use crate::{Error, Layout, Matmul, Operator, Scalar};

fn matrix(rows: usize, columns: usize) -> Array2<f64> {
    Array2::from_shape_fn((rows, columns), |(row, column)| {
        ((row * 7 + column * 3) % 11) as f64 - 5.0
    })
}

#[test]
fn views_with_any_strides_give_the_product() {
    let (wide, b) = (matrix(26, 40), matrix(19, 17));
    let a = wide.slice(s![..;-2, 3..22]);
    for layout in [Layout::RowMajor, Layout::ColumnMajor] {
        let kernel =
            Matmul::<f64>::new(0, 17, 19).any_rows().layouts(layout, layout, layout).beta(2.0);
        let mut c = matrix(13, 34);
        let mut expected = c.clone();
        expected.slice_mut(s![.., ..;2]).assign(&(a.dot(&b) + &c.slice(s![.., ..;2]) * 2.0));
        kernel.compile().unwrap().run(a, &b, c.slice_mut(s![.., ..;2])).unwrap();
        assert_eq!(c, expected);
    }
}

#[test]
fn wrong_operands_and_requests_are_typed_errors() {
    let kernel = Matmul::<i8>::new(2, 2, 2).compile().unwrap();
    let mut c = [7; 4];
    let short = Error::Length { operand: 'B', expected: 4, found: 3 };
    assert_eq!(kernel.run(&[1; 4], &[1; 3], &mut c), Err(short));
    assert_eq!(c, [7; 4]);
    let refusal = Matmul::<f32>::new(9, 9, 9).register_tile(999, 999).compile().unwrap_err();
    assert!(
        matches!(&refusal, Error::Compile(reason) if reason.contains("too large")),
        "{refusal}"
    );
    assert!(Matmul::<f32>::new(usize::MAX, 1, 1).compile().is_err());
}

#[test]
fn a_kernel_is_shared_among_threads_and_dropped_on_another() {
    let kernel = std::sync::Arc::new(Matmul::<f64>::new(50, 60, 70).beta(0.0).compile().unwrap());
    let call = |kernel: std::sync::Arc<crate::Kernel<f64>>| {
        let (a, b, mut c) = (matrix(50, 70), matrix(70, 60), Array2::from_elem((50, 60), f64::NAN));
        kernel.run(&a, &b, &mut c).unwrap();
        assert_eq!(c, a.dot(&b));
    };
    let threads: Vec<_> = std::iter::repeat_n(kernel, 4)
        .map(|kernel| std::thread::spawn(move || call(kernel)))
        .collect();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

fn layer(schedule: &str) -> Operator {
    let text = "input X: f64[5, 19] constant W: f64[19, 17]
                Y[i: 5, j: 17] = sum[k: 19] X[i, k] * W[k, j]";
    Operator::compile(&text.parse().unwrap(), Some(&schedule.parse().unwrap()), 1).unwrap()
}

const PACKING: &str = "cache_read Y W once layout 1/8 0 1";

#[test]
fn a_constant_is_packed_once_from_any_view() {
    let (x, stored) = (matrix(5, 19), matrix(17, 19));
    for operator in [layer(""), layer(PACKING)] {
        let packed = operator.pack("W", stored.t()).unwrap();
        let dense = stored.t().as_standard_layout().into_owned();
        for w in [(&packed).into(), (&dense).into()] {
            let mut y = Array2::from_elem((5, 17), f64::NAN);
            operator.call(&[(&x).into(), w, (&mut y).into()]).unwrap();
            assert_eq!(y, x.dot(&dense));
        }
    }
}

#[test]
fn wrong_arguments_are_refused_before_anything_is_written() {
    let (operator, other) = (layer(PACKING), layer(PACKING));
    let (x, w, mut y) = (matrix(5, 19), matrix(19, 17), matrix(5, 17));
    let (packed, foreign) = (operator.pack("W", &w).unwrap(), other.pack("W", &w).unwrap());
    let (singles, tall) = (x.mapv(|cell| cell as f32), matrix(19, 5));
    let mut torn = Data::new(Scalar::F64, &[5, 19], Cells::Floats(vec![0.0; 95]));
    torn.bytes.pop();
    let cases = [
        ((&singles).into(), &packed, "X must be f64[5, 19], but is f32[5, 19]"),
        ((&tall).into(), &packed, "X must be f64[5, 19], but is f64[19, 5]"),
        (tall.t().into(), &packed, "X must have a stride of 1 along axis 1, but has 5"),
        ((&torn).into(), &packed, "X does not have the cells of its shape"),
        (1.0.into(), &packed, "X must be an array"),
        ((&packed).into(), &packed, "X was not packed as such by this operator"),
        ((&x).into(), &foreign, "W was not packed as such by this operator"),
    ];
    let refusal = |reason: &str| Some(Error::Input(reason.into()));
    for (x, w, reason) in cases {
        assert_eq!(operator.call(&[x, w.into(), (&mut y).into()]).err(), refusal(reason));
    }
    let shared = operator.call(&[(&x).into(), (&packed).into(), (&y).into()]);
    assert_eq!(shared.err(), refusal("Y is written, so it must be mutable"));
    assert_eq!(operator.call(&[]).err(), refusal("the function takes 3 arguments, not 0"));
    assert_eq!(operator.pack("X", &x).err(), refusal("there is no constant 'X'"));
    assert_eq!(operator.pack("W", &x).err(), refusal("W must be f64[19, 17], but is f64[5, 19]"));
    assert_eq!(y, matrix(5, 17));
}

fn function(text: &str) -> Operator {
    Operator::of_function(&text.parse().unwrap(), Some(&Schedule::default()), 1).unwrap()
}

#[test]
fn shapes_decide_the_sizes_and_bounds_hold() {
    let operator = function(
        "size N from 2 to 9 size W to 3 input scale: f64 input X: f64[N + 2]
         output Y[i: N] += scale * sum[k: W] X[i + k]",
    );
    let (x, mut y) = (array![1.0, 2.0, 4.0, 8.0], array![100.0, 200.0]);
    let mut call = |sizes: &[i64], x: &Array1<f64>| {
        let outcome = operator.call_with_sizes(sizes, &[0.5.into(), x.into(), (&mut y).into()]);
        outcome.map_err(|error| error.to_string())
    };
    let refusal = |reason: &str| Err(reason.into());
    assert_eq!(call(&[], &x), refusal("no shape decides the size 'W', so it must be given"));
    assert_eq!(call(&[2, 4], &x), refusal("the size 'W' must be from 0 to 3, but is 4"));
    assert_eq!(call(&[3, 3], &x), refusal("X must be f64[5], but is f64[4]"));
    assert_eq!(call(&[], &array![1.0]), refusal("the size 'N' must be from 2 to 9, but is -1"));
    assert_eq!(call(&[2], &x), refusal("the function has 2 sizes, not 1"));
    assert_eq!(call(&[2, 3], &x), Ok(()));
    assert_eq!(y, array![103.5, 207.0]);
}

#[test]
fn run_takes_scalars_and_what_an_output_starts_from() {
    let operator = function(
        "size N input a: i32 input X: i32[N] output Y[i: N] += a * X[i] output Z[i: 2 * N] = X[i / 2]",
    );
    let data =
        |shape: &[i64], cells: &[i64]| Data::new(Scalar::I32, shape, Cells::Integers(cells.into()));
    let outputs = operator.run(&[&data(&[], &[-3]), &data(&[2], &[1, 2]), &data(&[2], &[10, 20])]);
    assert_eq!(outputs.unwrap(), [data(&[2], &[7, 14]), data(&[4], &[1, 1, 2, 2])]);
}

#[test]
fn a_call_that_gets_no_memory_returns_and_writes_nothing() {
    let operator = function(
        "size N typical 4 input X: f64[] T[i: N, j: N, k: N] = X[] + f64(i)
         output Y[] = sum[i: N] T[i, i, i]",
    );
    let (x, mut y) = (arr0(1.0), arr0(-1.0));
    // The bytes of T would wrap to 0 at the first size.
    for size in [1 << 31, 1 << 17] {
        let outcome = operator.call_with_sizes(&[size], &[(&x).into(), (&mut y).into()]);
        assert_eq!((outcome, y[()]), (Err(Error::OutOfMemory), -1.0));
    }
    operator.call_with_sizes(&[3], &[(&x).into(), (&mut y).into()]).unwrap();
    assert_eq!(y[()], 6.0);
}
