// SPDX-License-Identifier: MIT

//! The log of `printf` and `assert`, which a kernel can fill with anything.

use vnpu_ptx::printf::{self, Variables, LOG_HEADER};
use zerocopy::IntoBytes;

/// The address of the module's variables.
const VARIABLES: u64 = 0x1000;
const KIND_OPENCL: u32 = 0;
const KIND_PRINT: u32 = 1;
const KIND_ASSERTION: u32 = 2;

/// A record of CUDA's, without the word of its size.
fn cuda(kind: u32, arguments: &[u8], strings: &str) -> Vec<u8> {
    let size = (arguments.len() as u64).to_le_bytes();
    [kind.as_bytes(), &size, arguments, strings.as_bytes()].concat()
}

/// The input serves as a whole log, as one record between two good ones, and as the variables.
pub fn run(input: &[u8]) -> bool {
    let variables = Variables {
        address: VARIABLES,
        bytes: input,
    };
    printf::read(input, variables);

    let read = |records: &[&[u8]]| {
        let mut log = vec![0; LOG_HEADER];
        for record in records {
            log.extend((4 + record.len() as u32).to_le_bytes());
            log.extend(*record);
        }
        printf::read(&log, variables)
    };
    let good = cuda(KIND_PRINT, 7u32.as_bytes(), "<%d>\0");
    let (alone, among) = (read(&[input]), read(&[&good, input, &good]));
    assert_eq!(among.text, [b"<7>", &alone.text[..], b"<7>"].concat());
    assert_eq!(among.assertions, alone.assertions);
    !alone.text.is_empty() || !alone.assertions.is_empty()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let arguments = [1.5f64.to_bits(), 1, 6 << 32 | 9, u64::MAX, 65];
    let strings = "%8.3f %s %*d %llx %c %%\0text\0";
    // The format follows the kind, its own address and the arguments.
    let format = VARIABLES + 12 + size_of_val(&arguments) as u64;
    let opencl = [
        KIND_OPENCL.as_bytes(),
        format.as_bytes(),
        arguments.as_bytes(),
        b"%v4hlx %v2hf %v3hhd %p\0",
    ];
    vec![
        cuda(KIND_PRINT, arguments.as_bytes(), strings),
        cuda(KIND_ASSERTION, [3u32; 7].as_bytes(), "k.cu\0k\0x < 3\0"),
        opencl.concat(),
    ]
}
