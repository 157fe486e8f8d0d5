// SPDX-License-Identifier: MIT

//! Finds devices through sysfs, without opening them.

use std::path::{Path, PathBuf};
use std::{env, fmt, fs, io};

use crate::{Device, Error, Result};

const CLASS: &str = "/sys/class/accel";

/// Where a chip runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// In kernel threads.
    Soft,
    /// Behind a PCI function.
    Pci,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Soft => "soft",
            Self::Pci => "pci",
        })
    }
}

/// A device that can be opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// The N of `accelN`.
    pub index: u32,
    /// The device file.
    pub path: PathBuf,
    /// The device's bus address, which is also its folder's name in debugfs. A device that is
    /// unplugged and plugged keeps it, but gets another index while its old node is still open.
    pub parent: String,
    /// Where its chip runs.
    pub backend: Backend,
    /// Its PCI vendor ID, which the soft back end also has.
    pub vendor: u16,
    /// Its PCI device ID.
    pub product: u16,
}

fn link_name(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_str()?.into())
}

fn read_id(file: &Path) -> Option<u16> {
    let text = fs::read_to_string(file).ok()?;
    u16::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()
}

impl Node {
    /// `None` for another driver's device, and for one that is going away.
    fn read(folder: &Path) -> Option<Self> {
        let name = folder.file_name()?.to_str()?;
        let device = folder.join("device");
        (link_name(&device.join("driver"))? == "vnpu").then_some(())?;
        Some(Self {
            index: name.strip_prefix("accel")?.parse().ok()?,
            path: Path::new("/dev/accel").join(name),
            parent: link_name(&device)?,
            backend: match link_name(&device.join("subsystem"))?.as_str() {
                "pci" => Backend::Pci,
                _ => Backend::Soft,
            },
            vendor: read_id(&device.join("vendor"))?,
            product: read_id(&device.join("device"))?,
        })
    }

    /// Opens the device that is now at this bus address. After an unplug and a plug, that may have
    /// another index.
    pub fn open(&self) -> Result<Device> {
        let node = nodes()?.into_iter().find(|node| node.parent == self.parent);
        Device::open(node.ok_or(Error::Gone)?.path)
    }

    /// The device that `name` stands for: `N`, `accelN`, a path or a bus address. With no name it is
    /// the one that the variable `VNPU_DEVICE` names, or else the first.
    pub fn find(name: Option<&str>) -> Result<Self> {
        let mut nodes = nodes()?;
        if nodes.is_empty() {
            let advice = if Path::new("/sys/module/vnpu").exists() {
                "the module is loaded but drives nothing; load it with devices=1, or see dmesg"
            } else {
                "the module is not loaded; run this in a guest, with `vnpu vm -- COMMAND`"
            };
            return Err(Error::NoDevice(advice.into()));
        }
        let variable = env::var("VNPU_DEVICE").ok().filter(|name| !name.is_empty());
        let Some(name) = name.or(variable.as_deref()) else {
            return Ok(nodes.swap_remove(0));
        };
        let index = name.trim_start_matches("accel").parse().ok();
        let path = fs::canonicalize(name).ok();
        let named = |node: &&Self| {
            index == Some(node.index) || name == node.parent || path.as_ref() == Some(&node.path)
        };
        nodes.iter().find(named).cloned().ok_or_else(|| {
            let names: Vec<_> = nodes.iter().map(|n| format!("accel{}", n.index)).collect();
            Error::NoDevice(format!("{name:?} is none of {}", names.join(", ")))
        })
    }
}

/// All vnpu devices, by index. There may be none.
pub fn nodes() -> Result<Vec<Node>> {
    let entries = match fs::read_dir(CLASS) {
        Ok(entries) => entries,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => return Err(Error::os(format_args!("list {CLASS}"), error)),
    };
    let read = |entry: fs::DirEntry| Node::read(&entry.path());
    let mut nodes: Vec<_> = entries.flatten().filter_map(read).collect();
    nodes.sort_by_key(|node| node.index);
    Ok(nodes)
}
