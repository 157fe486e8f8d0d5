// SPDX-License-Identifier: MIT

//! Sweeps the maths functions of OpenCL C and of CUDA against their limits in ulps.
//!
//! `opencl.h` and `cuda.h` list them, `kernels.cl` and `kernels.cu` run each on the chip's model, and
//! `judge.c` compares the results with the host's C library. `VNPU_SEEDS=N` multiplies the number of
//! random cases by N, and `--nocapture` shows each function's greatest error.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use fastrand::Rng;
use half::f16;
use vnpu_ptx::Geometry;
use zerocopy::IntoBytes;

use crate::harness::{clang, compile, Device, Mode};

/// A floating-point type.
struct Format {
    name: &'static str,
    digits: i32,
    /// The exponent of the first power of two that overflows.
    range: i32,
}

const HALF: Format = Format {
    name: "half",
    digits: 11,
    range: 16,
};
const FLOAT: Format = Format {
    name: "float",
    digits: 24,
    range: 128,
};
const DOUBLE: Format = Format {
    name: "double",
    digits: 53,
    range: 1024,
};

const THREADS: usize = 64;

impl Format {
    fn encode(&self, values: impl Iterator<Item = f64>) -> Vec<u8> {
        match self.digits {
            11 => values
                .flat_map(|x| f16::from_f64(x).to_le_bytes())
                .collect(),
            24 => values.flat_map(|x| (x as f32).to_le_bytes()).collect(),
            _ => values.flat_map(f64::to_le_bytes).collect(),
        }
    }

    /// The numbers at which functions have special cases, or change their method.
    fn specials(&self) -> Vec<f64> {
        let power = |exponent: i32| f64::from(exponent).exp2();
        let (epsilon, least) = (power(1 - self.digits), power(2 - self.range));
        let greatest = power(self.range - 1) * (2.0 - epsilon);
        let mut all = vec![0.0, f64::INFINITY, f64::NAN, greatest, least];
        all.extend([epsilon, 1.0 - epsilon, 3.0 * epsilon].map(|scale| least * scale));
        all.extend([1.0 - epsilon / 2.0, 1.0, 1.0 + epsilon, 0.5 - epsilon / 4.0]);
        all.extend([0.25, 0.5, 1.5, 2.0, 2.5, 3.0, 10.0, 62.3, 91.9, 65520.0]);
        all.extend([std::f64::consts::FRAC_PI_2, std::f64::consts::PI]);
        // The first zeros of the Bessel functions J0, J1, Y0 and Y1.
        all.extend([
            2.404825557695773,
            3.8317059702075125,
            0.8935769662791675,
            2.197141326031017,
        ]);
        all.extend([0.5, 1.0, 2.0].map(|scale| scale / epsilon + 1.0));
        all.extend([31, 32, 63, 64].map(power));
        all.iter().flat_map(|&x| [x, -x]).collect()
    }

    /// A number of any size, or from one of the ranges where some function is hard.
    fn random(&self, rng: &mut Rng) -> f64 {
        let (least, range) = (2 - self.range - self.digits, self.range);
        let scaled = |rng: &mut Rng, from: i32, to: i32| {
            (1.0 + rng.f64()) * f64::from(rng.i32(from..to)).exp2()
        };
        let nudge = |rng: &mut Rng| scaled(rng, -self.digits, 0) * f64::from(rng.i8(-1..=1));
        let magnitude = match rng.u8(..10) {
            0 => scaled(rng, least, range),
            1 => scaled(rng, least, 4 - range),
            2 => scaled(rng, range - 4, range),
            3 => scaled(rng, -self.digits, self.digits + 12),
            4 => 1.0 + nudge(rng),
            5 => f64::from(rng.u32(..400)) / 2.0 + nudge(rng),
            6 => f64::from(rng.u32(..) >> rng.u32(..32)) * std::f64::consts::FRAC_PI_2,
            7 => rng.f64() * f64::from(-least),
            _ => rng.f64() * f64::from(1 << rng.u32(..8)),
        };
        magnitude * f64::from(rng.choice([-1, 1]).unwrap())
    }

    /// `x`, `y` and `z`, and `n`.
    fn cases(&self, count: usize) -> Vec<([f64; 3], i32)> {
        const INTS: [i32; 11] = [0, 1, -1, 2, -2, 3, -3, 130, -130, i32::MAX, i32::MIN];
        let (specials, rng) = (self.specials(), &mut Rng::with_seed(1));
        let mut cases = Vec::new();
        for &x in &specials {
            for (&y, n) in specials.iter().zip(INTS.into_iter().cycle()) {
                cases.push(([x, y, *rng.choice(&specials).unwrap()], n));
            }
        }
        while cases.len() < count {
            let [x, y, z] = [(); 3].map(|()| self.random(rng));
            // An exponent that keeps a power of `x` near the range of the type.
            let exponent = (rng.f64() * 2.3 - 1.2) * f64::from(self.range) / x.abs().log2();
            let y = [y, y, exponent, x * rng.f64() * 3.0][rng.usize(..4)];
            let z = [z, -x * y][rng.usize(..2)];
            let n = [
                exponent as i32,
                rng.i32(..) >> rng.u32(..32),
                rng.i32(-9..9),
            ];
            cases.push(([x, y, z], n[rng.usize(..3)]));
        }
        cases
    }
}

fn sweep(kernels: &str, format: Format, width: usize) {
    let seeds = env::var("VNPU_SEEDS").map_or(1, |factor| factor.parse().unwrap());
    let count = (5000 + 12_000 * seeds as usize).next_multiple_of(THREADS * width);
    let cases = format.cases(count);
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compiler/maths");
    let Format { name, digits, .. } = format;
    let defines = format!("-DT={name} -DDIGITS={digits} -DWIDTH={width}");
    let mut defines: Vec<_> = defines.split(' ').collect();
    defines.extend(kernels.ends_with(".cu").then_some("-DCUDA"));

    let (folder, mut device) = (tempfile::tempdir().unwrap(), Device::new(Mode::fastest()));
    let reals = [0, 1, 2].map(|index| format.encode(cases.iter().map(|case| case.0[index])));
    let ints: Vec<i32> = cases.iter().map(|case| case.1).collect();
    let mut pointers = vec![device.upload(&reals[0])];
    let operands = reals.iter().map(Vec::as_slice).chain([ints.as_bytes()]);
    for (name, bytes) in ["x", "y", "z", "n"].into_iter().zip(operands) {
        fs::write(folder.path().join(name), bytes).unwrap();
        pointers.push(device.upload(bytes));
    }

    let bundle = compile(&clang(sources.join(kernels), &defines));
    let geometry = Geometry::linear((count / width / THREADS) as u32, THREADS as u32);
    for name in bundle.names() {
        device.launch(&bundle, name, geometry, &pointers, &[]);
        let results = device.read::<u8>(pointers[0], reals[0].len());
        fs::write(folder.path().join(name), results).unwrap();
    }

    let judge = folder.path().join("judge");
    let mut cc = Command::new("cc");
    cc.args(defines).arg(sources.join("judge.c"));
    assert!(cc
        .args(["-lm", "-o"])
        .arg(&judge)
        .status()
        .unwrap()
        .success());
    let mut judge = Command::new(judge);
    let verdict = judge
        .arg(count.to_string())
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(verdict.status.success(), "{verdict:?}");
    println!("{}", String::from_utf8_lossy(&verdict.stderr));
    let wrong = String::from_utf8_lossy(&verdict.stdout);
    assert!(wrong.is_empty(), "\n{wrong}");
}

#[test]
fn half() {
    sweep("kernels.cl", HALF, 1);
}

#[test]
fn float() {
    sweep("kernels.cl", FLOAT, 1);
}

#[test]
fn double() {
    sweep("kernels.cl", DOUBLE, 1);
}

#[test]
fn half_vectors() {
    sweep("kernels.cl", HALF, 2);
}

#[test]
fn float_vectors() {
    sweep("kernels.cl", FLOAT, 3);
}

#[test]
fn double_vectors() {
    sweep("kernels.cl", DOUBLE, 2);
}

#[test]
fn cuda_float() {
    sweep("kernels.cu", FLOAT, 1);
}

#[test]
fn cuda_double() {
    sweep("kernels.cu", DOUBLE, 1);
}
