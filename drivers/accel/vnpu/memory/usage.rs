// SPDX-License-Identifier: GPL-2.0

//! Memory statistics, for fdinfo and the queries.
//!
//! They are kept in atomics, so that a monitor never waits for a buffer's reservation lock.

use super::{
    buffer::{Buffer, BufferKind},
    store::Store,
    Device, File,
};
use kernel::sync::{
    atomic::{Atomic, Relaxed},
    Arc,
};
use vnpu_uapi::{DRM_VNPU_PLACE_ABSENT, DRM_VNPU_PLACE_LOCAL, DRM_VNPU_PLACE_SYSTEM};

/// Where one buffer is, as the statistics see it. It changes under the buffer's reservation lock.
pub(super) struct BufferStats {
    /// The device's total, to which this buffer adds while it is in system memory.
    system_used: Arc<Atomic<i64>>,
    size: i64,
    place: Atomic<u32>,
    purgeable: Atomic<bool>,
}

impl BufferStats {
    pub(super) fn new(dev: &Device, size: usize) -> Self {
        Self {
            system_used: dev.memory.system_used.clone(),
            size: size as i64,
            place: Atomic::new(DRM_VNPU_PLACE_ABSENT),
            purgeable: Atomic::new(false),
        }
    }

    /// An `enum drm_vnpu_place`.
    pub(super) fn place(&self) -> u32 {
        self.place.load(Relaxed)
    }

    /// Notes that the buffer is now in `store`, and corrects the device's total.
    pub(super) fn record(&self, store: Option<&Store>, purgeable: bool) {
        let place = match store {
            None => DRM_VNPU_PLACE_ABSENT,
            Some(Store::Local(_)) => DRM_VNPU_PLACE_LOCAL,
            Some(_) => DRM_VNPU_PLACE_SYSTEM,
        };
        let in_system = |place| {
            if place == DRM_VNPU_PLACE_SYSTEM {
                self.size
            } else {
                0
            }
        };
        let change = in_system(place).wrapping_sub(in_system(self.place.xchg(place, Relaxed)));
        self.system_used.add(change, Relaxed);
        self.purgeable.store(purgeable, Relaxed);
    }
}

impl Drop for BufferStats {
    fn drop(&mut self) {
        self.record(None, false);
    }
}

/// The bytes of one file's buffers in one region, as `drm-usage-stats.rst` defines them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) private: u64,
    pub(crate) shared: u64,
    pub(crate) resident: u64,
    pub(crate) purgeable: u64,
    pub(crate) active: u64,
}

/// What `file` has in system memory, and what in local memory. A buffer that is swapped out or
/// purged counts, as not resident, in the region that its owner asked for.
pub(crate) fn usage(file: &File) -> [Usage; 2] {
    let [mut in_system, mut in_local] = [Usage::default(); 2];
    Buffer::for_each(file, |buffer, shared| {
        let (place, size) = (buffer.stats.place(), buffer.size() as u64);
        let resident = place != DRM_VNPU_PLACE_ABSENT;
        let wants_local = matches!(buffer.kind, BufferKind::Movable { local: true });
        let local = place == DRM_VNPU_PLACE_LOCAL
            || (!resident && wants_local && file.device().memory.heap.is_some());
        let usage = if local { &mut in_local } else { &mut in_system };
        let add = |bytes: &mut u64| *bytes = bytes.saturating_add(size);
        match shared {
            true => add(&mut usage.shared),
            false => add(&mut usage.private),
        }
        if resident {
            add(&mut usage.resident);
            if !buffer.is_idle() {
                add(&mut usage.active);
            } else if buffer.stats.purgeable.load(Relaxed) {
                add(&mut usage.purgeable);
            }
        }
    });
    [in_system, in_local]
}
