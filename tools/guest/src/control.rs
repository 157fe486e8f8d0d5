// SPDX-License-Identifier: MIT

//! `vnpu vm-control`: what a person at the machine could do to it, for tests inside the guest.

mod soft;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{bail, ensure, Context, Result};
use rustix::fs::{flock, FlockOperation};

use crate::module::{self, wait_until, RUN};
use crate::settings::{Backend, Chips, Setting};
use crate::wire::{Frame, Kind, Sender, CONTROL_PORT};
use crate::FIRST_SLOT;

/// Unplug, kill or replace a device, or suspend the system, from inside a guest
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  vnpu vm -- sh -c 'vnpu vm-control reload coherent=0 && vnpu info'"
)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Remove a device
    Unplug(Device),
    /// Add a new device where one was unplugged
    Plug(Device),
    /// Make a device stop answering, and leave it dead in its slot
    Kill(Device),
    /// Suspend the system to RAM, and wake it
    Suspend,
    /// Swap the PCI devices for new ones, and leave the module as it is
    Replace(Changes),
    /// Unload the module, make new chips, and load it again
    Reload(Changes),
}

#[derive(clap::Args)]
struct Changes {
    /// Settings to apply over those that the guest was started with
    #[arg(value_name = "KEY=VALUE")]
    settings: Vec<Setting>,
}

impl Changes {
    fn chips(self) -> Result<Chips> {
        let mut chips = booted_chips()?;
        chips.settings.extend(self.settings);
        chips.check()?;
        Ok(chips)
    }
}

#[derive(clap::Args)]
struct Device {
    /// The device's position on the bus, from 0
    #[arg(default_value_t = 0)]
    index: u8,
}

/// The chips that the guest was started with.
fn booted_chips() -> Result<Chips> {
    fs::read_to_string(format!("{RUN}/chips"))?.parse()
}

/// Makes the change, and returns once it is complete.
pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        Path::new(RUN).join(CONTROL_PORT).exists(),
        "vm-control works only inside a guest; start one with `vnpu vm`"
    );
    // The port takes one opener at a time.
    let turn = File::create(format!("{RUN}/control.lock")).context("vm-control needs root")?;
    flock(&turn, FlockOperation::LockExclusive)?;

    let is_soft = booted_chips()?.backend == Backend::Soft;
    match args.action {
        Action::Unplug(device) if is_soft => soft::unplug(device.index)?,
        Action::Kill(device) if is_soft => soft::kill(device.index)?,
        Action::Plug(device) if is_soft => soft::plug(device.index)?,
        Action::Unplug(device) => ask(Kind::Unplug, &[device.index])?,
        Action::Kill(device) => ask(Kind::Kill, &[device.index])?,
        Action::Plug(device) => {
            ask(Kind::Plug, &[device.index])?;
            await_device(device.index)?;
        }
        Action::Suspend => suspend()?,
        Action::Replace(changes) => replace(&changes.chips()?)?,
        Action::Reload(changes) => reload(&changes.chips()?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn ask(kind: Kind, data: &[u8]) -> Result<()> {
    let path = Path::new(RUN).join(CONTROL_PORT);
    let port = File::options().read(true).write(true).open(path)?;
    Sender::new(port.try_clone()?).send(kind, data)?;
    let reply = Frame::read(&port).context("the host did not answer")?;
    match reply.kind {
        Kind::Done => Ok(()),
        _ => bail!("{}", reply.text()),
    }
}

fn suspend() -> Result<()> {
    ensure!(
        Path::new("/sys/power/mem_sleep").exists(),
        "this guest's kernel cannot suspend; use --machine qemu"
    );
    if fs::read_to_string("/sys/devices/system/cpu/present")?.trim() == "0" {
        return suspend_through_firmware();
    }
    // On a busy host QEMU's firmware now and then loses a further processor as it resumes, or
    // resets the machine. In this test mode the kernel does all the rest, and then turns back.
    const MODE: &str = "/sys/power/pm_test";
    fs::write("/sys/module/suspend/parameters/pm_test_delay", "0")
        .and_then(|()| fs::write(MODE, "core"))
        .context("without CONFIG_PM_DEBUG, a guest suspends only with --cpus 1")?;
    let slept = sleep_deeply();
    fs::write(MODE, "none")?;
    slept
}

fn sleep_deeply() -> Result<()> {
    fs::write("/sys/power/mem_sleep", "deep").context("the guest cannot suspend to RAM")?;
    let slept = fs::write("/sys/power/state", "mem");
    // Other programs get the kind of sleep that leaves the firmware out.
    fs::write("/sys/power/mem_sleep", "s2idle")?;
    slept.context("the system did not suspend")
}

/// Enters S3. The launcher wakes the guest as soon as it sleeps.
fn suspend_through_firmware() -> Result<()> {
    // The firmware's resume leaves the chipset's ACPI registers unmapped, which breaks hot-plug and
    // the next suspend. So put back the bridge's ACPI base and interrupt routes, and then the
    // enable bit of the hot-plug event.
    const BRIDGE: &str = "/sys/bus/pci/devices/0000:00:1f.0/config";
    const REGISTERS: u64 = 0x40;
    const HOT_PLUG_EVENT: &str = "/sys/firmware/acpi/interrupts/gpe01";
    let bridge = File::options().read(true).write(true).open(BRIDGE)?;
    let mut saved = [0; 0x30];
    bridge.read_exact_at(&mut saved, REGISTERS)?;

    sleep_deeply()?;

    bridge.write_all_at(&saved, REGISTERS)?;
    // The kernel writes the whole register whenever a mask changes.
    for change in ["mask\n", "unmask\n"] {
        fs::write(HOT_PLUG_EVENT, change).context("cannot enable hot-plug again")?;
    }
    Ok(())
}

fn replace(chips: &Chips) -> Result<()> {
    ensure!(
        chips.backend == Backend::Pci,
        "the guest has no PCI devices; use reload"
    );
    ask(Kind::Replace, chips.to_string().as_bytes())?;
    (0..chips.count).try_for_each(await_device)
}

fn reload(chips: &Chips) -> Result<()> {
    module::unload()?;
    if chips.backend == Backend::Pci {
        replace(chips)?;
    }
    module::load(chips)
}

/// Waits until the kernel has added a hot-plugged device, and the driver, if loaded, has taken it.
fn await_device(index: u8) -> Result<()> {
    let port = format!("/sys/bus/pci/devices/0000:00:{:02x}.0", FIRST_SLOT + index);
    let mut device = None;
    wait_until("the kernel has not found the device", || {
        device = entry_in(Path::new(&port), "0000:").filter(|path| {
            // The PCI core adds the BARs' files once it has assigned their addresses.
            path.join("resource0").exists()
        });
        device.is_some()
    })?;
    if let (Some(device), true) = (device, Path::new("/sys/module/vnpu").exists()) {
        wait_until("the driver has not taken the device", || {
            let node = entry_in(&device.join("accel"), "accel");
            let name = node.as_deref().and_then(Path::file_name);
            name.is_some_and(|name| Path::new("/dev/accel").join(name).exists())
        })?;
    }
    // Hot-plug runs under this lock, so once it is ours the probe has returned.
    fs::write(format!("{port}/rescan"), "1").context("cannot rescan the root port")
}

/// The entry of a sysfs folder whose name starts with `prefix`, other than a port service.
fn entry_in(folder: &Path, prefix: &str) -> Option<PathBuf> {
    let entry = fs::read_dir(folder).ok()?.flatten().find(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        name.starts_with(prefix) && !name.contains("pcie")
    });
    Some(entry?.path())
}
