//! The memrefs that a random function takes: their types, and where their cells lie in one call.

use fastrand::Rng;
use hopt_passes::ir::Scalar;

use super::{one_in, pick};

/// The length of a loop's range, or the size that an index needs: `constant + per_n * n`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Length {
    pub constant: i64,
    pub per_n: i64,
}

impl Length {
    pub fn at(self, n: i64) -> i64 {
        self.constant + self.per_n * n
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    RowMajor,
    PaddedRows,
    ColumnMajor,
    /// The type does not tell the strides, but for the last if that is 1.
    Open {
        has_unit_stride: bool,
    },
}

/// A memref that is just large enough for the accesses to it, so that any overrun shows.
pub struct Operand {
    pub name: &'static str,
    /// For each axis, the sizes that the accesses need.
    pub needs: Vec<Vec<Length>>,
    is_dynamic: bool,
    layout: Layout,
}

/// An operand's sizes and strides in one call.
pub struct Shape {
    pub sizes: Vec<i64>,
    pub strides: Vec<i64>,
}

impl Shape {
    /// How many cells there are from its first to its last.
    pub fn span(&self) -> i64 {
        let reaches = self.sizes.iter().zip(&self.strides).map(|(size, step)| (size - 1) * step);
        1 + reaches.sum::<i64>()
    }
}

impl Operand {
    pub fn random(random: &mut Rng, name: &'static str, rank: usize) -> Operand {
        let open = Layout::Open { has_unit_stride: random.bool() };
        let layout = match rank > 0 && one_in(random, 5) {
            true => pick(random, &[Layout::PaddedRows, Layout::ColumnMajor, open, open]),
            false => Layout::RowMajor,
        };
        let has_fixed_strides = matches!(layout, Layout::PaddedRows | Layout::ColumnMajor);
        let is_dynamic = !has_fixed_strides && one_in(random, 4);
        Operand { name, needs: vec![Vec::new(); rank], is_dynamic, layout }
    }

    /// `most` is the greatest `n` of any call.
    pub fn shape(&self, n: i64, most: i64) -> Shape {
        let n = if self.is_dynamic { n } else { most };
        let size = |needs: &Vec<Length>| needs.iter().map(|need| need.at(n)).fold(1, i64::max);
        let sizes = Vec::from_iter(self.needs.iter().map(size));
        let mut inward = Vec::from_iter((0..sizes.len()).rev());
        let (mut stride, padding) = match self.layout {
            Layout::RowMajor | Layout::ColumnMajor => (1, 0),
            Layout::PaddedRows | Layout::Open { has_unit_stride: true } => (1, 3),
            Layout::Open { has_unit_stride: false } => (2, 1),
        };
        if self.layout == Layout::ColumnMajor {
            inward.reverse();
        }
        let mut strides = vec![0; sizes.len()];
        for axis in inward {
            strides[axis] = stride;
            stride = stride * sizes[axis] + padding;
        }
        Shape { sizes, strides }
    }

    /// Makes the rows overlap each other, if the type allows that.
    pub fn fold_rows(&self, shape: &mut Shape, stride: i64) {
        if matches!(self.layout, Layout::Open { .. }) && shape.sizes.len() > 1 {
            shape.strides[0] = stride;
        }
    }

    pub fn memref(&self, element: Scalar, most: i64) -> String {
        let Shape { sizes, strides } = self.shape(most, most);
        let size = |size: &i64| if self.is_dynamic { "?x".into() } else { format!("{size}x") };
        let stride = |(axis, stride): (usize, &i64)| match self.layout {
            Layout::Open { has_unit_stride } if !has_unit_stride || axis + 1 < sizes.len() => {
                "?".into()
            }
            _ => stride.to_string(),
        };
        let strides = Vec::from_iter(strides.iter().enumerate().map(stride)).join(", ");
        let layout = match self.layout {
            Layout::RowMajor => String::new(),
            _ => format!(", strided<[{strides}]>"),
        };
        format!("memref<{}{element}{layout}>", String::from_iter(sizes.iter().map(size)))
    }
}
