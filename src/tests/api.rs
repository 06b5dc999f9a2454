//! The interface for Rust programs.

use ndarray::{Array2, s};

use crate::{Error, Layout, Matmul};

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
