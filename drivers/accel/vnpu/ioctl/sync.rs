// SPDX-License-Identifier: GPL-2.0

//! The syncs of one submit or bind: the fences that its jobs wait for, and the syncobjs, sync_files
//! and eventfds that they signal.

use super::{user, File};
use accel::{
    eventfd::Eventfd,
    fence::Fence,
    job_queue::Waits,
    syncobj::{Link, SyncFile, Syncobj},
};
use core::mem::offset_of;
use kernel::{prelude::*, sync::aref::ARef};
use vnpu_uapi::*;

/// The most syncs in one ioctl.
pub(super) const MAX_SYNCS: u32 = 4096;

/// Where a fence goes once the ioctl can no longer fail.
enum Destination {
    Binary(Syncobj),
    Timeline(Syncobj, Link, u64),
    File(SyncFile),
}

/// What one job keeps of its syncs.
#[derive(Default)]
pub(super) struct JobSyncs {
    pub(super) waits: Waits,
    /// To be signalled when the job ends.
    pub(super) eventfds: KVVec<Eventfd>,
}

/// The signals of the jobs prepared so far. Dropping it leaves no trace of them.
pub(super) struct Syncs<'a> {
    file: &'a File,
    signals: KVVec<(Destination, ARef<Fence>)>,
    syncs_left: u32,
}

impl<'a> Syncs<'a> {
    pub(super) fn new(file: &'a File) -> Self {
        Self {
            file,
            signals: KVVec::new(),
            syncs_left: MAX_SYNCS,
        }
    }

    /// Takes the syncs of the next job, whose own fence is `fence`. This touches user memory.
    pub(super) fn add(
        &mut self,
        array: &drm_vnpu_array,
        fence: Option<&Fence>,
    ) -> Result<JobSyncs> {
        let mut found = JobSyncs::default();
        let syncs = user::elements::<drm_vnpu_sync>(array, self.syncs_left)?;
        self.syncs_left = self.syncs_left.saturating_sub(array.count);
        // A job never waits for its own signals, wherever they are in the array.
        let earlier = self.signals.len();

        for (index, sync) in syncs.enumerate() {
            let sync = &sync?;
            let needs_point = sync.kind == DRM_VNPU_SYNC_TIMELINE;
            let is_known = sync.pad == 0 && sync.flags & !DRM_VNPU_SYNC_SIGNAL == 0;
            if !is_known || needs_point != (sync.point != 0) {
                return Err(EINVAL);
            }
            if sync.flags == 0 {
                self.add_wait(sync, earlier, &mut found.waits)?;
                continue;
            }
            if sync.kind == DRM_VNPU_SYNC_EVENTFD {
                let eventfd = Eventfd::find(sync.handle)?;
                found.eventfds.push(eventfd, GFP_KERNEL_ACCOUNT)?;
                continue;
            }
            let fence = fence.ok_or(EINVAL)?;
            let destination = self.destination(sync, fence)?;
            if let Destination::File(file) = &destination {
                let field = offset_of!(drm_vnpu_sync, handle);
                user::write_field(array, index, field, file.descriptor())?;
            }
            (self.signals).push((destination, fence.into()), GFP_KERNEL_ACCOUNT)?;
        }
        Ok(found)
    }

    fn destination(&self, sync: &drm_vnpu_sync, fence: &Fence) -> Result<Destination> {
        let syncobj = || Syncobj::find(self.file, sync.handle);
        Ok(match sync.kind {
            DRM_VNPU_SYNC_BINARY => Destination::Binary(syncobj()?),
            DRM_VNPU_SYNC_TIMELINE => Destination::Timeline(syncobj()?, Link::new()?, sync.point),
            // `handle` is an output here. It is not checked for zero, because an ioctl that is
            // restarted finds there what its first attempt wrote.
            DRM_VNPU_SYNC_FILE => Destination::File(SyncFile::new(fence)?),
            _ => return Err(EINVAL),
        })
    }

    /// Adds to `waits` the fences that `sync` stands for.
    ///
    /// A job may wait for a syncobj that an earlier job of the same ioctl signals. Those fences are
    /// not in the syncobj yet, so this works out what it will hold once the first `earlier` signals
    /// have been published.
    fn add_wait(&self, sync: &drm_vnpu_sync, earlier: usize, waits: &mut Waits) -> Result {
        match sync.kind {
            DRM_VNPU_SYNC_FILE => return waits.add(SyncFile::fence(sync.handle)?),
            DRM_VNPU_SYNC_BINARY | DRM_VNPU_SYNC_TIMELINE => {}
            _ => return Err(EINVAL),
        }
        let syncobj = Syncobj::find(self.file, sync.handle)?;

        // A binary signal replaces all that the syncobj holds. So only the last of those counts, as
        // point 0, and the timeline points that come after it.
        let signals = self.signals.iter().take(earlier);
        let replaces = |(destination, _): &(Destination, _)| matches!(destination, Destination::Binary(to) if *to == syncobj);
        let replacing = signals.clone().enumerate().filter(|it| replaces(it.1));
        let replaced = replacing.last().map(|(index, _)| index);
        let pending = signals.skip(replaced.unwrap_or(0));
        let pending = pending.filter_map(|(destination, fence)| match destination {
            Destination::Binary(to) if *to == syncobj => Some((0, fence)),
            Destination::Timeline(to, _, point) if *to == syncobj => Some((*point, fence)),
            _ => None,
        });

        // Waiting for a point means waiting for all earlier points too. A binary wait covers them
        // all.
        let is_binary = sync.point == 0;
        let mut found = false;
        if replaced.is_none() {
            let exact = syncobj.fence(sync.point);
            found = exact.is_some();
            if let Some(fence) = exact.or_else(|| syncobj.fence(0)) {
                waits.add(fence)?;
            }
        }
        for (point, fence) in pending {
            if found && !is_binary {
                break;
            }
            waits.add(fence.clone())?;
            found = point >= sync.point;
        }
        found.then_some(()).ok_or(EINVAL)
    }

    /// Hands out the jobs' fences.
    pub(super) fn publish(self) {
        for (destination, fence) in self.signals {
            match destination {
                Destination::Binary(syncobj) => syncobj.replace(&fence),
                Destination::Timeline(syncobj, link, point) => {
                    syncobj.add_point(link, &fence, point)
                }
                Destination::File(file) => file.install(),
            }
        }
    }
}
