// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs commands, one tile at a time.
//!
//! A tile loads its operands into scratch memory, has `vnpu_math` compute, and stores, except for
//! those that it uses [in place](in_place). It either happens whole or changes nothing, and all that
//! leads from one tile to the next is in [`Progress`].
//! Scratch memory is never cleared: no result depends on what a tile did not put there.

mod attention;
mod bytes;
mod depthwise;
mod elementwise;
mod epilogue;
mod in_place;
mod index;
mod launch;
mod operand;
mod pool;
mod product;
mod rows;
mod tiling;
mod weights;
mod windows;

pub(crate) use bytes::step_move;
pub(crate) use elementwise::prepare;
pub(crate) use launch::{find_site, saves_launches, settle_launch, transfer_launch};

use crate::{
    port::{Port, Trap},
    Host, Memory, Wait,
};
use vnpu_hw::{
    command::Command,
    loan::Loan,
    regs::EngineKind,
    slot::Cause,
    tile::{Call, Carry, Step},
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The most elements that a tile stores, or loads of one operand other than a product's factors.
const TILE: u32 = 8192;

/// The parts of scratch memory, as offsets.
mod area {
    /// Holds a tile of the widest type. The extra keeps the areas off each other's cache sets.
    pub(super) const SLOT: u32 = 8 * super::TILE + 320;
    /// Three operands. The result replaces the first.
    pub(super) const X: u32 = 0;
    pub(super) const Y: u32 = X + SLOT;
    pub(super) const Z: u32 = Y + SLOT;
    /// An operand in its own type, before or after conversion.
    pub(super) const RAW: u32 = Z + SLOT;
    /// An operand in the order that it has in memory.
    pub(super) const STAGE: u32 = RAW + SLOT;
    /// The left factor of a product.
    pub(super) const A: u32 = STAGE + 2 * SLOT;
    pub(super) const A_SIZE: u32 = 128 << 10;
    /// The right factor, the keys and values of attention, or a patch of an image.
    pub(super) const B: u32 = A + A_SIZE;
    pub(super) const B_SIZE: u32 = 576 << 10;
    /// For each column of an integer `B`, its zero point and its sum.
    pub(super) const B_ZERO: u32 = B + B_SIZE;
    pub(super) const B_SUMS: u32 = B_ZERO + 4096;
    /// What the sums of each column start from, if all rows share that.
    pub(super) const B_START: u32 = B_SUMS + 2048;
    /// The greatest magnitude in an integer `B`.
    pub(super) const B_MOST: u32 = B_SUMS + 4096;
    pub(super) const END: u32 = B_MOST + 64;
}

pub(crate) fn scratch_size(kind: EngineKind) -> usize {
    (match kind {
        EngineKind::Compute => area::END,
        EngineKind::Copy => area::A,
        EngineKind::Paging => area::Y,
    }) as usize
}

/// The most separate writes in a tile: each of its elements may lie across two pages.
pub(crate) fn staged_writes(kind: EngineKind) -> usize {
    match kind {
        EngineKind::Paging => 0,
        _ => 2 * TILE as usize,
    }
}

/// How far a command has come. A save area may hold any values here.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Progress {
    /// The tiles that are done, or for some commands the bytes or nanoseconds.
    pub(crate) tile: u64,
    /// Not 0 once a launch has state of its own in scratch memory.
    pub(crate) launch: u64,
    /// Not 0 if `carry` may not be all zeros.
    carries: u64,
    carry: Carry,
}

impl Progress {
    #[inline]
    pub(crate) fn clear(&mut self) {
        (self.tile, self.launch) = (0, 0);
        if self.carries != 0 {
            self.zero();
        }
    }
}

/// What the current command keeps on the engine between tiles, and can make again if it is lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resident {
    Nothing,
    /// This block of a product's right factor, or this head of attention, is in scratch memory.
    Block(u64),
    /// A launch's arguments, constants and code are in scratch memory.
    Kernel,
    /// A delay has been counted up to this time.
    Clock(u64),
}

/// What comes after a tile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    More,
    /// More, but not yet.
    Wait(Wait),
    /// More at this time, or when another engine stores a value.
    Poll(u64),
    /// The next command.
    Done,
}

/// All that a tile works with.
pub(crate) struct Work<'w, 'p, 'a, H, M> {
    pub(crate) host: &'w H,
    pub(crate) port: &'w mut Port<'p, 'a, M>,
    pub(crate) scratch: &'w mut [u8],
    pub(crate) progress: &'w mut Progress,
    pub(crate) resident: &'w mut Resident,
}

/// Bytes of scratch memory.
fn bytes(scratch: &mut [u8], at: u32, len: u32) -> Result<&mut [u8], Trap> {
    let range = at as usize..at as usize + len as usize;
    scratch.get_mut(range).ok_or(Cause::BadCommand.into())
}

/// A few bytes of scratch memory.
fn array<const N: usize>(scratch: &mut [u8], at: u32) -> Result<&mut [u8; N], Trap> {
    let array = scratch
        .get_mut(at as usize..)
        .and_then(<[u8]>::first_chunk_mut);
    array.ok_or(Cause::BadCommand.into())
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    /// Does the next tile of `command`.
    #[inline]
    pub(crate) fn step(&mut self, command: &Command) -> Result<Flow, Trap> {
        match command {
            Command::Nop(_) => Ok(Flow::Done),
            Command::Fill(c) => self.fill(c),
            Command::CopyBytes(c) => self.copy(c),
            Command::WriteValue(c) => self.write_value(c.address, c.value),
            Command::WaitValue(c) => self.wait_value(c),
            Command::Timestamp(c) => self.write_value(c.address, self.host.now()),
            Command::Barrier(c) => self.barrier(c),
            Command::Delay(c) => Ok(self.delay(c)),
            Command::Convert(c) => self.convert(c),
            Command::Unary(c) => self.unary(c),
            Command::Binary(c) => self.binary(c),
            Command::Ternary(c) => self.ternary(c),
            Command::Reduce(c) => self.reduce(c),
            Command::Rows(c) => self.rows(c),
            Command::Gather(c) => self.gather(c),
            Command::Scatter(c) => self.scatter(c),
            Command::MatMul(c)
                if c.shape[4] == 1 && c.product.packed && c.product.a.ty.is_float() =>
            {
                self.matmul_row(c)
            }
            Command::MatMul(c) => self.matmul(c),
            Command::MatMulBits(c) => self.matmul_bits(c),
            Command::Pack(c) => self.pack(c),
            Command::Conv(c) => self.conv(c),
            Command::Pool(c) => self.pool(c),
            Command::Attention(c) => self.attention(c),
            Command::Launch(c) => self.launch(c),
        }
    }

    /// Runs `tile` on the next of `count` tiles, if one is left.
    fn next_of(
        &mut self,
        count: u64,
        tile: impl FnOnce(&mut Self, u64) -> Result<(), Trap>,
    ) -> Result<Flow, Trap> {
        if self.progress.tile < count {
            tile(self, self.progress.tile)?;
            self.progress.tile += 1;
        }
        Ok(if self.progress.tile < count {
            Flow::More
        } else {
            Flow::Done
        })
    }

    /// Does a step that carries nothing from tile to tile.
    fn math(&mut self, step: Step) -> Result<(), Trap> {
        compute(self.host, self.scratch, &mut self.progress.carry, &step)
    }
}

fn compute(
    host: &impl Host,
    scratch: &mut [u8],
    carry: &mut Carry,
    step: &Step,
) -> Result<(), Trap> {
    compute_with(host, scratch, carry, step, &[])
}

fn compute_with(
    host: &impl Host,
    scratch: &mut [u8],
    carry: &mut Carry,
    step: &Step,
    lent: &[Loan<'_>],
) -> Result<(), Trap> {
    let mut call = Call {
        scratch,
        carry,
        step,
        lent,
        done: false,
    };
    host.math(&mut call);
    call.done.then_some(()).ok_or(Cause::BadCommand.into())
}
