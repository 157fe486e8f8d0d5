// SPDX-License-Identifier: MIT

//! A source together with the headers that it may include.
//!
//! With its headers in hand, a source is *sealed*: its contents alone decide what it compiles to, so
//! that can be cached, or left to a process that sees other files.

use std::ffi::OsString;
use std::path::{self, Component, Path, PathBuf};
use std::{env, fs};

use serde::{Deserialize, Serialize};

use super::{Files, Options};

/// The folder among a unit's files that stands for the root of the file system.
pub(super) const ROOT: &str = "vnpu-root";

/// All that a compile needs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unit {
    name: PathBuf,
    pub(super) options: Options,
    /// The source and the headers that the program gave, then those found, under [`ROOT`].
    pub(super) files: Files,
    /// If not, clang looks for headers in the file system itself.
    pub(super) is_sealed: bool,
}

/// `path` as a relative one with no `.` or `..`.
fn flatten(path: &Path) -> PathBuf {
    let mut flat = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => flat.push(name),
            Component::ParentDir => _ = flat.pop(),
            _ => {}
        }
    }
    flat
}

/// The names that `text` may include, or `None` if only a preprocessor could tell.
fn includes(text: &[u8]) -> Option<Vec<PathBuf>> {
    let text = String::from_utf8_lossy(text);
    if text.contains("__has_include") {
        return None;
    }
    let directives = text.split('#').skip(1);
    let operands = directives.filter_map(|rest| rest.trim_start().strip_prefix("include"));
    let name = |operand: &str| {
        let quoted = operand.trim_start().strip_prefix(['"', '<'])?;
        let name = Path::new(quoted.split(['"', '>', '\n']).next()?);
        name.is_relative().then(|| name.into())
    };
    operands.map(name).collect()
}

impl Unit {
    /// The text of the file that clang's debugging information calls `name`.
    pub(super) fn text(&self, name: &Path) -> Option<Vec<u8>> {
        let folder = if name.is_absolute() { ROOT } else { "" };
        let held = self
            .files
            .get(&Path::new(folder).join(flatten(name)))
            .cloned();
        held.or_else(|| fs::read(name).ok().filter(|_| !self.is_sealed))
    }

    /// Gathers what `source` needs. `headers` go by their names, and are found before any file.
    /// After the folders of `options` comes the working directory.
    pub fn new(name: &Path, source: &[u8], headers: &[(&Path, &[u8])], options: Options) -> Self {
        let folders = options.folders.iter().flat_map(path::absolute);
        let folders = folders.chain(env::current_dir()).collect();
        let files = headers.iter().rev().copied().chain([(name, source)]);
        let mut unit = Self {
            name: flatten(name),
            options: Options { folders, ..options },
            files: files
                .map(|(name, text)| (flatten(name), text.into()))
                .collect(),
            is_sealed: false,
        };
        if let Some(found) = unit.find_headers() {
            unit.files.extend(found);
            unit.is_sealed = true;
        }
        unit
    }

    /// Every file that an `#include` could mean, whether or not a condition skips it.
    fn find_headers(&self) -> Option<Files> {
        let mut found = Files::new();
        let mut pending = Vec::new();
        for text in self.files.values() {
            pending.push((None, includes(text)?));
        }
        while let Some((own_folder, names)) = pending.pop() {
            for folder in own_folder.iter().chain(&self.options.folders) {
                for path in names.iter().map(|name| folder.join(name)) {
                    let key = Path::new(ROOT).join(flatten(&path));
                    if found.contains_key(&key) || !path.is_file() {
                        continue;
                    }
                    let text = fs::read(&path).ok()?;
                    pending.push((path.parent().map(PathBuf::from), includes(&text)?));
                    found.insert(key, text);
                }
            }
        }
        // clang passes over a folder that is not there, even on the way to `../header.h`.
        if !found.is_empty() {
            let markers = self
                .options
                .folders
                .iter()
                .map(|folder| flatten(&folder.join(".folder")));
            found.extend(markers.map(|marker| (Path::new(ROOT).join(marker), Vec::new())));
        }
        Some(found)
    }

    /// clang's arguments, for a working directory that holds the files.
    pub(super) fn arguments(&self) -> Vec<OsString> {
        let Options {
            defines,
            folders,
            flags,
            ..
        } = &self.options;
        let mut arguments: Vec<OsString> = flags.iter().map(Into::into).collect();
        arguments.extend(defines.iter().map(|define| format!("-D{define}").into()));
        arguments.push("-I.".into());
        // A source with no headers compiles the same in any working directory.
        let has_headers = self.files.keys().any(|path| path.starts_with(ROOT));
        for folder in folders.iter().filter(|_| has_headers || !self.is_sealed) {
            let sealed = self
                .is_sealed
                .then(|| Path::new(ROOT).join(flatten(folder)));
            arguments.extend(["-I".into(), sealed.unwrap_or(folder.clone()).into()]);
        }
        let name = self.name.as_os_str();
        arguments.push(match name.as_encoded_bytes() {
            [b'-' | b'@', ..] => Path::new(".").join(name).into(),
            _ => name.into(),
        });
        arguments
    }

    /// Whether compiling it writes nothing outside a temporary folder, whoever made it.
    pub(super) fn is_confined(&self) -> bool {
        let paths = self.files.keys().chain([&self.name]);
        self.is_sealed
            && self.options.are_standard()
            && paths.into_iter().all(|path| *path == flatten(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unit(source: &str, folder: &Path) -> Unit {
        let options = Options {
            folders: vec![folder.into()],
            ..Options::default()
        };
        Unit::new("a.cl".as_ref(), source.as_bytes(), &[], options)
    }

    #[test]
    fn headers_are_gathered_through_each_other_and_through_cycles() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("sub")).unwrap();
        fs::write(folder.path().join("sub/b.h"), "#include \"../c.h\"").unwrap();
        fs::write(folder.path().join("c.h"), "#include <sub/b.h>").unwrap();
        let unit = unit(" # include <sub/b.h>\n#include \"none.h\"", folder.path());
        assert!(unit.is_confined());
        let headers = unit
            .files
            .keys()
            .filter(|path| path.extension() == Some("h".as_ref()));
        assert_eq!(headers.count(), 2);
    }

    #[test]
    fn what_only_clang_can_follow_is_not_sealed() {
        for source in [
            "#include NAME",
            "#include </a.h>",
            "#if __has_include(<a.h>)",
        ] {
            assert!(!unit(source, "/".as_ref()).is_sealed, "{source}");
        }
    }

    #[test]
    fn a_unit_that_would_write_elsewhere_is_not_confined() {
        let mut escaping = unit("", "/".as_ref());
        escaping.files.insert("../x".into(), Vec::new());
        let mut flagged = unit("", "/".as_ref());
        flagged.options.flags.push("-MF/x".into());
        assert!(!escaping.is_confined() && !flagged.is_confined());
    }
}
