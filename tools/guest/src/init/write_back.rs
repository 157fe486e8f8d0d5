// SPDX-License-Identifier: MIT

//! Makes the changes that an overlay has collected in the host's folder below it.
//!
//! The guest's temporary folders are overlays because the host's file server has no `O_TMPFILE`.
//! The upper layer holds each new or changed file whole. It marks a deleted name by a whiteout, a
//! folder that hides the lower one as opaque, and a renamed folder by a redirect to its old place:
//! see Documentation/filesystems/overlayfs.rst in the kernel.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Result};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{
    lchown, symlink, DirBuilderExt, FileExt, FileTypeExt, MetadataExt, OpenOptionsExt,
    PermissionsExt,
};
use std::path::{Path, PathBuf};

use rustix::fs::{
    lgetxattr, mknodat, seek, utimensat, AtFlags, FileType, Mode, SeekFrom, Timespec, Timestamps,
    CWD,
};
use rustix::io::Errno;

/// Applies the layer `upper` to `host`, and returns what failed, by its path below those two.
///
/// Others go on using the host's folder, so a name that the guest did not touch is left alone.
/// `began_ns` is the host's time at the start of the run.
pub(super) fn apply(upper: &Path, host: &Path, began_ns: i128) -> Vec<(PathBuf, io::Error)> {
    let mut job = WriteBack {
        upper,
        host,
        began_ns,
        renamed: Vec::new(),
        hidden: HashMap::new(),
        parked: HashMap::new(),
        links: HashMap::new(),
        failures: Vec::new(),
    };
    let top = Path::new("");
    job.attempt(top, |job| job.survey(top, top));
    job.park_renamed();
    job.attempt(top, |job| job.put_entries(top));
    job.failures
}

/// Paths that are not called `source` or `target` are relative to the top of the layers.
struct WriteBack<'a> {
    upper: &'a Path,
    host: &'a Path,
    began_ns: i128,
    /// The old and the new path of each of the host's folders that was renamed.
    renamed: Vec<(PathBuf, PathBuf)>,
    /// For each opaque folder, the names that it hides.
    hidden: HashMap<PathBuf, Vec<OsString>>,
    /// For the new path of each renamed folder, where that waits on the host.
    parked: HashMap<PathBuf, PathBuf>,
    /// For each inode with several names, the first target that was made of it.
    links: HashMap<u64, PathBuf>,
    failures: Vec<(PathBuf, io::Error)>,
}

impl WriteBack<'_> {
    /// Takes one step. Its failure must not cost the other files.
    fn attempt(&mut self, path: &Path, step: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = step(self) {
            self.failures.push((path.into(), error));
        }
    }

    /// Finds the renamed and the opaque folders in `folder`, which the host knows as `origin`.
    fn survey(&mut self, folder: &Path, origin: &Path) -> Result<()> {
        for entry in fs::read_dir(self.upper.join(folder))? {
            let entry = entry?;
            if !entry.file_type()?.is_dir() {
                continue;
            }
            let path = folder.join(entry.file_name());
            let mut old = origin.join(entry.file_name());
            if let Some(redirect) = mark(&entry.path(), "redirect") {
                let redirect = PathBuf::from(redirect);
                old = match redirect.strip_prefix("/") {
                    Ok(from_top) => from_top.into(),
                    Err(_) => origin.join(redirect),
                };
                self.renamed.push((old.clone(), path.clone()));
            } else if mark(&entry.path(), "opaque").is_some() {
                self.hidden
                    .insert(path.clone(), self.names_before_run(&old));
            }
            self.attempt(&path, |job| job.survey(&path, &old));
        }
        Ok(())
    }

    /// Every new folder is opaque. If another program has meanwhile made one of the same name on
    /// the host, the guest has not deleted what is in that.
    fn names_before_run(&self, folder: &Path) -> Vec<OsString> {
        let is_old = |status: Metadata| {
            i128::from(status.ctime()) * 1_000_000_000 + i128::from(status.ctime_nsec())
                < self.began_ns
        };
        let entries = fs::read_dir(self.host.join(folder))
            .into_iter()
            .flatten()
            .flatten();
        let old = entries.filter(|entry| entry.metadata().is_ok_and(is_old));
        old.map(|entry| entry.file_name()).collect()
    }

    /// Moves the renamed folders aside, innermost first, before their old places are deleted or reused.
    fn park_renamed(&mut self) {
        self.renamed.sort();
        while let Some((old, new)) = self.renamed.pop() {
            let name = format!(".vnpu-{}-{}", self.began_ns, self.renamed.len());
            self.attempt(&old, |job| {
                fs::rename(job.host.join(&old), job.host.join(&name))?;
                job.parked.insert(new, job.host.join(name));
                Ok(())
            });
        }
    }

    fn put_entries(&mut self, folder: &Path) -> Result<()> {
        for entry in fs::read_dir(self.upper.join(folder))? {
            let path = folder.join(entry?.file_name());
            self.attempt(&path, |job| job.put(&path));
        }
        Ok(())
    }

    fn put(&mut self, path: &Path) -> Result<()> {
        let (source, target) = (self.upper.join(path), self.host.join(path));
        let wanted = source.symlink_metadata()?;
        let kind = wanted.file_type();
        if kind.is_char_device() || kind.is_block_device() {
            // A whiteout, or a device node, which means nothing outside the guest.
            return remove(&target);
        }
        if let Some(first) = self.links.get(&wanted.ino()) {
            return replace(&target, || fs::hard_link(first, &target));
        }
        if kind.is_dir() {
            self.put_folder(path, &target)?;
        } else if kind.is_file() {
            put_file(&source, &target, &wanted)?;
        } else if kind.is_symlink() {
            let text = fs::read_link(&source)?;
            replace(&target, || symlink(&text, &target))?;
        } else {
            let kind = FileType::from_raw_mode(wanted.mode());
            replace(&target, || Ok(mknodat(CWD, &target, kind, Mode::RUSR, 0)?))?;
        }
        if !kind.is_dir() && wanted.nlink() > 1 {
            self.links.insert(wanted.ino(), target.clone());
        }
        put_attributes(&target, &wanted)
    }

    fn put_folder(&mut self, path: &Path, target: &Path) -> Result<()> {
        if let Some(parked) = self.parked.remove(path) {
            remove(target)?;
            fs::rename(parked, target)?;
        }
        replace(target, || {
            match DirBuilder::new().mode(0o700).create(target) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    let found = target.symlink_metadata()?;
                    found.is_dir().then(|| open_up(target, &found)).ok_or(error)
                }
                made => made,
            }
        })?;
        for name in self.hidden.remove(path).unwrap_or_default() {
            self.attempt(&path.join(&name), |_| remove(&target.join(&name)));
        }
        self.put_entries(path)
    }
}

/// The value of one of the overlay's extended attributes.
fn mark(source: &Path, name: &str) -> Option<OsString> {
    let mut value = [0; 4096];
    let length = lgetxattr(source, format!("trusted.overlay.{name}"), &mut value).ok()?;
    Some(OsString::from_vec(value[..length].to_vec()))
}

/// Calls `make`, and once more if something was in its way at `target`.
fn replace<T>(target: &Path, make: impl Fn() -> Result<T>) -> Result<T> {
    match make() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            remove(target).and_then(|()| make())
        }
        made => made,
    }
}

/// Lets the owner change a folder, as the guest's root could. If this fails, so will that change.
fn open_up(target: &Path, found: &Metadata) {
    if found.mode() & 0o700 != 0o700 {
        _ = fs::set_permissions(target, Permissions::from_mode(found.mode() | 0o700));
    }
}

fn remove(target: &Path) -> Result<()> {
    let removed = target.symlink_metadata().and_then(|found| {
        if !found.is_dir() {
            return fs::remove_file(target);
        }
        open_up(target, &found);
        let entries = fs::read_dir(target)?.collect::<Result<Vec<_>>>()?;
        entries.iter().try_for_each(|entry| remove(&entry.path()))?;
        fs::remove_dir(target)
    });
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn put_file(source: &Path, target: &Path, wanted: &Metadata) -> Result<()> {
    // One of the host's files stays the same file, for those who have it open or locked.
    let is_edited = mark(source, "origin").is_some()
        && (target.symlink_metadata()).is_ok_and(|found| found.is_file() && found.nlink() == 1);
    let to = match is_edited.then(|| File::create(target)) {
        Some(Ok(file)) => file,
        _ => replace(target, || {
            File::options()
                .write(true)
                .create_new(true)
                .mode(wanted.mode() & 0o777)
                .open(target)
        })?,
    };

    let from = File::open(source)?;
    let mut buffer = vec![0; wanted.len().min(1 << 20) as usize];
    let mut at = 0;
    while at < wanted.len() {
        // Holes stay holes.
        at = match seek(&from, SeekFrom::Data(at)) {
            Err(Errno::NXIO) => return to.set_len(wanted.len()),
            data => data?,
        };
        let count = from.read_at(&mut buffer, at)?;
        to.write_all_at(&buffer[..count], at)?;
        at += count as u64;
    }
    Ok(())
}

/// Only root may give a file away, and only its owner may set its times, so those two may fail.
fn put_attributes(target: &Path, wanted: &Metadata) -> Result<()> {
    let found = target.symlink_metadata()?;
    if (found.uid(), found.gid()) != (wanted.uid(), wanted.gid()) {
        _ = lchown(target, Some(wanted.uid()), Some(wanted.gid()));
    }
    // No file becomes set-user-ID or set-group-ID.
    let mode = wanted.mode() & if wanted.is_dir() { 0o3777 } else { 0o1777 };
    if found.mode() & 0o7777 != mode && !wanted.is_symlink() {
        fs::set_permissions(target, Permissions::from_mode(mode))?;
    }
    let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
    let times = Timestamps {
        last_access: time(wanted.atime(), wanted.atime_nsec()),
        last_modification: time(wanted.mtime(), wanted.mtime_nsec()),
    };
    _ = utimensat(CWD, target, &times, AtFlags::SYMLINK_NOFOLLOW);
    Ok(())
}
