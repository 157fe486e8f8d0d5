// SPDX-License-Identifier: MIT

//! A cache on disk for what is slow to compile. It only ever saves time: an entry that cannot be
//! read or written, or is damaged, is a miss. So is one that another build of the compiler made.

use std::io::Write;
use std::path::PathBuf;
use std::{env, fs};

use sha2::{Digest, Sha256};

/// The project's cache folder: `$VNPU_CACHE`, or `vnpu` in the user's.
pub(crate) fn project_folder() -> Option<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let user = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("VNPU_CACHE").or_else(|| Some(user()?.join("vnpu")))
}

/// A folder of entries, or none.
#[derive(Clone, Debug)]
pub struct Cache(pub Option<PathBuf>);

impl Cache {
    /// `$VNPU_KERNEL_CACHE`, or `kernels` in the project's cache. An empty variable turns it off.
    pub fn from_environment() -> Self {
        Self(match env::var_os("VNPU_KERNEL_CACHE") {
            Some(folder) => (!folder.is_empty()).then(|| folder.into()),
            None => project_folder().map(|folder| folder.join("kernels")),
        })
    }

    fn path(&self, key: &[u8]) -> Option<PathBuf> {
        let digest = Sha256::new_with_prefix(crate::IDENTITY).chain_update(key);
        Some(self.0.as_ref()?.join(format!("{:x}", digest.finalize())))
    }

    /// What was put under `key`.
    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        let file = fs::read(self.path(key)?).ok()?;
        let (digest, value) = file.split_at_checked(Sha256::output_size())?;
        (*Sha256::digest(value) == *digest).then(|| value.to_vec())
    }

    /// Keeps `value` under `key`, if the folder can be written. Readers see all of it or none.
    pub fn put(&self, key: &[u8], value: &[u8]) {
        let (Some(folder), Some(path)) = (&self.0, self.path(key)) else {
            return;
        };
        let _ = fs::create_dir_all(folder).and_then(|()| {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&[&Sha256::digest(value), value].concat())?;
            Ok(file.persist(path)?)
        });
    }
}
