// SPDX-License-Identifier: MIT

//! The options of OpenCL's build, compile and link calls.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Options that clang takes as they are.
const PASSED: [&str; 14] = [
    "-cl-fast-relaxed-math",
    "-cl-finite-math-only",
    "-cl-fp32-correctly-rounded-divide-sqrt",
    "-cl-mad-enable",
    "-cl-no-signed-zeros",
    "-cl-single-precision-constant",
    "-cl-std=CL1.0",
    "-cl-std=CL1.1",
    "-cl-std=CL1.2",
    "-cl-std=CL3.0",
    "-cl-uniform-work-group-size",
    "-cl-unsafe-math-optimizations",
    "-Werror",
    "-w",
];

/// Options that permit what this compiler does not do, or ask for what it always does.
const IGNORED: [&str; 6] = [
    "-cl-denorms-are-zero",
    "-cl-kernel-arg-info",
    "-cl-no-subgroup-ifp",
    "-cl-opt-disable",
    "-cl-strict-aliasing",
    "-g",
];

/// Options of a link that change nothing here.
const LINK_HINTS: [&str; 8] = [
    "-cl-denorms-are-zero",
    "-cl-fast-relaxed-math",
    "-cl-finite-math-only",
    "-cl-kernel-arg-info",
    "-cl-no-signed-zeroes",
    "-cl-no-signed-zeros",
    "-cl-no-subgroup-ifp",
    "-cl-unsafe-math-optimizations",
];

/// How to compile a source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    /// Macros, each `NAME` or `NAME=VALUE`.
    pub defines: Vec<String>,
    /// Where headers are looked for.
    pub folders: Vec<PathBuf>,
    /// Further arguments for clang.
    pub flags: Vec<String>,
    /// Whether the checker is to see the use of each variable that has no value.
    pub is_for_checking: bool,
}

/// Splits at white space outside double quotes. The quotes stay, since a macro's value needs them.
fn split(text: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let words = text.split(move |c: char| {
        quoted ^= c == '"';
        c.is_whitespace() && !quoted
    });
    words.filter(|word| !word.is_empty())
}

impl Options {
    /// Reads the options of a build or a compile, or says what is wrong with them.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut options = Self::default();
        let mut words = split(text);
        while let Some(word) = words.next() {
            let mut value = |attached| match attached {
                "" => words.next().ok_or(format!("{word} needs a value")),
                attached => Ok(attached),
            };
            match word.split_at_checked(2) {
                Some(("-D", define)) => options.defines.push(value(define)?.into()),
                Some(("-I", folder)) => {
                    options.folders.push(value(folder)?.replace('"', "").into())
                }
                _ if PASSED.contains(&word) => options.flags.push(word.into()),
                _ if IGNORED.contains(&word) => {}
                _ if word.starts_with("-cl-std=") => {
                    return Err(format!(
                        "{word}: the device has OpenCL C 1.0 to 1.2, and 3.0"
                    ))
                }
                _ => return Err(format!("{word} is not an option of OpenCL's compiler")),
            }
        }
        Ok(options)
    }

    /// Reads the options of a link, and says whether they ask for a library.
    pub fn parse_link(text: &str) -> Result<bool, String> {
        let is_library = split(text).any(|word| word == "-create-library");
        let is_known = |word: &&str| match *word {
            "-create-library" | "-enable-link-options" => is_library,
            word => LINK_HINTS.contains(&word),
        };
        match split(text).find(|word| !is_known(word)) {
            Some(word) => Err(format!("{word} is not an option of this link")),
            None => Ok(is_library),
        }
    }

    /// Whether [`Options::parse`] could have made these. clang has flags that write files.
    pub(super) fn are_standard(&self) -> bool {
        self.flags.iter().all(|flag| PASSED.contains(&&**flag))
            && self.defines.iter().all(|define| !define.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_be_attached_apart_or_quoted() {
        let text = "-DA -D B=\"x y\"\n-I \"/a b\" -Ic -w -cl-opt-disable";
        let options = Options::parse(text).unwrap();
        assert_eq!(options.defines, ["A", "B=\"x y\""]);
        assert_eq!(options.folders, ["/a b", "c"].map(PathBuf::from));
        assert_eq!(options.flags, ["-w"]);
    }

    #[test]
    fn unknown_options_are_named() {
        for text in ["-D", "-o", "é", "-cl-std=CL2.0", "-Xclang"] {
            assert!(Options::parse(text).unwrap_err().contains(text), "{text}");
        }
        assert_eq!(
            Options::parse_link("-create-library -enable-link-options"),
            Ok(true)
        );
        assert_eq!(Options::parse_link("-cl-fast-relaxed-math"), Ok(false));
        assert!(Options::parse_link("-enable-link-options").is_err());
    }
}
