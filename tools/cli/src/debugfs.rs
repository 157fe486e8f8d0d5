// SPDX-License-Identifier: MIT

//! A device's files in debugfs, through which faults are asked for.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, Error, Result};
use libvnpu::Node;

pub struct Debugfs(PathBuf);

fn explain(file: &Path, error: io::Error) -> Error {
    let advice = match error.kind() {
        ErrorKind::PermissionDenied => "permission denied; only root may use debugfs".into(),
        ErrorKind::NotFound => "no such file; run `mount -t debugfs none /sys/kernel/debug`".into(),
        ErrorKind::StorageFull => "too many faults are waiting; see --list and --clear".into(),
        _ => error.to_string(),
    };
    anyhow!("cannot use {}: {advice}", file.display())
}

impl Debugfs {
    pub fn of(node: &Node) -> Self {
        Self(Path::new("/sys/kernel/debug/accel").join(&node.parent))
    }

    pub fn read(&self, name: &str) -> Result<String> {
        let file = self.0.join(name);
        fs::read_to_string(&file).map_err(|error| explain(&file, error))
    }

    pub fn write(&self, name: &str, line: &str) -> Result<()> {
        let file = self.0.join(name);
        let opened = fs::File::options().write(true).open(&file);
        let written = opened.and_then(|mut opened| opened.write_all(line.as_bytes()));
        written.map_err(|error| explain(&file, error))
    }
}
