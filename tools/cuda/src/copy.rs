// SPDX-License-Identifier: MIT

//! Copies and fills of boxes of bytes.
//!
//! The chip does a copy if it reaches both sides. Otherwise the CPU does, and moves what is in
//! device memory through libvnpu's staging buffers.

use std::sync::Arc;
use std::{ptr, slice};

use libvnpu::command::Command;
use libvnpu::{Engine, Pitched, Region};

use crate::context::Context;
use crate::memory::{self, Allocation, Kind};
use crate::stream::Work;
use crate::{require, Error, Result};

/// From this size on, overlapping with kernels is worth a change of engine.
const COPY_ENGINE_BYTES: usize = 1 << 20;

/// Where the program says that one side of a copy is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Host,
    Device,
    Anywhere,
}

/// A copy as the program describes it.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub to: (Place, Pitched),
    pub from: (Place, Pitched),
    pub region: Region,
}

/// A fill of memory that the chip reaches.
#[derive(Clone, Copy)]
pub struct Fill {
    pub to: Pitched,
    pub region: Region,
    /// Eight bytes that repeat along each row.
    pub pattern: u64,
}

/// One side of a copy, which lies within its allocation if it has one.
struct Side {
    at: Pitched,
    /// `None` for pageable memory.
    allocation: Option<Arc<Allocation>>,
}

/// A copy whose sides have been found. It is not empty.
pub struct Checked {
    to: Side,
    from: Side,
    region: Region,
}

impl Side {
    fn find((place, at): (Place, Pitched), region: Region, role: &str) -> Result<Self> {
        let ([width, rows, slices], [row, slice]) = (region, at.pitches);
        let has_room = (rows == 1 || row >= width) && (slices == 1 || slice / rows >= row);
        require(has_room, Error::InvalidPitchValue)?;
        let (address, extent) = (at.address, at.extent(region).ok_or(Error::InvalidValue)?);
        let end = address.checked_add(extent as u64).filter(|_| address != 0);
        let end = end.ok_or(Error::InvalidValue)?;
        let allocation = memory::find(address);
        let fault = match &allocation {
            None if place == Place::Device => "is not in device memory".into(),
            Some(it) if place == Place::Host && it.kind == Kind::Device => {
                "is device memory, but the direction says host".into()
            }
            // The program's memory goes on beyond the part that it has registered.
            Some(it) if end > it.end() && it.kind == Kind::Registered => {
                return Ok(Self {
                    at,
                    allocation: None,
                });
            }
            Some(it) if end > it.end() => {
                let (offset, size) = (address - it.start, it.size);
                format!("is {extent} bytes at offset {offset} of an allocation of {size}")
            }
            _ => return Ok(Self { at, allocation }),
        };
        Err(Error::InvalidValue.because(format_args!("the {role} {address:#x} {fault}")))
    }

    /// Where the chip finds it, if the chip of `context` can.
    fn in_context(&self, context: &Context) -> Option<Pitched> {
        let allocation = self
            .allocation
            .as_ref()
            .filter(|it| it.context.is(context))?;
        let address = allocation.device_address(self.at.address);
        Some(Pitched { address, ..self.at })
    }

    /// Its allocation, if the CPU cannot reach that.
    fn on_device(&self) -> Option<&Allocation> {
        self.allocation
            .as_deref()
            .filter(|it| !it.kind.is_on_host())
    }

    fn pointer(&self, offset: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.at.address as usize + offset)
    }

    /// Fills `bytes` with the rows of `region`, from device memory.
    fn download(&self, allocation: &Allocation, region: Region, bytes: &mut [u8]) -> Result {
        let (context, address) = (&allocation.context, self.at.address);
        let transfers = context.transfers()?;
        let mut run = || {
            if self.at.is_packed(region) {
                return transfers.download(
                    &allocation.buffer,
                    allocation.offset_of(address),
                    bytes,
                    &[],
                );
            }
            let stage = context.vm.buffer(bytes.len())?;
            let from = Pitched {
                address: allocation.device_address(address),
                ..self.at
            };
            let to = Pitched::packed(stage.address(), region);
            transfers.queue().run(&to.copy_from(&from, region))?;
            stage.read(0, bytes)
        };
        context.convert(run())
    }

    /// Spreads `bytes` over the rows of `region`, in device memory.
    fn upload(&self, allocation: &Allocation, region: Region, bytes: &[u8]) -> Result {
        let (context, address) = (&allocation.context, self.at.address);
        let transfers = context.transfers()?;
        let run = || {
            if self.at.is_packed(region) {
                return transfers
                    .upload(
                        &allocation.buffer,
                        allocation.offset_of(address),
                        bytes,
                        &[],
                    )?
                    .wait();
            }
            let stage = context.vm.buffer_from(bytes)?;
            let to = Pitched {
                address: allocation.device_address(address),
                ..self.at
            };
            let from = Pitched::packed(stage.address(), region);
            transfers.queue().run(&to.copy_from(&from, region))
        };
        context.convert(run())
    }
}

/// The job for `commands`, which move the bytes of `region`.
fn job(context: &Context, commands: &[Command], region: Region) -> Result<Work> {
    let engine = match region.iter().product::<usize>() >= COPY_ENGINE_BYTES {
        true => Engine::Copy,
        false => Engine::Compute,
    };
    Ok(Work::Device(
        engine,
        context.convert(context.vm.record(commands))?,
    ))
}

impl Transfer {
    pub fn linear(to: (Place, u64), from: (Place, u64), size: usize) -> Self {
        let region = [size, 1, 1];
        let [to, from] =
            [to, from].map(|(place, address)| (place, Pitched::packed(address, region)));
        Self { to, from, region }
    }

    /// Finds both sides, unless there is nothing to copy.
    pub fn check(&self) -> Result<Option<Checked>> {
        let region = self.region;
        if region.contains(&0) {
            return Ok(None);
        }
        let to = Side::find(self.to, region, "destination")?;
        let from = Side::find(self.from, region, "source")?;
        Ok(Some(Checked { to, from, region }))
    }
}

impl Checked {
    /// Whether a side is pageable memory, which the program may reuse as soon as the call returns.
    pub fn is_pageable(&self) -> bool {
        self.to.allocation.is_none() || self.from.allocation.is_none()
    }

    /// The contexts besides `own` that have one of its sides.
    pub fn other_contexts<'a>(&'a self, own: &'a Context) -> impl Iterator<Item = &'a Context> {
        let allocations = self.to.allocation.iter().chain(&self.from.allocation);
        allocations
            .map(|it| &*it.context)
            .filter(|context| !context.is(own))
    }

    /// Whether the CPU can see neither side.
    pub fn is_on_device(&self) -> bool {
        self.to.on_device().and(self.from.on_device()).is_some()
    }

    /// What a stream of `context` does for it.
    ///
    /// # Safety
    ///
    /// The sides in host memory are the copy's to use until it has ended.
    pub unsafe fn work(self, context: &Context) -> Result<Work> {
        match self
            .to
            .in_context(context)
            .zip(self.from.in_context(context))
        {
            Some((to, from)) => job(context, &to.copy_from(&from, self.region), self.region),
            None => Ok(Work::Host(Box::new(move |before| {
                // SAFETY: The caller vouches for the memory, and the copy has not ended by now.
                before.and_then(|()| unsafe { self.run() })
            }))),
        }
    }

    /// Does it now, in this thread.
    ///
    /// # Safety
    ///
    /// The sides in host memory are valid for the access, and nothing else writes to them.
    pub unsafe fn run(&self) -> Result {
        let Self { to, from, region } = self;
        let (region, size) = (*region, region.iter().product());
        let [to_is_packed, from_is_packed] = [to, from].map(|side| side.at.is_packed(region));
        match (to.on_device(), from.on_device()) {
            (None, None) => {
                for (written, read) in to.at.rows(region).zip(from.at.rows(region)) {
                    // SAFETY: These are rows of the two sides, for which the caller vouches.
                    unsafe { ptr::copy(from.pointer(read), to.pointer(written), region[0]) };
                }
                Ok(())
            }
            (Some(device), None) if from_is_packed => {
                // SAFETY: This is all of the source, for which the caller vouches.
                to.upload(device, region, unsafe {
                    slice::from_raw_parts(from.pointer(0), size)
                })
            }
            (None, Some(device)) if to_is_packed => {
                // SAFETY: This is all of the destination, for which the caller vouches.
                from.download(device, region, unsafe {
                    slice::from_raw_parts_mut(to.pointer(0), size)
                })
            }
            // Between two contexts, or between device memory and padded rows: in two steps.
            _ => {
                let mut bytes = Vec::<u8>::new();
                bytes
                    .try_reserve_exact(size)
                    .map_err(|_| Error::MemoryAllocation)?;
                bytes.resize(size, 0);
                let at = Pitched::packed(bytes.as_mut_ptr().expose_provenance() as u64, region);
                let between = || Side {
                    at,
                    allocation: None,
                };
                let again = |side: &Side| Side {
                    at: side.at,
                    allocation: side.allocation.clone(),
                };
                let steps = [(between(), again(from)), (again(to), between())];
                // SAFETY: `bytes` has room for the region, and the caller vouches for the rest.
                steps
                    .into_iter()
                    .try_for_each(|(to, from)| unsafe { Self { to, from, region }.run() })
            }
        }
    }
}

impl Fill {
    /// A fill of `rows` rows, `pitch` apart, each of `width` elements that have `element` bytes.
    pub fn new(
        address: u64,
        pitch: usize,
        value: u32,
        element: usize,
        [width, rows]: [usize; 2],
    ) -> Result<Self> {
        let is_aligned = |bytes: usize| bytes.is_multiple_of(element);
        let is_valid = matches!(element, 1 | 2 | 4)
            && is_aligned(address as usize)
            && (rows < 2 || is_aligned(pitch));
        require(is_valid, Error::InvalidValue)?;
        let bytes = value.to_le_bytes();
        Ok(Self {
            to: Pitched {
                address,
                pitches: [pitch, 0],
            },
            region: [
                width.checked_mul(element).ok_or(Error::InvalidValue)?,
                rows,
                1,
            ],
            pattern: u64::from_le_bytes(std::array::from_fn(|index| bytes[index % element])),
        })
    }

    /// What a stream of `context` does for it, if anything.
    pub fn work(&self, context: &Context) -> Result<Option<Work>> {
        if self.region.contains(&0) {
            return Ok(None);
        }
        let side = Side::find((Place::Device, self.to), self.region, "destination")?;
        let foreign = || Error::InvalidValue.because("the memory to set is another context's");
        let to = side.in_context(context).ok_or_else(foreign)?;
        job(context, &to.fill(self.pattern, self.region), self.region).map(Some)
    }
}
