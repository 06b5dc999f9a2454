//! Compiles a kernel in Rust, and calls it: `cargo run --release --example multiply`.

use ndarray::{Array2, array};

fn main() -> Result<(), hopt::Error> {
    let kernel = hopt::Matmul::<f32>::new(2, 4, 3).beta(0.0).compile()?;
    let a = array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let b = array![[1.0, 0.0, 0.0, 1.0], [0.0, 1.0, 0.0, 1.0], [0.0, 0.0, 1.0, 1.0]];
    let mut c = Array2::zeros((2, 4));
    kernel.run(&a, &b, &mut c)?;
    for row in c.rows() {
        println!("{} {} {} {}", row[0], row[1], row[2], row[3]);
    }
    Ok(())
}
