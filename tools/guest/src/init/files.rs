// SPDX-License-Identifier: MIT

//! The places where the command can write, and how what it wrote gets to the host.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{lchown, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::system::{mount, mount_export, Caching};
use super::write_back;
use crate::folders::{self, Export, Folders};
use crate::module::RUN;
use crate::Machine;

/// The guest's writable folders, once they are mounted.
pub(super) struct Files<'a> {
    machine: Machine,
    folders: &'a Folders,
    /// What init itself has put in the upper layers, each with the time of its last change.
    adopted: Vec<(PathBuf, Option<(i64, i64)>)>,
}

impl<'a> Files<'a> {
    /// Makes the temporary folders, the cache of `command` and the shared folders writable.
    pub(super) fn open(
        machine: Machine,
        folders: &'a Folders,
        command: &mut Command,
    ) -> Result<Self> {
        let (temporary, mut adopted) = (folders::temporary(), Vec::new());
        for folder in &temporary {
            overlay(folder)?;
            adopted
                .extend(adopt(folder, folders.user).map(|upper| (upper.clone(), changed(&upper))));
        }
        open_cache(command, &temporary)?;
        for export in folders.shared() {
            mount_export(machine, &export, export.path, Caching::Contents)?;
        }
        // Write to the host within a fifth of a second, so that an open log can be followed there,
        // and little of it is lost if the kernel crashes.
        fs::write("/proc/sys/vm/dirty_expire_centisecs", "0")?;
        fs::write("/proc/sys/vm/dirty_writeback_centisecs", "20")?;
        Ok(Self {
            machine,
            folders,
            adopted,
        })
    }

    /// Gets all that the command wrote to the host. Returns a line for each thing that did not get there.
    pub(super) fn save(self) -> Vec<String> {
        for (upper, time) in self.adopted {
            if changed(&upper) == time {
                // The command has not touched it. If it stays, the host's folder merely gets its old times.
                _ = fs::remove_dir(upper);
            }
        }
        let mut failures = Vec::new();
        for export in self.folders.shared() {
            // Not sync(2), which would also wait for any file system that the command left stuck.
            let synced = File::open(export.path).and_then(|top| Ok(rustix::fs::syncfs(top)?));
            failures.extend(
                synced
                    .err()
                    .map(|error| (export.path.to_owned(), error.into())),
            );
        }
        for export in self.folders.saved() {
            match save_temporary(self.machine, &export, self.folders.began_ns) {
                Ok(failed) => failures.extend(failed),
                Err(error) => failures.push((export.path.to_owned(), error)),
            }
        }
        let line = |(path, error): (PathBuf, anyhow::Error)| {
            format!("cannot save {} on the host: {error:#}", path.display())
        };
        failures.into_iter().map(line).collect()
    }
}

/// Makes root the owner of the private folders that `user` has in `folder`, and gives their paths in
/// the upper layer.
///
/// The command runs as root, but what it leaves on the host is that user's. In the next run it would
/// refuse its own folder as a stranger's, as pytest does with /tmp/pytest-of-NAME.
fn adopt(folder: &Path, user: u32) -> impl Iterator<Item = PathBuf> {
    let upper = layer(folder, "upper");
    let entries = (user != 0).then(|| fs::read_dir(folder).ok()).flatten();
    let is_private = move |status: fs::Metadata| status.uid() == user && status.mode() & 0o077 == 0;
    (entries.into_iter().flatten().flatten())
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .filter(move |entry| entry.metadata().is_ok_and(is_private))
        .filter(|entry| lchown(entry.path(), Some(0), None).is_ok())
        .map(move |entry| upper.join(entry.file_name()))
}

fn changed(path: &Path) -> Option<(i64, i64)> {
    let status = path.symlink_metadata().ok()?;
    Some((status.ctime(), status.ctime_nsec()))
}

/// One of the folders that belong to the overlay on `folder`.
fn layer(folder: &Path, name: &str) -> PathBuf {
    format!("{RUN}/overlay{}/{name}", folder.display()).into()
}

/// Makes a folder writable. The host's files show through, and what is written stays in the guest.
fn overlay(folder: &Path) -> Result<()> {
    let (upper, work) = (layer(folder, "upper"), layer(folder, "work"));
    fs::create_dir_all(&upper)?;
    fs::create_dir_all(&work)?;
    fs::set_permissions(&upper, Permissions::from_mode(0o1777))?;
    let [lower, upper, work] = [folder, &upper, &work].map(Path::display);
    // Without redirects, the host's folders could not be renamed.
    let options =
        format!("lowerdir={lower},upperdir={upper},workdir={work},redirect_dir=on,metacopy=off");
    mount("overlay", folder, "overlay", &options)
}

/// Gives `command` a cache folder that it can write to, without which pyopencl, for one, fails.
fn open_cache(command: &mut Command, temporary: &[PathBuf]) -> Result<()> {
    let variable = |wanted: &str| {
        let (_, value) = command.get_envs().find(|(name, _)| *name == wanted)?;
        Some(PathBuf::from(value?)).filter(|path| path.is_absolute())
    };
    let folder = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let is_open = folder.is_some_and(|folder| {
        temporary.iter().any(|top| folder.starts_with(top)) || overlay(&folder).is_ok()
    });
    if !is_open {
        let folder = format!("{RUN}/cache");
        mount("tmpfs", &folder, "tmpfs", "mode=1777")?;
        command.env("XDG_CACHE_HOME", folder);
    }
    Ok(())
}

fn save_temporary(
    machine: Machine,
    export: &Export<'_>,
    began_ns: i128,
) -> Result<Vec<(PathBuf, anyhow::Error)>> {
    let (upper, host) = (layer(export.path, "upper"), layer(export.path, "host"));
    if fs::read_dir(&upper)
        .context("its overlay is gone")?
        .next()
        .is_none()
    {
        return Ok(Vec::new());
    }
    mount_export(machine, export, &host, Caching::Names)?;
    let failures = write_back::apply(&upper, &host, began_ns).into_iter();
    Ok(failures
        .map(|(path, error)| (export.path.join(path), error.into()))
        .collect())
}
