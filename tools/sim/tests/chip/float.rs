// SPDX-License-Identifier: MIT

//! The elementary functions and the narrow floats, over the whole range of `f32`.

use half::{bf16, f16};
use vnpu_hw::command::*;
use vnpu_math::float;
use vnpu_sim::Sim;

/// Floats of every sign and exponent, and the special ones.
fn sweep(step: usize) -> impl Iterator<Item = f32> + Clone {
    let special = [
        0.0,
        0.5,
        1.0,
        2.0,
        3.0,
        f32::INFINITY,
        f32::MAX,
        f32::MIN_POSITIVE,
    ];
    (0..=u32::MAX)
        .step_by(step)
        .map(f32::from_bits)
        .chain(special)
        .chain(special.map(|x| -x))
}

/// The distance in units of the last place.
fn error(got: f32, want: f64) -> u32 {
    match (got.is_nan(), want.is_nan()) {
        (true, true) => 0,
        (false, false) => got.to_bits().abs_diff((want as f32).to_bits()),
        _ => u32::MAX,
    }
}

#[test]
fn functions_are_within_a_few_places() {
    type Case = (&'static str, fn(f32) -> f32, fn(f64) -> f64, u32);
    let cases: [Case; 14] = [
        ("round", float::round, f64::round_ties_even, 0),
        ("floor", float::floor, f64::floor, 0),
        ("ceil", float::ceil, f64::ceil, 0),
        ("exp", float::exp, f64::exp, 1),
        ("expm1", float::expm1, f64::exp_m1, 2),
        ("log", float::log, f64::ln, 1),
        ("log1p", float::log1p, f64::ln_1p, 2),
        ("tanh", float::tanh, f64::tanh, 3),
        ("sigmoid", float::sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 2),
        ("erf", float::erf, libm::erf, 2),
        ("sin", float::sin, f64::sin, 1),
        ("cos", float::cos, f64::cos, 1),
        ("tan", float::tan, f64::tan, 1),
        ("atan", float::atan, f64::atan, 1),
    ];
    for (name, function, exact, places) in cases {
        for x in sweep(9973) {
            let (got, want) = (function(x), exact(x.into()));
            assert!(
                error(got, want) <= places,
                "{name}({x:e}) is {want:e}, not {got:e}"
            );
        }
    }
}

#[test]
fn powers_and_remainders_follow_c() {
    for (x, y) in sweep(7_000_003).flat_map(|x| sweep(5_000_011).map(move |y| (x, y))) {
        let (a, b) = (f64::from(x), f64::from(y));
        assert!(error(float::pow(x, y), a.powf(b)) <= 1, "pow({x:e}, {y:e})");
        assert_eq!(error(float::rem(x, y), a % b), 0, "rem({x:e}, {y:e})");
    }
}

fn convert<S, D>(values: &[S], from: Type, to: Type) -> Vec<D>
where
    S: zerocopy::IntoBytes + zerocopy::Immutable,
    D: zerocopy::IntoBytes + zerocopy::FromBytes,
{
    let (mut sim, shape) = (Sim::new(), shape(&[values.len() as u32]).unwrap());
    let src = Tensor::dense(sim.upload(values), from, &shape).unwrap();
    let dst = Tensor::dense(sim.alloc(values.len() * to.size()), to, &shape).unwrap();
    sim.run(&[Convert { shape, dst, src }.into()]).unwrap();
    sim.read(dst.address, values.len())
}

#[test]
fn narrow_floats_round_to_nearest_even_and_nans_are_canonical() {
    let all: Vec<u16> = (0..=u16::MAX).collect();
    for (&bits, got) in all
        .iter()
        .zip(convert::<u16, u32>(&all, Type::F16, Type::F32))
    {
        let want = f16::from_bits(bits).to_f32();
        assert_eq!(
            got,
            if want.is_nan() {
                0x7fc0_0000
            } else {
                want.to_bits()
            },
            "{bits:#x}"
        );
    }
    // Every tie of both types is a multiple of 4096.
    let values: Vec<f32> = sweep(4096).chain(sweep(9973)).collect();
    let [halves, brains] =
        [Type::F16, Type::Bf16].map(|ty| convert::<f32, u16>(&values, Type::F32, ty));
    for (i, &x) in values.iter().enumerate() {
        let want = if x.is_nan() {
            [0x7e00, 0x7fc0]
        } else {
            [f16::from_f32(x).to_bits(), bf16::from_f32(x).to_bits()]
        };
        assert_eq!([halves[i], brains[i]], want, "{x:e}");
    }
}
