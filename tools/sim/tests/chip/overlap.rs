// SPDX-License-Identifier: MIT

//! A command whose output overlaps an input, or itself, is refused. No other command is.

use std::collections::HashSet;

use crate::cases::{Case, KINDS};
use crate::seeds;
use fastrand::Rng;
use vnpu_hw::{command::*, slot::Cause};
use vnpu_sim::Sim;

fn matrix(address: u64, rows: i32, columns: i32) -> Tensor {
    Tensor::strided(address, Type::F32, [0, 0, 0, 0, rows, columns])
}

#[test]
fn a_product_that_would_read_its_own_partial_sums_fails_its_job() {
    let mut sim = Sim::new();
    let [a, b, c] = [(); 3].map(|()| matrix(sim.alloc(4 * 64 * 64), 64, 1));
    let mut run = |dst, residual| {
        let product = Product {
            dst,
            a,
            b,
            residual,
            ..Product::default()
        };
        let command = MatMul {
            shape: [1, 1, 1, 1, 64, 64],
            product,
            k: 64,
        };
        sim.run(&[command.into()])
            .err()
            .map(|failure| failure.cause)
    };
    assert_eq!(run(c, a), None);
    for (dst, residual) in [(a, Tensor::ABSENT), (b, Tensor::ABSENT), (c, c)] {
        assert_eq!(run(dst, residual), Some(Cause::BadCommand));
    }
}

/// A command's output, and its inputs.
fn operands(command: &mut Command) -> Option<(&mut Tensor, Vec<&mut Tensor>)> {
    Some(match command {
        Command::Convert(c) => (&mut c.dst, vec![&mut c.src]),
        Command::Unary(c) => (&mut c.dst, vec![&mut c.src]),
        Command::Binary(c) => (&mut c.dst, vec![&mut c.a, &mut c.b]),
        Command::Ternary(c) => (&mut c.dst, vec![&mut c.a, &mut c.b, &mut c.c]),
        Command::Reduce(c) => (&mut c.dst, vec![&mut c.src]),
        Command::Rows(c) => (&mut c.dst, vec![&mut c.src, &mut c.scale, &mut c.bias]),
        Command::Gather(c) => (&mut c.dst, vec![&mut c.src, &mut c.lookup.indices]),
        Command::Scatter(c) => (&mut c.dst, vec![&mut c.src, &mut c.lookup.indices]),
        Command::MatMul(MatMul { product: p, .. }) | Command::Conv(Conv { product: p, .. }) => {
            let mut inputs = vec![&mut p.a, &mut p.b, &mut p.a_zero, &mut p.b_zero];
            inputs.extend([&mut p.scale, &mut p.bias, &mut p.residual]);
            (&mut p.dst, inputs)
        }
        Command::MatMulBits(c) => {
            let inputs = vec![&mut c.a, &mut c.scale, &mut c.bias, &mut c.residual];
            (&mut c.dst, inputs)
        }
        Command::Pool(c) => (&mut c.dst, vec![&mut c.src, &mut c.weights, &mut c.bias]),
        Command::Attention(c) => {
            let inputs = vec![
                &mut c.query,
                &mut c.key,
                &mut c.value,
                &mut c.scale,
                &mut c.bias,
            ];
            (&mut c.dst, inputs)
        }
        _ => return None,
    })
}

#[test]
fn every_input_of_every_command_is_checked() {
    let mut checked = HashSet::new();
    for (&kind, seed) in KINDS
        .iter()
        .flat_map(|kind| seeds(24).map(move |seed| (kind, seed)))
    {
        let valid = *Case::new(&mut Sim::new(), kind, seed).job.last().unwrap();
        let is_empty = valid.to_string().contains("shape=[0,")
            || matches!(valid, Command::MatMul(MatMul { k: 0, .. }))
            || matches!(valid, Command::MatMulBits(MatMulBits { k: 0, .. }));
        for index in (0..7).filter(|_| !is_empty) {
            let mut command = valid;
            let Some((dst, mut inputs)) = operands(&mut command) else {
                break;
            };
            let Some(input) = inputs
                .get_mut(index)
                .filter(|input| input.place == Place::Memory && dst.ty.size() > 1)
            else {
                continue;
            };
            input.address = dst.address + 1;
            assert_eq!(
                command.check(),
                Err(Invalid::Overlap),
                "input {index} of {command}"
            );
            checked.insert((command.name(), index));
        }
    }
    assert_eq!(checked.len(), 41, "{checked:?}");
}

#[test]
fn ranges_of_bytes_may_touch_but_not_overlap() {
    let copy = |dst| {
        Command::from(CopyBytes {
            dst,
            src: 100,
            size: 10,
        })
        .check()
        .is_ok()
    };
    assert_eq!(
        [90, 91, 100, 109, 110].map(copy),
        [true, false, true, false, true]
    );

    let (src, packed) = (matrix(1 << 20, 4, 1), packed_size(Type::F32, 4, 4));
    let pack = |dst| {
        Command::from(Pack {
            dst,
            src,
            k: 4,
            n: 4,
        })
        .check()
        .is_ok()
    };
    let offsets = [-(packed as i64), 1 - packed as i64, 63, 64];
    assert_eq!(
        offsets.map(|by| pack(src.address.wrapping_add_signed(by))),
        [true, false, false, true]
    );

    let multiply = |address| {
        let (dst, a, b) = (
            matrix(address, 4, 1),
            matrix(0, 4, 1),
            matrix(1 << 20, 0, 0),
        );
        let product = Product {
            dst,
            a,
            b,
            packed: true,
            ..Product::default()
        };
        Command::from(MatMul {
            shape: [1, 1, 1, 1, 4, 4],
            product,
            k: 4,
        })
        .check()
        .is_ok()
    };
    assert_eq!(
        [packed - 1, packed].map(|by| multiply((1 << 20) + by)),
        [false, true]
    );
}

#[test]
fn large_views_of_one_array_that_do_not_touch_are_valid() {
    const PITCH: i32 = 40_000;
    for (dst, src) in [
        // Two halves of each row; one transposed, or mirrored, or of every other row.
        (matrix(0, PITCH, 1), matrix(40_000, PITCH, 1)),
        (matrix(0, PITCH, 1), matrix(40_000, 1, PITCH)),
        (matrix(0, PITCH, 1), matrix(79_996, PITCH, -1)),
        (matrix(0, PITCH, 1), matrix(40_000, 2 * PITCH, 1)),
        // Even and odd elements.
        (matrix(0, PITCH, 2), matrix(4, PITCH, 2)),
        (matrix(0, PITCH, 2), matrix(4, PITCH, 4)),
    ] {
        let shape = [1, 1, 1, 1, 10_000, 10_000];
        let copy = |src| Command::from(Convert { shape, dst, src }).check();
        assert_eq!(copy(src), Ok(()), "{src:?}");
        assert_eq!(
            copy(Tensor {
                address: src.address - 1,
                ..src
            }),
            Err(Invalid::Overlap),
            "{src:?}"
        );
    }
}

#[test]
fn small_random_views_overlap_just_if_they_share_a_byte() {
    let (rng, mut valid) = (&mut Rng::with_seed(1), 0);
    let rounds = seeds(20_000).end;
    for _ in 0..rounds {
        let shape = [1, 1, 1, rng.u32(1..4), rng.u32(1..4), rng.u32(1..5)];
        let [dst, src] = [(); 2].map(|()| {
            let ty = rng.choice([Type::U8, Type::F16, Type::F32]).unwrap();
            let strides = shape.map(|_| rng.choice([-1, 1]).unwrap() * rng.i32(1..20));
            Tensor::strided(rng.u64(1000..1060), ty, strides)
        });
        let [written, read] = [dst, src].map(|tensor| {
            let mut bytes: Vec<_> = (tensor.address..).take(tensor.ty.size()).collect();
            for (extent, stride) in shape.into_iter().zip(tensor.strides) {
                let step = i64::from(stride) * tensor.ty.size() as i64;
                let along = |at: u64| {
                    (0..extent.into()).map(move |i: i64| at.wrapping_add_signed(i * step))
                };
                bytes = bytes.into_iter().flat_map(along).collect();
            }
            bytes
        });
        let places: HashSet<_> = written.iter().collect();
        let in_place = written == read;
        let clashes =
            places.len() < written.len() || !in_place && read.iter().any(|at| places.contains(at));
        let command = Command::from(Convert { shape, dst, src });
        assert_eq!(
            command.check().err(),
            clashes.then_some(Invalid::Overlap),
            "{command}"
        );
        valid += u64::from(!clashes);
    }
    assert!((rounds / 10..rounds * 9 / 10).contains(&valid), "{valid}");
}
