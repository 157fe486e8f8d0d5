// SPDX-License-Identifier: MIT

//! Which signals a command that supervises another should catch.

use signal_hook::consts::SIGHUP;

/// Returns `signals` and SIGHUP, unless SIGHUP is ignored, as it is under nohup(1). To catch it then
/// would stop this process and its children from ignoring it.
pub fn with_hangup<const N: usize>(signals: [i32; N]) -> impl Iterator<Item = i32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let digits = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = digits.and_then(|digits| u64::from_str_radix(digits.trim(), 16).ok());
    let is_ignored = ignored.is_some_and(|set| set >> (SIGHUP - 1) & 1 == 1);
    signals.into_iter().chain((!is_ignored).then_some(SIGHUP))
}
