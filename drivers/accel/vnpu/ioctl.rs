// SPDX-License-Identifier: GPL-2.0

//! The ioctls, with one file for each group. `uapi/vnpu_accel.h` documents them.
//!
//! Each goes through the same steps. It *checks* its arguments, then *prepares* by allocating all
//! that it needs, and only then *commits*, by a change that cannot fail. So an ioctl that returns
//! an error has changed nothing in the driver, and can be restarted after a signal.

mod buffer;
mod context;
mod query;
mod submit;
mod sync;
mod user;
mod user_queue;
mod vm;

use crate::device::Npu;
use accel::drm;
use vnpu_uapi::*;

type File = drm::File<Npu>;

pub(crate) const TABLE: &[drm::ioctl::Ioctl<Npu>] = accel::ioctls! {
    Npu;
    DRM_IOCTL_VNPU_QUERY(drm_vnpu_query) => query::query,
    DRM_IOCTL_VNPU_BUFFER_CREATE(drm_vnpu_buffer_create) => buffer::create,
    DRM_IOCTL_VNPU_VM_CREATE(drm_vnpu_vm_create) => vm::create,
    DRM_IOCTL_VNPU_VM_DESTROY(drm_vnpu_vm_destroy) => vm::destroy,
    DRM_IOCTL_VNPU_VM_BIND(drm_vnpu_vm_bind) => vm::bind,
    DRM_IOCTL_VNPU_CONTEXT_CREATE(drm_vnpu_context_create) => context::create,
    DRM_IOCTL_VNPU_CONTEXT_DESTROY(drm_vnpu_context_destroy) => context::destroy,
    DRM_IOCTL_VNPU_CONTEXT_QUERY(drm_vnpu_context_query) => context::query,
    DRM_IOCTL_VNPU_SUBMIT(drm_vnpu_submit) => submit::submit,
    DRM_IOCTL_VNPU_WAIT(drm_vnpu_wait) => context::wait,
    DRM_IOCTL_VNPU_BUFFER_PIN(drm_vnpu_buffer_pin) => buffer::pin,
    DRM_IOCTL_VNPU_BUFFER_QUERY(drm_vnpu_buffer_query) => buffer::query,
    DRM_IOCTL_VNPU_BUFFER_ADVISE(drm_vnpu_buffer_advise) => buffer::advise,
    DRM_IOCTL_VNPU_USER_QUEUE_CREATE(drm_vnpu_user_queue_create) => user_queue::create,
    DRM_IOCTL_VNPU_USER_QUEUE_WAKE(drm_vnpu_user_queue_wake) => user_queue::wake,
    DRM_IOCTL_VNPU_CONTEXT_SITE(drm_vnpu_context_site) => context::site,
};
