// SPDX-License-Identifier: MIT

//! Keeps the optimiser from hiding, from the checker, the use of a variable that has no value.
//!
//! LLVM takes such a variable to hold whatever suits it: `int x; if (c) x = 3;` becomes `x = 3`. So
//! each variable is first filled from a register that nothing writes, which LLVM cannot see through
//! and the checker knows to be undefined. Where the program assigns the variable, the fill is dead
//! code. Structures are left out, since their padding would be taken for a value.

use std::collections::HashSet;

const MEMSET: &str = "declare void @llvm.memset.p0.i64(";

/// Adds the fills to an object's IR.
pub fn mark(code: &str) -> String {
    let (mut marked, mut plain) = (String::with_capacity(code.len()), HashSet::new());
    for (number, line) in code.split_inclusive('\n').enumerate() {
        marked += line;
        if line.starts_with("define ") {
            plain.clear();
        } else if let Some((name, ty)) = line.trim_start().split_once(" = alloca ") {
            plain.extend((!ty.contains(['%', '{'])).then_some(name));
        } else if let Some((_, operands)) = line.split_once("call void @llvm.lifetime.start.p0(") {
            let operands = operands
                .split(')')
                .next()
                .and_then(|it| it.split_once(", ptr "));
            if let Some((size, name)) = operands.filter(|(_, name)| plain.contains(name)) {
                marked += &format!(
                    "  %unset.{number} = call i16 asm \"\", \"=h\"() nounwind willreturn memory(none)\n  \
                     %unset.byte.{number} = trunc i16 %unset.{number} to i8\n  \
                     call void @llvm.memset.p0.i64(ptr {name}, i8 %unset.byte.{number}, {size}, i1 false)\n"
                );
            }
        }
    }
    if !code.contains(MEMSET) {
        marked += &format!("{MEMSET}ptr, i8, i64, i1)\n");
    }
    marked
}
