// SPDX-License-Identifier: MIT

//! Sizes and times as people read them.

use std::time::Duration;

pub fn bytes(count: u64) -> String {
    let power = (count.max(1).ilog2() / 10).min(4);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    let one = 1 << (10 * power);
    if count.is_multiple_of(one) {
        format!("{} {unit}", count / one)
    } else {
        format!("{:.1} {unit}", count as f64 / one as f64)
    }
}

pub fn nanoseconds(count: u64) -> String {
    let text = format!("{:.1?}", Duration::from_nanos(count));
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or_default());
    format!("{} {unit}", number.trim_end_matches(".0"))
}

#[test]
fn units_fit_the_magnitude() {
    let sizes = [0, 1023, 4096, 1536 << 10, 1 << 50].map(bytes);
    assert_eq!(sizes, ["0 B", "1023 B", "4 KiB", "1.5 MiB", "1024 TiB"]);
    let times = [0, 1_500, 20_000_000, 10_000_000_000].map(nanoseconds);
    assert_eq!(times, ["0 ns", "1.5 µs", "20 ms", "10 s"]);
}
