// SPDX-License-Identifier: MIT

//! CUDA's `printf` and `assert`.

use std::sync::LazyLock;

use vnpu_hw::isa::Trap;
use vnpu_ptx::printf::{self, Output, Variables, LOG_BYTES};
use vnpu_ptx::{Argument, Bundle, Cache, Geometry};
use zerocopy::IntoBytes;

use crate::harness::{clang, compile, Device, Mode};

static BUNDLES: LazyLock<[Bundle; 2]> = LazyLock::new(|| {
    ["-O0", "-O2"].map(|level| compile(&clang("printing.cu", &[level, "-Wno-format"])))
});

struct Printer<'a> {
    device: Device,
    bundle: &'a Bundle,
    log: u64,
}

impl<'a> Printer<'a> {
    fn new(bundle: &'a Bundle, mode: Mode) -> Self {
        let mut device = Device::new(mode);
        let log = device.upload(&vec![0u8; LOG_BYTES]);
        Self {
            device,
            bundle,
            log,
        }
    }

    /// Launches a kernel with the address of four `int`s, and returns them.
    fn run(
        &mut self,
        name: &str,
        [blocks, threads]: [u32; 2],
        first: i32,
    ) -> Result<Vec<i32>, Trap> {
        let geometry = Geometry {
            log: self.log,
            ..Geometry::linear(blocks, threads)
        };
        let data = self.device.upload(&[first, 0, 0, 0]);
        let arguments = [Argument::Bytes(data.as_bytes())];
        let launch = self.device.load(self.bundle, name, geometry, &arguments);
        let ending = self.device.run(launch);
        ending.map_err(|failure| Trap::from_address(failure.address).0)?;
        Ok(self.device.read(data, 4))
    }

    fn output(&self) -> Output {
        let log = self.device.read::<u8>(self.log, LOG_BYTES);
        let (used, rest) = log.split_at(printf::used_bytes(*log.first_chunk().unwrap()));
        assert!(rest.iter().all(|&byte| byte == 0));
        printf::read(used, Variables::default())
    }

    fn text(&self) -> String {
        String::from_utf8(self.output().text).unwrap()
    }
}

#[test]
fn launches_append_formatted_text_and_strings_from_any_memory() {
    let expected = "-3  2.50|ff  |-1099511627776 q 8 1 100%\n\
                    [ab0] [7   ] [ab] s (null) 1.000000e+100\nplain\n";
    for bundle in &*BUNDLES {
        for mode in [Mode::fastest(), Mode::Cached, Mode::Paged] {
            let mut printer = Printer::new(bundle, mode);
            for _ in 0..2 {
                assert_eq!(printer.run("formats", [1, 1], 0), Ok(vec![7, 8, -1, 0]));
            }
            assert_eq!(printer.text(), expected.repeat(2));
            assert!(!printer.output().is_cut_short);
            printer.log = 0;
            assert_eq!(printer.run("formats", [1, 1], 0), Ok(vec![-2, -2, -1, -2]));
        }
    }
}

#[test]
fn each_thread_s_text_is_whole_and_blocks_print_in_order() {
    let word = |block, it: usize| format!("{block}.{it}:{}", ["even", "odd"][it % 2]);
    for bundle in &*BUNDLES {
        let mut printer = Printer::new(bundle, Mode::fastest());
        printer.run("many", [2, 40], 1).unwrap();
        let text = printer.text();
        let words = Vec::from_iter(text.split_terminator(' ').map(String::from));
        assert_eq!(words.len(), 80);
        for (block, words) in words.chunks(40).enumerate() {
            assert!((0..40).all(|it| words.contains(&word(block, it))), "{text}");
        }
    }
}

#[test]
fn a_failed_assertion_traps_and_is_in_the_log_even_if_that_is_full() {
    let line = |thread| {
        format!("file.cu:12: void fails(int *): block: [0,0,0], thread: [{thread},0,0] Assertion `x < 2` failed.")
    };
    for bundle in &*BUNDLES {
        let mut printer = Printer::new(bundle, Mode::Cached);
        assert_eq!(printer.run("fails", [1, 4], 1), Err(Trap::Requested));
        assert_eq!(printer.text(), "before\n".repeat(4));
        assert_eq!(printer.output().assertions, [2, 3].map(line));
    }
    let mut printer = Printer::new(&BUNDLES[1], Mode::fastest());
    printer.run("many", [1, 1024], 24).unwrap();
    assert_eq!(printer.run("fails", [1, 4], 2), Err(Trap::Requested));
    let output = printer.output();
    assert!(output.is_cut_short && output.text.ends_with(b" "));
    assert_eq!(output.assertions, [line(3)]);
}

#[test]
fn only_kernels_that_print_or_assert_need_a_log() {
    let uses_log = |name| BUNDLES[1].kernel(name, 1, &Cache(None)).unwrap().uses_log();
    assert_eq!(
        ["formats", "many", "fails", "quiet"].map(uses_log),
        [true, true, true, false]
    );
}
