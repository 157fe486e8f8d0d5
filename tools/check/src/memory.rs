// SPDX-License-Identifier: MIT

//! The memory that a rehearsal runs on, with its shadow.
//!
//! Each page of global memory is copied from the device when it is first touched, and the copy is
//! thrown away at the end. Only the record of which bits are undefined outlives the rehearsal.

use std::collections::HashMap;

use crate::history::History;
use crate::ledger::PAGE;
use crate::objects::{Area, Tag};
use crate::registers::Origin;
use crate::{Device, Ledger};

/// The most bytes that one thread accesses at once.
pub const WIDEST: usize = 16;

/// Bytes and their shadow. A table that is empty stands for one of zeros.
#[derive(Default)]
pub struct Region {
    pub data: Vec<u8>,
    /// The undefined bits of each byte.
    undefined: Vec<u8>,
    /// The tag of each word. Global memory has none, because copies and the CPU would not keep them.
    tags: Vec<u32>,
    /// Where the undefined bits that were stored at an offset came from.
    pub origins: HashMap<usize, Origin>,
    pub history: History,
    /// Whether anything was stored here, and whether anything undefined.
    is_written: bool,
    is_spoilt: bool,
}

impl Region {
    fn new(data: Vec<u8>) -> Self {
        Self {
            data,
            ..Self::default()
        }
    }

    /// The undefined bits of `bytes` bytes at `offset`.
    #[inline]
    pub fn undefined(&self, offset: usize, bytes: usize) -> u128 {
        match self.undefined.is_empty() {
            true => 0,
            false => read(&self.undefined, offset, bytes),
        }
    }

    #[inline]
    pub fn load(&self, offset: usize, bytes: usize) -> u128 {
        read(&self.data, offset, bytes)
    }

    #[inline]
    pub fn store(&mut self, offset: usize, bytes: usize, value: u128, undefined: u128) {
        self.is_written = true;
        write(&mut self.data, offset, bytes, value);
        if undefined != 0 {
            self.is_spoilt = true;
            self.undefined.resize(self.data.len(), 0);
        }
        if !self.undefined.is_empty() {
            write(&mut self.undefined, offset, bytes, undefined);
        }
        if !self.origins.is_empty() {
            (offset..offset + bytes)
                .step_by(4)
                .for_each(|at| _ = self.origins.remove(&at));
        }
        if !self.tags.is_empty() {
            self.tags[offset / 4..(offset + bytes).div_ceil(4)].fill(0);
        }
    }

    #[inline]
    pub fn has_tags(&self) -> bool {
        !self.tags.is_empty()
    }

    pub fn tag(&self, offset: usize) -> Tag {
        Tag(self.tags.get(offset / 4).copied().unwrap_or(0))
    }

    pub fn set_tag(&mut self, offset: usize, tag: Tag) {
        self.tags.resize(self.data.len().div_ceil(4), 0);
        self.tags[offset / 4] = tag.0;
    }

    /// Makes `bytes` bytes at `offset` undefined, as far as they exist.
    pub fn forget(&mut self, offset: usize, bytes: usize) {
        self.undefined.resize(self.data.len(), 0);
        let end = self.data.len().min(offset.saturating_add(bytes));
        self.undefined[offset.min(end)..end].fill(!0);
    }
}

/// The common sizes are spelt out, so that they need no call of `memcpy`.
#[inline(always)]
fn read(table: &[u8], offset: usize, bytes: usize) -> u128 {
    let mut value = [0; WIDEST];
    match bytes {
        4 => value[..4].copy_from_slice(&table[offset..][..4]),
        8 => value[..8].copy_from_slice(&table[offset..][..8]),
        _ => value[..bytes].copy_from_slice(&table[offset..][..bytes]),
    }
    u128::from_le_bytes(value)
}

#[inline(always)]
fn write(table: &mut [u8], offset: usize, bytes: usize, value: u128) {
    let value = value.to_le_bytes();
    match bytes {
        4 => table[offset..][..4].copy_from_slice(&value[..4]),
        8 => table[offset..][..8].copy_from_slice(&value[..8]),
        _ => table[offset..][..bytes].copy_from_slice(&value[..bytes]),
    }
}

pub struct Memory<'a> {
    device: &'a mut dyn Device,
    ledger: &'a Ledger,
    pub shared: Region,
    /// Each thread's local memory, one after another.
    pub private: Region,
    pub parameters: Region,
    frame_bytes: usize,
    pages: Vec<Region>,
    /// The place in `pages` of each page that was asked for, unless the device has none there.
    places: HashMap<u64, Option<usize>>,
    /// The entry of `places` that was used last.
    latest: (u64, Option<usize>),
}

impl<'a> Memory<'a> {
    pub fn new(
        device: &'a mut dyn Device,
        ledger: &'a Ledger,
        [shared_bytes, frame_bytes, threads]: [usize; 3],
        bank: &[u8],
    ) -> Self {
        Self {
            device,
            ledger,
            shared: Region::new(vec![0; shared_bytes]),
            private: Region::new(vec![0; frame_bytes * threads]),
            parameters: Region::new(bank.into()),
            frame_bytes,
            pages: Vec::new(),
            places: HashMap::new(),
            latest: (0, None),
        }
    }

    pub fn start_block(&mut self) {
        for region in [&mut self.shared, &mut self.private] {
            region.forget(0, usize::MAX);
            region.origins.clear();
        }
    }

    /// The region that holds `bytes` bytes at an aligned `address` of `thread`, and their offset.
    #[inline]
    pub fn find(
        &mut self,
        area: Area,
        address: u64,
        bytes: usize,
        thread: usize,
    ) -> Option<(&mut Region, usize)> {
        let offset = address as usize;
        let (region, offset) = match area {
            Area::Shared => (&mut self.shared, offset),
            Area::Private => (&mut self.private, thread * self.frame_bytes + offset),
            Area::Parameters => (&mut self.parameters, offset),
            Area::Global => {
                let page = address - address % PAGE as u64;
                if self.latest.0 != page {
                    self.latest = (page, self.fetch(page));
                }
                (&mut self.pages[self.latest.1?], offset % PAGE)
            }
        };
        (offset + bytes <= region.data.len()).then_some((region, offset))
    }

    fn fetch(&mut self, page: u64) -> Option<usize> {
        *self.places.entry(page).or_insert_with(|| {
            let mut data = vec![0; PAGE];
            self.device.read(page, &mut data).then(|| {
                self.pages.push(Region {
                    undefined: self.ledger.undefined(page),
                    ..Region::new(data)
                });
                self.pages.len() - 1
            })
        })
    }

    /// Tells the ledger what the launch has defined. Returns the memory that all regions took.
    pub fn finish(self) -> usize {
        for (&address, &place) in &self.places {
            let page = place.map(|place| &self.pages[place]);
            if let Some(page) = page.filter(|it| it.is_written && !it.undefined.is_empty()) {
                self.ledger
                    .set_undefined(address, &page.undefined, page.is_spoilt);
            }
        }
        let regions = self.pages.iter().chain([&self.shared, &self.private]);
        let bytes = |it: &Region| it.data.len() + it.undefined.len() + it.tags.len() * 4;
        regions.map(|it| bytes(it) + it.history.bytes()).sum()
    }
}
