// SPDX-License-Identifier: MIT

//! Finds the addresses that a command names, so that a list can keep their buffers alive.

use crate::command::{Command, Place, Product, Tensor};

fn operands(p: &Product) -> [Tensor; 8] {
    [
        p.dst, p.a, p.b, p.a_zero, p.b_zero, p.scale, p.bias, p.residual,
    ]
}

/// Adds to `found` one address in each operand of `command`.
pub(crate) fn collect(command: &Command, found: &mut Vec<u64>) {
    let (addresses, tensors): (&[u64], &[Tensor]) = match command {
        Command::Nop(_) | Command::Barrier(_) | Command::Delay(_) => (&[], &[]),
        Command::Fill(c) => (&[c.dst], &[]),
        Command::CopyBytes(c) => (&[c.dst, c.src], &[]),
        Command::WriteValue(c) => (&[c.address], &[]),
        Command::WaitValue(c) => (&[c.address], &[]),
        Command::Timestamp(c) => (&[c.address], &[]),
        Command::Convert(c) => (&[], &[c.dst, c.src]),
        Command::Unary(c) => (&[], &[c.dst, c.src]),
        Command::Binary(c) => (&[], &[c.dst, c.a, c.b]),
        Command::Ternary(c) => (&[], &[c.dst, c.a, c.b, c.c]),
        Command::Reduce(c) => (&[], &[c.dst, c.src]),
        Command::Rows(c) => (&[], &[c.dst, c.src, c.scale, c.bias]),
        Command::Gather(c) => (&[c.lookup.report], &[c.dst, c.src, c.lookup.indices]),
        Command::Scatter(c) => (&[c.lookup.report], &[c.dst, c.src, c.lookup.indices]),
        Command::MatMul(c) => (&[], &operands(&c.product)),
        Command::MatMulBits(c) => (&[c.weights, c.steps, c.zeros], &operands(&c.product())),
        Command::Pack(c) => (&[c.dst], &[c.src]),
        Command::Conv(c) => (&[], &operands(&c.product)),
        Command::Pool(c) => (&[], &[c.dst, c.src, c.weights, c.bias]),
        Command::Attention(c) => (&[], &[c.dst, c.query, c.key, c.value, c.scale, c.bias]),
        Command::Launch(c) => (
            &[c.code, c.arguments, c.data, c.local, c.completion_address],
            &[],
        ),
    };
    let in_memory = tensors.iter().filter(|it| it.place == Place::Memory);
    found.extend(addresses.iter().filter(|&&address| address != 0));
    found.extend(in_memory.map(|tensor| tensor.address));
}

#[test]
fn only_operands_in_memory_are_named() {
    use crate::command::{Binary, Type};

    let binary = Binary {
        dst: Tensor::strided(0x1000, Type::U64, [0; 6]),
        a: Tensor::immediate(Type::U64, 0x2000),
        b: Tensor::strided(0x3008, Type::U64, [0; 6]),
        ..Binary::default()
    };
    let mut found = Vec::new();
    collect(&binary.into(), &mut found);
    assert_eq!(found, [0x1000, 0x3008]);
}
