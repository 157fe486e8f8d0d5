// SPDX-License-Identifier: MIT

//! Directed rounding and the half types, against the host's floating-point unit.

use std::process::Command;
use std::{env, fs};

use fastrand::Rng;
use vnpu_ptx::Geometry;
use zerocopy::IntoBytes;

use crate::harness::{compile, wrap, Device, Mode};

const CASES: usize = 32 << 10;

/// Each instruction's name and its number of operands, in the order of `kernels/rounding.c`.
fn instructions() -> Vec<(String, usize)> {
    let names = [
        ("add", 2),
        ("sub", 2),
        ("mul", 2),
        ("fma", 3),
        ("div", 2),
        ("rcp", 1),
        ("sqrt", 1),
    ];
    let directed =
        ["rz.f32", "rz.f64", "rm.f32", "rm.f64", "rp.f32", "rp.f64"].map(|it| (it, &names[..]));
    let halves = ["rn.f16x2", "rn.bf16x2"].map(|it| (it, &names[..4]));
    let each = |(suffix, names): (&str, &[(&str, usize)])| {
        Vec::from_iter(
            names
                .iter()
                .map(|(name, count)| (format!("{name}.{suffix}"), *count)),
        )
    };
    directed.into_iter().chain(halves).flat_map(each).collect()
}

/// Operands with long runs of equal bits, which make ties and edges, and that often nearly cancel.
fn operands(rng: &mut Rng) -> [u64; 3] {
    const TOPS: [u64; 10] = [
        0, 1, 0x10, 0x80, 0x3c00, 0x3f80, 0x3ff0, 0x7c00, 0x7f80, 0x7ff0,
    ];
    let mut piece = || match rng.u8(..6) {
        0 | 1 => 0,
        2 => 0xffff,
        3 => TOPS[rng.usize(..10)].wrapping_sub(rng.u64(..2)) & 0x7fff | rng.u64(..2) << 15,
        _ => rng.u64(..1 << 16),
    };
    let [a, b, c] = [(); 3].map(|()| (0..4).fold(0, |high, _| high << 16 | piece()));
    let single = |bits| f32::from_bits(bits as u32);
    match rng.u8(..6) {
        0 => [a, a ^ rng.u64(..4) << rng.u32(..63), c],
        1 => [a, b, (-f64::from_bits(a) * f64::from_bits(b)).to_bits()],
        2 => [a, b, (-single(a) * single(b)).to_bits().into()],
        _ => [a, b, c],
    }
}

#[test]
fn every_rounding_and_half_type_matches_the_host() {
    let mut rng = Rng::with_seed(env::var("VNPU_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let inputs = Vec::from_iter((0..CASES).map(|_| operands(&mut rng)));
    let folder = tempfile::tempdir().unwrap();
    let [file, program] = ["inputs", "rounding"].map(|name| folder.path().join(name));
    fs::write(&file, inputs.as_bytes()).unwrap();
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/compiler/kernels/rounding.c"
    );
    let mut cc = Command::new("cc");
    cc.args(["-frounding-math", "-ffp-contract=off", source, "-lm", "-o"])
        .arg(&program);
    assert!(cc.status().unwrap().success());
    let native = Command::new(program).arg(file).output().unwrap().stdout;
    let instructions = instructions();
    assert_eq!(native.len(), 8 * CASES * instructions.len());

    let mut device = Device::new(Mode::fastest());
    let data = device.upload(&inputs);
    for (index, (name, count)) in instructions.iter().enumerate() {
        let (register, ty) = if name.ends_with("f64") {
            ("%d", "u64")
        } else {
            ("%r", "u32")
        };
        let sources: String = (1..=*count).map(|n| format!(", {register}{n}")).collect();
        let bundle = compile(&wrap(&format!(
            "mad.lo.u32 %r0, %ctaid.x, 256, %tid.x; mad.wide.u32 %out, %r0, 24, %out;
             ld.u64 %d1, [%out]; ld.u64 %d2, [%out+8]; ld.u64 %d3, [%out+16];
             mov.b32 %r1, %d1; mov.b32 %r2, %d2; mov.b32 %r3, %d3; {name} {register}0{sources};
             cvt.u64.{ty} %d0, {register}0; st.u64 [%out], %d0;"
        )));
        device.sim.write(data, &inputs);
        device.launch(
            &bundle,
            "k",
            Geometry::linear(CASES as u32 / 256, 256),
            &[data],
            &[],
        );
        let expected = native
            .as_chunks()
            .0
            .iter()
            .skip(index)
            .step_by(instructions.len());
        let found = device.read::<[u64; 3]>(data, CASES);
        for ((found, &expected), input) in found.iter().zip(expected).zip(&inputs) {
            let (found, expected) = (found[0], u64::from_le_bytes(expected));
            assert!(
                found == expected,
                "{name} of {input:x?} is {expected:x}, not {found:x}"
            );
        }
    }
}
