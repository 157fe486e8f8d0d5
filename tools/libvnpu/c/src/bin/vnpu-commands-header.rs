// SPDX-License-Identifier: MIT

//! Prints `vnpu_commands.h`: the chip's commands as C structs, from their one definition in
//! `rust/hw`. The header asserts that each struct has the size that the chip decodes.

use std::collections::HashMap;

use libvnpu::command::{Command, HEADER_SIZE, MAX_SIZE, RANK};

const TENSOR: &str = include_str!("../../../../../rust/hw/command/tensor.rs");
const OPS: &str = include_str!("../../../../../rust/hw/command/ops.rs");
const SET: &str = include_str!("../../../../../rust/hw/command/set.rs");
const OPCODES: &str = include_str!("../../../../../rust/hw/command/mod.rs");

/// An enum, a struct, or one of their members.
#[derive(Default)]
struct Item<'a> {
    name: &'a str,
    /// A member's type or number.
    value: &'a str,
    doc: Vec<&'a str>,
    members: Vec<Item<'a>>,
}

/// The lines of `source` after the one that is `opening`, up to the brace that closes it.
fn block<'a>(source: &'a str, opening: &'a str) -> impl Iterator<Item = &'a str> {
    let lines = source.lines().skip_while(move |&line| line != opening);
    lines.skip(1).take_while(|&line| line != "}").map(str::trim)
}

/// Reads items up to a closing brace.
fn items<'a>(lines: &mut dyn Iterator<Item = &'a str>) -> Vec<Item<'a>> {
    let (mut all, mut item) = (Vec::new(), Item::default());
    while let Some(line) = lines.next().filter(|&line| line != "}") {
        if let Some(doc) = line.strip_prefix("///") {
            item.doc.push(doc);
            continue;
        } else if let Some(name) = line.strip_suffix(" {}") {
            item.name = name;
        } else if let Some(name) = line.strip_suffix(" {") {
            (item.name, item.members) = (name, items(lines));
        } else if let Some(member) = line.strip_suffix(',') {
            let member = member.trim_start_matches("pub ");
            let parts = member.split_once(": ").or(member.split_once(" = "));
            (item.name, item.value) = parts.expect("a member has a type or a number");
        } else {
            continue;
        }
        all.push(std::mem::take(&mut item));
    }
    all
}

/// `MatMul` becomes `vnpu_mat_mul`.
fn snake_case(name: &str) -> String {
    let mut snake = String::from("vnpu");
    for letter in name.chars() {
        snake.extend(letter.is_uppercase().then_some('_'));
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

fn print_comment(indent: &str, doc: &[&str]) {
    if !doc.is_empty() {
        let text = doc.join(&format!("\n{indent} *"));
        let plain = text.replace("[`", "").replace("`]", "").replace('`', "");
        println!("{indent}/*{plain} */");
    }
}

/// Each type of a field so far: how C spells it, and its size.
type Types<'a> = HashMap<&'a str, (String, usize)>;

/// Prints a field, and returns its size.
fn print_field(field: &Item<'_>, types: &Types<'_>) -> usize {
    let array = field
        .value
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let (element, length) = match array.and_then(|inner| inner.split_once("; ")) {
        Some((element, length)) => (element, Some(length.parse().unwrap_or(RANK))),
        None if field.value == "Shape" => ("u32", Some(RANK)),
        None => (field.value, None),
    };
    let (ty, size) = &types[element];
    let brackets = length.map_or(String::new(), |length| format!("[{length}]"));
    print_comment("\t", &field.doc);
    println!("\t{ty} {}{brackets};", field.name);
    size * length.unwrap_or(1)
}

/// The encoded size of the command with this opcode.
fn size_of_command(opcode: &str) -> usize {
    let opcode = u64::from_str_radix(&opcode[2..], 16).expect("opcodes are hexadecimal");
    let size =
        |size: usize| Command::size_from_header(((size as u64) << 32 | opcode).to_le_bytes());
    (0..=MAX_SIZE)
        .find_map(|guess| size(guess).ok())
        .expect("the opcode exists")
}

fn print_struct<'a>(record: &Item<'a>, opcode: Option<&str>, types: &mut Types<'a>) {
    let name = snake_case(record.name);
    println!();
    print_comment("", &record.doc);
    println!("struct {name} {{");
    if opcode.is_some() {
        println!("\tstruct vnpu_header header;");
    }
    let fields = record.members.iter().map(|f| print_field(f, types)).sum();
    types.insert(record.name, (format!("struct {name}"), fields));
    let Some(opcode) = opcode else {
        return println!("}} __attribute__((packed, aligned(4)));");
    };
    let (size, constant) = (size_of_command(opcode), name.to_uppercase());
    // An initialiser clears a member, but need not clear padding.
    if HEADER_SIZE + fields < size {
        println!("\tuint32_t pad;");
    }
    println!("}} __attribute__((packed, aligned(8)));");
    println!("#define {constant}_HEADER {{ {opcode}, {size} }}");
    println!("static_assert(sizeof(struct {name}) == {size}, \"{name} has the wrong size\");");
}

fn main() {
    print!(
        "/* SPDX-License-Identifier: MIT */
/* The chip's commands. vnpu-commands-header generates this file from rust/hw/command. */
#ifndef VNPU_COMMANDS_H
#define VNPU_COMMANDS_H

#include <assert.h>
#include <stdint.h>

/* Dimensions of every tensor. Unused ones come first, with extent 1. */
#define VNPU_RANK {RANK}

/* The start of a command. Initialise that of struct vnpu_fill with VNPU_FILL_HEADER, and so on. */
struct vnpu_header {{
\tuint32_t opcode;
\tuint32_t size;
}};
"
    );
    let enums = items(&mut block(TENSOR, "choices! {").chain(block(OPS, "choices! {")));
    let numbers = [
        ("u64", "uint64_t", 8),
        ("u32", "uint32_t", 4),
        ("i32", "int32_t", 4),
        ("bool", "uint32_t", 4),
        ("Float", "float", 4),
    ];
    let mut types = Types::from(numbers.map(|(rust, c, size)| (rust, (c.into(), size))));
    for choice in &enums {
        let name = snake_case(choice.name);
        types.insert(choice.name, (format!("uint32_t /* enum {name} */"), 4));
        println!();
        print_comment("", &choice.doc);
        println!("enum {name} {{");
        for value in &choice.members {
            print_comment("\t", &value.doc);
            let constant = snake_case(value.name)
                .replacen("vnpu", &name, 1)
                .to_uppercase();
            println!("\t{constant} = {},", value.value);
        }
        println!("}};");
    }
    let tensor = Item {
        name: "Tensor",
        doc: vec![" An operand."],
        members: items(&mut block(TENSOR, "pub struct Tensor {")),
        ..Item::default()
    };
    let opcodes = items(&mut block(OPCODES, "commands! {"));
    for record in [tensor].iter().chain(&items(&mut block(SET, "records! {"))) {
        let opcode = opcodes.iter().find(|command| command.name == record.name);
        print_struct(record, opcode.map(|command| command.value), &mut types);
    }
    println!("\n#endif");
}
