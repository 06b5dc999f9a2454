//! Whether strided views share memory.

use smallvec::SmallVec;

use super::memory::View;

/// Views of one array take a few for each axis. Past this, two views count as overlapping.
const MAX_TRIALS: u32 = 100_000;

/// A distance in bytes, and how many times it may be gone.
type Step = (i128, i128);

/// Those of the axes that have several cells, without their signs.
fn steps(view: &View) -> impl Iterator<Item = Step> {
    let axes = view.strides.iter().zip(&view.sizes).filter(|(_, size)| **size > 1);
    let bytes = i128::from(view.element.bytes());
    axes.map(move |(stride, size)| (i128::from(*stride).abs() * bytes, i128::from(*size - 1)))
}

/// The addresses of its first byte and of its last.
fn span(view: &View) -> [i128; 2] {
    let (start, bytes) = (view.start().addr() as i128, i128::from(view.element.bytes()));
    let mut ends = [start, start + bytes - 1];
    for (stride, size) in view.strides.iter().zip(&view.sizes) {
        ends[usize::from(*stride > 0)] += i128::from(*stride) * i128::from(*size - 1) * bytes;
    }
    ends
}

/// Whether some multiples of `steps`, which are sorted, add up to `distance`.
fn reaches(steps: &[Step], distance: i128, trials: &mut u32) -> bool {
    let Some((&(step, most), rest)) = steps.split_last() else { return distance == 0 };
    let reach: i128 = rest.iter().map(|(step, most)| step * most).sum();
    let least = (distance - reach + step - 1).div_euclid(step).max(0);
    (least..=most.min(distance / step)).any(|count| {
        *trials += 1;
        *trials > MAX_TRIALS || reaches(rest, distance - count * step, trials)
    })
}

/// Views that only interleave, as two columns of a matrix do, share nothing.
pub fn share_memory(one: &View, other: &View) -> bool {
    let ([first, last], [other_first, other_last]) = (span(one), span(other));
    if last < other_first || other_last < first || one.is_empty() || other.is_empty() {
        return false;
    }
    // A byte of both is reached upward from the first byte of one, and downward from the last of the other.
    let within_cells = (1, i128::from(one.element.bytes() + other.element.bytes() - 2));
    let all = steps(one).chain(steps(other)).filter(|(step, _)| *step > 0).chain([within_cells]);
    let mut all = Vec::from_iter(all);
    all.sort_unstable();
    let merged = all.chunk_by(|a, b| a.0 == b.0);
    let merged = merged.map(|equal| (equal[0].0, equal.iter().map(|(_, most)| most).sum()));
    reaches(&Vec::from_iter(merged), other_last - first, &mut 0)
}

/// Whether two of its cells may be one. They are not if each axis steps over all of the shorter ones.
pub fn may_repeat_cells(view: &View) -> bool {
    let mut steps = SmallVec::<[Step; 6]>::from_iter(steps(view));
    steps.sort_unstable();
    let cell = i128::from(view.element.bytes());
    let extend = |reach, (step, most): &Step| (*step >= reach).then(|| reach + step * most);
    !view.is_empty() && steps.iter().try_fold(cell, extend).is_none()
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use std::collections::HashSet;

    use hopt_passes::ir::Scalar;

    use super::*;

    fn bytes_of(view: &View) -> Vec<i64> {
        let mut all = Vec::from_iter((0..view.element.bytes()).map(|it| view.start() as i64 + it));
        for (size, stride) in view.sizes.iter().zip(&view.strides) {
            let moved = |at| all.iter().map(move |it| it + at * stride * view.element.bytes());
            all = (0..*size).flat_map(moved).collect();
        }
        all
    }

    #[test]
    fn random_views_overlap_as_their_bytes_do() {
        let (mut random, mut counts) = (fastrand::Rng::with_seed(1), [0; 2]);
        for _ in 0..20_000 {
            let [one, other] = [(); 2].map(|()| {
                let rank = random.usize(..4);
                let sizes = Vec::from_iter((0..rank).map(|_| random.i64(0..5)));
                let strides = Vec::from_iter((0..rank).map(|_| random.i64(-12..13)));
                let element = [Scalar::I8, Scalar::F32][random.usize(..2)];
                // SAFETY: no cell is read.
                unsafe { View::new(element, random.usize(1000..1040) as *mut u8, &sizes, &strides) }
            });
            let (listed, shares) = (bytes_of(&one), share_memory(&one, &other));
            let distinct = HashSet::<_>::from_iter(&listed);
            let is_shared = bytes_of(&other).iter().any(|byte| distinct.contains(byte));
            assert_eq!(shares, is_shared, "{one:?} {other:?}");
            assert!(may_repeat_cells(&one) || distinct.len() == listed.len(), "{one:?}");
            counts[usize::from(shares)] += 1;
        }
        assert!(counts.iter().all(|count| *count > 2000), "{counts:?}");
    }
}
