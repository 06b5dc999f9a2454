//! How much a model's outputs change once its weights are narrow.

use anyhow::Result;

use super::compile::{Model, Settings};
use super::session::Session;
use crate::codegen::Options;
use crate::diagnostic::one_line;
use crate::execute::Arrays;
use crate::execute::callable::Callable;
use crate::npy::Array;

/// Of the inputs that the user does not give.
const SEED: u64 = 1;
/// A decoder has an output for each of its caches.
const MAX_NAMED: usize = 4;

/// The root of the mean square of the differences, and their largest. Each is a share of the same for `exact`.
fn errors(found: &Array, exact: &Array) -> [f64; 2] {
    let (found, exact) = (found.data.floats(), exact.data.floats());
    let is_same = |a: &f64, b: &f64| a == b || a.is_nan() && b.is_nan();
    let differences =
        found.iter().zip(&exact).map(|(a, b)| if is_same(a, b) { 0.0 } else { a - b });
    let finite = exact.iter().copied().filter(|cell| cell.is_finite());
    let size = |cells: &mut dyn Iterator<Item = f64>| {
        let (squares, most) =
            cells.fold((0.0, 0.0), |(sum, most), it| (sum + it * it, it.abs().max(most)));
        [f64::sqrt(squares), most]
    };
    let (own, whole) = (size(&mut { differences }), size(&mut { finite }));
    [0, 1].map(|at| if own[at] == 0.0 { 0.0 } else { own[at] / whole[at] })
}

impl Model {
    /// Runs it on this CPU with its own weights and with narrow ones, and says how the outputs differ.
    /// An input that has no sample gets its value from the command, or else a random one. `None` if its weights stay as they are.
    pub fn describe_rounding(
        &self,
        mut samples: Arrays,
        options: &Options,
    ) -> Result<Option<String>> {
        let Some(precision) = self.settings.weights else { return Ok(None) };
        let is_new = |(name, _): &&(String, Array)| samples.iter().all(|(other, _)| other != name);
        samples.extend(Vec::from_iter(self.arrays.iter().filter(is_new).cloned()));
        let outputs = |weights, options: &Options| {
            let settings =
                Settings { weights, shown: Vec::new(), dump_folder: None, ..self.settings.clone() };
            let mut model = self.given(samples.clone());
            (model.settings, model.input_flag) = (settings, "--sample");
            let mut session = Session::new(model, SEED, options)?;
            session.call().map(|()| (session.outputs(), session.weight_bytes()))
        };
        let ((narrow, bytes), (exact, own_bytes)) =
            (outputs(Some(precision), options)?, outputs(None, &Options::default())?);
        if bytes == own_bytes {
            options.reporter.warn("--weights rounds nothing in this model");
            return Ok(None);
        }
        let line = |((name, found), (_, exact)): (&(String, Array), &(String, Array))| {
            let [typical, largest] = errors(found, exact).map(|share| 100.0 * share);
            format!(
                "  '{}' is off by {typical:.3}% on the whole, and at most by {largest:.3}% of its largest cell\n",
                one_line(name)
            )
        };
        let lines: String = narrow.iter().zip(&exact).take(MAX_NAMED).map(line).collect();
        let rest =
            narrow.iter().zip(&exact).skip(MAX_NAMED).map(|(a, b)| 100.0 * errors(&a.1, &b.1)[0]);
        let rest = rest
            .max_by(f64::total_cmp)
            .map(|most| format!("  the others are off by up to {most:.3}% on the whole\n"));
        Ok(Some(format!(
            "with weights in {}, which take {:.0}% of the room, on the sample inputs:\n{lines}{}",
            precision.name(),
            100.0 * bytes as f64 / own_bytes as f64,
            rest.unwrap_or_default()
        )))
    }
}
