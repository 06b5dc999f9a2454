//! Faults that other matrix libraries and compilers have shipped, and promises that no random case
//! would check.

use hopt_passes::ir::Scalar::{F32, F64};

use super::case::{Case, Factor, Layout};
use crate::codegen::pipeline::Own::{self, All, Auto, Blis, Copy, Hopt, Scalrep, Unroll, Vect};

const SMALL_TILES: &str = "M_C = 10, K_C = 7, N_C = 24, M_R = 3, N_R = 16, K_U = 4";

/// The case under the main pipelines, with static sizes and with dynamic ones.
fn assert_right_everywhere(case: &Case) {
    let pipelines: [(&[Own], &str); 4] = [
        (&[All], ""),
        (&[Hopt], ""),
        (&[Hopt, Vect, Copy, Unroll, Scalrep], SMALL_TILES),
        (&[Auto, Hopt, Blis], ""),
    ];
    for (passes, attributes) in pipelines {
        let attributes = attributes.split_terminator(", ").map(String::from).collect();
        let mut case = Case { passes: passes.into(), attributes, ..case.clone() };
        case.assert_right();
        case.layouts.iter_mut().for_each(|layout| layout.hidden_sizes = [true; 3]);
        case.assert_right();
    }
}

/// Every order of every subset of `passes`.
fn arrangements(passes: &[Own]) -> Vec<Vec<Own>> {
    let starting_with = |at: usize| {
        let rests = arrangements(&[&passes[..at], &passes[at + 1..]].concat());
        rests.into_iter().map(move |rest| [&[passes[at]], &rest[..]].concat())
    };
    std::iter::once(Vec::new()).chain((0..passes.len()).flat_map(starting_with)).collect()
}

#[test]
fn every_subset_and_order_of_the_passes_is_right() {
    let all = arrangements(&[Vect, Copy, Unroll, Scalrep]);
    assert_eq!(all.len(), 65);
    let skewed = "schedule = affine_map<(i, j, k) -> ((i + j) floordiv 8, k floordiv 5, i floordiv 3, k, i, j)>, K_U = 2";
    for (at, passes) in all.iter().enumerate() {
        for attributes in [SMALL_TILES, skewed] {
            let (passes, attributes) = ([&[Hopt], &passes[..]].concat(), vec![attributes.into()]);
            Case {
                passes,
                attributes,
                is_piped: at % 2 == 0,
                level: 1,
                ..Case::new(F64, [23, 37, 19])
            }
            .assert_right();
        }
    }
}

#[test]
fn a_row_that_ends_at_a_page_boundary_is_not_overread() {
    let mut case = Case::new(F32, [1, 13, 21]);
    case.layouts.iter_mut().for_each(|layout| layout.is_at_page_end = true);
    assert_right_everywhere(&case);
}

#[test]
fn beta_zero_never_reads_c() {
    for beta in [Factor::Attribute(0.0), Factor::Operand(0.0)] {
        assert_right_everywhere(&Case {
            factors: [Factor::Operand(2.0), beta],
            ..Case::new(F32, [13, 19, 17])
        });
    }
}

#[test]
fn alpha_zero_never_reads_a_or_b() {
    for alpha in [Factor::Attribute(0.0), Factor::Operand(0.0)] {
        assert_right_everywhere(&Case {
            factors: [alpha, Factor::Attribute(0.5)],
            ..Case::new(F64, [5, 7, 3])
        });
    }
}

#[test]
fn beta_applies_once_for_no_k_and_for_many_blocks_of_it() {
    for k in [0, 1500] {
        assert_right_everywhere(&Case {
            factors: [Factor::Attribute(1.0), Factor::Attribute(-2.0)],
            ..Case::new(F64, [7, 9, k])
        });
    }
}

#[test]
fn a_leading_dimension_above_2_to_the_30_is_addressed_in_64_bits() {
    let far = Layout { gaps: [0, (1 << 30) + 1], ..Layout::default() };
    assert_right_everywhere(&Case {
        layouts: [far.clone(), far.clone(), far],
        ..Case::new(F32, [7, 19, 6])
    });
}

#[test]
fn one_dynamic_kernel_serves_every_size() {
    let sizes = [
        [1, 1, 1],
        [0, 5, 5],
        [5, 0, 5],
        [5, 5, 0],
        [100_000, 2, 2],
        [2, 2, 100_000],
        [301, 523, 611],
    ];
    Case { calls: sizes.map(|[m, n, k]| [1, m, n, k]).into(), ..Case::new(F64, [0; 3]) }
        .assert_right();
}

#[test]
fn the_stack_does_not_grow_with_the_problem() {
    // Vectors along i make every access to C a strided one.
    let attributes = vec!["M_C = 8, K_C = 64, N_C = 16, hopt.vectorize = \"i\"".into()];
    let case = Case { attributes, ..Case::new(F64, [603, 601, 602]) };
    let (program, arrays) =
        (case.compile().unwrap(), case.operands(case.calls[0], &mut fastrand::Rng::with_seed(0)));
    std::thread::scope(|scope| {
        let (case, program) = (&case, &program);
        let small_stack = std::thread::Builder::new().stack_size(128 << 10);
        small_stack.spawn_scoped(scope, move || case.call(program, &arrays).unwrap()).unwrap();
    });
}

#[test]
fn eight_callers_at_once_each_get_their_own_product() {
    for (sizes, threads) in
        [([100_000, 2, 2], 1), ([100_000, 2, 2], 2), ([300, 310, 320], 1), ([300, 310, 320], 2)]
    {
        let mut case = Case {
            factors: [Factor::Attribute(1.0), Factor::Attribute(0.0)],
            ..Case::new(F64, sizes)
        };
        case.options.threads = threads;
        let (case, program, start) = (&case, &case.compile().unwrap(), &std::sync::Barrier::new(8));
        std::thread::scope(|scope| {
            for seed in 0..8 {
                scope.spawn(move || {
                    let arrays = case.operands(case.calls[0], &mut fastrand::Rng::with_seed(seed));
                    let mut cells = 0..;
                    arrays[1].view.fill(|| f64::from(cells.next().unwrap() % (sizes[1] + 1) == 0));
                    start.wait();
                    (0..3).for_each(|_| case.call(program, &arrays).unwrap());
                });
            }
        });
    }
}

#[test]
fn every_thread_count_gives_the_same_bits() {
    for sizes in [
        [301, 523, 611],
        [5, 3001, 701],
        [4001, 3, 801],
        [9, 7, 200_003],
        [31, 33, 20_011],
        [1201, 67, 203],
    ] {
        let result = |threads| {
            let mut case = Case::new(F64, sizes);
            case.options.threads = threads;
            let arrays = case.operands(case.calls[0], &mut fastrand::Rng::with_seed(0));
            case.call(&case.compile().unwrap(), &arrays).unwrap();
            arrays[2].view.read()
        };
        let single = result(1);
        assert!([2, 3, 7].into_iter().all(|threads| result(threads) == single), "{sizes:?}");
    }
}
