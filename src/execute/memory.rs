//! Memory for a program's arguments, and strided views of memory.

use std::ptr::{NonNull, null_mut};
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use half::{bf16, f16};
use hopt_passes::ir::Scalar;
use hopt_passes::machine::CACHE_LINE;
use hopt_passes::te::Data;
use smallvec::SmallVec;

use crate::execute::jit::Program;

/// The sizes or the strides of a view. Those of the usual ranks need no allocation, and with no more
/// room than that, a view is moved without a call of `memcpy`.
pub type Extents = SmallVec<[i64; 4]>;

/// NumPy asks for huge pages from this size on, which spares a new array most of its page faults.
const HUGE_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("out of memory: {0}")]
pub struct NoMemory(pub String);

/// Of a row-major array.
pub fn dense_strides(sizes: &[i64]) -> Extents {
    let (mut strides, mut cells) = (Extents::from_slice(sizes), 1_i64);
    for stride in strides.iter_mut().rev() {
        cells = cells.saturating_mul(std::mem::replace(stride, cells));
    }
    strides
}

/// A memref's fields. Its cells must be readable and writable for as long as it is used.
#[derive(Clone, Debug)]
pub struct View {
    pub element: Scalar,
    base: *mut u8,
    offset: i64,
    pub sizes: Extents,
    pub strides: Extents,
}

impl View {
    /// # Safety
    ///
    /// The cells must outlive the view.
    pub unsafe fn new(element: Scalar, start: *mut u8, sizes: &[i64], strides: &[i64]) -> View {
        View::at(element, start, 0, sizes, strides)
    }

    fn at(element: Scalar, base: *mut u8, offset: i64, sizes: &[i64], strides: &[i64]) -> View {
        let sizes = Extents::from_slice(sizes);
        View { element, base, offset, sizes, strides: Extents::from_slice(strides) }
    }

    /// Reads the fields as a kernel gets them.
    ///
    /// # Safety
    ///
    /// The words must describe memory that outlives the view.
    pub unsafe fn from_words(element: Scalar, words: &[u64]) -> View {
        let extents: Vec<i64> = words[3..].iter().map(|word| *word as i64).collect();
        let (sizes, strides) = extents.split_at(extents.len() / 2);
        View::at(element, words[1] as *mut u8, words[2] as i64, sizes, strides)
    }

    pub fn words(&self) -> impl Iterator<Item = u64> + '_ {
        let extents = self.sizes.iter().chain(&self.strides).map(|extent| *extent as u64);
        [self.base as u64, self.base as u64, self.offset as u64].into_iter().chain(extents)
    }

    /// The address of the first cell.
    pub fn start(&self) -> *mut u8 {
        self.base.wrapping_offset((self.offset * self.element.bytes()) as isize)
    }

    pub fn is_empty(&self) -> bool {
        self.sizes.contains(&0)
    }

    /// Whether its cells are neighbours, in row-major order.
    pub fn is_dense(&self) -> bool {
        let step = |cells: i64, (size, stride): (&i64, &i64)| {
            (*size == 1 || *stride == cells).then(|| cells.saturating_mul(*size))
        };
        self.sizes.iter().zip(&self.strides).rev().try_fold(1, step).is_some() || self.is_empty()
    }

    pub fn is_aligned(&self) -> bool {
        self.start().addr() & (self.element.bytes() as usize - 1) == 0 || self.is_empty()
    }

    /// The view whose axes are these of its own.
    pub fn reordered(&self, order: &[usize]) -> View {
        let [sizes, strides] =
            [&self.sizes, &self.strides].map(|all| order.iter().map(|axis| all[*axis]).collect());
        View { sizes, strides, ..*self }
    }

    /// Copies its cells to a view of the same type and shape, which shares none of them.
    pub fn copy_to(&self, target: &View) {
        unsafe fn copy<T>(views: [&View; 2], axis: usize, from: *const T, to: *mut T) {
            let Some(&size) = views[0].sizes.get(axis) else {
                return unsafe { to.write_unaligned(from.read_unaligned()) };
            };
            let [down, across] = views.map(|view| view.strides[axis] as isize);
            let is_last = axis + 1 == views[0].sizes.len();
            if is_last && [down, across] == [1, 1] {
                let bytes = size as usize * size_of::<T>();
                return unsafe { to.cast::<u8>().copy_from_nonoverlapping(from.cast(), bytes) };
            }
            for at in 0..size as isize {
                let (from, to) = (from.wrapping_offset(at * down), to.wrapping_offset(at * across));
                match is_last {
                    true => unsafe { to.write_unaligned(from.read_unaligned()) },
                    false => unsafe { copy(views, axis + 1, from, to) },
                }
            }
        }
        assert!(self.element == target.element && self.sizes == target.sizes);
        let (views, from, to) = ([self, target], self.start(), target.start());
        unsafe {
            match self.element.bytes() {
                _ if self.is_empty() => {}
                1 => copy::<u8>(views, 0, from, to),
                2 => copy::<u16>(views, 0, from.cast(), to.cast()),
                4 => copy::<u32>(views, 0, from.cast(), to.cast()),
                _ => copy::<u64>(views, 0, from.cast(), to.cast()),
            }
        }
    }

    pub fn has_byte_over_one(&self) -> bool {
        let mut bits = 0;
        self.each_run(|start, count| {
            bits |= unsafe { std::slice::from_raw_parts(start, count) }.iter().fold(0, |a, b| a | b)
        });
        bits > 1
    }

    pub fn clear(&self) {
        self.each_run(|start, count| unsafe { start.write_bytes(0, count) });
    }

    /// The view with its last two axes swapped.
    pub fn transposed(mut self) -> View {
        let rank = self.sizes.len();
        self.sizes.swap(rank - 2, rank - 1);
        self.strides.swap(rank - 2, rank - 1);
        self
    }

    /// Calls `action` on the address of each cell, in row-major order.
    fn each_cell(&self, axis: usize, cell: *mut u8, action: &mut impl FnMut(*mut u8)) {
        let Some(size) = self.sizes.get(axis) else { return action(cell) };
        for at in 0..*size {
            self.each_cell(
                axis + 1,
                cell.wrapping_offset((at * self.strides[axis] * self.element.bytes()) as isize),
                action,
            );
        }
    }

    /// Calls `action` on the address and the bytes of each stretch of neighbours, in row-major order.
    fn each_run(&self, mut action: impl FnMut(*mut u8, usize)) {
        if self.is_empty() {
            return;
        }
        let (mut outer, mut cells) = (self.clone(), 1);
        while outer.strides.last() == Some(&cells) {
            outer.strides.pop();
            cells *= outer.sizes.pop().expect("each stride has a size");
        }
        let bytes = (cells * self.element.bytes()) as usize;
        outer.each_cell(0, self.start(), &mut |start| action(start, bytes));
    }

    /// A copy of its cells.
    pub fn data(&self) -> Data {
        let mut bytes = Vec::new();
        self.each_run(|start, count| {
            bytes.extend(unsafe { std::slice::from_raw_parts(start, count) })
        });
        Data { element: self.element, shape: self.sizes.to_vec(), bytes }
    }

    /// `data` must have its type and its shape.
    pub fn write(&self, data: &Data) {
        let mut bytes = &data.bytes[..];
        self.each_run(|start, count| {
            let run = bytes.split_off(..count).expect("it has as many cells");
            unsafe { start.copy_from_nonoverlapping(run.as_ptr(), count) }
        });
    }

    /// Those of the one cell of a view of rank 0.
    pub fn bits(&self) -> u64 {
        assert!(self.sizes.is_empty());
        let mut bits = [0; 8];
        unsafe { self.start().copy_to(bits.as_mut_ptr(), self.element.bytes() as usize) };
        u64::from_le_bytes(bits)
    }

    /// The cells, in row-major order.
    pub fn read(&self) -> Vec<f64> {
        let mut cells = Vec::new();
        self.each_cell(0, self.start(), &mut |cell| {
            cells.push(unsafe {
                match self.element {
                    Scalar::F16 => cell.cast::<f16>().read_unaligned().into(),
                    Scalar::BF16 => cell.cast::<bf16>().read_unaligned().into(),
                    Scalar::F32 => cell.cast::<f32>().read_unaligned().into(),
                    Scalar::F64 => cell.cast::<f64>().read_unaligned(),
                    Scalar::I8 => cell.cast::<i8>().read_unaligned().into(),
                    Scalar::I16 => cell.cast::<i16>().read_unaligned().into(),
                    Scalar::I32 => cell.cast::<i32>().read_unaligned().into(),
                    Scalar::I64 => cell.cast::<i64>().read_unaligned() as f64,
                }
            });
        });
        cells
    }

    /// Sets the cells, in row-major order.
    pub fn fill(&self, mut next: impl FnMut() -> f64) {
        self.each_cell(0, self.start(), &mut |cell| unsafe {
            match self.element {
                Scalar::F16 => cell.cast::<f16>().write_unaligned(f16::from_f64(next())),
                Scalar::BF16 => cell.cast::<bf16>().write_unaligned(bf16::from_f64(next())),
                Scalar::F32 => cell.cast::<f32>().write_unaligned(next() as f32),
                Scalar::F64 => cell.cast::<f64>().write_unaligned(next()),
                Scalar::I8 => cell.cast::<i8>().write_unaligned(next() as i8),
                Scalar::I16 => cell.cast::<i16>().write_unaligned(next() as i16),
                Scalar::I32 => cell.cast::<i32>().write_unaligned(next() as i32),
                Scalar::I64 => cell.cast::<i64>().write_unaligned(next() as i64),
            }
        });
    }

    /// Fills the cells with numbers on which a wrong product cannot hide in rounding: the narrow
    /// floats get sixteenths, whose sums of products are exact in f32.
    pub fn randomize(&self, random: &mut fastrand::Rng) {
        self.fill(|| match self.element {
            Scalar::F64 => random.f64() * 2.0 - 1.0,
            _ if !self.element.is_float() => random.i8(..).into(),
            _ => f64::from(random.i8(-16..=16)) / 16.0,
        });
    }
}

/// Where an array lies: between two unreadable pages, or on the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Its first cell is right after the first page.
    Start,
    /// Its last cell is right before the second page.
    #[cfg(test)]
    End,
    /// Its base is this many cache lines after the first page.
    Lines(usize),
    /// It starts a cache line, and takes no call of the system. Its cells start with any values.
    Heap,
}

impl Placement {
    /// For array number `at` of a call, so that the arrays start on different sets of a cache.
    pub fn staggered(at: usize) -> Placement {
        Placement::Lines(at * 11 % 64)
    }
}

/// A view that owns its memory, which starts as zeros unless it is on the heap. Pages that are never
/// touched cost nothing.
#[derive(Debug)]
pub struct Array {
    pub view: View,
    /// Its start and its bytes. With no bytes, the start is `malloc`'s.
    mapping: (*mut u8, usize),
    /// The lowest cell, and how many there are from it to the highest.
    span: (*mut u8, i64),
}

// It owns the mapping.
unsafe impl Send for Array {}

/// What [`Array::mapping`] is, and the first of the bytes.
fn allocate(
    bytes: usize,
    placement: Placement,
    is_sparse: bool,
) -> Option<((*mut u8, usize), *mut u8)> {
    static PAGE: LazyLock<usize> =
        LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize);
    let (line, page) = (CACHE_LINE as usize, *PAGE);
    let padding = match placement {
        Placement::Start => 0,
        #[cfg(test)]
        Placement::End => bytes.next_multiple_of(page) - bytes,
        Placement::Lines(lines) => lines * line,
        // `aligned_alloc` is slower, and leaves fragments that keep it from reusing a large block.
        Placement::Heap => unsafe {
            let start = NonNull::new(libc::malloc(bytes + line))?.as_ptr().cast::<u8>();
            if bytes >= HUGE_BYTES {
                let pages = start.add(start.align_offset(page));
                libc::madvise(pages.cast(), bytes - page, libc::MADV_HUGEPAGE);
            }
            return Some(((start, 0), start.add(start.align_offset(line))));
        },
    };
    let usable = (padding + bytes).next_multiple_of(page);
    let flags =
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | if is_sparse { libc::MAP_NORESERVE } else { 0 };
    unsafe {
        let start = libc::mmap(null_mut(), usable + 2 * page, libc::PROT_NONE, flags, -1, 0);
        let start = (start != libc::MAP_FAILED).then_some(start)?;
        if libc::mprotect(start.byte_add(page), usable, libc::PROT_READ | libc::PROT_WRITE) != 0 {
            libc::munmap(start, usable + 2 * page);
            return None;
        }
        Some(((start.cast(), usable + 2 * page), start.byte_add(page + padding).cast()))
    }
}

impl Array {
    pub fn dense(element: Scalar, sizes: &[i64], placement: Placement) -> Result<Array> {
        Array::strided(element, sizes, &dense_strides(sizes), 0, placement)
    }

    pub fn strided(
        element: Scalar,
        sizes: &[i64],
        strides: &[i64],
        offset: i64,
        placement: Placement,
    ) -> Result<Array> {
        let reaches = || {
            sizes
                .iter()
                .zip(strides)
                .map(|(size, stride)| i128::from((size - 1).max(0)) * i128::from(*stride))
        };
        let (below, above) = (
            reaches().filter(|reach| *reach < 0).fold(0, i128::saturating_add),
            reaches().filter(|reach| *reach > 0).fold(0, i128::saturating_add),
        );
        let cells =
            if sizes.contains(&0) { 0 } else { above.saturating_sub(below).saturating_add(1) };
        let bytes = cells.saturating_mul(element.bytes().into());
        let lack = || NoMemory(format!("an argument takes {bytes} bytes"));
        ensure!(bytes < 1 << 46, lack());
        // Only a sparse view may ask for more than the machine has.
        let is_sparse =
            sizes.iter().map(|size| i128::from(*size)).fold(2, i128::saturating_mul) < cells;
        let (mapping, lowest) = allocate(bytes as usize, placement, is_sparse).ok_or_else(lack)?;
        let base = lowest.wrapping_offset(
            (offset.wrapping_add(below as i64)).wrapping_mul(-element.bytes()) as isize,
        );
        let view = View::at(element, base, offset, sizes, strides);
        Ok(Array { view, mapping, span: (lowest, cells as i64) })
    }

    /// A row-major array of these cells.
    pub fn of(data: &Data, placement: Placement) -> Result<Array> {
        let mut array = Array::dense(data.element, &data.shape, placement)?;
        array.bytes_mut().copy_from_slice(&data.bytes);
        Ok(array)
    }

    /// A row-major copy of a view.
    pub fn copy_of(view: &View, placement: Placement) -> Result<Array> {
        Array::dense(view.element, &view.sizes, placement).inspect(|copy| view.copy_to(&copy.view))
    }

    /// All from the lowest cell to the highest.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let (lowest, cells) = self.span;
        unsafe {
            std::slice::from_raw_parts_mut(lowest, (cells * self.view.element.bytes()) as usize)
        }
    }

    /// Asks for huge pages, which spare the TLB on a large array that is read again and again.
    pub fn prefer_huge_pages(&self) {
        unsafe { libc::madvise(self.mapping.0.cast(), self.mapping.1, libc::MADV_HUGEPAGE) };
    }

    /// The view's cells and all those between them, in the order of their addresses.
    #[cfg(test)]
    pub fn span(&self) -> View {
        let (base, cells) = self.span;
        View {
            element: self.view.element,
            base,
            offset: 0,
            sizes: [cells][..].into(),
            strides: [1][..].into(),
        }
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        match self.mapping {
            (start, 0) => unsafe { libc::free(start.cast()) },
            (start, bytes) => _ = unsafe { libc::munmap(start.cast(), bytes) },
        }
    }
}

/// A call of a function of a lowered module, which takes each array as the fields of a memref.
pub struct Call<'a> {
    program: &'a Program,
    words: Vec<u64>,
}

impl<'a> Call<'a> {
    /// The arrays must have the types that the entry declares. The bits of its scalars follow them.
    pub fn new(program: &'a Program, arrays: &'a [Array], scalars: &[u64]) -> Result<Call<'a>> {
        let fields = arrays.iter().flat_map(|array| array.view.words());
        let words = Vec::from_iter(fields.chain(scalars.iter().copied()));
        ensure!(
            words.len() == program.described[0].parameters,
            "the entry's parameters are not those of its recorded signature"
        );
        Ok(Call { program, words })
    }

    /// Returns the bits of a scalar result.
    #[inline]
    pub fn run(&self) -> u64 {
        unsafe { self.program.call(0, &self.words) }
    }
}
