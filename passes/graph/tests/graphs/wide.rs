//! Nodes with more operands than one kernel takes.

use hopt_graph::Kind;
use hopt_graph::passes::Pass;
use hopt_passes::ir::Scalar;

use crate::net::{FLOAT, Name, Net};
use crate::run::verified;

const HALF: Kind = Kind::Plain(Scalar::F16);
const BYTE: Kind = Kind::Unsigned(Scalar::I8);

fn resized(mut shape: [i64; 3], axis: usize, size: i64) -> [i64; 3] {
    shape[axis] = size;
    shape
}

#[test]
fn a_thousand_pieces_take_one_kernel_at_most() {
    let ragged = Vec::from_iter((0..1000).map(|at| at % 7));
    for sizes in [vec![2; 1000], ragged] {
        for axis in 0..3 {
            let mut net = Net::new(1);
            let pieces = Vec::from_iter(
                sizes.iter().map(|size| net.input(&resized([2, 3, 2], axis, *size))),
            );
            let whole = net.concat(&pieces, axis);
            net.output(&whole);
            assert_eq!(verified(&net, &[]).calls().len(), axis.min(1));

            let mut net = Net::new(2);
            let whole = net.input(&resized([2, 3, 2], axis, sizes.iter().sum()));
            net.split(&whole, axis, &sizes).iter().for_each(|piece| net.output(piece));
            assert_eq!(verified(&net, &[]).calls().len(), axis.min(1));
        }
    }
}

#[test]
fn kernels_read_and_write_their_pieces_in_place() {
    let mut net = Net::new(3);
    let x = net.input(&[100, 8]);
    let rows =
        Vec::from_iter(net.split(&x, 0, &[1; 100]).iter().rev().map(|row| net.apply("Exp", [row])));
    let whole = net.concat(&rows, 0);
    net.output(&whole);
    let compiled = verified(&net, &[]);
    assert_eq!((compiled.plan.routines.len(), compiled.copies()), (1, 0));
}

#[test]
fn long_rows_are_copied_without_a_kernel() {
    let mut net = Net::new(8);
    let sizes = Vec::from_iter((0..100).map(|at| 1 + at % 20));
    let x = net.input(&[3, sizes.iter().sum()]);
    let mut pieces = net.split(&x, 1, &sizes);
    pieces.reverse();
    let whole = net.concat(&pieces, 1);
    net.output(&whole);
    let compiled = verified(&net, &[]);
    assert_eq!((compiled.plan.routines.len(), compiled.copies()), (0, 200));
}

#[test]
fn a_narrow_concat_stays_in_the_kernel_of_its_readers() {
    let mut net = Net::new(4);
    let pieces = [3, 1, 4].map(|size| net.input(&[2, size]));
    let whole = net.concat(&pieces, 1);
    let active = net.apply("Relu", [&whole]);
    net.output(&active);
    assert_eq!(verified(&net, &[]).calls(), ["Concat+Relu"]);
}

#[test]
fn pieces_keep_their_channels_blocked() {
    for (batch, axis) in [(1, 1), (2, 1), (2, 3)] {
        let mut net = Net::new(5);
        let image = net.input(&[batch, 2, 2, 3]);
        let channels =
            Vec::from_iter((0..70).map(|at| if axis == 1 && at % 3 == 0 { 16 } else { 8 }));
        let pieces = Vec::from_iter(channels.iter().map(|count| net.conv(&image, 2, *count, 1)));
        let whole = net.concat(&pieces, axis);
        let sizes = if axis == 1 { channels.into_iter().rev().collect() } else { vec![3; 70] };
        let last = net.split(&whole, axis, &sizes).remove(68);
        net.output(&last);
        let compiled = verified(&net, &[]);
        assert_eq!(compiled.calls().iter().filter(|name| **name == "Unblock").count(), 1);
    }
}

#[test]
fn pieces_of_constants_are_folded() {
    let mut net = Net::new(6);
    let pieces = Vec::from_iter((0..90).map(|at| net.weights(&[3, 1 + at % 2])));
    let whole = net.concat(&pieces, 1);
    let columns = net.split(&whole, 1, &[1; 135]);
    [&whole, &columns[0], &columns[134]].into_iter().for_each(|value| net.output(value));
    assert!(verified(&net, &[]).calls().is_empty());
}

#[test]
fn many_operands_are_combined_by_a_few_kernels() {
    let cases = [
        ("Sum", FLOAT),
        ("Mean", FLOAT),
        ("Mean", HALF),
        ("Max", BYTE),
        ("Min", BYTE),
        ("Max", HALF),
    ];
    for (operator, kind) in cases {
        for count in [64, 65, 127, 1000] {
            let mut net = Net::new(7);
            let shape = |at| if at == 100 { [2, 3, 4] } else { [1, 3, 4] };
            let operands = Vec::from_iter((0..count).map(|at| net.typed_input(kind, &shape(at))));
            let result = net.apply(operator, &operands);
            net.output(&result);
            assert!(verified(&net, &[]).plan.routines.len() <= 5);
        }
    }
}

/// Pieces are inputs, weights, results, views, repeats and parts of earlier wholes, and any value
/// may be an output.
#[test]
fn random_joins_and_splits_agree_with_the_reference() {
    for seed in 0..60 {
        let mut net = Net::new(seed);
        let kind = [FLOAT, HALF, BYTE][net.random.usize(..3)];
        let (axis, base) = (net.random.usize(..3), [(); 3].map(|()| net.random.i64(1..5)));
        let mut known: Vec<(Name, i64)> = Vec::new();
        for _ in 0..3 {
            let mut pieces = Vec::new();
            for _ in 0..net.random.usize(60..100) {
                let size = net.random.i64(0..5);
                let (mut piece, size) = match net.random.usize(..4) {
                    0 => (net.typed_weights(kind, &resized(base, axis, size)), size),
                    1 | 2 if !known.is_empty() => net.random.choice(&known).unwrap().clone(),
                    _ => (net.typed_input(kind, &resized(base, axis, size)), size),
                };
                if net.random.bool() {
                    piece = net.apply("Add", [&piece, &piece]);
                }
                if size > 0 && net.random.usize(..4) == 0 {
                    let flat = net.reshape(&piece, &[-1]);
                    piece = net.reshape(&flat, &resized(base, axis, size));
                }
                pieces.push((piece, size));
            }
            let (names, mut sizes): (Vec<Name>, Vec<i64>) = pieces.iter().cloned().unzip();
            let whole = net.concat(&names, axis);
            net.random.shuffle(&mut sizes);
            known.extend(pieces);
            if net.random.bool() {
                known.extend(net.split(&whole, axis, &sizes).into_iter().zip(sizes));
            } else {
                known.extend(vec![(whole, sizes.iter().sum()); 4]);
            }
        }
        for (at, (name, _)) in known.iter().rev().enumerate() {
            if at == 0 || net.random.usize(..20) == 0 {
                net.output(name);
            }
        }
        verified(&net, if seed % 2 == 0 { &[] } else { &[Pass::Fuse] });
    }
}
