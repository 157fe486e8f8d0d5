// SPDX-License-Identifier: GPL-2.0

//! The syncs of one submit or bind: the fences that its jobs wait for, and where theirs go.

use crate::{device::Npu, few::Few, user};
use accel::{
    drm,
    eventfd::Eventfd,
    fence::Fence,
    job_queue::Waits,
    syncobj::{Link, SyncFile, Syncobj},
};
use core::mem::offset_of;
use kernel::{prelude::*, sync::aref::ARef};
use vnpu_uapi::*;

/// The most syncs in one ioctl.
pub(crate) const MAX_SYNCS: u32 = 4096;

/// Where a fence goes once the ioctl can no longer fail.
enum Target {
    Binary(Syncobj),
    Timeline(Syncobj, Link, u64),
    File(SyncFile),
}

/// What one job takes with it.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) waits: Waits,
    /// To be signalled when the job ends.
    pub(crate) eventfds: Option<KVVec<Eventfd>>,
}

/// The signals of the jobs prepared so far. Dropping it leaves no trace of them.
pub(crate) struct Syncs<'a> {
    file: &'a drm::File<Npu>,
    signals: Few<(Target, ARef<Fence>)>,
    allowance: u32,
}

impl<'a> Syncs<'a> {
    pub(crate) fn new(file: &'a drm::File<Npu>) -> Self {
        Self {
            file,
            signals: Few::new(),
            allowance: MAX_SYNCS,
        }
    }

    /// Takes the syncs of the next job, whose own fence is `fence`. This touches user memory.
    pub(crate) fn add(&mut self, array: &drm_vnpu_array, fence: Option<&Fence>) -> Result<Found> {
        let mut found = Found::default();
        let syncs = user::elements::<drm_vnpu_sync>(array, self.allowance)?;
        self.allowance = self.allowance.saturating_sub(array.count);
        // A job's waits come before its own signals, wherever they are in the array.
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
                (found.eventfds.get_or_insert_default()).push(eventfd, GFP_KERNEL_ACCOUNT)?;
                continue;
            }
            let fence = fence.ok_or(EINVAL)?;
            let target = self.target(sync, fence)?;
            if let Target::File(file) = &target {
                let field = offset_of!(drm_vnpu_sync, handle);
                user::write_field(array, index, field, file.descriptor())?;
            }
            self.signals.push((target, fence.into()))?;
        }
        Ok(found)
    }

    fn target(&self, sync: &drm_vnpu_sync, fence: &Fence) -> Result<Target> {
        let syncobj = || Syncobj::find(self.file, sync.handle);
        Ok(match sync.kind {
            DRM_VNPU_SYNC_BINARY => Target::Binary(syncobj()?),
            DRM_VNPU_SYNC_TIMELINE => Target::Timeline(syncobj()?, Link::new()?, sync.point),
            // The handle is not looked at, since a restarted ioctl finds its own output there.
            DRM_VNPU_SYNC_FILE => Target::File(SyncFile::new(fence)?),
            _ => return Err(EINVAL),
        })
    }

    /// Adds what `sync` stands for, once the first `earlier` signals have been published.
    fn add_wait(&self, sync: &drm_vnpu_sync, earlier: usize, waits: &mut Waits) -> Result {
        match sync.kind {
            DRM_VNPU_SYNC_FILE => return waits.add(SyncFile::fence(sync.handle)?),
            DRM_VNPU_SYNC_BINARY | DRM_VNPU_SYNC_TIMELINE => {}
            _ => return Err(EINVAL),
        }
        let syncobj = Syncobj::find(self.file, sync.handle)?;

        // What this ioctl has put in the syncobj since it last replaced its content. A binary
        // fence counts as point 0.
        let signals = self.signals.iter().take(earlier);
        let replaces =
            |(target, _): &(Target, _)| matches!(target, Target::Binary(to) if *to == syncobj);
        let replacing = signals.clone().enumerate().filter(|it| replaces(it.1));
        let replaced = replacing.last().map(|(index, _)| index);
        let pending = signals.skip(replaced.unwrap_or(0));
        let pending = pending.filter_map(|(target, fence)| match target {
            Target::Binary(to) if *to == syncobj => Some((0, fence)),
            Target::Timeline(to, _, point) if *to == syncobj => Some((*point, fence)),
            _ => None,
        });

        // A point stands for all those before it too, and a binary wait for all that there are.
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
    pub(crate) fn publish(&mut self) {
        self.signals.drain(|(target, fence)| match target {
            Target::Binary(syncobj) => syncobj.replace(&fence),
            Target::Timeline(syncobj, link, point) => syncobj.add_point(link, &fence, point),
            Target::File(file) => file.install(),
        });
    }
}
