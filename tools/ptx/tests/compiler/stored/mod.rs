// SPDX-License-Identifier: MIT

//! Files as version 0.1.0 wrote them still open and run. They were made once, from the sources
//! beside them, by `vnpu cc` and by `Binary::to_bytes`. Never make them again: add newer ones.

use vnpu_ptx::opencl::{Binary, Compiler, Request};
use vnpu_ptx::{Argument, Bundle, Geometry};
use zerocopy::IntoBytes;

use crate::harness::{Device, Mode};

/// A bundle with its own native code, and the same as it is for a chip that cannot run that.
fn native_and_recompiled(file: &[u8]) -> [Bundle; 2] {
    let native = Bundle::from_bytes(file).unwrap();
    assert_eq!(native.version, 1);
    let mut recompiled = native.clone();
    recompiled.version = 0;
    [native, recompiled]
}

#[test]
fn a_bundle_of_format_1_runs() {
    let inputs: Vec<i32> = (0..64).map(|i| i * i - 50).collect();
    let mixed = |i: usize| inputs[i] * [2, 3, 5, 7][i % 4] + 9;
    let expected: Vec<_> = (0..64).map(|i| mixed(63 - (i ^ 1)) + 8).collect();
    for bundle in native_and_recompiled(include_bytes!("bundle-1.vnpu")) {
        for mode in Mode::all() {
            let mut device = Device::new(mode);
            let data = device.upload(&inputs);
            let arguments = [data.as_bytes(), 9i32.as_bytes()].map(Argument::Bytes);
            let launch = device.load(&bundle, "mix", Geometry::linear(1, 64), &arguments);
            device.run(launch).unwrap();
            assert_eq!(device.read::<i32>(data, 64), expected, "{mode:?}");
            let calls = bundle.symbols().iter().find(|it| it.name == "calls");
            let calls = launch.data + u64::from(calls.unwrap().offset);
            assert_eq!(device.read::<i32>(calls, 1), [164]);
        }
    }
}

fn run_opencl(binary: Option<Binary>) {
    let Some(Binary::Executable(executable)) = binary else {
        panic!("not an executable: {binary:?}");
    };
    let [signature] = &executable.signatures[..] else {
        panic!("not one kernel: {:?}", executable.signatures);
    };
    assert_eq!(signature.name, "reverse_roots");
    for bundle in native_and_recompiled(&executable.bundle) {
        let mut device = Device::new(Mode::fastest());
        let data = device.upload(&[1f32, 4.0, 9.0, 16.0, 25.0, 36.0]);
        let arguments = [
            Argument::Bytes(data.as_bytes()),
            Argument::Shared(12),
            Argument::Bytes(10f32.as_bytes()),
        ];
        let launch = device.load(&bundle, &signature.name, Geometry::linear(2, 3), &arguments);
        device.run(launch).unwrap();
        assert_eq!(
            device.read::<f32>(data, 6),
            [30.0, 20.0, 10.0, 60.0, 50.0, 40.0]
        );
    }
}

#[test]
fn an_opencl_executable_of_format_1_runs() {
    run_opencl(Binary::from_bytes(include_bytes!("executable-1.clbin")));
}

#[test]
fn an_opencl_object_of_format_1_links_and_runs() {
    let object = Binary::from_bytes(include_bytes!("object-1.clbin")).unwrap();
    let link = Request::Link(object.objects().unwrap().to_vec());
    let outcome = Compiler::from_environment().serve(&link);
    assert_eq!(outcome.log, "");
    run_opencl(outcome.binary);
}
