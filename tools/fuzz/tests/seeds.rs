// SPDX-License-Identifier: MIT

//! A fuzzer that starts from inputs which are refused at once finds little, and does not say so.

use vnpu_fuzz::TARGETS;

/// Every seed is taken, and no empty input is.
fn check(name: &str) {
    let target = TARGETS.iter().find(|it| it.name == name).unwrap();
    let seeds = (target.seeds)();
    assert!(!seeds.is_empty() && !(target.run)(&[]));
    for (index, seed) in seeds.iter().enumerate() {
        assert!((target.run)(seed), "seed {index}");
    }
}

macro_rules! tests {
    ($($name:ident)*) => {
        $(#[test]
        fn $name() {
            check(&stringify!($name).replace('_', "-"));
        })*
        const _: () = assert!(TARGETS.len() == [$(stringify!($name)),*].len());
    };
}

tests!(commands kernels page_tables vfio_user ptx bundles dumps checker opencl printf onnx traces mixes journals);
