//! Lays the pieces of a wide Concat or Split end to end.
//!
//! Along the first axis they lie so already. Along another, the whole has a row of each piece in
//! turn, and a CPU copies those rows if they are long or symbolic. Otherwise the pieces go in a buffer of their
//! own, and one kernel moves the cells between that and the whole. Its code depends neither on the
//! number of pieces nor on their widths.

use hopt_passes::ir::{Affine, Scalar, Var, gcd};
use hopt_passes::te::{Cells, Compute, Dag, Data, Expr, TensorId};

use crate::graph::Pieces;
use crate::{Graph, Kind, Node, ValueId, Work, fixed};

/// A CPU copies rows of this many bytes, on average, faster than a kernel looks up their cells.
const LONG_ROW_BYTES: i64 = 32;

/// The whole as rows of columns. A column is the longest run of cells that no piece divides.
struct Grid {
    rows: i64,
    columns: i64,
    run: i64,
    /// The columns of each piece.
    widths: Vec<i64>,
    is_concat: bool,
}

impl Grid {
    /// For each column, where its piece starts and how wide that is.
    fn tables(&self) -> [Data; 2] {
        let (mut starts, mut widths) = (Vec::new(), Vec::new());
        for &width in &self.widths {
            let (start, end) = (starts.len(), starts.len() + width as usize);
            starts.resize(end, start as i64);
            widths.resize(end, width);
        }
        [starts, widths]
            .map(|cells| Data::new(Scalar::I32, &[self.columns], Cells::Integers(cells)))
    }

    /// Which run of the source goes to each place of the target.
    fn source_run(&self, starts: TensorId, widths: TensorId) -> Expr {
        let (row, column) = if self.is_concat { (Var(0), Var(1)) } else { (Var(1), Var(0)) };
        let [start, width] = [starts, widths].map(|table| table.at([column]));
        let [row, column] = [row, column].map(|axis| Expr::Index(axis.into()).cast(Scalar::I32));
        let within = column - start.clone();
        if self.is_concat {
            return start * self.rows as f64 + row * width + within;
        }
        // A piece fills as many lines of the target as it has columns.
        let number = within * self.rows as f64 + row;
        let own_row = number.clone() / width.clone();
        own_row * (Expr::from(self.columns as f64) - width) + start + number
    }

    /// The kernel, and the constants that it takes after its source.
    fn kernel(&self, element: Scalar) -> (Dag, Vec<Data>) {
        let Grid { rows, columns, run, .. } = *self;
        let shape = if self.is_concat { [rows, columns, run] } else { [columns, rows, run] };
        let mut dag = Dag::default();
        let (cell, tables) = if self.widths.iter().all(|width| *width == 1) {
            let source = dag.input("source", element, &[shape[1], shape[0], run]);
            (source.at([Var(1), Var(0), Var(2)]), Vec::new())
        } else {
            let tensor = dag.input("source", element, &[rows * columns, run]);
            let [starts, widths] =
                ["starts", "widths"].map(|name| dag.input(name, Scalar::I32, &[columns]));
            let position = Box::new(self.source_run(starts, widths).cast(Scalar::I64));
            let index = vec![Affine::default(), Var(2).into()];
            (Expr::Lookup { tensor, index, axis: 0, position }, self.tables().into())
        };
        let target = dag.define("target", &shape, Compute::numbered(3, None, cell.cast(element)));
        dag.output(target);
        (dag, tables)
    }
}

/// The two nodes that replace `node`, if its pieces need a kernel.
fn expand(graph: &mut Graph, node: &Node, is_cpu: bool) -> Option<[Node; 2]> {
    let Pieces { whole, pieces, rows, .. } = graph.pieces(node)?;
    let rows = rows.fixed().filter(|rows| *rows > 1)?;
    if is_cpu && graph[whole].bytes().fixed()? / rows >= LONG_ROW_BYTES * pieces.len() as i64 {
        return None;
    }
    let cells = fixed(&Vec::from_iter(pieces.iter().map(|it| graph[*it].cells().over(rows))))?;
    let run = cells.iter().copied().fold(0, gcd);
    let widths = Vec::from_iter(cells.into_iter().map(|cells| cells / run));
    let is_concat = node.inputs.len() > 1;
    let grid = Grid { rows, columns: widths.iter().sum(), run, widths, is_concat };

    let (name, kind) = (&node.name, graph[whole].kind);
    let laid = graph.add(&format!("{name}/pieces"), kind, &[graph[whole].cells()]);
    let (dag, tables) = grid.kernel(kind.storage());
    let add_table =
        |data| graph.add_constant(&format!("{name}/table"), Kind::Plain(Scalar::I32), data);
    let tables: Vec<ValueId> = tables.into_iter().map(add_table).collect();
    let kernel = |from, to| {
        Node::new(
            name,
            &node.operator,
            [vec![from], tables].concat(),
            vec![to],
            Work::Formulas(dag),
        )
    };
    Some(if is_concat {
        [Node { outputs: vec![laid], ..node.clone() }, kernel(laid, whole)]
    } else {
        [kernel(whole, laid), Node { inputs: vec![laid], ..node.clone() }]
    })
}

pub fn run(graph: &mut Graph, is_cpu: bool) {
    for node in std::mem::take(&mut graph.nodes) {
        match expand(graph, &node, is_cpu) {
            Some(pair) => graph.nodes.extend(pair),
            None => graph.nodes.push(node),
        }
    }
}
