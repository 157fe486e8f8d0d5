// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The chip's inner interface: the steps of arithmetic that the model asks of `vnpu_math`.
//!
//! It is here because the module builds the two crates for different floating-point ABIs, so neither
//! may link to the other. Steps work on the engine's scratch memory alone.

use crate::command::{BinaryOp, Float, Function, ReduceOp, RowOp, Shape, TernaryOp, Type, RANK};

/// The most rows that can carry a result from one tile to the next.
pub const CARRY_ROWS: usize = 16;

/// What each row of a reduction or a long row function has gathered so far.
pub type Carry = [[u64; 2]; CARRY_ROWS];

/// One request for arithmetic.
pub struct Call<'a> {
    /// The engine's scratch memory, aligned to 64.
    pub scratch: &'a mut [u8],
    /// Partial results, which are part of the saved state.
    pub carry: &'a mut Carry,
    /// What to do.
    pub step: &'a Step,
    /// Set if the step was done. It is refused if it reaches outside `scratch`.
    pub done: bool,
}

/// Consecutive elements in scratch memory. An input shorter than its output repeats.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// Offset in bytes.
    pub at: u32,
    /// Length in elements.
    pub len: u32,
}

/// Strided elements in scratch memory.
#[derive(Clone, Copy, Debug)]
pub struct View {
    /// Offset of element 0 in bytes.
    pub at: u32,
    /// In elements.
    pub strides: [i32; RANK],
}

/// The elements of a product's factors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factors {
    /// `f32`.
    Floats,
    /// `u8` on the left and `i8` on the right. Twice the size of the left factor, just behind it,
    /// may be overwritten.
    Bytes,
    /// The same, with none on the right beyond [`SMALL_BYTE`]. Many models are quantized so, since
    /// two products then fit in 16 bits, which is quicker with AVX2.
    SmallBytes,
}

/// The greatest magnitude in the right factor of [`Factors::SmallBytes`].
pub const SMALL_BYTE: u8 = 64;

/// The size and places of one block of a matrix product. A *word* is an `f32`, or four 8-bit
/// integers that are neighbours along `k`.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// Offset of the left factor: `rows` rows of `depth` words, `pitch` words apart.
    pub a: u32,
    /// Words from one row of `a` to the next.
    pub pitch: u32,
    /// Offset of the right factor, in panels of `depth` by 64 words.
    pub b: u32,
    /// Offset of the `rows` by `columns` sums.
    pub sums: u32,
    /// Rows of the output.
    pub rows: u32,
    /// Columns of the output.
    pub columns: u32,
    /// Words in each sum.
    pub depth: u32,
    /// What the words hold.
    pub factors: Factors,
    /// Whether to go on from the sums that are there, not from zero.
    pub accumulate: bool,
    /// Addresses in the host, as `u64`, of cache lines that the engine will soon need. They are
    /// prefetched while the block is multiplied, and never accessed.
    pub ahead: Span,
}

/// One panel of the weights of a [`MatMulBits`](crate::command::MatMulBits), in scratch memory.
#[derive(Clone, Copy, Debug)]
pub struct BitPanel {
    /// Offset of the words of weights, in rows of 64.
    pub words: u32,
    /// Offset of a row of 64 `f32`s for each block.
    pub steps: u32,
    /// Likewise, unless every zero is half of `2^bits`.
    pub zeros: Option<u32>,
    /// Bits in a weight.
    pub bits: u32,
    /// Weights in each column.
    pub depth: u32,
    /// How many of them belong to the first block, which may have begun before the panel.
    pub first_block: u32,
    /// How many belong to each of the others.
    pub block: u32,
}

/// Where a tile lies along rows that may be longer than it.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// Elements of each row in this tile.
    pub columns: u32,
    /// Elements of each row before this tile.
    pub before: u64,
    /// Elements in a whole row.
    pub total: u64,
}

/// One step of arithmetic. `domain` is `F32`, `I64` or `U64`: the type of the step's spans.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Step {
    /// Copies elements of `size` bytes from one layout to another.
    Arrange {
        size: u32,
        extents: Shape,
        dst: View,
        src: View,
    },
    /// Converts `src.len` elements. One of the types is a domain.
    Cast {
        dst: u32,
        to: Type,
        src: Span,
        from: Type,
    },
    /// `x = function(x)`.
    Unary {
        function: Function,
        domain: Type,
        x: Span,
    },
    /// `x = op(x, y)`.
    Binary {
        op: BinaryOp,
        domain: Type,
        x: Span,
        y: Span,
    },
    /// `x = op(x, y, z)`. For `Select`, `x = if z { x } else { y }`.
    Ternary {
        op: TernaryOp,
        domain: Type,
        x: Span,
        y: Span,
        z: Span,
    },
    /// Reduces the rows of `x`. After their last piece the results are at `dst`, indices as `I64`.
    Reduce {
        op: ReduceOp,
        domain: Type,
        dst: u32,
        x: Span,
        piece: Piece,
    },
    /// Does pass `pass` of three over the rows of `x`, or all three if the piece is the whole.
    /// Only the last changes `x`, and `CumSum` has no other.
    Rows {
        op: RowOp,
        domain: Type,
        epsilon: Float,
        x: Span,
        piece: Piece,
        pass: u32,
    },
    /// Runs at most `budget` instructions of the launch in the [`Core`](crate::warp::Core).
    Warps { budget: u32 },
    /// Multiplies a block. A NaN among its sums may have any payload until `Finish`.
    Multiply(Block),
    /// Writes the numbers that the weights stand for to `dst`, as a panel of `f32`s.
    Expand { weights: BitPanel, dst: u32 },
    /// Adds the product of the one row at `a` and the weights to the 64 sums at `sums`. It gives the
    /// bits of `Expand` and `Multiply`.
    MultiplyBits {
        weights: BitPanel,
        a: u32,
        sums: u32,
    },
    /// `x = clip(x * scale + bias + residual, low, high)` in `f32`, rounded after each operation.
    /// An empty operand is left out. With `from_integers`, `x` holds `i32`s at first.
    Finish {
        x: Span,
        from_integers: bool,
        scale: Span,
        addends: [Span; 2],
        bounds: [Float; 2],
    },
    /// Writes the greatest magnitude among the `i8`s of `x` to the byte at `dst`.
    Magnitude { dst: u32, x: Span },
    /// Inverts the top bit of each byte, which turns `u8` into `i8` less 128, and back.
    FlipSigns(Span),
    /// Corrects the sums of an integer block of `k` terms for its zero points. These are `i32`
    /// arrays by row and by column, and `b_sums` holds the sum of each column of `b`.
    Offset {
        block: Block,
        k: u32,
        a_zero: u32,
        b_zero: u32,
        b_sums: u32,
    },
}
