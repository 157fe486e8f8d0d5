// SPDX-License-Identifier: MIT

//! The one address space of a [`Sim`]: allocation, page tables, and the test's own access.

use crate::Sim;
use vnpu_hw::{
    address::{BusAddress, DeviceAddress, Location, LARGE_PAGE_SIZE, PAGE_SIZE},
    pte::{self, Entry},
    settings::Mmu,
};
use vnpu_model::Memory;
use zerocopy::{FromBytes, Immutable, IntoBytes};

impl Sim {
    /// Zeroed system memory that is in no address space.
    pub fn alloc_bus(&mut self, size: usize) -> BusAddress {
        let size = (size as u64).next_multiple_of(PAGE_SIZE);
        self.system_top =
            (self.system_top - size) / size.next_power_of_two() * size.next_power_of_two();
        assert!(
            self.system_top >= self.next,
            "the simulator is out of memory"
        );
        BusAddress(self.system_top)
    }

    /// The device address of new, zeroed, writable memory, with an unmapped page after it.
    pub fn alloc(&mut self, size: usize) -> u64 {
        self.try_alloc(size)
            .expect("the simulator is out of memory")
    }

    /// As [`Sim::alloc`], but gives `None` if that would leave no room for the driver's own memory.
    pub fn try_alloc(&mut self, size: usize) -> Option<u64> {
        let level = u32::from(size as u64 >= LARGE_PAGE_SIZE);
        let page = pte::span(level);
        let start = self.next.next_multiple_of(page);
        let end = (start.checked_add(size as u64)?).checked_next_multiple_of(page)?;
        // Page tables and commands come from the top.
        if end > self.system_top - self.system_top / 64 {
            return None;
        }
        self.next = end + PAGE_SIZE;
        if self.chip.settings().mmu == Mmu::None {
            return Some(start);
        }
        for offset in (start..end).step_by(page as usize) {
            self.map(self.base + offset, level, self.backing(self.base + offset));
        }
        Some(self.base + start)
    }

    /// The bytes of address space from the base to the end of the last allocation.
    pub fn allocated(&self) -> usize {
        self.next as usize
    }

    /// The device address of a copy of `data`.
    pub fn upload<T: IntoBytes + Immutable>(&mut self, data: &[T]) -> u64 {
        let address = self.alloc(size_of_val(data));
        self.write(address, data);
        address
    }

    /// Where the byte at `address` of an allocation is, whatever the page tables say.
    pub fn location(&self, address: u64) -> Location {
        match self.chip.settings().mmu {
            Mmu::Device => Location::System(BusAddress(address - self.base)),
            Mmu::None => Location::Local(address),
        }
    }

    /// The entry that [`Sim::alloc`] made for the page at `address`.
    pub fn backing(&self, address: u64) -> Entry {
        Entry::Page {
            location: self.location(address),
            writable: true,
        }
    }

    /// Sets the entry of `level` for `address`, and makes the tables above it.
    pub fn map(&mut self, address: u64, level: u32, entry: Entry) {
        let slot = |table, level| {
            Location::System(table).offset(8 * pte::index(DeviceAddress(address), level) as u64)
        };
        let mut table = self.root;
        for above in (level + 1..pte::LEVELS).rev() {
            let at = slot(table, above);
            let found = Entry::decode(self.board.ram().load(at).unwrap(), above);
            table = match found {
                Entry::Table(table) => table,
                _ => self.alloc_bus(PAGE_SIZE as usize),
            };
            self.board
                .ram()
                .store(at, Entry::Table(table).encode())
                .unwrap();
        }
        self.board
            .ram()
            .store(slot(table, level), entry.encode())
            .unwrap();
    }

    /// Writes into an allocation.
    pub fn write<T: IntoBytes + Immutable>(&mut self, address: u64, data: &[T]) {
        let mut ram = self.board.ram();
        for (at, range) in self.pieces(address, size_of_val(data)) {
            ram.write(at, &data.as_bytes()[range]).unwrap();
        }
    }

    /// Reads `count` elements of an allocation.
    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64, count: usize) -> Vec<T> {
        let mut data: Vec<T> = (0..count).map(|_| T::new_zeroed()).collect();
        let (bytes, mut ram) = (data.as_mut_bytes(), self.board.ram());
        for (at, range) in self.pieces(address, bytes.len()) {
            ram.read(at, &mut bytes[range]).unwrap();
        }
        data
    }

    /// `len` bytes from `address`, cut at large pages.
    fn pieces(
        &self,
        address: u64,
        len: usize,
    ) -> impl Iterator<Item = (Location, std::ops::Range<usize>)> + '_ {
        let mut done = 0;
        std::iter::from_fn(move || {
            let (start, at) = (done, address + done as u64);
            done = len.min(done + (LARGE_PAGE_SIZE - at % LARGE_PAGE_SIZE) as usize);
            (start < len).then(|| (self.location(at), start..done))
        })
    }
}
