// SPDX-License-Identifier: MIT

//! Seeded random programs, which must give on the chip what the host's C compiler makes of them.
//!
//! `VNPU_SEED=N` tries other programs.

use std::fmt::Write;
use std::process::Command;
use std::{env, fs};

use fastrand::Rng;
use vnpu_ptx::{Bundle, Geometry};
use zerocopy::FromBytes;

use crate::harness::{clang, Device, Mode, LEVELS};

const PROGRAMS: usize = 24;
const THREADS: usize = 48;
const INTEGERS: [&str; 8] = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"];
const TYPES: [&str; 10] = [
    "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f32", "f64",
];

/// C and CUDA C at once. The macros keep each operation within what C defines.
const PRELUDE: &str = r"
typedef signed char i8; typedef unsigned char u8; typedef short i16; typedef unsigned short u16;
typedef int i32; typedef unsigned u32; typedef long long i64; typedef unsigned long long u64;
typedef float f32; typedef double f64;
typedef struct { i8 small; u16 list[3]; f64 real; } Record;
#ifdef __CUDA__
#define FUNCTION static __device__
#else
#define FUNCTION static
#endif
#define DIVISOR(T, x) ({ T d = (x); d == 0 || d == (T)-1 ? (T)7 : d; })
#define WHOLE(T, x) ({ f64 w = (x); w > -1e18 && w < 1e18 ? (T)(i64)w : (T)3; })
#define NARROW(x) ({ f32 w = (x); w > -1e9f && w < 1e9f ? (i32)w : 5; })
FUNCTION u64 bits(f64 x) { u64 b = 1; if (x == x) __builtin_memcpy(&b, &x, 8); return b; }
FUNCTION u64 mix(u64 h, u64 x) { h = (h ^ x) * 0x9e3779b97f4a7c15ull; return h ^ h >> 29; }
";

struct Generator {
    rng: Rng,
    text: String,
    labels: u32,
    /// The function that the one being written may call.
    callee: Option<String>,
}

impl Generator {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.rng.usize(..choices.len())]
    }

    fn variable(&mut self, ty: &str) -> String {
        match (ty, self.rng.u8(..4)) {
            ("u16", 0) => format!("record.list[{} % 3]", self.variable("u32")),
            ("i32", 0) => format!("array[{} & 7]", self.variable("u8")),
            ("i8", 0) => "record.small".into(),
            ("f64", 0) => "record.real".into(),
            (_, number) => format!("{ty}_{}", number % 2),
        }
    }

    fn condition(&mut self, depth: u32) -> String {
        let (ty, relation) = (
            self.pick(&TYPES),
            self.pick(&["<", "<=", "==", "!=", ">", ">="]),
        );
        let comparison = format!(
            "{} {relation} {}",
            self.value(ty, depth),
            self.value(ty, depth)
        );
        match self.rng.u8(..6) {
            0 => format!(
                "(!({comparison}) {} {})",
                self.pick(&["&&", "||", "^"]),
                self.condition(0)
            ),
            _ => format!("({comparison})"),
        }
    }

    fn value(&mut self, ty: &str, depth: u32) -> String {
        let is_float = ty.starts_with('f');
        let Some(depth) = depth.checked_sub(1) else {
            return match self.rng.u8(..5) {
                0 if is_float => format!("({ty}){:?}", f64::from(self.rng.i8(..)) / 7.0),
                0 => format!("({ty}){}ull", self.rng.u64(..) >> self.rng.u32(..64)),
                _ => self.variable(ty),
            };
        };
        let (a, b) = (self.value(ty, depth), self.value(ty, depth));
        let (suffix, width) = (if ty == "f32" { "f" } else { "" }, &ty[1..]);
        let expression = match (self.rng.u8(..12), is_float) {
            (0, _) => format!("{} ? {a} : {b}", self.condition(depth)),
            (1 | 2, _) => match self.pick(&TYPES) {
                "f32" if !is_float => format!("NARROW({})", self.value("f32", depth)),
                "f64" if !is_float => format!("WHOLE({ty}, {})", self.value("f64", depth)),
                from => self.value(from, depth),
            },
            (3, true) => {
                let function =
                    self.pick(&["sqrt", "fabs", "floor", "ceil", "trunc", "rint", "round"]);
                format!("__builtin_{function}{suffix}({a})")
            }
            (4, true) => format!("__builtin_fma{suffix}({a}, {b}, {})", self.value(ty, depth)),
            (_, true) => format!("{a} {} {b}", self.pick(&["+", "-", "*", "/"])),
            (3, _) => format!("{a} {} DIVISOR({ty}, {b})", self.pick(&["/", "%"])),
            (4, _) => format!("{a} >> ({b} & ({width} - 1))"),
            (5, _) => format!("(u64){a} << ({b} & 63)"),
            (6, _) => {
                let function = self.pick(&[
                    "popcount",
                    "popcountll",
                    "clz",
                    "clzll",
                    "ctzll",
                    "bswap32",
                    "bswap64",
                ]);
                format!("__builtin_{function}({a} | 64)")
            }
            (7, _) => {
                let by = self.rng.u32(1..width.parse().unwrap());
                format!("(u64){a} << {by} | (u{width}){a} >> ({width} - {by})")
            }
            _ => format!("{a} {} {b}", self.pick(&["+", "-", "*", "&", "|", "^"])),
        };
        format!("({ty})({expression})")
    }

    fn block(&mut self, depth: u32, in_loop: bool) -> String {
        let count = self.rng.usize(2..5);
        let statements: String = (0..count)
            .map(|_| self.statement(depth, in_loop) + "\n")
            .collect();
        format!("{{\n{statements}}}")
    }

    fn statement(&mut self, depth: u32, in_loop: bool) -> String {
        let (ty, counter) = (self.pick(&TYPES), self.pick(&INTEGERS));
        self.labels += 1;
        let n = self.labels;
        match (self.rng.u8(..14), depth.checked_sub(1)) {
            (0 | 1, Some(depth)) => {
                let [yes, no] = [(); 2].map(|()| self.block(depth, in_loop));
                format!("if {} {yes} else {no}", self.condition(1))
            }
            (2 | 3, Some(depth)) => {
                let trips = self.value(counter, 1);
                format!(
                    "for (int n{n} = {trips} & 3; n{n} >= 0; n{n}--) {}",
                    self.block(depth, true)
                )
            }
            (4, Some(depth)) => {
                let [a, b, c] = [(); 3].map(|()| self.block(depth, in_loop));
                format!(
                    "switch ({} & 3) {{ case 0: {a} case 1: {b} break; case 3: {c} }}",
                    self.value(counter, 1)
                )
            }
            // A loop with two ways in.
            (5, Some(depth)) => {
                let [a, b] = [(); 2].map(|()| self.block(depth, false));
                let skips = self.condition(0);
                format!("{{ int n{n} = 2; if {skips} goto in{n}; do {{ {a} in{n}: {b} }} while (--n{n}); }}")
            }
            (6, _) if in_loop => format!(
                "if {} {};",
                self.condition(1),
                self.pick(&["break", "continue", "goto done"])
            ),
            (7, _) if self.callee.is_some() => {
                let (seed, small) = (self.value("u64", 1), self.value("i8", 1));
                format!(
                    "record = {}(record, {seed}, {small}, &hash);",
                    self.callee.as_ref().unwrap()
                )
            }
            _ => {
                let (target, value) = (self.variable(ty), self.value(ty, 2));
                let observed = if ty.starts_with('f') { "bits(v)" } else { "v" };
                format!("{{ {ty} v = {value}; {target} = v; hash = mix(hash, {observed}); }}")
            }
        }
    }

    fn function(&mut self, name: &str, depth: u32, recurses: bool) {
        let mut body = String::from(
            "u64 hash = seed; i32 array[8];\nfor (int i = 0; i < 8; i++) array[i] = small * i;\n",
        );
        let mut ending = String::new();
        for (ty, number) in TYPES.iter().flat_map(|ty| [(ty, 0), (ty, 1)]) {
            let shift = self.rng.u32(..62);
            writeln!(
                body,
                "{ty} {ty}_{number} = ({ty})((i64)(seed = mix(seed, 1)) >> {shift}) / ({ty})3;"
            )
            .unwrap();
            writeln!(ending, "hash = mix(hash, bits({ty}_{number}));").unwrap();
        }
        let attribute = self.pick(&["", "__attribute__((noinline))"]);
        let mut code: String = (0..3).map(|_| self.block(depth, false)).collect();
        if recurses {
            write!(
                code,
                "if (small & 3) record = {name}(record, hash, small - 1, &hash);"
            )
            .unwrap();
        }
        writeln!(
            self.text,
            "FUNCTION {attribute} Record {name}(Record record, u64 seed, i8 small, u64 *out) {{\n\
             {body}{code}\ndone:\n{ending}*out = mix(*out, hash); return record; }}"
        )
        .unwrap();
    }
}

fn generate(seed: u64) -> String {
    let mut generator = Generator {
        rng: Rng::with_seed(seed),
        text: PRELUDE.into(),
        labels: 0,
        callee: None,
    };
    let mut calls = String::new();
    for n in 0..PROGRAMS {
        generator.callee = None;
        generator.function(&format!("leaf{n}"), 0, n % 6 == 1);
        generator.callee = Some(match n % 12 {
            2 => format!("(small & 1 ? leaf{n} : leaf{})", n - 1),
            _ => format!("leaf{n}"),
        });
        generator.function(&format!("root{n}"), 1 + u32::from(n % 4 == 0), false);
        writeln!(generator.text, "PROGRAM({n})").unwrap();
        writeln!(calls, "for (int i = 0; i < {THREADS}; i++) {{ u64 h = run{n}(i); fwrite(&h, 8, 1, stdout); }}").unwrap();
    }
    format!(
        "#define RUN(n) FUNCTION u64 run##n(int i) {{ Record r = {{ 1, {{ 2, 3, 4 }}, 5 }}; u64 h = 0; \
         r = root##n(r, i, i - 9, &h); return mix(h, bits(r.real) + r.small + r.list[i % 3]); }}\n\
         #ifdef __CUDA__\n\
         #define PROGRAM(n) RUN(n) __global__ void kernel##n(u64 *out) {{ out[threadIdx.x] = run##n(threadIdx.x); }}\n\
         #else\n#include <stdio.h>\n#define PROGRAM RUN\n#endif\n\
         {}\n#ifndef __CUDA__\nint main(void) {{\n{calls}}}\n#endif\n",
        generator.text
    )
}

#[test]
fn random_programs_match_native_code() {
    let seed = env::var("VNPU_SEED").map_or(1, |seed| seed.parse().unwrap());
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (
        folder.path().join("random.cu"),
        folder.path().join("random"),
    );
    fs::write(&source, generate(seed)).unwrap();
    let exact = ["-w", "-fwrapv", "-ffp-contract=off"];
    let mut cc = Command::new("cc");
    assert!(cc
        .args(exact)
        .args(["-x", "c"])
        .arg(&source)
        .arg("-lm")
        .arg("-o")
        .arg(&program)
        .status()
        .unwrap()
        .success());
    let native = Command::new(program).output().unwrap().stdout;
    assert_eq!(native.len(), 8 * PROGRAMS * THREADS);

    let (mut spilled, mut shared) = (false, [false; 2]);
    for level in LEVELS {
        let ptx = clang(&source, &[&exact[..], &[level]].concat());
        for (registers, mode) in [(None, Mode::Preempted), (Some(16), Mode::fastest())] {
            let bundle =
                Bundle::compile(&ptx, registers).unwrap_or_else(|refusal| panic!("{refusal}"));
            let mut device = Device::new(mode);
            for (n, expected) in native.chunks(8 * THREADS).enumerate() {
                let (name, out) = (format!("kernel{n}"), device.upload(&[0u64; THREADS]));
                device.launch(
                    &bundle,
                    &name,
                    Geometry::linear(1, THREADS as u32),
                    &[out],
                    &[],
                );
                let expected = <[u64; THREADS]>::read_from_bytes(expected).unwrap();
                if device.read::<u64>(out, THREADS) != expected {
                    panic!(
                        "{name} differs at {level} with {registers:?} registers; see {:?}",
                        folder.keep()
                    );
                }
                let used = bundle
                    .kernel(&name, 1, &vnpu_ptx::Cache(None))
                    .unwrap()
                    .registers;
                // Shared functions take 8 registers more than the least that works without them.
                assert!(used <= registers.map_or(128, |least| least + 8));
                if registers.is_some() {
                    shared[usize::from(used > 16)] = true;
                }
                spilled |= registers.is_none() && used > 16;
            }
        }
    }
    assert!(spilled && shared == [true; 2]);
}
