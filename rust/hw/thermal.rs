// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The chip's temperature, power and frequency. The figures are made up, in the range of a small
//! NPU's, and are in the units of their registers.

/// The temperature that a chip with no power cools down to.
pub const AMBIENT: u32 = 30_000;
/// The temperature from which on the chip throttles.
pub const CRITICAL: u32 = 105_000;
/// A throttled chip works this many times slower.
pub const THROTTLE_FACTOR: u32 = 4;

/// What the sensors read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Readings {
    /// In thousandths of a degree Celsius.
    pub temperature: u32,
    /// In milliwatts.
    pub power: u32,
    /// In MHz.
    pub frequency: u32,
}

impl Readings {
    /// Those of a chip that is awake, and has long had no work.
    pub const IDLE: Self = Self {
        temperature: 35_000,
        power: 500,
        frequency: 800,
    };

    /// Those of a chip whose compute engines have long been busy.
    pub const BUSY: Self = Self {
        temperature: 80_000,
        power: 12_000,
        frequency: 1_600,
    };
}

/// Heat and load settle halfway in 2 to the power of this many nanoseconds, about half a second.
const HALF_LIFE_BITS: u32 = 29;

/// What `level` has become after tending towards `target` for `nanoseconds`.
#[inline]
pub fn settle(level: u32, target: u32, nanoseconds: u64) -> u32 {
    let halvings = (nanoseconds >> HALF_LIFE_BITS).min(u32::BITS.into()) as u32;
    let gap = u64::from(level.abs_diff(target)).wrapping_shr(halvings);
    // Within a half-life, a straight line stands in for the curve.
    let rest = nanoseconds % (1 << HALF_LIFE_BITS);
    let gap = gap.saturating_sub(gap.wrapping_mul(rest) >> (HALF_LIFE_BITS + 1)) as u32;
    match level > target {
        true => target.saturating_add(gap),
        false => target.saturating_sub(gap),
    }
}

#[test]
fn a_level_settles_halfway_in_each_half_life() {
    let after = |quarters: u64| settle(9000, 1000, quarters << (HALF_LIFE_BITS - 2));
    assert_eq!([0, 2, 4, 8].map(after), [9000, 7000, 5000, 3000]);
    assert_eq!(settle(0, u32::MAX, u64::MAX), u32::MAX);
}
