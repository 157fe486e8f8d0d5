// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The fields of each command, in the order in which they are encoded.
//!
//! A tensor command's operands are indexed by its `shape` unless a field says otherwise. Inputs are
//! converted to the type that the command computes in ([`Type::domain`]), and the result to the
//! type of `dst`. `dst` may be the very same elements as an input of [`Convert`], [`Unary`],
//! [`Binary`], [`Ternary`] and [`Rows`]. Any other overlap makes the command invalid.

use super::{field::records, *};

records! {
    /// Does nothing.
    Nop {}

    /// Fills bytes with a repeating pattern.
    Fill {
        /// The first byte.
        dst: u64,
        /// How many bytes.
        size: u64,
        /// Byte `i` of the range gets byte `i % 8` of this.
        pattern: u64,
    }

    /// Copies bytes between ranges that do not overlap.
    CopyBytes {
        /// The first byte written.
        dst: u64,
        /// The first byte read.
        src: u64,
        /// How many bytes.
        size: u64,
    }

    /// Stores 64 bits at once, past the engine's cache, which it does not flush.
    WriteValue {
        /// Where, aligned to 8.
        address: u64,
        /// What.
        value: u64,
    }

    /// Waits until 64 bits in memory, read past the cache, reach a value. Counts as engine time.
    WaitValue {
        /// Where, aligned to 8.
        address: u64,
        /// The least value that ends the wait.
        value: u64,
    }

    /// Stores the device's clock, in nanoseconds, as [`WriteValue`] does.
    Timestamp {
        /// Where, aligned to 8.
        address: u64,
    }

    /// Acts on the engine's cache. An engine runs commands in order, so they need no other barrier.
    Barrier {
        /// Writes dirty bytes to memory.
        flush: bool,
        /// Drops clean bytes, so that later reads see memory.
        invalidate: bool,
    }

    /// Occupies the engine: a load of known length for tests of scheduling.
    Delay {
        /// Engine time. Time spent preempted does not count.
        nanoseconds: u64,
    }

    /// `dst = src`. Floats round to nearest even, or truncate and saturate to an integer type;
    /// integers wrap. Between equal types the bits are copied. An immediate `src` makes it a fill.
    Convert {
        /// The extents.
        shape: Shape,
        /// The output.
        dst: Tensor,
        /// The input.
        src: Tensor,
    }

    /// A unary operation with its parameters.
    Function {
        /// The operation.
        op: UnaryOp,
        /// Its first parameter, if it has one.
        alpha: Float,
        /// Its second parameter, if it has one.
        beta: Float,
    }

    /// `dst = function(src)`.
    Unary {
        /// The extents.
        shape: Shape,
        /// The output.
        dst: Tensor,
        /// The input.
        src: Tensor,
        /// The operation.
        function: Function,
    }

    /// `dst = op(a, b)`.
    Binary {
        /// The extents.
        shape: Shape,
        /// The output.
        dst: Tensor,
        /// The first input.
        a: Tensor,
        /// The second input.
        b: Tensor,
        /// The operation.
        op: BinaryOp,
    }

    /// `dst = op(a, b, c)`.
    Ternary {
        /// The extents.
        shape: Shape,
        /// The output.
        dst: Tensor,
        /// The first input.
        a: Tensor,
        /// The second input.
        b: Tensor,
        /// The third input.
        c: Tensor,
        /// The operation.
        op: TernaryOp,
    }

    /// Reduces the innermost `axes` dimensions of `src`.
    Reduce {
        /// The extents of `src`. None of the reduced ones is 0.
        shape: Shape,
        /// The output. Its strides along the reduced dimensions are ignored.
        dst: Tensor,
        /// The input.
        src: Tensor,
        /// The operation.
        op: ReduceOp,
        /// How many dimensions are reduced, up to [`RANK`].
        axes: u32,
    }

    /// Applies a function to each row.
    Rows {
        /// The extents. A row runs along the last.
        shape: Shape,
        /// The output.
        dst: Tensor,
        /// The input.
        src: Tensor,
        /// Optional factors.
        scale: Tensor,
        /// Optional addends.
        bias: Tensor,
        /// The operation.
        op: RowOp,
        /// What the normalisations add under the root.
        epsilon: Float,
    }

    /// An axis that is walked by indices from memory. A negative index counts from the end.
    Lookup {
        /// An integer index for each element of the command's shape.
        indices: Tensor,
        /// Elements from one index to the next.
        stride: i32,
        /// The axis's extent.
        extent: u32,
        /// If not 0, where the 64-bit value 1 is stored when an index is out of range.
        report: u64,
    }

    /// `dst[i] = src[i, indices[i]]`, or 0 where the index is out of range.
    Gather {
        /// The extents.
        shape: Shape,
        /// The output.
        dst: Tensor,
        /// The table, of the same type.
        src: Tensor,
        /// The extra axis of `src`.
        lookup: Lookup,
    }

    /// `dst[i, indices[i]] = op(itself, src[i])` in row-major order, skipping bad indices.
    Scatter {
        /// The extents.
        shape: Shape,
        /// The table.
        dst: Tensor,
        /// The updates, of the same type.
        src: Tensor,
        /// The extra axis of `dst`.
        lookup: Lookup,
        /// How updates are applied.
        op: ScatterOp,
    }

    /// What [`MatMul`] and [`Conv`] share:
    /// `dst = activation(Σ (a - a_zero) * (b - b_zero) * scale + bias + residual)`.
    ///
    /// `a` and `b` are both floats, summed in `f32` by one chain of FMAs in the order of `k`, or
    /// both 8-bit integers, summed in `i32`.
    Product {
        /// `F32`; or, from integers and with nothing after the sum, `I32`. It holds partial sums
        /// while the command runs, so it overlaps no input.
        dst: Tensor,
        /// The left factor.
        a: Tensor,
        /// The right factor. Dimension 4 is `k`, and 5 is `n`.
        b: Tensor,
        /// Optional, for integers, of `a`'s type. Constant along `n`; one value in a [`Conv`].
        a_zero: Tensor,
        /// Optional, for integers, of `b`'s type. Constant along the rows.
        b_zero: Tensor,
        /// Optional factors.
        scale: Tensor,
        /// Optional addends.
        bias: Tensor,
        /// More optional addends.
        residual: Tensor,
        /// Applied last.
        activation: Function,
        /// Each matrix of `b` was written by [`Pack`]. Its last two strides are ignored.
        packed: bool,
    }

    /// Batched matrix multiplication.
    MatMul {
        /// Four batch extents, `m` and `n`. Dimension 5 of `a` is `k`.
        shape: Shape,
        /// The operands.
        product: Product,
        /// The length of each sum.
        k: u32,
    }

    /// Rewrites a matrix as an engine wants its right factor, in [`packed_size`] bytes.
    Pack {
        /// The first byte written. Floats are written as `F32`, integers keep their type.
        dst: u64,
        /// The matrix. Dimension 4 is `k`, and 5 is `n`.
        src: Tensor,
        /// Rows.
        k: u32,
        /// Columns.
        n: u32,
    }

    /// A window that slides over dimensions 2 to 4. Tap `t` of output `o` is input element
    /// `o * stride + t * dilation - pad`, and is padding if there is no such element.
    Window {
        /// The input's extents.
        input: [u32; 3],
        /// Taps, at least 1.
        kernel: [u32; 3],
        /// From one output to the next, at least 1.
        stride: [u32; 3],
        /// From one tap to the next, at least 1.
        dilation: [u32; 3],
        /// Padding before the input. That after it follows from the output's extents.
        pad: [i32; 3],
    }

    /// Convolution: a [`MatMul`] whose rows are the windows of `a`. Fastest with channels innermost
    /// in memory.
    ///
    /// `a` is indexed by group, batch, the three input extents and channel. `b` holds a matrix for
    /// each group (dimension 0), whose `k` counts taps in row-major order, and channels within them.
    Conv {
        /// Groups, batch, three output extents, and output channels in a group.
        shape: Shape,
        /// The operands. Padding reads as `a_zero`, or 0.
        product: Product,
        /// The window.
        window: Window,
        /// Input channels in a group.
        channels: u32,
        /// The window sees `spread - 1` elements of padding between neighbours of the input. It
        /// is 1, except in a transposed convolution.
        spread: [u32; 3],
    }

    /// Pooling and depthwise convolution, in `f32`: `dst = activation(op(window) + bias)`.
    Pool {
        /// Two batch extents, three output extents, and channels.
        shape: Shape,
        /// The output.
        dst: Tensor,
        /// The input.
        src: Tensor,
        /// Optional, for [`PoolOp::Sum`]. Dimensions 2 to 4 are the taps.
        weights: Tensor,
        /// Optional addends.
        bias: Tensor,
        /// The window, of at most [`MAX_POOL_TAPS`] taps.
        window: Window,
        /// The operation.
        op: PoolOp,
        /// Applied last.
        activation: Function,
    }

    /// `dst = softmax(query × key * scale + bias) × value`, of floats. The scores never reach memory.
    /// Up to [`Attention::EXACT_KEYS`] keys it gives the same bits as a [`MatMul`], a [`Rows`] and
    /// another [`MatMul`]. More keys are taken in pieces, which rounds differently.
    Attention {
        /// Four batch extents, the queries, and at most [`Attention::MAX_WIDTH`] columns.
        shape: Shape,
        /// The output, as `F32`.
        dst: Tensor,
        /// Dimension 5 counts features.
        query: Tensor,
        /// Dimension 4 counts features, and 5 keys.
        key: Tensor,
        /// Dimension 4 counts keys.
        value: Tensor,
        /// Optional factors. Dimension 5 counts keys.
        scale: Tensor,
        /// Optional addends. Dimension 5 counts keys.
        bias: Tensor,
        /// From 1 to [`Attention::MAX_WIDTH`].
        features: u32,
        /// From 1 to [`Attention::MAX_KEYS`].
        keys: u32,
    }

    /// A [`MatMul`] of floats by one matrix of weights of a few bits each, which stay so in memory.
    /// Weight `q` stands for `(q - zero) * step` in `f32`. Unless `rounded`, the bits of the result
    /// are those of a [`MatMul`] by these numbers.
    MatMulBits {
        /// Five extents that count rows, and `n`.
        shape: Shape,
        /// The output, as `F32`.
        dst: Tensor,
        /// The left factor. Dimension 5 is `k`.
        a: Tensor,
        /// Optional factors.
        scale: Tensor,
        /// Optional addends.
        bias: Tensor,
        /// More optional addends.
        residual: Tensor,
        /// Applied last.
        activation: Function,
        /// A matrix of `U8`s that [`Pack`] wrote. A byte holds neighbours along `k`, the first in its
        /// low bits.
        weights: u64,
        /// A matrix of floats that [`Pack`] wrote, with a row for each block.
        steps: u64,
        /// Likewise, or 0 if every zero is half of `2^bits`.
        zeros: u64,
        /// The length of each sum.
        k: u32,
        /// 2, 4 or 8.
        bits: u32,
        /// The weights along `k` that share a step and a zero: a multiple of [`MatMulBits::GRAIN`].
        block: u32,
        /// Each block of a row of `a` is first rounded to whole multiples of its greatest magnitude
        /// over 127, so that the products are of integers. See [`MatMulBits::can_round`].
        rounded: bool,
    }
}

impl MatMulBits {
    /// The most weights in a word. No word then lies across two blocks.
    pub const GRAIN: u32 = 16;
    /// With `rounded`, this many products are summed as integers, and those sums in `f32`.
    pub const GROUP: u32 = 32;

    /// Whether it may be `rounded`: with weights of 4 bits, in whole groups, and at most 256 to a
    /// block.
    pub fn can_round(&self) -> bool {
        self.bits == 4 && self.block <= 256 && (self.k | self.block) % Self::GROUP == 0
    }

    /// Its float operands, as those of the product that it stands for.
    pub fn product(&self) -> Product {
        Product {
            dst: self.dst,
            a: self.a,
            b: Tensor::immediate(Type::F32, 0),
            scale: self.scale,
            bias: self.bias,
            residual: self.residual,
            activation: self.activation,
            ..Product::default()
        }
    }

    /// The bytes of `weights`, and of `steps` or `zeros`, that `columns` columns take.
    pub fn sizes(&self, columns: u32) -> [u64; 2] {
        let per_byte = 8u32.checked_div(self.bits).unwrap_or(1);
        [
            packed_size(Type::U8, self.k.div_ceil(per_byte.max(1)), columns),
            packed_size(Type::F32, self.k.div_ceil(self.block.max(1)), columns),
        ]
    }
}

impl Attention {
    /// The most keys.
    pub const MAX_KEYS: u32 = 1 << 24;
    /// The most keys that are taken at once.
    pub const EXACT_KEYS: u32 = 512;
    /// The most features of a key, or columns of a value.
    pub const MAX_WIDTH: u32 = 128;
}

/// The most taps in a [`Pool`]'s window.
pub const MAX_POOL_TAPS: u64 = 4096;

/// Columns in one panel of a packed matrix.
pub const PANEL: u32 = 64;

/// Bytes that [`Pack`] writes for a `k` by `n` matrix of `ty`, saturating.
///
/// The layout is `[n / 64][k][64]` for floats and `[n / 64][k / 4][64][4]` for 8-bit integers, with
/// the divisions rounded up.
pub fn packed_size(ty: Type, k: u32, n: u32) -> u64 {
    let depth = if ty.is_float() { k } else { k.div_ceil(4) };
    elements(&[n.div_ceil(PANEL), depth, PANEL, 4])
}

impl From<UnaryOp> for Function {
    fn from(op: UnaryOp) -> Self {
        Self {
            op,
            ..Self::default()
        }
    }
}

impl Product {
    /// Whether anything is done to the sums.
    pub fn has_epilogue(&self) -> bool {
        let operands = [&self.scale, &self.bias, &self.residual];
        self.activation.op != UnaryOp::Identity || operands.iter().any(|t| t.is_present())
    }
}

impl Conv {
    /// The length of each sum, saturating.
    pub fn k(&self) -> u64 {
        elements(&self.window.kernel).saturating_mul(self.channels.into())
    }
}
