// SPDX-License-Identifier: MIT

//! The host's folders that a guest may change. The launcher chooses them, and tells init.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{ensure, Result};

use crate::module::RUN;

/// Canonical paths. No folder is inside one of `shared`.
#[derive(clap::Args, Debug)]
pub(crate) struct Folders {
    /// A folder whose changes reach the host as they are made
    #[arg(long)]
    shared: Vec<PathBuf>,
    /// A temporary folder whose changes are made on the host after the command
    #[arg(long)]
    saved: Vec<PathBuf>,
    /// The host's user, who owns whatever the guest makes there
    #[arg(long)]
    pub(crate) user: u32,
    /// When the run began, in nanoseconds of the host's clock
    #[arg(long)]
    pub(crate) began_ns: i128,
}

/// A folder, and the name under which the machine offers it to the guest.
pub(crate) struct Export<'a> {
    pub(crate) tag: String,
    pub(crate) path: &'a Path,
}

/// The folders for temporary files that this host has.
pub(crate) fn temporary() -> Vec<PathBuf> {
    let found = ["/tmp", "/var/tmp"].map(|path| Path::new(path).canonicalize());
    outermost(
        found
            .into_iter()
            .flatten()
            .filter(|path| path.is_dir())
            .collect(),
    )
}

/// Those of `paths` that are in no other.
fn outermost(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup_by(|path, earlier| path.starts_with(earlier));
    paths
}

/// Checks the argument of `--write`, and makes it canonical.
pub(crate) fn writable(path: PathBuf) -> Result<PathBuf> {
    let path = path.canonicalize()?;
    ensure!(path.is_dir(), "it is not a folder");
    let hides = Path::new(RUN).starts_with(&path) || path == Path::new("/dev");
    ensure!(
        !hides
            && !["/proc", "/sys", RUN]
                .iter()
                .any(|own| path.starts_with(own)),
        "it would hide files that the guest needs; name a folder of your own"
    );
    Ok(path)
}

impl Folders {
    /// For a command that runs in `directory`, and may also write to `more`.
    pub(crate) fn choose(directory: &Path, more: &[PathBuf], private_tmp: bool) -> Result<Self> {
        let mut shared = more.to_vec();
        // A mount on the root would not be seen, and the root is to stay read-only.
        shared.extend(directory.parent().map(|_| directory.into()));
        let shared = outermost(shared);
        let mut saved = temporary();
        saved.retain(|path| !private_tmp && !shared.iter().any(|top| path.starts_with(top)));
        Ok(Self {
            shared,
            saved,
            user: rustix::process::geteuid().as_raw(),
            began_ns: SystemTime::UNIX_EPOCH.elapsed()?.as_nanos().try_into()?,
        })
    }

    pub(crate) fn shared(&self) -> impl Iterator<Item = Export<'_>> {
        exports("shared", &self.shared)
    }

    pub(crate) fn saved(&self) -> impl Iterator<Item = Export<'_>> {
        exports("saved", &self.saved)
    }

    /// The arguments from which init gets this value again.
    pub(crate) fn arguments(&self) -> Vec<OsString> {
        let mut words = vec![
            format!("--user={}", self.user).into(),
            format!("--began-ns={}", self.began_ns).into(),
        ];
        for (option, paths) in [("--shared", &self.shared), ("--saved", &self.saved)] {
            words.extend(paths.iter().flat_map(|path| [option.into(), path.into()]));
        }
        words
    }
}

fn exports<'a>(kind: &'a str, paths: &'a [PathBuf]) -> impl Iterator<Item = Export<'a>> {
    paths.iter().enumerate().map(move |(index, path)| Export {
        tag: format!("{kind}{index}"),
        path,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_inside_a_shared_one_needs_no_export() {
        let more = ["/a/b/c", "/a/b c", "/a/b"].map(PathBuf::from);
        let folders = Folders::choose(Path::new("/a/b/d"), &more, false).unwrap();
        assert_eq!(folders.shared, ["/a/b", "/a/b c"].map(PathBuf::from));
        assert_eq!(folders.saved, temporary());

        let folders = Folders::choose(Path::new("/"), &temporary(), false).unwrap();
        assert_eq!((folders.shared, folders.saved), (temporary(), vec![]));
    }
}
