// SPDX-License-Identifier: MIT

//! Address spaces, votes, forward progress, atomics, OpenCL C, and the launch descriptor.

use std::sync::LazyLock;

use vnpu_hw::command::Launch;
use vnpu_ptx::{Argument, Bundle, Geometry};
use zerocopy::IntoBytes;

use crate::harness::{clang, compile, wrap, Device, Mode};

static BUNDLES: LazyLock<[Bundle; 2]> =
    LazyLock::new(|| ["-O0", "-O2"].map(|level| compile(&clang("features.cu", &[level]))));

fn everywhere(test: impl Fn(&mut Device, &Bundle)) {
    for bundle in &*BUNDLES {
        Mode::all()
            .into_iter()
            .for_each(|mode| test(&mut Device::new(mode), bundle));
    }
}

#[test]
fn every_address_space_and_structures_by_value() {
    everywhere(|device, bundle| {
        let (out, entries) = (device.upload(&[0; 64]), [10i32, 20, 30, 40, 50, 60]);
        let table = [(-3i64).as_bytes(), 2f64.as_bytes(), entries.as_bytes()].concat();
        let arguments = [out.as_bytes(), &table].map(Argument::Bytes);
        let launch = device.load(bundle, "spaces", Geometry::linear(1, 64), &arguments);
        device.run(launch).unwrap();
        for (i, found) in device.read::<i32>(out, 64).into_iter().enumerate() {
            let picked = 2 * (entries[i % 6] - if i % 6 < 3 { 3 } else { 0 });
            assert_eq!(
                found,
                6 * i as i32 + 1000 + [2, 3, 5, 7, -11][i % 5] + picked + entries[i % 4]
            );
        }
        let counter = bundle
            .symbols()
            .iter()
            .find(|symbol| symbol.name == "counter")
            .unwrap();
        assert_eq!(
            device.read::<i32>(launch.data + u64::from(counter.offset), 1),
            [164]
        );
    });
}

#[test]
fn lanes_reconverge_vote_and_shuffle() {
    everywhere(|device, bundle| {
        let out = device.upload(&[[0u32; 8]; 64]);
        device.launch(bundle, "votes", Geometry::linear(1, 64), &[out], &[]);
        for (i, found) in (0..).zip(device.read::<[u32; 8]>(out, 50)) {
            let alive = if i < 32 { u32::MAX } else { (1 << 18) - 1 };
            let partner = if i ^ 2 < 50 { i ^ 2 } else { i };
            let odd = [alive & 0xaaaa_aaaa, partner, if i < 32 { 1 } else { 2 }]
                .map(|word| word * (i % 2));
            assert_eq!(
                found,
                [alive, odd[0], odd[1], odd[2], i / 8 * 8 + 1, 10, 0b101, 0],
                "thread {i}"
            );
        }
    });
}

#[test]
fn spinning_threads_let_the_others_on() {
    everywhere(|device, bundle| {
        let words = device.upload(&[0, 0, 77, 0]);
        device.launch(
            bundle,
            "locked",
            Geometry::linear(1, 36),
            &[words, words + 4],
            &[],
        );
        device.launch(bundle, "handed", Geometry::linear(1, 64), &[words + 8], &[]);
        assert_eq!(device.read::<i32>(words, 4), [0, (0..36).sum(), 77, 77]);
    });
}

#[test]
fn atomics() {
    everywhere(|device, bundle| {
        let pointers = [
            device.upload(&[0; 6]),
            device.upload(&[0f32; 2]) + 4,
            device.upload(&[0f64]),
        ];
        device.launch(bundle, "atomics", Geometry::linear(1, 32), &pointers, &[]);
        let squares = (0..32).fold(0, |all, i| all ^ (i * i));
        assert_eq!(
            device.read::<i32>(pointers[0], 6),
            [-11, -1, squares, 2, 8, -496]
        );
        assert_eq!(
            device.read::<f32>(pointers[1] - 4, 2),
            [0.0, (1..=32).map(|i| 1.0 / i as f32).sum()]
        );
        assert_eq!(
            device.read::<f64>(pointers[2], 1),
            [(1..=32).map(|i| 1.0 / f64::from(i)).sum()]
        );
    });
}

#[test]
fn elementary_functions_are_within_a_few_ulp() {
    let mut device = Device::new(Mode::fastest());
    let inputs: Vec<[f32; 4]> = (0..256).map(|i| [(i as f32 - 127.7) * 0.63; 4]).collect();
    let data = device.upload(&inputs);
    device.launch(
        &BUNDLES[1],
        "elementary",
        Geometry::linear(1, 256),
        &[data],
        &[],
    );
    for ([x, ..], found) in inputs.into_iter().zip(device.read::<[f32; 4]>(data, 256)) {
        for (found, exact) in found
            .into_iter()
            .zip([x.exp(), x.abs().ln(), x.sin(), x.cos()])
        {
            assert!(
                found.to_bits().abs_diff(exact.to_bits()) <= 4,
                "at {x}: {found} for {exact}"
            );
        }
    }
}

#[test]
fn log2f_of_each_power_of_two_is_exact() {
    let bundle = compile(&wrap(
        "mov.u32 %r0, %tid.x; mad.wide.u32 %d0, %r0, 4, %out; ld.f32 %r0, [%d0];
         lg2.approx.f32 %r0, %r0; st.f32 [%d0], %r0;",
    ));
    let exponents: Vec<f32> = (-149i16..128).map(f32::from).collect();
    let powers: Vec<f32> = exponents.iter().map(|n| n.exp2()).collect();
    let mut device = Device::new(Mode::fastest());
    let data = device.upload(&powers);
    device.launch(&bundle, "k", Geometry::linear(1, 277), &[data], &[]);
    assert_eq!(device.read::<f32>(data, 277), exponents);
}

#[test]
fn opencl_computes_on_halves_in_every_space() {
    // 1 to 8, and twice that.
    let halves = [
        0x3c00u16, 0x4000, 0x4200, 0x4400, 0x4500, 0x4600, 0x4700, 0x4800,
    ];
    let doubled = halves.map(|half| half + 0x400);
    for level in ["-O0", "-O2"] {
        let bundle = compile(&clang("halves.cl", &[level]));
        for (name, threads, untouched) in
            [("add", 8, 0..0), ("threes", 1, 6..8), ("padded", 1, 3..4)]
        {
            let mut device = Device::new(Mode::fastest());
            let pointers = [device.upload(&halves), device.upload(&halves)];
            device.launch(&bundle, name, Geometry::linear(1, threads), &pointers, &[]);
            let mut expected = doubled;
            expected[untouched.clone()].copy_from_slice(&halves[untouched]);
            assert_eq!(device.read::<u16>(pointers[0], 8), expected, "{name}");
        }
    }
}

#[test]
fn opencl_with_an_offset_and_a_local_argument() {
    for level in ["-O0", "-O2"] {
        let bundle = compile(&clang("range.cl", &[level]));
        let mut device = Device::new(Mode::Preempted);
        let values: Vec<f32> = (0..45u8).map(f32::from).collect();
        let (data, exponent) = (device.upload(&values), device.upload(&[2f32]));
        let geometry = Geometry {
            offset: [5, 0, 0],
            ..Geometry::linear(2, 20)
        };
        let arguments = [
            Argument::Bytes(data.as_bytes()),
            Argument::Shared(80),
            Argument::Bytes(exponent.as_bytes()),
        ];
        let launch = device.load(&bundle, "reverse", geometry, &arguments);
        device.run(launch).unwrap();
        let reversed = values[5..]
            .chunks(20)
            .flat_map(|group| group.iter().rev().map(|x| x * x + 1.0));
        for (found, expected) in device
            .read::<f32>(data, 45)
            .into_iter()
            .zip(values[..5].iter().copied().chain(reversed))
        {
            assert!(
                (found - expected).abs() <= expected * 1e-6,
                "{found} for {expected}"
            );
        }
    }
}

#[test]
fn every_thread_of_a_grid_runs_once_and_then_completion_is_written() {
    let mut body = String::from("mov.u32 %r0, 0;");
    for (size, place) in [("nctaid", "ctaid"), ("ntid", "tid")] {
        for axis in ["z", "y", "x"] {
            body += &format!("mad.lo.u32 %r0, %r0, %{size}.{axis}, %{place}.{axis};");
        }
    }
    let bundle = compile(&wrap(
        &(body + "mad.wide.u32 %d0, %r0, 4, %out; red.add.u32 [%d0], 1;"),
    ));
    for (mode, grid) in Mode::all()
        .into_iter()
        .flat_map(|mode| [(mode, [2, 3, 4]), (mode, [2, 0, 4])])
    {
        let mut device = Device::new(mode);
        let (out, done) = (device.upload(&[0u32; 24 * 105]), device.upload(&[0u64]));
        let geometry = Geometry {
            grid,
            block: [5, 7, 3],
            ..Geometry::default()
        };
        let launch = Launch {
            completion_address: done,
            completion_value: 9,
            ..device.load(&bundle, "k", geometry, &[Argument::Bytes(out.as_bytes())])
        };
        device.run(launch).unwrap();
        assert_eq!(
            device.read::<u32>(out, 24 * 105),
            [grid[1].min(1); 24 * 105]
        );
        assert_eq!(device.read::<u64>(done, 1), [9]);
    }
}
