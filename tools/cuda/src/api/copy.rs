// SPDX-License-Identifier: MIT

//! The many spellings of a copy and of a fill.

use libvnpu::{Pitched, Region};

use super::call::{given, Call};
use crate::action::Action;
use crate::copy::Place::{self, Anywhere, Device, Host};
use crate::copy::{Fill, Transfer};
use crate::handle::Handle;
use crate::{memory, program, require, Error, Result};

/// One side of `CUDA_MEMCPY2D`.
#[repr(C)]
struct Side2D {
    origin: [usize; 2],
    memory: Memory,
    pitch: usize,
}

#[repr(C)]
struct Memory {
    kind: u32,
    on_host: u64,
    on_device: u64,
    array: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
struct Driver2D {
    from: Side2D,
    to: Side2D,
    size: [usize; 2],
}

/// One side of `CUDA_MEMCPY3D`.
#[repr(C)]
struct Side3D {
    origin: Region,
    level: usize,
    memory: Memory,
    reserved: usize,
    pitch: usize,
    rows: usize,
}

/// `CUDA_MEMCPY3D`.
#[repr(C)]
pub struct Driver3D {
    from: Side3D,
    to: Side3D,
    region: Region,
}

/// `cudaPitchedPtr`.
#[derive(Clone, Copy)]
#[repr(C)]
struct PitchedPointer {
    address: u64,
    pitch: usize,
    width: usize,
    rows: usize,
}

/// One side of `cudaMemcpy3DParms`.
#[repr(C)]
struct RuntimeSide {
    array: usize,
    origin: Region,
    pointer: PitchedPointer,
}

/// `cudaMemcpy3DParms`.
#[repr(C)]
pub struct Runtime3D {
    from: RuntimeSide,
    to: RuntimeSide,
    region: Region,
    direction: u32,
}

/// `cudaExtent`.
#[repr(C)]
struct Extent(Region);

/// The box at `origin` in an array at `address`, whose slices have `rows` rows.
fn locate(address: u64, origin: Region, pitch: usize, rows: usize) -> Result<Pitched> {
    let array = Pitched {
        address,
        pitches: [pitch, pitch.saturating_mul(rows)],
    };
    let start = array
        .offset(origin)
        .and_then(|offset| address.checked_add(offset as u64));
    Ok(Pitched {
        address: given(start)?,
        ..array
    })
}

/// The places of the destination and the source, by `cudaMemcpyKind`.
fn places(direction: u32) -> Result<[Place; 2]> {
    let all = [
        [Host; 2],
        [Device, Host],
        [Host, Device],
        [Device; 2],
        [Anywhere; 2],
    ];
    all.get(direction as usize)
        .copied()
        .ok_or(Error::InvalidMemcpyDirection)
}

impl Memory {
    fn locate(&self, origin: Region, pitch: usize, rows: usize) -> Result<(Place, Pitched)> {
        let (place, address) = match self.kind {
            1 => (Host, self.on_host),
            2 => (Device, self.on_device),
            3 => return Err(Error::NotSupported),
            4 => (Anywhere, self.on_device),
            _ => return Err(Error::InvalidValue),
        };
        Ok((place, locate(address, origin, pitch, rows)?))
    }
}

impl Driver2D {
    fn transfer(&self) -> Result<Transfer> {
        let side = |it: &Side2D| {
            it.memory
                .locate([it.origin[0], it.origin[1], 0], it.pitch, 0)
        };
        Ok(Transfer {
            to: side(&self.to)?,
            from: side(&self.from)?,
            region: [self.size[0], self.size[1], 1],
        })
    }
}

impl Driver3D {
    pub fn transfer(&self) -> Result<Transfer> {
        let side = |it: &Side3D| it.memory.locate(it.origin, it.pitch, it.rows);
        Ok(Transfer {
            to: side(&self.to)?,
            from: side(&self.from)?,
            region: self.region,
        })
    }
}

impl Runtime3D {
    pub fn transfer(&self) -> Result<Transfer> {
        require(self.to.array | self.from.array == 0, Error::NotSupported)?;
        let side = |it: &RuntimeSide| {
            locate(
                it.pointer.address,
                it.origin,
                it.pointer.pitch,
                it.pointer.rows,
            )
        };
        let [to, from] = places(self.direction)?;
        Ok(Transfer {
            to: (to, side(&self.to)?),
            from: (from, side(&self.from)?),
            region: self.region,
        })
    }
}

pub fn linear(to: u64, from: u64, size: usize, direction: u32) -> Result<Transfer> {
    let places = places(direction)?;
    Ok(Transfer::linear((places[0], to), (places[1], from), size))
}

fn planar(
    to: (u64, usize),
    from: (u64, usize),
    [width, rows]: [usize; 2],
    direction: u32,
) -> Result<Transfer> {
    require(width <= to.1.min(from.1), Error::InvalidPitchValue)?;
    let places = places(direction)?;
    let side = |place, (address, pitch)| {
        (
            place,
            Pitched {
                address,
                pitches: [pitch, 0],
            },
        )
    };
    Ok(Transfer {
        to: side(places[0], to),
        from: side(places[1], from),
        region: [width, rows, 1],
    })
}

/// The device address of `size` bytes at `offset` in the variable whose host shadow is at `symbol`.
fn in_symbol(call: Call, symbol: usize, offset: usize, size: usize) -> Result<u64> {
    let (address, bytes) = program::variable(&call.context()?, symbol)?;
    require(
        offset.checked_add(size).is_some_and(|end| end <= bytes),
        Error::InvalidValue,
    )?;
    Ok(address + offset as u64)
}

fn to_symbol(
    call: Call,
    symbol: usize,
    from: u64,
    size: usize,
    offset: usize,
    direction: u32,
) -> Result<Transfer> {
    require(places(direction)?[0] != Host, Error::InvalidMemcpyDirection)?;
    linear(
        in_symbol(call, symbol, offset, size)?,
        from,
        size,
        direction,
    )
}

fn from_symbol(
    call: Call,
    to: u64,
    symbol: usize,
    size: usize,
    offset: usize,
    direction: u32,
) -> Result<Transfer> {
    require(places(direction)?[1] != Host, Error::InvalidMemcpyDirection)?;
    linear(to, in_symbol(call, symbol, offset, size)?, size, direction)
}

/// Starts a copy in `stream`. With none, it is the synchronous form, in the default stream.
///
/// # Safety
///
/// The caller keeps [the contract](super).
unsafe fn copy(call: Call, transfer: Transfer, stream: Option<Handle>) -> Result {
    let (is_synchronous, stream) = (stream.is_none(), call.stream(stream.unwrap_or(0))?);
    if is_synchronous {
        stream.capturing.forbid()?;
    }
    let Some(checked) = transfer.check()? else {
        return Ok(());
    };
    if stream.capturing.add(&Action::Copy(transfer))? {
        return Ok(());
    } else if checked.is_pageable() {
        stream.meet()?;
        stream.synchronize()?;
        // SAFETY: By the contract.
        return unsafe { checked.run() };
    }
    // A synchronous copy is in order with the work of every device that it involves.
    let mut waits = is_synchronous && !checked.is_on_device();
    for other in checked
        .other_contexts(&stream.context)
        .filter(|_| is_synchronous)
    {
        other.synchronize()?;
        waits = true;
    }
    // SAFETY: By the contract.
    stream.enqueue(unsafe { checked.work(&stream.context) }?)?;
    if waits {
        stream.synchronize()
    } else {
        Ok(())
    }
}

/// Starts a fill in `stream`. With none, it is the synchronous form, which waits only if the CPU can
/// see the memory.
fn fill(call: Call, fill: Fill, stream: Option<Handle>) -> Result {
    let (is_synchronous, stream) = (stream.is_none(), call.stream(stream.unwrap_or(0))?);
    // SAFETY: A fill reaches only allocations, and checks its range.
    unsafe { Action::Fill(fill).start(&stream) }?;
    let is_seen = || memory::find(fill.to.address).is_some_and(|it| it.kind.is_on_host());
    if is_synchronous && is_seen() {
        stream.synchronize()
    } else {
        Ok(())
    }
}

fn bytes_3d(to: PitchedPointer, value: u32, Extent(region): Extent) -> Result<Fill> {
    let plane = Fill::new(to.address, to.pitch, value, 1, [region[0], region[1]])?;
    Ok(Fill {
        to: locate(to.address, [0; 3], to.pitch, to.rows)?,
        region,
        ..plane
    })
}

/// Defines the synchronous and the asynchronous form of copies or fills. The second has a stream as
/// one more parameter, and `$describe` gives what `$start` is to do.
macro_rules! both_forms {
    ($start:ident: $(
        $($blocking:ident)|+, $($queued:ident)|+ ($call:ident $(, $parameter:ident: $ty:ty)*) $describe:expr;
    )*) => {
        entries! {$(
            fn $($blocking + _ptds)|+($call $(, $parameter: $ty)*) {
                let described = $describe;
                #[allow(unused_unsafe)]
                // SAFETY: By the contract.
                unsafe { $start($call, described, None) }
            }

            fn $($queued + _ptsz)|+($call $(, $parameter: $ty)*, stream: Handle) {
                let described = $describe;
                #[allow(unused_unsafe)]
                // SAFETY: By the contract.
                unsafe { $start($call, described, Some(stream)) }
            }
        )*}
    };
}

both_forms! { copy:
    cuMemcpy, cuMemcpyAsync (call, to: u64, from: u64, size: usize)
        Transfer::linear((Anywhere, to), (Anywhere, from), size);
    cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2 (call, to: u64, from: u64, size: usize)
        Transfer::linear((Device, to), (Host, from), size);
    cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2 (call, to: u64, from: u64, size: usize)
        Transfer::linear((Host, to), (Device, from), size);
    cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2 (call, to: u64, from: u64, size: usize)
        Transfer::linear((Device, to), (Device, from), size);
    // An address tells its device, so the devices and contexts that these name are not needed.
    cuMemcpyPeer | cudaMemcpyPeer, cuMemcpyPeerAsync | cudaMemcpyPeerAsync
        (call, to: u64, _to_device: usize, from: u64, _from_device: usize, size: usize)
        Transfer::linear((Device, to), (Device, from), size);
    cuMemcpy2D_v2 | cuMemcpy2DUnaligned_v2, cuMemcpy2DAsync_v2 (call, described: Option<&Driver2D>)
        given(described)?.transfer()?;
    cuMemcpy3D_v2, cuMemcpy3DAsync_v2 (call, described: Option<&Driver3D>)
        given(described)?.transfer()?;
    cudaMemcpy, cudaMemcpyAsync (call, to: u64, from: u64, size: usize, direction: u32)
        linear(to, from, size, direction)?;
    cudaMemcpy2D, cudaMemcpy2DAsync
        (call, to: u64, to_pitch: usize, from: u64, from_pitch: usize, width: usize, rows: usize, direction: u32)
        planar((to, to_pitch), (from, from_pitch), [width, rows], direction)?;
    cudaMemcpy3D, cudaMemcpy3DAsync (call, described: Option<&Runtime3D>)
        given(described)?.transfer()?;
    cudaMemcpyToSymbol, cudaMemcpyToSymbolAsync
        (call, symbol: usize, from: u64, size: usize, offset: usize, direction: u32)
        to_symbol(call, symbol, from, size, offset, direction)?;
    cudaMemcpyFromSymbol, cudaMemcpyFromSymbolAsync
        (call, to: u64, symbol: usize, size: usize, offset: usize, direction: u32)
        from_symbol(call, to, symbol, size, offset, direction)?;
}

both_forms! { fill:
    cuMemsetD8_v2 | cudaMemset, cuMemsetD8Async | cudaMemsetAsync (call, to: u64, value: u32, count: usize)
        Fill::new(to, 0, value, 1, [count, 1])?;
    cuMemsetD16_v2, cuMemsetD16Async (call, to: u64, value: u32, count: usize)
        Fill::new(to, 0, value, 2, [count, 1])?;
    cuMemsetD32_v2, cuMemsetD32Async (call, to: u64, value: u32, count: usize)
        Fill::new(to, 0, value, 4, [count, 1])?;
    cuMemsetD2D8_v2 | cudaMemset2D, cuMemsetD2D8Async | cudaMemset2DAsync
        (call, to: u64, pitch: usize, value: u32, width: usize, rows: usize)
        Fill::new(to, pitch, value, 1, [width, rows])?;
    cuMemsetD2D16_v2, cuMemsetD2D16Async (call, to: u64, pitch: usize, value: u32, width: usize, rows: usize)
        Fill::new(to, pitch, value, 2, [width, rows])?;
    cuMemsetD2D32_v2, cuMemsetD2D32Async (call, to: u64, pitch: usize, value: u32, width: usize, rows: usize)
        Fill::new(to, pitch, value, 4, [width, rows])?;
    cudaMemset3D, cudaMemset3DAsync (call, to: PitchedPointer, value: u32, extent: Extent)
        bytes_3d(to, value, extent)?;
}
