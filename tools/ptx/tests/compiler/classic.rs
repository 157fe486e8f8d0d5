// SPDX-License-Identifier: MIT

//! The textbook kernels against plain references, at each optimisation level and in each mode.

use std::sync::LazyLock;

use fastrand::Rng;
use vnpu_hw::slot::Counters;
use vnpu_ptx::{Bundle, Geometry};

use crate::harness::{clang, compile, Device, Mode, LEVELS};

static BUNDLES: LazyLock<[Bundle; 4]> =
    LazyLock::new(|| LEVELS.map(|level| compile(&clang("classic.cu", &[level]))));

/// Runs a test everywhere, and checks that the counters do not depend on the mode.
fn everywhere(test: impl Fn(&mut Device, &Bundle, &mut Rng) -> Counters) {
    for (level, bundle) in LEVELS.iter().zip(&*BUNDLES) {
        let mut first = None;
        for mode in Mode::all() {
            println!("{level} {mode:?}");
            let mut device = Device::new(mode);
            let counters = test(&mut device, bundle, &mut Rng::with_seed(5));
            let mut expected = *first.get_or_insert(counters);
            if !matches!(mode, Mode::Plain(_)) {
                assert!(device.interruptions > 0);
                // Each resumption starts with an empty TLB.
                expected.tlb_misses = counters.tlb_misses;
            }
            assert_eq!(counters, expected);
        }
    }
}

#[test]
fn vector_add_moves_12_bytes_an_add() {
    const N: usize = 1 << 20;
    let bundle = compile(&clang(
        concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../examples/vector_add/vector_add.cu"
        ),
        &[],
    ));
    let mut device = Device::new(Mode::fastest());
    let vectors = [1f32, 1.0, 0.0].map(|value| device.upload(&vec![value; N]));
    let counters = device.launch(
        &bundle,
        "vector_add",
        Geometry::linear(4096, 256),
        &vectors,
        &[N as u32],
    );
    assert!(device
        .read::<f32>(vectors[2], N)
        .iter()
        .all(|&sum| sum == 2.0));
    assert_eq!(
        (counters.bytes_read, counters.bytes_written),
        (8 * N as u64, 4 * N as u64)
    );
    assert_eq!(counters.active_lanes, 32 * counters.instructions);
}

#[test]
fn tiled_matmul() {
    const N: usize = 50;
    everywhere(|device, bundle, rng| {
        let [a, b] = [(); 2].map(|()| (0..N * N).map(|_| rng.f32() - 0.5).collect::<Vec<_>>());
        let matrices = [&a, &b, &b].map(|matrix| device.upload(matrix));
        let geometry = Geometry {
            grid: [4, 4, 1],
            block: [16, 16, 1],
            ..Geometry::default()
        };
        let counters = device.launch(bundle, "matmul", geometry, &matrices, &[N as u32]);
        let element = |at: usize| {
            (0..N).fold(0f32, |sum, k| {
                a[at / N * N + k].mul_add(b[k * N + at % N], sum)
            })
        };
        assert_eq!(
            device.read::<f32>(matrices[2], N * N),
            (0..N * N).map(element).collect::<Vec<_>>()
        );
        counters
    });
}

#[test]
fn reduction() {
    everywhere(|device, bundle, rng| {
        let values: Vec<i32> = (0..4 * 70_001).map(|_| rng.i32(..)).collect();
        let (input, total) = (device.upload(&values), device.upload(&[0i64]));
        let geometry = Geometry {
            shared_bytes: 8 * 128,
            ..Geometry::linear(9, 128)
        };
        let counters = device.launch(bundle, "reduce", geometry, &[input, total], &[70_001]);
        assert_eq!(
            device.read::<i64>(total, 1),
            [values.iter().copied().map(i64::from).sum()]
        );
        counters
    });
}

#[test]
fn scan() {
    const N: usize = 24 << 10;
    everywhere(|device, bundle, rng| {
        let mut values: Vec<u32> = (0..N).map(|_| rng.u32(..1000)).collect();
        let data = device.upload(&values);
        let counters = device.launch(
            bundle,
            "scan",
            Geometry::linear(1, 1024),
            &[data],
            &[N as u32],
        );
        (1..N).for_each(|i| values[i] += values[i - 1]);
        assert_eq!(device.read::<u32>(data, N), values);
        counters
    });
}

#[test]
fn histogram() {
    everywhere(|device, bundle, rng| {
        let values: Vec<u8> = (0..70_001).map(|_| rng.u8(..) & rng.u8(..)).collect();
        let mut expected = [0u32; 256];
        let (input, bins) = (device.upload(&values), device.upload(&expected));
        let counters = device.launch(
            bundle,
            "histogram",
            Geometry::linear(40, 100),
            &[input, bins],
            &[70_001],
        );
        values
            .iter()
            .for_each(|&value| expected[usize::from(value)] += 1);
        assert_eq!(device.read::<u32>(bins, 256), expected);
        counters
    });
}

#[test]
fn bitonic_sort() {
    everywhere(|device, bundle, rng| {
        let mut values: Vec<i16> = (0..20 * 256).map(|_| rng.i16(..)).collect();
        let keys = device.upload(&values);
        let counters = device.launch(bundle, "bitonic", Geometry::linear(20, 256), &[keys], &[]);
        values.chunks_mut(256).for_each(<[i16]>::sort);
        assert_eq!(device.read::<i16>(keys, values.len()), values);
        counters
    });
}
