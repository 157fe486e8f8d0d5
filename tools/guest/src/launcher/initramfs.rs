// SPDX-License-Identifier: MIT

//! The guest's first file system: just enough to mount the host's root and run `vnpu vm-init`.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{memfd_create, MemfdFlags};

use super::kit::Kit;
use super::{shell_line, Args};
use crate::folders::Folders;
use crate::Machine;

/// The name under which QEMU exports the host's root.
pub(super) const ROOT_TAG: &str = "root";

/// What init needs before it can run modprobe. A kernel may have any of them built in.
const BOOT_MODULES: [&str; 5] = [
    "virtio_pci",
    "virtio_console",
    "9pnet_virtio",
    "9p",
    "overlay",
];

/// Builds the archive in a memory file.
pub(super) fn build(args: &Args, kit: &Kit, folders: &Folders) -> Result<File> {
    let mut archive = Archive::default();
    let mut script = b"#!/busybox sh\nset -e\n".to_vec();
    archive.add(
        "busybox",
        0o100_755,
        &read(&kit.toolchain.join("usr/bin/busybox"))?,
    );
    archive.add("host", 0o040_755, &[]);
    for (index, module) in boot_modules(&kit.kernel)?.iter().enumerate() {
        archive.add(&format!("{index}.ko"), 0o100_644, &read(module)?);
        writeln!(script, "/busybox insmod /{index}.ko")?;
    }

    let chips = args.chips().to_string();
    let mut init: Vec<&OsStr> = vec![kit.program.as_ref(), "vm-init".as_ref()];
    for (option, value) in [
        ("--machine", args.machine.name().as_ref()),
        ("--toolchain", kit.toolchain.as_os_str()),
        ("--kernel", kit.kernel.as_os_str()),
        ("--module", kit.module.as_os_str()),
        ("--chips", chips.as_ref()),
    ] {
        init.extend([option.as_ref(), value]);
    }
    let folders = folders.arguments();
    init.extend(folders.iter().map(OsString::as_os_str));
    for (flag, wanted) in [
        ("--no-module", args.no_module),
        ("--settle", args.icount),
        ("--unload", args.strict || args.kmemleak),
        ("--kmemleak", args.kmemleak),
    ] {
        init.extend(wanted.then_some(OsStr::new(flag)));
    }

    let root = match args.machine {
        Machine::Qemu => {
            "9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose,access=client"
        }
        Machine::Uml => "hostfs -o ro",
    };
    writeln!(script, "/busybox ip link set lo up")?;
    writeln!(script, "/busybox mount -t {root} {ROOT_TAG} /host")?;
    script.extend(
        [
            b"exec /busybox switch_root /host ",
            &shell_line(init)[..],
            b"\n",
        ]
        .concat(),
    );
    archive.add("init", 0o100_755, &script);
    archive.add("TRAILER!!!", 0, &[]);

    let mut file = File::from(memfd_create("initramfs", MemfdFlags::CLOEXEC)?);
    file.write_all(&archive.0)?;
    Ok(file)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn boot_modules(kernel: &Path) -> Result<Vec<PathBuf>> {
    let releases = kernel.join("lib/modules");
    let release = fs::read_dir(&releases)
        .ok()
        .and_then(|mut entries| entries.next()?.ok());
    let folder = release
        .with_context(|| format!("no modules in {}", releases.display()))?
        .path();
    let index = String::from_utf8(read(&folder.join("modules.dep"))?)?;
    Ok(load_order(&index, &BOOT_MODULES)
        .iter()
        .map(|path| folder.join(path))
        .collect())
}

/// The files of `names` and of all they need, dependencies first, according to a modules.dep.
fn load_order<'a>(index: &'a str, names: &[&str]) -> Vec<&'a str> {
    let by_name: HashMap<_, _> = (index.lines())
        .filter_map(|line| line.split_once(':'))
        .filter_map(|(file, needs)| Some((Path::new(file).file_stem()?.to_str()?, (file, needs))))
        .collect();
    let mut order = Vec::new();
    for (file, needs) in names.iter().filter_map(|name| by_name.get(name)) {
        for file in needs.split_whitespace().rev().chain([*file]) {
            if !order.contains(&file) {
                order.push(file);
            }
        }
    }
    order
}

/// A cpio archive in the "newc" format.
#[derive(Default)]
struct Archive(Vec<u8>);

impl Archive {
    fn add(&mut self, name: &str, mode: usize, data: &[u8]) {
        // Inode, mode, owner, group, links, time, size, two device numbers, name size, checksum.
        let fields = [
            0,
            mode,
            0,
            0,
            1,
            0,
            data.len(),
            0,
            0,
            0,
            0,
            name.len() + 1,
            0,
        ];
        let fields = fields.map(|field| format!("{field:08x}")).concat();
        for part in [format!("070701{fields}{name}\0").as_bytes(), data] {
            self.0.extend(part);
            self.0.resize(self.0.len().next_multiple_of(4), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_load_once_and_after_their_dependencies() {
        let index =
            "k/9p.ko: k/9pnet.ko k/netfs.ko\nk/netfs.ko:\nk/virtio.ko: k/9pnet.ko k/netfs.ko\n";
        assert_eq!(
            load_order(index, &["built_in", "virtio", "9p"]),
            ["k/netfs.ko", "k/9pnet.ko", "k/virtio.ko", "k/9p.ko"]
        );
    }
}
