//! What must hold of the planner's plans on every machine.

use hopt_passes::ir::{Packing, Scalar};
use hopt_passes::machine::MACHINES;
use hopt_passes::plan::{explain, plan};
use hopt_passes::product::{Axis, Product, Request, Resident};

#[test]
fn a_large_product_fills_the_pipeline_and_fits_the_registers_and_l2() {
    for machine in MACHINES {
        for element in [Scalar::F64, Scalar::F32] {
            let chosen = plan(
                &Product::dense(element, [Some(2088), Some(2048), Some(2048)]),
                &Request::default(),
                machine,
            );
            let (tiles, context) =
                (chosen.tiles, format!("{element} on {}: {chosen:?}", machine.name));
            assert_eq!(chosen.vectorize, Axis::J, "{context}");
            let vectors = tiles.nr / machine.lanes(element);
            let sums = tiles.mr * vectors;
            assert!(sums >= machine.fma_latency * machine.fma_ports, "{context}");
            assert!(sums + vectors.min(tiles.mr) < machine.isa.registers(), "{context}");
            let side = if chosen.resident == Resident::A { tiles.mc } else { tiles.nc };
            assert!(
                side * tiles.kc * element.bytes() <= machine.caches[1].bytes * 2 / 3,
                "{context}"
            );
        }
    }
}

#[test]
fn a_tiny_product_is_not_packed_and_a_matrix_times_a_vector_runs_along_k() {
    for machine in MACHINES {
        let of = |sizes: [i64; 3]| {
            plan(&Product::dense(Scalar::F32, sizes.map(Some)), &Request::default(), machine)
        };
        assert_eq!(of([8, 16, 8]).packing, [Packing::Never; 2], "{}", machine.name);
        assert_eq!(of([2000, 1, 2000]).vectorize, Axis::K, "{}", machine.name);
    }
}

#[test]
fn extreme_sizes_get_a_plan_and_its_reasons() {
    let sizes = [None, Some(0), Some(1), Some(1 << 40)];
    for (m, n, k) in
        sizes.iter().flat_map(|m| sizes.iter().flat_map(move |n| sizes.map(|k| (*m, *n, k))))
    {
        let (product, request) = (Product::dense(Scalar::F64, [m, n, k]), Request::default());
        let chosen = plan(&product, &request, &MACHINES[0]);
        assert!(
            chosen.tiles.to_array().iter().all(|size| *size > 0) && chosen.cycles.is_finite(),
            "{chosen:?}"
        );
        assert!(explain(&product, &request, &MACHINES[0]).iter().all(|line| !line.contains("NaN")));
    }
}
