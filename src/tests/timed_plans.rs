//! The planner against the plans in `passes/plans`, which were timed on the CPU that names each file.

use std::path::Path;

use hopt_passes::machine::{MACHINES, Machine};

use crate::bench::plans;
use crate::mlir::source::Source;

fn each_file() -> Vec<(Machine, Vec<plans::Timed>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("passes/plans");
    let read = |entry: std::io::Result<std::fs::DirEntry>| {
        let path = entry.unwrap().path();
        let machine = Machine::named(path.file_stem().unwrap().to_str().unwrap()).unwrap();
        (machine, plans::read(&Source::read(&path).unwrap()).unwrap())
    };
    std::fs::read_dir(folder).unwrap().map(read).collect()
}

#[test]
fn the_planners_choice_is_near_the_best_on_each_cpu_that_was_timed() {
    for (machine, timed) in each_file() {
        let losses = plans::losses(&timed, &machine);
        let [mean, worst] = plans::summary(&losses);
        assert!(mean <= 0.03 && worst <= 0.08, "{}: {losses:#.2?}", machine.name);
    }
}

#[test]
fn it_stays_near_the_best_when_it_is_not_told_the_prices() {
    for (mut machine, timed) in each_file() {
        machine.caches.iter_mut().for_each(|cache| cache.price = None);
        let losses = plans::losses(&timed, &machine);
        assert!(plans::summary(&losses)[0] <= 0.03, "{}: {losses:#.2?}", machine.name);
    }
}

#[test]
fn each_cpu_with_prices_has_timed_plans() {
    let timed: Vec<_> = each_file().into_iter().map(|(machine, _)| machine.name).collect();
    for machine in MACHINES.iter().filter(|machine| machine.prices().is_some()) {
        assert!(timed.contains(&machine.name), "{}", machine.name);
    }
}

#[test]
fn repeated_plans_are_merged_and_a_plan_within_the_quartiles_ties() {
    let loss = |rows: &[(i64, &str)]| {
        let row = |(mr, ratios): &(i64, &str)| {
            format!("96,96,96,f32,{mr},16,4,96,96,96,B,j,never,never,0,{ratios}\n")
        };
        let text = "M,N,K,type,M_R,N_R,K_U,M_C,K_C,N_C,hopt.resident,hopt.vectorize,hopt.pack_a,\
                    hopt.pack_b,chosen,ratio,lower_quartile,upper_quartile\n";
        let text = text.to_owned() + &String::from_iter(rows.iter().map(row));
        let timed = plans::read(&Source { name: "plans".into(), text }).unwrap();
        plans::losses(&timed, &Machine::named("znver3").unwrap())[0].share
    };
    // The planner takes six rows over one, whatever these say.
    assert_eq!(loss(&[(1, "2,1.9,2.1"), (6, "1.5,1.4,1.6")]), 0.25);
    assert_eq!(loss(&[(1, "2,1.5,2.1"), (6, "1.5,1.4,1.6")]), 0.0);
    assert_eq!(loss(&[(1, "3,3,3"), (6, "1,1,1"), (1, "1,1,1")]), 0.5);
}
