// SPDX-License-Identifier: MIT

//! The buffers, arrays and variables that a launch can point to.
//!
//! An access is checked against the object that its pointer was made from. So it is caught even if
//! it lands in a neighbour. A pointer whose origin is unknown, such as one that was loaded from
//! global memory, is checked against the object that it lands in.

use std::collections::HashMap;

use crate::{Extent, Ledger, Object, Space};

/// The number of an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tag(pub u32);

impl Tag {
    /// Of a value that is no pointer, as far as the checker knows.
    pub const NONE: Self = Self(0);
    /// Of a value that was made from several pointers.
    pub const MIXED: Self = Self(1);

    /// The tag of a sum.
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::NONE, only) | (only, Self::NONE) => only,
            _ => Self::MIXED,
        }
    }
}

/// One of the memories that the checker keeps for a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Area {
    Global,
    Shared,
    /// The local memory of the thread that makes the access.
    Private,
    Parameters,
}

#[derive(Clone, Debug)]
pub struct Bounds {
    pub area: Area,
    /// An address in global memory, or an offset in another area.
    pub start: u64,
    pub size: u64,
    pub name: String,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_freed: bool,
}

impl Bounds {
    pub fn new(area: Area, start: u64, size: u64, name: impl Into<String>) -> Self {
        Self {
            area,
            start,
            size,
            name: name.into(),
            is_readable: true,
            is_writable: area != Area::Parameters,
            is_freed: false,
        }
    }

    pub fn of(extent: Extent, name: String) -> Self {
        Self {
            is_writable: !extent.is_read_only,
            is_freed: extent.is_freed,
            ..Self::new(Area::Global, extent.start, extent.size, name)
        }
    }

    #[inline]
    pub fn holds(&self, address: u64, bytes: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset < self.size && bytes <= self.size - offset
    }
}

/// What names an object that is met while the launch runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    /// One of the kernel's variables, and where it is.
    Variable(u32, u64),
    /// The allocation at an address.
    Extent(u64),
}

pub struct Objects {
    /// By tag. The first two tags name no object.
    all: Vec<Option<Bounds>>,
    known: HashMap<Key, Tag>,
    /// The allocation that [`Objects::at`] found last.
    latest: Tag,
}

impl Objects {
    pub fn new() -> Self {
        Self {
            all: vec![None, None],
            known: HashMap::new(),
            latest: Tag::NONE,
        }
    }

    #[inline]
    pub fn get(&self, tag: Tag) -> Option<&Bounds> {
        self.all[tag.0 as usize].as_ref()
    }

    pub fn add(&mut self, bounds: Bounds) -> Tag {
        self.all.push(Some(bounds));
        Tag(self.all.len() as u32 - 1)
    }

    /// The object with this key, which `make` describes if it is new.
    pub fn intern(&mut self, key: Key, make: impl FnOnce() -> Bounds) -> Tag {
        if let Some(&tag) = self.known.get(&key) {
            return tag;
        }
        let tag = self.add(make());
        self.known.insert(key, tag);
        tag
    }

    /// The allocation in or next to which a global address is, if any.
    pub fn at(&mut self, address: u64, ledger: &Ledger) -> Tag {
        if !self.get(self.latest).is_some_and(|it| it.holds(address, 1)) {
            self.latest = ledger.near(address).map_or(Tag::NONE, |extent| {
                let name = || format!("the buffer at {:#x}", extent.start);
                self.intern(Key::Extent(extent.start), || Bounds::of(extent, name()))
            });
        }
        self.latest
    }

    /// The object `tag` as a report shows it, for an access at `address`.
    pub fn describe(&self, tag: Tag, address: u64) -> Option<Object> {
        let bounds = self.get(tag)?;
        let space = match bounds.area {
            Area::Global => Space::Global,
            Area::Shared => Space::Shared,
            Area::Private => Space::Private,
            Area::Parameters => Space::Constant,
        };
        Some(Object {
            space,
            name: bounds.name.clone(),
            size: bounds.size,
            offset: address.wrapping_sub(bounds.start) as i64,
        })
    }
}
