// SPDX-License-Identifier: MIT

//! libFuzzer around the target that `VNPU_FUZZ_TARGET` names. If `VNPU_FUZZ_SEEDS` names a folder,
//! the target's seeds are first written there.

#![no_main]

use std::{env, fs, path::Path, sync::LazyLock};
use vnpu_fuzz::{Target, TARGETS};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("VNPU_FUZZ_TARGET").unwrap_or_default();
    let found = TARGETS.iter().find(|target| target.name == name);
    found.unwrap_or_else(|| panic!("VNPU_FUZZ_TARGET={name} names no target"))
});

fn write_seeds() {
    if let Some(folder) = env::var_os("VNPU_FUZZ_SEEDS") {
        for (index, seed) in (TARGET.seeds)().iter().enumerate() {
            let file = Path::new(&folder).join(format!("seed-{index}"));
            fs::write(&file, seed).unwrap_or_else(|why| panic!("{}: {why}", file.display()));
        }
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
