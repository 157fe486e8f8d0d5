// SPDX-License-Identifier: MIT

//! The virtual machine: QEMU's command line, and the sockets that lead into it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{bail, ensure, Context, Result};

use super::device::{port_id, Device};
use super::initramfs::{self, ROOT_TAG};
use super::kit::Kit;
use super::running::{kernel_arguments, Process, Running};
use super::{loader_words, privileges, Args, Kernel};
use crate::folders::{Export, Folders};
use crate::wire::{COMMAND_PORT, COMPILER_PORT, CONTROL_PORT};
use crate::FIRST_SLOT;

/// Boots a guest that may write to `folders`, and has `devices`.
pub(super) fn start(
    args: &Args,
    kit: &Kit,
    folders: &Folders,
    devices: &[Device],
) -> Result<Running> {
    let mut qemu = program(kit);
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        qemu.arg("-L").arg(kit.toolchain.join(firmware));
    }
    add_machine(&mut qemu, args)?;
    add_host_devices(&mut qemu, folders)?;
    for (index, device) in (0..).zip(devices) {
        // The windows leave room for a later device with more local memory.
        let (id, slot) = (port_id(index), FIRST_SLOT + index);
        let windows = "io-reserve=0,mem-reserve=32M,pref64-reserve=32G";
        // After a bus reset Linux waits for a faster link to show as active, and QEMU's never does.
        let link = "x-speed=5";
        let port = format!("pcie-root-port,id={id},addr={slot:x},chassis={slot},{windows},{link}");
        qemu.args(["-device", &port, "-device", &device.description.to_string()]);
    }

    let initramfs = initramfs::build(args, kit, folders)?;
    qemu.arg("-kernel").arg(image(args, kit));
    qemu.args([
        "-initrd",
        &format!("/proc/self/fd/{}", initramfs.as_raw_fd()),
    ]);
    qemu.args(["-append", &kernel_arguments(args, &own_arguments(args))]);

    let mut far_ends = Vec::new();
    let mut socket = |name: &str| -> Result<UnixStream> {
        let (near, far) = UnixStream::pair()?;
        qemu.args([
            "-chardev",
            &format!("socket,id={name},fd={}", far.as_raw_fd()),
        ]);
        far_ends.push(far);
        Ok(near)
    };
    let (monitor, console) = (socket("monitor")?, socket("console")?);
    let (command, control) = (socket("command")?, socket("control")?);
    let compiler = socket("compiler")?;
    qemu.args(["-qmp", "chardev:monitor", "-serial", "chardev:console"]);

    let inherited: Vec<_> = far_ends
        .iter()
        .map(AsFd::as_fd)
        .chain([initramfs.as_fd()])
        .collect();
    privileges::reduce(&mut qemu, args.machine);
    Ok(Running {
        console: OwnedFd::from(console).into(),
        command,
        control,
        compiler,
        monitor: Some(monitor),
        process: Process::spawn(qemu, &inherited)?,
    })
}

/// The kernel to boot. The unpacked one starts two seconds sooner without KVM. But QEMU loads it
/// again, over the running kernel, on a wake from S3, which a guest with one processor can enter.
fn image(args: &Args, kit: &Kit) -> PathBuf {
    match args.kernel == Kernel::Stock && args.cpus() > 1 && !args.icount {
        true => kit.image.with_file_name("vmlinux"),
        false => kit.image.clone(),
    }
}

/// Checks that QEMU runs on this host, and says how.
pub(super) fn check(kit: &Kit) -> Result<String> {
    let qemu = program(kit)
        .arg("--version")
        .output()
        .context("cannot start QEMU")?;
    let errors = String::from_utf8_lossy(&qemu.stderr);
    ensure!(
        qemu.status.success(),
        "QEMU does not run: {}",
        errors.trim()
    );
    let version = String::from_utf8_lossy(&qemu.stdout);
    let version = version.split_whitespace().nth(3).unwrap_or_default();
    let with = if use_kvm()? { "with" } else { "without" };
    Ok(format!("QEMU {version}, {with} KVM"))
}

/// The command that runs the toolchain's QEMU.
fn program(kit: &Kit) -> Command {
    let [loader, loader_arguments @ ..] = loader_words(&kit.toolchain);
    let mut qemu = Command::new(loader);
    qemu.args(loader_arguments)
        .arg(kit.toolchain.join("usr/bin/qemu-system-x86_64"));
    // The host's preloads and modules are not made for the root's C library.
    qemu.env_clear();
    qemu.env(
        "QEMU_MODULE_DIR",
        kit.toolchain.join("usr/lib/x86_64-linux-gnu/qemu"),
    );
    qemu
}

/// Whether to use KVM. Some hosts let /dev/kvm open and then never run the guest; their processors
/// show no virtualisation.
fn use_kvm() -> Result<bool> {
    Ok(match std::env::var("VNPU_ACCEL").as_deref() {
        Ok("kvm") => true,
        Ok("tcg") => false,
        Ok(other) => bail!("VNPU_ACCEL is `{other}`; expected kvm or tcg"),
        Err(_) => {
            let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
            processors
                .split_whitespace()
                .any(|flag| matches!(flag, "vmx" | "svm"))
                && File::options()
                    .read(true)
                    .write(true)
                    .open("/dev/kvm")
                    .is_ok()
        }
    })
}

fn add_machine(qemu: &mut Command, args: &Args) -> Result<()> {
    qemu.args([
        "-nodefaults",
        "-no-user-config",
        "-no-reboot",
        "-display",
        "none",
    ]);
    qemu.args([
        "-machine",
        "q35,memory-backend=ram,sata=off,smbus=off,i8042=off",
    ]);
    // The device processes map the guest's memory.
    let memory = format!("memory-backend-memfd,id=ram,size={}M,share=on", args.memory);
    qemu.args(["-object", &memory]);
    if !args.icount && use_kvm()? {
        qemu.args([
            "-accel",
            "kvm,kernel-irqchip=split",
            "-cpu",
            "host,la57=off",
        ]);
    } else {
        qemu.args(["-accel", "tcg", "-cpu", "max,la57=off"]);
    }
    if args.icount {
        qemu.args(["-icount", "shift=0,sleep=off", "-smp", "1"]);
    } else {
        qemu.args(["-smp", &args.cpus().to_string()]);
    }
    if args.iommu {
        // Only in caching mode does QEMU learn of new mappings, to pass them to a device.
        qemu.args(["-device", "intel-iommu,intremap=on,caching-mode=on"]);
    }
    Ok(())
}

/// Adds the file systems and the three ports.
fn add_host_devices(qemu: &mut Command, folders: &Folders) -> Result<()> {
    const FIRST_PORT: usize = 2;
    const FUNCTIONS: usize = 8;
    // 9p cannot resume. As PCI Express functions that keep their state in D3hot, these devices are
    // left alone by a system suspend.
    let function = |number: usize| {
        let (port, number) = (FIRST_PORT + number / FUNCTIONS, number % FUNCTIONS);
        format!("bus=host{port},addr=0.{number},multifunction=on,x-pcie-pm-no-soft-reset=on")
    };
    let root = Export {
        tag: ROOT_TAG.into(),
        path: Path::new("/"),
    };
    let writable = folders
        .shared()
        .chain(folders.saved())
        .map(|export| (export, "off"));
    let exports: Vec<_> = [(root, "on")].into_iter().chain(writable).collect();
    let last_port = FIRST_PORT + exports.len() / FUNCTIONS;
    ensure!(
        last_port < FIRST_SLOT.into(),
        "there are too many folders for --write; name one that holds several of them"
    );
    for port in FIRST_PORT..=last_port {
        let place = format!("id=host{port},addr={port:x},chassis={port}");
        qemu.args([
            "-device",
            &format!("pcie-root-port,{place},io-reserve=0,hotplug=off"),
        ]);
    }
    // Function 0 is the serial ports'.
    for (index, (Export { tag, path }, access)) in exports.into_iter().enumerate().rev() {
        let options =
            format!("local,id={tag},security_model=none,multidevs=remap,readonly={access},path=");
        let mut export = OsString::from(options);
        export.push(escape_commas(path));
        qemu.arg("-fsdev").arg(export);
        qemu.args([
            "-device",
            &format!(
                "virtio-9p-pci,fsdev={tag},mount_tag={tag},{}",
                function(index + 1)
            ),
        ]);
    }
    qemu.args([
        "-device",
        &format!("virtio-serial-pci,max_ports=4,{}", function(0)),
    ]);
    for (socket, name) in [
        ("command", COMMAND_PORT),
        ("control", CONTROL_PORT),
        ("compiler", COMPILER_PORT),
    ] {
        qemu.args([
            "-device",
            &format!("virtserialport,chardev={socket},name={name}"),
        ]);
    }
    Ok(())
}

fn escape_commas(path: &Path) -> OsString {
    let parts: Vec<_> = path
        .as_os_str()
        .as_bytes()
        .split(|&byte| byte == b',')
        .collect();
    OsString::from_vec(parts.join(&b",,"[..]))
}

/// What the kernel is told on this machine only.
fn own_arguments(args: &Args) -> Vec<&'static str> {
    let mut words = vec![
        "console=ttyS0 mem_sleep_default=s2idle",
        // A booting kernel patches much of its code. Without KVM, a second processor that runs the
        // code meanwhile can keep a stale breakpoint, and oops. So init starts the others later.
        "maxcpus=1",
        // A busy host makes the guest's timers look broken.
        "tsc=reliable no_timer_check",
        // The guest guards nothing that its user could not read on the host.
        "mitigations=off cryptomgr.notests",
    ];
    if args.iommu {
        words.push("intel_iommu=on iommu.strict=1");
    }
    if args.icount {
        // The guest's clock leaps whenever it waits for the host.
        words.push(
            "nosoftlockup rcupdate.rcu_cpu_stall_suppress=1 sysctl.kernel.hung_task_timeout_secs=0",
        );
    }
    words
}
