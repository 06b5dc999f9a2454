//! Winograd's minimal filtering for 3x3 convolutions (Lavin and Gray, arXiv 1509.09308).
//!
//! A 4x4 tile of the result takes 36 multiplications for each pair of channels, and not 144. The
//! convolution becomes a transform of the input, a batch of products, and a transform back.

use hopt_passes::ir::{Affine, Reduction, Scalar, Var};
use hopt_passes::te::{self, Compute, Dag, Data, Definition, Expr, TensorId, axes, interval};

use crate::sizes::Sizes;
use crate::{Dim, Graph, Kind, Node, Work};

/// For tiles of 4x4 and of 2x2. The first points round less than the usual 0, 1, -1, 2 and -2.
const SCHEMES: [Scheme; 2] = [Scheme(&[0.0, 0.75, -0.75, 1.5, -1.5]), Scheme(&[0.0, 1.0, -1.0])];
/// With fewer tiles, reading the larger weights costs more than is saved.
const MIN_TILES: i64 = 12;
/// With fewer channels, the transforms do.
const MIN_CHANNELS: i64 = 32;

/// How many times fewer the multiplications must be, with those of ragged tiles.
const MIN_SAVING: f64 = 1.5;

/// The points at which the polynomials are evaluated, beside infinity.
#[derive(Clone, Copy)]
struct Scheme(&'static [f64]);

impl Scheme {
    /// The side of a tile of the input, and of one of the result.
    fn sides(self) -> (i64, i64) {
        (self.0.len() as i64 + 1, self.0.len() as i64 - 1)
    }

    /// The coefficients, from the constant on, of the polynomial whose roots are the points but one.
    fn polynomial(self, without: i64) -> Vec<f64> {
        let roots = self.0.iter().zip(0..).filter(|(_, at)| *at != without);
        roots.fold(vec![1.0], |lower, (root, _)| {
            let (raised, kept) = ([&[0.0], &lower[..]].concat(), [&lower[..], &[0.0]].concat());
            raised.iter().zip(kept).map(|(raised, kept)| raised - root * kept).collect()
        })
    }

    /// A point's power. At infinity, only the highest of `count` powers is left.
    fn power(self, point: i64, exponent: i64, count: i64) -> f64 {
        self.0
            .get(point as usize)
            .map_or(f64::from(exponent + 1 == count), |x| x.powi(exponent as i32))
    }

    /// What each of a filter's three taps counts for at a point.
    fn taps(self, point: i64) -> [f64; 3] {
        let value = |x: &f64| self.polynomial(point).iter().rfold(0.0, |sum, next| sum * x + next);
        [0, 1, 2]
            .map(|tap| self.power(point, tap, 3) / self.0.get(point as usize).map_or(1.0, value))
    }
}

fn define(dag: &mut Dag, name: &str, shape: &[i64], terms: &[i64], body: Expr) -> TensorId {
    let reduction = (!terms.is_empty()).then(|| (Reduction::Add, terms.into()));
    dag.define(name, shape, Compute::numbered(shape.len(), reduction, body))
}

/// Multiplies by a matrix, whose row `axis` chooses. `cell` gives the operand for a column.
fn transform(rows: impl Iterator<Item = Vec<f64>>, axis: Var, cell: impl Fn(i64) -> Expr) -> Expr {
    let formula = |row: Vec<f64>| {
        let terms = row.into_iter().zip(0..).filter(|(factor, _)| *factor != 0.0);
        let terms =
            terms.map(|(factor, at)| if factor == 1.0 { cell(at) } else { cell(at) * factor });
        terms.reduce(|sum, term| sum + term).expect("no row is zero")
    };
    let mut cases: Vec<(Expr, i64)> = rows.map(formula).zip(0..).collect();
    let (last, _) = cases.pop().expect("it has rows");
    cases
        .into_iter()
        .rfold(last, |rest, (own, at)| own.where_inside(vec![Affine::from(at) - axis], rest))
}

fn vars<const N: usize>() -> [Var; N] {
    std::array::from_fn(|axis| Var(axis as u32))
}

/// A convolution on blocked channels, with a stride of 1 and constant weights.
struct Convolution {
    scheme: Scheme,
    sum: TensorId,
    /// With its padding.
    image: TensorId,
    weights: TensorId,
    /// An extent.
    batch: i64,
    /// The blocks of channels of the image and of the result, and the lanes of each.
    depth: i64,
    filters: i64,
    lanes: i64,
    /// Down and across.
    tiles: [Dim; 2],
}

impl Convolution {
    fn find(dag: &Dag, scheme: Scheme, sizes: &Sizes) -> Option<Convolution> {
        let (span, side) = scheme.sides();
        let sum = dag.ids().find(|id| dag[*id].reduction() == Some(Reduction::Add))?;
        let (extents, body) = (dag[sum].extents(), &dag[sum].compute()?.body);
        let [batch, filters, height, width, lanes, depth, 3, 3, _] = extents[..] else {
            return None;
        };
        let [(image, _), (weights, _)] = body.reads()[..] else { return None };
        let [n, f, h, w, lane, c, r, s, channel] = vars();
        let plain = image.at([n.into(), c.into(), h + r, w + s, channel.into()])
            * weights.at([f * lanes + lane, c * lanes + channel, r.into(), s.into()]);
        let is_plain = *body == plain.map_indices(|index| interval::simplify(index, &extents))
            && dag[weights].definition == Definition::Constant
            && dag[weights].element == Scalar::F32;
        // Only then are the channels known to be numbers, and no stand-ins.
        is_plain.then_some(())?;
        let tiles = [height, width].map(|size| sizes.of_extent(size).ceil_div(side));
        let [images, height, width, depth] =
            [batch, height, width, depth].map(|it| sizes.of_extent(it).typical());
        let count = tiles[0].typical() * tiles[1].typical();
        let pays = images * count >= MIN_TILES
            && depth.min(filters) * lanes >= MIN_CHANNELS
            && (9 * height * width) as f64 >= MIN_SAVING * (count * span * span) as f64;
        let fits = (images * count).max(depth * lanes) * span * span * depth.max(filters) * lanes
            <= te::MAX_CELLS;
        (pays && fits).then_some(Convolution {
            scheme,
            sum,
            image,
            weights,
            batch,
            depth,
            filters,
            lanes,
            tiles,
        })
    }

    fn tile_extents(&self) -> [i64; 2] {
        self.tiles.each_ref().map(Dim::as_extent)
    }

    /// The extents of the products' operand or result: by tile, and with the tiles in one row.
    fn shapes(&self, blocks: i64) -> [Vec<i64>; 2] {
        let (&Convolution { batch, lanes, .. }, [down, across]) = (self, self.tile_extents());
        let ((span, _), tiles) = (self.scheme.sides(), &self.tiles[0] * &self.tiles[1]);
        [
            vec![batch, blocks, span, span, down, across, lanes],
            vec![batch, blocks, span * span, tiles.as_extent(), lanes],
        ]
    }

    fn transform_weights(&self, weights: &Data) -> Data {
        let (span, _) = self.scheme.sides();
        let (taps, mut bytes) = (weights.floats(), Vec::new());
        bytes.reserve_exact(taps.len() / 9 * (4 * span * span) as usize);
        for point in 0..span * span {
            let (down, across) = (self.scheme.taps(point / span), self.scheme.taps(point % span));
            let factors: [f64; 9] = std::array::from_fn(|tap| down[tap / 3] * across[tap % 3]);
            bytes.extend(taps.as_chunks::<9>().0.iter().flat_map(|filter| {
                let sum: f64 = filter.iter().zip(factors).map(|(tap, factor)| tap * factor).sum();
                (sum as f32).to_le_bytes()
            }));
        }
        let shape = vec![span * span, self.filters * self.lanes, self.depth * self.lanes];
        Data { element: Scalar::F32, shape, bytes }
    }

    fn forward(&self, original: &Dag, sizes: &Sizes) -> Dag {
        let (&Convolution { batch, depth, lanes, .. }, [down, _]) = (self, self.tile_extents());
        let (span, side) = self.scheme.sides();
        let (mut dag, matrix) =
            (original.clone(), || (0..span).map(|at| self.scheme.polynomial(at)));
        dag.tensors.iter_mut().for_each(|tensor| tensor.is_output = false);
        let [height, width] = self.tiles.each_ref().map(|tiles| (tiles * side + 2).as_extent());
        let (shape, own) = ([batch, depth, height, width, lanes], &original[self.image].shape);
        let inside = (2..4).filter(|axis| own[*axis] != shape[*axis]);
        let inside = inside
            .map(|axis| Affine::from(sizes.of_extent(own[axis]) - 1) - Var(axis as u32))
            .collect();
        let padded = define(
            &mut dag,
            "padded",
            &shape,
            &[],
            self.image.at(axes(0..5)).where_inside(inside, 0.0),
        );

        let [n, c, y, row, x, lane] = vars();
        let body = transform(matrix(), y, |at| {
            padded.at([n.into(), c.into(), row * side + at, x.into(), lane.into()])
        });
        let rows =
            define(&mut dag, "rows", &[batch, depth, span, down, shape[3], lanes], &[], body);

        let [n, c, y, x, row, column, lane] = vars();
        let body = transform(matrix(), x, |at| {
            rows.at([n.into(), c.into(), y.into(), row.into(), column * side + at, lane.into()])
        });
        let whole = define(&mut dag, "whole", &self.shapes(depth)[0], &[], body);
        dag.output(whole);
        dag
    }

    fn products(&self, weights: &[i64]) -> Dag {
        let (mut dag, lanes) = (Dag::default(), self.lanes);
        let image = dag.input("image", Scalar::F32, &self.shapes(self.depth)[1]);
        let weights = dag.constant("weights", Scalar::F32, weights);
        let [n, f, point, tile, lane, c, channel] = vars();
        let body = image.at([n, c, point, tile, channel])
            * weights.at([point.into(), f * lanes + lane, c * lanes + channel]);
        let sums =
            define(&mut dag, "sums", &self.shapes(self.filters)[1], &[self.depth, lanes], body);
        dag.output(sums);
        dag
    }

    /// Its first input is the products, and the others are the original's.
    fn backward(&self, original: &Dag) -> Dag {
        let (&Convolution { batch, filters, lanes, .. }, [down, across]) =
            (self, self.tile_extents());
        let (span, side) = self.scheme.sides();
        let matrix = || {
            (0..side)
                .map(|exponent| (0..span).map(|at| self.scheme.power(at, exponent, side)).collect())
        };
        let mut dag = Dag::default();
        let sums = dag.input("sums", Scalar::F32, &self.shapes(filters)[0]);

        let [n, f, row, y, x, column, lane] = vars();
        let body = transform(matrix(), y, |at| {
            sums.at([
                n.into(),
                f.into(),
                Affine::from(at),
                x.into(),
                row.into(),
                column.into(),
                lane.into(),
            ])
        });
        let rows =
            define(&mut dag, "rows", &[batch, filters, down, side, span, across, lanes], &[], body);

        let [n, f, row, y, column, x, lane] = vars();
        let body = transform(matrix(), x, |at| {
            rows.at([
                n.into(),
                f.into(),
                row.into(),
                y.into(),
                Affine::from(at),
                column.into(),
                lane.into(),
            ])
        });
        let whole = define(
            &mut dag,
            "whole",
            &[batch, filters, down, side, across, side, lanes],
            &[],
            body,
        );

        let ([n, f, h, w, lane], first) = (vars().map(Affine::from), dag.tensors.len());
        dag.tensors.extend(original.tensors.iter().cloned());
        let later = dag.tensors[first..].iter_mut().filter_map(|tensor| tensor.compute_mut());
        later.for_each(|compute| compute.body.rename_tensors(|read| TensorId(read.0 + first)));
        let sum = dag.tensors[first + self.sum.0].compute_mut().expect("it is a sum");
        sum.body = whole.at([
            n,
            f,
            h.floor_div(side),
            h.modulo(side),
            w.floor_div(side),
            w.modulo(side),
            lane,
        ]);
        sum.reduction = None;
        sum.axes.truncate(5);
        dag
    }
}

/// The nodes that replace `node`, if it is such a convolution.
fn expand(graph: &mut Graph, node: &Node) -> Option<Vec<Node>> {
    let (dag, name, kind) = (node.dag()?, &node.name, Kind::Plain(Scalar::F32));
    let conv =
        SCHEMES.into_iter().find_map(|scheme| Convolution::find(dag, scheme, &graph.sizes))?;
    let given = node.inputs[dag.inputs().iter().position(|id| *id == conv.weights)?];
    let weights = conv.transform_weights(graph[given].constant.as_ref()?);
    let products = conv.products(&weights.shape);
    let weights = graph.add_constant(&format!("{name}/weights"), kind, weights);
    let [[tiled, left], [result, sums]] = [conv.depth, conv.filters].map(|blocks| {
        conv.shapes(blocks)
            .map(|shape| graph.add(&format!("{name}/tiles"), kind, &graph.sizes.of_extents(&shape)))
    });
    let view = |from, to| Node::new(name, "Reshape", vec![from], vec![to], Work::Move);
    let computing = |operator, inputs, outputs, dag| {
        Node::new(name, operator, inputs, outputs, Work::Formulas(dag))
    };
    let with_sums = [&[result], &node.inputs[..]].concat();
    Some(vec![
        computing("ToWinograd", node.inputs.clone(), vec![tiled], conv.forward(dag, &graph.sizes)),
        view(tiled, left),
        computing("WinogradConv", vec![left, weights], vec![sums], products),
        view(sums, result),
        computing("FromWinograd", with_sums, node.outputs.clone(), conv.backward(dag)),
    ])
}

pub fn run(graph: &mut Graph) {
    for node in std::mem::take(&mut graph.nodes) {
        let nodes = expand(graph, &node).unwrap_or(vec![node]);
        graph.nodes.extend(nodes);
    }
    super::prune::run(graph);
}
