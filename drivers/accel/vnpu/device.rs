// SPDX-License-Identifier: GPL-2.0

//! One chip as a DRM device: probe, power management and unbind.

use crate::{
    bus::Bus,
    chip::{self, Gate},
    debugfs,
    file::Client,
    inject::{Call, Injector},
    ioctl, memory, report,
    sched::Scheduler,
    sysfs,
};
use accel::{drm, hwmon, pm};
use kernel::{
    device::{Bound, Device},
    new_mutex,
    prelude::*,
    seq_file::SeqFile,
    sync::{Arc, Mutex},
};
use vnpu_hw::settings::Settings;

/// The driver's data in a DRM device. Open files keep it after the chip has gone.
pub(crate) struct Npu {
    pub(crate) bus: Arc<dyn Bus>,
    pub(crate) version: u32,
    pub(crate) settings: Settings,
    pub(crate) status: Arc<chip::Status>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) injector: Arc<Injector>,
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
        minor: 1,
    };

    const IOCTLS: &'static [drm::ioctl::Ioctl<Self>] = ioctl::TABLE;
    const DEBUGFS: &'static [drm::debugfs::Entry<Self>] = debugfs::ENTRIES;
    const SYSFS: &'static [drm::sysfs::Entry<Self>] = sysfs::ENTRIES;

    fn open(dev: &drm::Device<Self>, client_id: u64) -> Result<Pin<KBox<Client>>> {
        dev.injector.intercept(Call::Open)?;
        dev.admit()?;
        Client::new(dev, client_id)
    }

    /// Refuses opens and ioctls once the chip is gone. DRM does that by itself only after
    /// `drm_dev_unplug()`, but a chip can die while the driver is still bound to it.
    fn admit(&self) -> Result {
        match self.status.is_gone() {
            true => Err(ENODEV),
            false => Ok(()),
        }
    }

    #[inline]
    fn intercept(&self, command: u32) -> Result {
        self.injector.intercept(Call::ioctl(command))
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

/// Unregisters the memory manager's shrinker and dmem region when it is dropped. They hold
/// references to the device, which could otherwise never be freed.
struct Attached(kernel::sync::aref::ARef<drm::Device<Npu>>);

impl Drop for Attached {
    fn drop(&mut self) {
        memory::Memory::unplug(&self.0);
    }
}

/// The driver, bound to one chip.
///
/// The fields are dropped in order. `started` comes first, and signals every fence. That wakes the
/// threads that wait inside an ioctl, for which `drm_dev_unplug()` would otherwise wait.
pub(crate) struct Binding {
    started: Started,
    registration: drm::Registration<Npu>,
    _attached: Attached,
    _hwmon: hwmon::Registration,
    /// Local memory's contents, while a hibernation image is being made.
    backup: Pin<KBox<Mutex<Option<memory::Backup>>>>,
}

impl Binding {
    /// Starts the chip behind `bus`, and gives it an accel node.
    pub(crate) fn probe(parent: &Device<Bound>, bus: Arc<dyn Bus>) -> Result<Self> {
        let backup = KBox::pin_init(new_mutex!(None), GFP_KERNEL)?;
        let (version, settings) = chip::identify(parent, &*bus)?;
        let status = chip::Status::new()?;
        let injector = Injector::new()?;
        let scheduler = Scheduler::new(parent, bus.clone(), settings, &status, &injector)?;
        let hwmon = hwmon::Registration::new(parent, c"vnpu", scheduler.clone())?;
        let started = Started(scheduler.clone());
        let npu = Npu {
            memory: memory::Memory::new(&settings, &status, scheduler.clone())?,
            gate: Gate::new(bus.clone())?,
            bus,
            version,
            settings,
            status,
            injector,
            scheduler,
        };

        let mut attached = None;
        let registration = drm::Registration::new(parent, npu, |dev| {
            attached = Some(Attached(dev.into()));
            memory::Memory::attach(dev)?;
            Scheduler::start(&dev.scheduler, report::worker(dev)?)
        })?;
        Ok(Self {
            started,
            registration,
            _attached: attached.ok_or(EINVAL)?,
            _hwmon: hwmon,
            backup,
        })
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        // An unbind can come between the steps of the bus's recovery, with threads at the gate.
        self.registration.device().gate.open();
    }
}

impl pm::Operations for Binding {
    fn runtime_suspend(&self) -> Result {
        memory::Memory::unmap_bar(self.registration.device());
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

    fn freeze(&self) -> Result {
        let dev = self.registration.device();
        dev.scheduler.suspend();
        let backup = memory::Backup::new(dev).inspect_err(|_| {
            dev_err!(
                dev.parent(),
                "cannot hibernate: no room for a copy of local memory\n"
            );
            dev.scheduler.resume();
        })?;
        *self.backup.lock() = Some(backup);
        Ok(())
    }

    fn thaw(&self) -> Result {
        *self.backup.lock() = None;
        self.resume()
    }

    fn restore(&self) -> Result {
        let dev = self.registration.device();
        let backup = self.backup.lock().take();
        let restored = backup.map_or(Ok(()), |backup| backup.restore(dev));
        match restored {
            Ok(()) => dev.scheduler.resume(),
            // Jobs must not go on with memory that has lost its contents.
            Err(_) => dev.scheduler.wedge(),
        }
        restored
    }

    fn reset_prepare(&self) {
        let dev = self.registration.device();
        dev.scheduler.suspend();
        dev.gate.close();
        memory::Memory::unmap_bar(dev);
    }

    fn reset_done(&self) {
        let dev = self.registration.device();
        dev.scheduler.resume();
        dev.gate.open();
    }

    fn link_failed(&self) {
        let dev = self.registration.device();
        dev.scheduler.lose_link();
        dev.gate.close();
        memory::Memory::unmap_bar(dev);
    }

    fn link_restored(&self) -> Result {
        let dev = self.registration.device();
        dev.scheduler.restore_link();
        dev.gate.open();
        drm::Driver::admit(&**dev)
    }

    fn link_abandoned(&self) {
        let dev = self.registration.device();
        dev.scheduler.abandon();
        dev.gate.open();
    }
}
