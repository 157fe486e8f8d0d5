// SPDX-License-Identifier: MIT

//! Which signals a command that supervises another should catch.

use signal_hook::consts::SIGHUP;

/// `signals`, and SIGHUP unless it is ignored, as nohup(1) arranges. A handler would undo that, for
/// this process and for the programs that it starts.
pub fn with_hangup<const N: usize>(signals: [i32; N]) -> impl Iterator<Item = i32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let digits = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = digits.and_then(|digits| u64::from_str_radix(digits.trim(), 16).ok());
    let is_ignored = ignored.is_some_and(|set| set >> (SIGHUP - 1) & 1 == 1);
    signals.into_iter().chain((!is_ignored).then_some(SIGHUP))
}
