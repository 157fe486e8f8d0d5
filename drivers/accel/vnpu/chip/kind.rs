// SPDX-License-Identifier: GPL-2.0

//! The kinds of engine that clients can use. The rest of the driver loops over [`Kind::ALL`], and
//! keeps what it has for each kind in a [`PerKind`].

use core::ops::{Index, IndexMut, Range};
use kernel::prelude::*;
use vnpu_hw::settings::Settings;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Compute,
    Copy,
}

impl Kind {
    pub(crate) const ALL: [Self; 2] = [Self::Compute, Self::Copy];

    /// The kind's name in fdinfo, debugfs and tracepoints.
    pub(crate) fn name(self) -> &'static CStr {
        match self {
            Self::Compute => c"compute",
            Self::Copy => c"copy",
        }
    }

    /// The indices of the chip's engines of this kind.
    pub(crate) fn engines(self, settings: &Settings) -> Range<u8> {
        let (first, count) = match self {
            Self::Compute => (0, settings.compute_engines),
            Self::Copy => (settings.compute_engines, settings.copy_engines),
        };
        first..first.saturating_add(count)
    }
}

/// One `T` for each [`Kind`].
#[derive(Clone, Copy, Default)]
pub(crate) struct PerKind<T> {
    compute: T,
    copy: T,
}

impl<T> PerKind<T> {
    pub(crate) fn new(mut make: impl FnMut(Kind) -> T) -> Self {
        Self {
            compute: make(Kind::Compute),
            copy: make(Kind::Copy),
        }
    }

    pub(crate) fn try_new(mut make: impl FnMut(Kind) -> Result<T>) -> Result<Self> {
        Ok(Self {
            compute: make(Kind::Compute)?,
            copy: make(Kind::Copy)?,
        })
    }
}

impl<T> Index<Kind> for PerKind<T> {
    type Output = T;

    fn index(&self, kind: Kind) -> &T {
        match kind {
            Kind::Compute => &self.compute,
            Kind::Copy => &self.copy,
        }
    }
}

impl<T> IndexMut<Kind> for PerKind<T> {
    fn index_mut(&mut self, kind: Kind) -> &mut T {
        match kind {
            Kind::Compute => &mut self.compute,
            Kind::Copy => &mut self.copy,
        }
    }
}
