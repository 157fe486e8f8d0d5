// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The chip's inner interface: the steps of arithmetic that the model asks of `vnpu_math`.
//!
//! It is here because the module builds the two crates for different floating-point ABIs, so neither
//! may link to the other. Steps work on the engine's scratch memory, and some use
//! [loans](crate::loan).

use crate::{
    command::{BinaryOp, Float, Function, ReduceOp, RowOp, Shape, TernaryOp, Type, PANEL, RANK},
    loan::Loan,
};

/// The bytes of one word of depth in a panel.
pub const PANEL_ROW: u32 = 4 * PANEL;

/// The bytes that [`Step::Round`] writes for each [group](crate::command::MatMulBits::GROUP).
pub const ROUNDED_GROUP_SIZE: u32 = 40;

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
    /// The step's [`Panels`] or [matrices](Matrix), as far as they are not in scratch memory, or a
    /// launch's [`Pages`](crate::lockstep::Pages).
    pub lent: &'a [Loan<'a>],
    /// Set if the step was done. It is refused if it reaches outside `scratch` and `lent`.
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

/// Where a [`Matrix`] starts.
#[derive(Clone, Copy, Debug)]
pub enum Home {
    /// At this offset in scratch memory.
    Scratch(u32),
    /// At the start of this one of [`Call::lent`], which holds all of it.
    Lent(u32),
}

/// Rows of consecutive words.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// The first word.
    pub home: Home,
    /// Words from one row to the next. With 0, one row stands for all.
    pub pitch: u32,
}

impl Matrix {
    /// The matrix at offset `at` in scratch memory.
    #[inline(always)]
    pub fn in_scratch(at: u32, pitch: u32) -> Self {
        let home = Home::Scratch(at);
        Self { home, pitch }
    }
}

/// Turns complete sums into results while they are still in registers: `clip(sum * scale + bias +
/// residual)` in `f32`, rounded after each operation, with NaNs made canonical. Each operand has
/// the shape of the sums, and may be left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue {
    /// The scale, the bias and the residual.
    pub operands: [Option<Matrix>; 3],
    /// The least and the greatest result.
    pub bounds: Option<[Float; 2]>,
}

/// The size and places of one block of a matrix product. A *word* is an `f32`, or four 8-bit
/// integers that are neighbours along `k`.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// The left factor: `rows` rows of `depth` words.
    pub a: Matrix,
    /// The right factor. Each of its rows is a whole panel of `depth` by 64 words.
    pub b: Matrix,
    /// What the sums start from, if not from zero. It may be `dst`.
    pub start: Option<Matrix>,
    /// Where the `rows` by `columns` sums go.
    pub dst: Matrix,
    /// What is done to the sums first. It gives `f32`s from integers too. Without it, a NaN among
    /// the sums may have any payload.
    pub epilogue: Option<Epilogue>,
    /// Rows of the output.
    pub rows: u32,
    /// Columns of the output.
    pub columns: u32,
    /// Words in each sum.
    pub depth: u32,
    /// What the words hold.
    pub factors: Factors,
    /// Addresses in the host, as `u64`, of cache lines that the engine will soon need. They are
    /// prefetched while the block is multiplied, and never accessed.
    pub ahead: Span,
}

/// Neighbouring panels of packed weights: all their rows of words, then those of their steps, and
/// then those of their zeros.
#[derive(Clone, Copy, Debug)]
pub struct Panels {
    /// Their offset, if they are not [lent](Call::lent).
    pub at: u32,
    /// How many rows there are of each of the three.
    pub rows: [u32; 3],
    /// Weights in each column.
    pub depth: u32,
}

/// The form of the weights of a [`MatMulBits`](crate::command::MatMulBits).
#[derive(Clone, Copy, Debug)]
pub struct Bits {
    /// Bits in a weight.
    pub bits: u32,
    /// How many weights of a column belong to the first block, which may have begun before the panel.
    pub first_block: u32,
    /// How many belong to each of the others.
    pub block: u32,
    /// Without zeros, each is half of `2^bits`.
    pub has_zeros: bool,
}

/// What the factors of a [`RowProduct`] hold.
#[derive(Clone, Copy, Debug)]
pub enum Weights {
    /// Both hold `f32`s.
    Floats,
    /// The left holds `f32`s. The results have the bits of `Expand` and `Multiply`.
    Bits(Bits),
    /// The left is from [`Step::Round`], and the weights have 4 bits and start a block.
    Nibbles(Bits),
}

/// A product whose rows go through the weights one at a time.
#[derive(Clone, Copy, Debug)]
pub struct RowProduct {
    /// Offset of the left factor.
    pub a: u32,
    /// The right factor.
    pub panels: Panels,
    /// What they hold.
    pub weights: Weights,
    /// Offset of the `rows` by `columns` sums.
    pub sums: u32,
    /// Rows of the output.
    pub rows: u32,
    /// Columns of the output.
    pub columns: u32,
    /// Whether to go on from the sums that are there, not from zero.
    pub accumulate: bool,
}

/// Positions in lines, with the channels innermost.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    /// The first line, with a row for each position.
    pub line: Matrix,
    /// Words from one line to the next.
    pub pitch: u32,
    /// How many lines there are, and positions in each.
    pub extents: [u32; 2],
}

/// A depthwise convolution in `f32`. Each product is rounded, and added in the order of the taps.
/// Each pair of numbers is for the lines, and then for the positions in a line.
#[derive(Clone, Copy, Debug)]
pub struct Depthwise {
    /// The outputs.
    pub dst: Image,
    /// The input. A tap outside it sees zero.
    pub src: Image,
    /// Channels in a position.
    pub channels: u32,
    /// The taps of a window.
    pub kernel: [u32; 2],
    /// From one window to the next.
    pub stride: [u32; 2],
    /// From one tap to the next.
    pub dilation: [u32; 2],
    /// How far before `src` the first window starts.
    pub pad: [u32; 2],
    /// Offset of a row of weights for each tap.
    pub weights: u32,
    /// Its operands have a row for each position of `dst`.
    pub epilogue: Epilogue,
}

impl Depthwise {
    /// The fewest channels.
    pub const MIN_CHANNELS: u32 = 8;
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
    /// Runs `budget` instructions of the launch in the [`Core`](crate::warp::Core), or fewer. With
    /// `lockstep` a block's warps may run together, and then may finish their line of code.
    Warps { budget: u32, lockstep: bool },
    /// Multiplies a block.
    Multiply(Block),
    /// Writes the numbers that one panel of bits stands for to `dst`, as a panel of `f32`s.
    Expand { panel: Panels, bits: Bits, dst: u32 },
    /// Rounds rows of `depth` floats to 8 bits, with a scale for each block, and writes them to `dst`.
    Round {
        x: Span,
        depth: u32,
        block: u32,
        dst: u32,
    },
    /// A NaN among the sums may have any payload until `Finish`.
    MultiplyRows(RowProduct),
    /// Writes the outputs.
    Depthwise(Depthwise),
    /// Turns a piece of each row of scores in `x` into weights: an online softmax. The carry has each
    /// row's greatest score and total weight so far, two rows to an entry. After the first piece, the
    /// rows of `width` weighted sums at `sums` are scaled to match. A whole row gets the bits of
    /// `Rows`.
    Weigh {
        x: Span,
        piece: Piece,
        sums: u32,
        width: u32,
    },
    /// Applies `epilogue` to the rows of `columns` sums in `x`.
    Finish {
        x: Span,
        columns: u32,
        epilogue: Epilogue,
    },
    /// Writes the greatest magnitude among the `i8`s of `x` to the byte at `dst`.
    Magnitude { dst: u32, x: Span },
    /// Inverts the top bit of each byte, which turns `u8` into `i8` less 128, and back.
    FlipSigns(Span),
    /// Adds to the `sums` of an integer block what corrects them for its zero points. These are `i32`
    /// arrays by row and by column, and `b_sums` holds the sum of each column of the right factor.
    /// The left one is at `a`, in rows of `k` bytes that are padded to whole words.
    Offset {
        sums: u32,
        a: u32,
        k: u32,
        a_zero: Span,
        b_zero: Span,
        b_sums: u32,
    },
}
