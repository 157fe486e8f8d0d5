// SPDX-License-Identifier: GPL-2.0

//! One chip as a DRM device: how it comes, sleeps and goes, and its table of ioctls.

use crate::{
    bus::Bus, context, debugfs, file::Client, memory, query, scheduler::Scheduler, submit, sysfs,
    user_queue,
};
use accel::{drm, pm};
use kernel::{
    device::{Bound, Device},
    prelude::*,
    seq_file::SeqFile,
    sync::Arc,
};
use vnpu_hw::settings::Settings;
use vnpu_uapi::*;

/// The driver's data in a DRM device. Open files keep it after the chip has gone.
pub(crate) struct Npu {
    pub(crate) bus: Arc<dyn Bus>,
    pub(crate) version: u32,
    pub(crate) settings: Settings,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) memory: memory::Memory,
}

impl drm::Driver for Npu {
    type Module = crate::LocalModule;
    type File = Client;
    type Object = memory::BufferData;

    const INFO: drm::Info = drm::Info {
        name: c"vnpu",
        description: c"A modelled NPU",
        major: 1,
        minor: 0,
    };

    const IOCTLS: &'static [drm::ioctl::Ioctl<Self>] = accel::ioctls! {
        Npu;
        DRM_IOCTL_VNPU_QUERY(drm_vnpu_query) => query::query,
        DRM_IOCTL_VNPU_BUFFER_CREATE(drm_vnpu_buffer_create) => memory::buffer_create,
        DRM_IOCTL_VNPU_VM_CREATE(drm_vnpu_vm_create) => memory::vm_create,
        DRM_IOCTL_VNPU_VM_DESTROY(drm_vnpu_vm_destroy) => memory::vm_destroy,
        DRM_IOCTL_VNPU_VM_BIND(drm_vnpu_vm_bind) => memory::vm_bind,
        DRM_IOCTL_VNPU_CONTEXT_CREATE(drm_vnpu_context_create) => context::create,
        DRM_IOCTL_VNPU_CONTEXT_DESTROY(drm_vnpu_context_destroy) => context::destroy,
        DRM_IOCTL_VNPU_CONTEXT_QUERY(drm_vnpu_context_query) => context::query,
        DRM_IOCTL_VNPU_SUBMIT(drm_vnpu_submit) => submit::submit,
        DRM_IOCTL_VNPU_WAIT(drm_vnpu_wait) => context::wait,
        DRM_IOCTL_VNPU_BUFFER_PIN(drm_vnpu_buffer_pin) => memory::buffer_pin,
        DRM_IOCTL_VNPU_BUFFER_QUERY(drm_vnpu_buffer_query) => memory::buffer_query,
        DRM_IOCTL_VNPU_BUFFER_ADVISE(drm_vnpu_buffer_advise) => memory::buffer_advise,
        DRM_IOCTL_VNPU_USER_QUEUE_CREATE(drm_vnpu_user_queue_create) => user_queue::create,
        DRM_IOCTL_VNPU_USER_QUEUE_WAKE(drm_vnpu_user_queue_wake) => user_queue::wake,
    };

    const DEBUGFS: &'static [drm::debugfs::Entry<Self>] = debugfs::ENTRIES;
    const SYSFS: &'static [drm::sysfs::Entry<Self>] = sysfs::ENTRIES;

    fn open(dev: &drm::Device<Self>, client_id: u64) -> Result<Pin<KBox<Client>>> {
        dev.admit()?;
        Client::new(dev, client_id)
    }

    /// A chip can die with no word from its bus, and so without being unplugged.
    fn admit(&self) -> Result {
        match self.scheduler.check() {
            Err(ENODEV) => Err(ENODEV),
            _ => Ok(()),
        }
    }

    fn show_fdinfo(file: &drm::File<Self>, out: &SeqFile) {
        Client::show_fdinfo(file, out);
    }
}

/// Stops the chip and ends all jobs when it is dropped.
struct Started(Arc<Scheduler>);

impl Drop for Started {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}

/// Lets go of the chip's memory when it is dropped.
struct Attached(kernel::sync::aref::ARef<drm::Device<Npu>>);

impl Drop for Attached {
    fn drop(&mut self) {
        memory::Memory::unplug(&self.0);
    }
}

/// The driver, bound to one chip.
///
/// The fields are dropped in order. Every fence signals first, so that whoever waits inside the
/// driver comes out, and unplugging need not wait for them.
pub(crate) struct Binding {
    started: Started,
    registration: drm::Registration<Npu>,
    _attached: Attached,
}

impl Binding {
    /// Starts the chip behind `bus`, and gives it an accel node.
    pub(crate) fn probe(parent: &Device<Bound>, bus: Arc<dyn Bus>) -> Result<Self> {
        let (version, settings) = Settings::identify(|offset| bus.read(offset)).map_err(|why| {
            dev_err!(parent, "{}\n", format_args!("{why}"));
            ENODEV
        })?;

        let scheduler = Scheduler::new(parent, bus.clone(), settings)?;
        let started = Started(scheduler.clone());
        Scheduler::start(&scheduler)?;
        let npu = Npu {
            memory: memory::Memory::new(&settings)?,
            bus,
            version,
            settings,
            scheduler,
        };

        let mut attached = None;
        let registration = drm::Registration::new(parent, npu, |dev| {
            attached = Some(Attached(dev.into()));
            memory::Memory::attach(dev)?;
            Scheduler::attach(dev)
        })?;
        Ok(Self {
            started,
            registration,
            _attached: attached.ok_or(EINVAL)?,
        })
    }
}

impl pm::Operations for Binding {
    fn runtime_suspend(&self) -> Result {
        memory::Memory::runtime_suspend(self.registration.device());
        self.suspend()
    }

    fn runtime_resume(&self) -> Result {
        self.resume()
    }

    fn suspend(&self) -> Result {
        self.started.0.suspend();
        Ok(())
    }

    fn resume(&self) -> Result {
        self.started.0.resume();
        Ok(())
    }
}
