//! The passes for every machine in the table, most of which the host cannot run.

use fastrand::Rng;
use hopt_passes::ir::{Packing, Role, Scalar, count};
use hopt_passes::machine::MACHINES;
use hopt_passes::pass::{self, blis, generate};
use hopt_passes::primitives::parallelize;
use hopt_passes::product::{Axis, Factor, Product, Request, Resident, Tiles};

use crate::nests::pick;

fn maybe<T: Clone>(random: &mut Rng, choices: &[T]) -> Option<T> {
    random.bool().then(|| pick(random, choices))
}

#[test]
fn every_pass_keeps_the_product_on_every_machine() {
    for seed in crate::seeds(0..150) {
        let random = &mut Rng::with_seed(seed);
        let machine = pick(random, MACHINES);
        let sizes = [(); 3].map(|()| pick(random, &[1, 2, 3, 5, 8, 13, 16, 23, 37]));
        let extents = sizes.map(|size| (random.u8(..8) > 0).then_some(size));
        let mut product =
            Product::dense(pick(random, &[Scalar::F64, Scalar::F32, Scalar::F16]), extents);
        [product.alpha, product.beta] =
            [(); 2].map(|()| Factor::Constant(pick(random, &[1.0, 1.0, 0.0, 2.0])));
        let is_blis = random.u8(..8) == 0;
        let tiles =
            [20, 20, 20, 7, 18, 4].map(|most| (random.u8(..3) == 0).then(|| random.i64(1..=most)));
        let request = Request {
            tiles: Tiles { ku: Some(2), ..Tiles::from_array(tiles) },
            resident: maybe(random, &Resident::ALL),
            vectorize: maybe(random, &Axis::ALL),
            packing: [(); 2].map(|()| maybe(random, &Packing::ALL[..3])),
            ..Request::default()
        };
        let request = hopt_passes::plan::plan(&product, &request, &machine).request();

        let [m, n, k] = sizes;
        let size = |buffer: usize, axis: usize| {
            let is_column = [product.a, product.b, product.c][buffer].major
                == hopt_passes::product::Major::Column;
            [[m, k], [k, n], [m, n]][buffer][axis ^ usize::from(is_column)]
        };
        let plain = generate::run(&product, &Request::default(), &machine).unwrap();
        let expected = crate::results(&plain, size).unwrap();
        let mut kernel = generate::run(&product, &request, &machine).unwrap();
        if is_blis {
            blis::run(&mut kernel, &machine, blis::GivenTile::default()).unwrap();
        }
        for (at, pass) in pass::ALL.into_iter().enumerate() {
            pass(&mut kernel, &machine).unwrap();
            let found = crate::results(&kernel, size)
                .unwrap_or_else(|fault| panic!("seed {seed}, pass {at}: {fault}"));
            assert!(found == expected, "seed {seed}, pass {at}");
        }

        // These sizes are too small for `-hopt-parallel`, so this shares a loop as that would.
        let shared = kernel.loops_where(|each| each.is(Role::Block) || each.is(Role::Tile));
        if let Some(var) = random.choice(shared)
            && count(&kernel.body, |_| true) < 300
            && parallelize(&mut kernel, var, 3).is_ok()
        {
            let found = crate::results(&kernel, size)
                .unwrap_or_else(|fault| panic!("seed {seed}, on threads: {fault}"));
            assert!(found == expected, "seed {seed}, on threads");
        }
    }
}

#[test]
fn each_thread_gets_its_own_copy_of_a_block_that_it_packs() {
    let cases =
        MACHINES.iter().step_by(13).flat_map(|machine| [(machine, Some(100)), (machine, None)]);
    for (machine, size) in cases {
        let product = Product::dense(Scalar::F32, [size; 3]);
        let request = Request {
            tiles: Tiles::from_array([Some(28), Some(32), Some(24), None, None, None]),
            packing: [Some(Packing::Block), Some(Packing::Fused)],
            ..Request::default()
        };
        let request = hopt_passes::plan::plan(&product, &request, machine).request();
        let mut kernel = generate::run(&product, &request, machine).unwrap();
        pass::ALL.into_iter().for_each(|pass| _ = pass(&mut kernel, machine).unwrap());
        let outermost = kernel.loops_where(|each| each.is(Role::Block))[0];
        let outcome = parallelize(&mut kernel, outermost, 2);
        assert!(outcome.is_ok(), "{size:?} on {}: {outcome:?}", machine.name);
        crate::results(&kernel, |_, _| 41).unwrap();
    }
}
