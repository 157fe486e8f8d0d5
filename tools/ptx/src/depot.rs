// SPDX-License-Identifier: MIT

//! Writes into PTX where each private array ends, for the checker.
//!
//! LLVM puts all the private arrays of a function in one variable, its *depot*. The PTX shows where
//! each starts, but not how much padding follows it. A remark of LLVM's does.

use std::collections::HashMap;

/// The start of a depot's name.
pub const DEPOT: &str = "__local_depot";
/// The option that asks clang for the remarks. It also ends each of them, in brackets.
pub const OPTION: &str = "-Rpass-analysis=stack-frame-layout";
const PRAGMA: &str = "vnpu array ends ";

/// The offset in the depot at which a pragma says that an array ends.
pub fn array_end(pragma: &str) -> Option<i64> {
    pragma.strip_prefix(PRAGMA)?.parse().ok()
}

/// The end of the array in a line such as `Offset: [SP+8], Type: Variable, Align: 4, Size: 28`.
fn end_in(line: &str) -> Option<u64> {
    let (offset, rest) = line.strip_prefix("Offset: [SP+")?.split_once(']')?;
    let size = rest.split_once("Size: ")?.1.split_whitespace().next()?;
    offset.parse::<u64>().ok()?.checked_add(size.parse().ok()?)
}

/// Moves the remarks out of clang's `messages`, and into its `ptx` as pragmas.
pub fn absorb(ptx: &str, messages: &str) -> (String, String) {
    let (mut ends, mut kept) = (HashMap::<_, Vec<_>>::new(), Vec::<&str>::new());
    let mut lines = messages.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        let Some(function) = line.strip_prefix("Function: ") else {
            kept.push(line);
            continue;
        };
        // The remark began a line earlier, after any list of the files that include its own.
        kept.pop();
        while kept
            .pop_if(|it| it.starts_with("In file included from"))
            .is_some()
        {}
        let (mut line, function) = (line, function.split_whitespace().next());
        while !line.is_empty() && !line.contains(OPTION) {
            line = lines.next().unwrap_or_default();
            ends.entry(function).or_default().extend(end_in(line));
        }
        let is_excerpt = |it: &&str| {
            it.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit())
                .starts_with('|')
        };
        let is_note = |it: &&str| it.contains("note: ");
        while lines.next_if(|it| is_excerpt(it) || is_note(it)).is_some() {}
    }

    let (mut marked, mut function) = (String::with_capacity(ptx.len()), None);
    for line in ptx.split_inclusive('\n') {
        if line.starts_with('.') && (line.contains(".entry ") || line.contains(".func ")) {
            let head = line.trim_end().trim_end_matches(['(', ')']);
            function = head.split_whitespace().next_back();
        } else if line.trim_start().starts_with(".local") && line.contains(DEPOT) {
            for end in ends.get(&function).into_iter().flatten() {
                marked += &format!("\t.pragma \"{PRAGMA}{end}\";\n");
            }
        }
        marked += line;
    }
    (marked, kept.concat())
}
