// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The chip's settings: what users type as module parameters or device options, and what the
//! driver reads back from the registers.

use crate::regs::{self, EngineIndex, EngineKind};
use core::fmt;

/// The most engines of one kind.
pub const MAX_ENGINES_OF_A_KIND: u8 = 8;
/// The most engines in all, with the paging engine.
pub const MAX_ENGINES: usize = 2 * MAX_ENGINES_OF_A_KIND as usize + 1;
/// The most local memory, in MiB.
pub const MAX_LOCAL_MB: u32 = 65536;

/// Defines a setting that is one of a few words. The first is the default.
macro_rules! choice {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            /// Every value, in the order of their numbers.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The word that users type.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }

            fn parse(word: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.name() == word)
            }
        }
    };
}

choice! {
    /// Where a running job can stop.
    Preempt {
        /// Between tiles, inside a command.
        Tile = "tile",
        /// Between commands.
        Command = "command",
        /// Only between jobs.
        Packet = "packet",
    }
}

choice! {
    /// What an engine does while a page fault is served.
    Fault {
        /// It runs another context.
        Switch = "switch",
        /// It waits.
        Stall = "stall",
    }
}

choice! {
    /// How device addresses are translated.
    Mmu {
        /// By page tables.
        Device = "device",
        /// By one base and limit, into local memory.
        None = "none",
    }
}

choice! {
    /// What a runtime keeps the tensors of an `f32` model in.
    Precision {
        /// `f32`, as the model says.
        F32 = "f32",
        /// `f16`, as on most NPUs.
        F16 = "f16",
    }
}

choice! {
    /// Which shapes a runtime may give the chip.
    Shapes {
        /// Any.
        Dynamic = "dynamic",
        /// Only those that are fixed when the model is loaded.
        Static = "static",
    }
}

/// How one chip is built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The number of compute engines.
    pub compute_engines: u8,
    /// The number of copy engines.
    pub copy_engines: u8,
    /// The size of local memory in MiB.
    pub local_mb: u32,
    /// Where a running job can stop.
    pub preempt: Preempt,
    /// What an engine does while a page fault is served.
    pub fault: Fault,
    /// How device addresses are translated.
    pub mmu: Mmu,
    /// If not set, each engine has a write-back cache.
    pub coherent: bool,
    /// If set, an engine switches between the user queues of a run list by itself.
    pub hw_sched: bool,
    /// The chip only reports this, for runtimes to obey.
    pub precision: Precision,
    /// The chip only reports this, for runtimes to obey.
    pub shapes: Shapes,
}

/// Why a setting was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// There is no such setting.
    UnknownKey,
    /// The setting takes only these values.
    BadValue(&'static str),
    /// A chip with no MMU reaches only local memory, and was given none.
    NoMemory,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownKey => {
                f.write_str("no such setting; the chip has")?;
                Settings::KEYS
                    .iter()
                    .try_for_each(|key| write!(f, " {key}"))
            }
            Self::BadValue(expected) => write!(f, "the value must be {expected}"),
            Self::NoMemory => f.write_str("mmu=none needs local memory; set local_mb above 0"),
        }
    }
}

impl core::error::Error for Error {}

/// Why a driver cannot use a chip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsupported {
    /// Its `VERSION` register has another major version.
    Version(u32),
    /// Its `FEATURES` and `LOCAL_MB` registers describe no chip that can exist.
    Features(u32, u32),
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Version(regs::GONE) => f.write_str("the chip does not answer"),
            Self::Version(version) => {
                let (major, minor, ours) =
                    (version >> 16, version as u16, regs::CHIP_VERSION >> 16);
                write!(
                    f,
                    "the chip has version {major}.{minor}, and this driver is for {ours}.x"
                )
            }
            Self::Features(features, local_mb) => {
                write!(
                    f,
                    "chip features {features:#x} with {local_mb} MiB make no sense"
                )
            }
        }
    }
}

impl Settings {
    /// The names that [`Settings::set`] takes.
    pub const KEYS: &'static [&'static str] = &[
        "compute_engines",
        "copy_engines",
        "local_mb",
        "preempt",
        "fault",
        "mmu",
        "coherent",
        "hw_sched",
        "precision",
        "shapes",
    ];

    /// The defaults of the PCI device.
    pub const PCI: Self = Self {
        compute_engines: 1,
        copy_engines: 1,
        local_mb: 1024,
        preempt: Preempt::Tile,
        fault: Fault::Switch,
        mmu: Mmu::Device,
        coherent: true,
        hw_sched: false,
        precision: Precision::F32,
        shapes: Shapes::Dynamic,
    };

    /// The defaults of the soft chip, whose local memory comes out of the kernel's.
    pub const SOFT: Self = Self {
        local_mb: 64,
        ..Self::PCI
    };

    /// Changes one setting, from text. Call [`Settings::check`] after the last.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        let engines = || {
            let count = value.parse().ok().filter(|&count| is_engine_count(count));
            count.ok_or(Error::BadValue("1 to 8"))
        };
        let switch = || match value {
            "1" => Ok(true),
            "0" => Ok(false),
            _ => Err(Error::BadValue("1 or 0")),
        };
        match key {
            "compute_engines" => self.compute_engines = engines()?,
            "copy_engines" => self.copy_engines = engines()?,
            "local_mb" => {
                let size = value.parse().ok().filter(|&size| size <= MAX_LOCAL_MB);
                self.local_mb = size.ok_or(Error::BadValue("0 to 65536"))?;
            }
            "preempt" => {
                self.preempt =
                    Preempt::parse(value).ok_or(Error::BadValue("tile, command or packet"))?;
            }
            "fault" => {
                self.fault = Fault::parse(value).ok_or(Error::BadValue("switch or stall"))?
            }
            "mmu" => self.mmu = Mmu::parse(value).ok_or(Error::BadValue("device or none"))?,
            "coherent" => self.coherent = switch()?,
            "hw_sched" => self.hw_sched = switch()?,
            "precision" => {
                self.precision = Precision::parse(value).ok_or(Error::BadValue("f32 or f16"))?;
            }
            "shapes" => {
                self.shapes = Shapes::parse(value).ok_or(Error::BadValue("dynamic or static"))?;
            }
            _ => return Err(Error::UnknownKey),
        }
        Ok(())
    }

    /// Checks that such a chip can exist.
    pub fn check(&self) -> Result<(), Error> {
        if !is_engine_count(self.compute_engines) || !is_engine_count(self.copy_engines) {
            Err(Error::BadValue("1 to 8 engines of a kind"))
        } else if self.local_mb > MAX_LOCAL_MB {
            Err(Error::BadValue("0 to 65536 MiB of local memory"))
        } else if self.mmu == Mmu::None && self.local_mb == 0 {
            Err(Error::NoMemory)
        } else {
            Ok(())
        }
    }

    /// The number of engines, with the paging engine.
    pub fn engines(&self) -> u8 {
        self.paging_engine().0.saturating_add(1)
    }

    /// The paging engine, which comes last.
    pub fn paging_engine(&self) -> EngineIndex {
        EngineIndex(self.compute_engines.saturating_add(self.copy_engines))
    }

    /// The kind of `engine`, if the chip has it.
    pub fn kind(&self, engine: EngineIndex) -> Option<EngineKind> {
        if engine.0 < self.compute_engines {
            Some(EngineKind::Compute)
        } else if engine < self.paging_engine() {
            Some(EngineKind::Copy)
        } else {
            (engine == self.paging_engine()).then_some(EngineKind::Paging)
        }
    }

    /// The `FEATURES` register. It has four bits each, from bit 0 up, for the compute engines, the
    /// copy engines, `preempt`, `fault`, `mmu`, `coherent` and `hw_sched`. Bit 28 is `precision`,
    /// and bit 29 is `shapes`.
    pub fn features(&self) -> u32 {
        let fields = [
            self.compute_engines,
            self.copy_engines,
            self.preempt as u8,
            self.fault as u8,
            self.mmu as u8,
            u8::from(self.coherent),
            u8::from(self.hw_sched),
            self.precision as u8 | ((self.shapes as u8) << 1),
        ];
        (fields.iter().rev()).fold(0, |raw, &field| (raw << 4) | u32::from(field & 0xf))
    }

    /// The version and the settings of the chip whose registers `read` reads. With another major
    /// version they could mean anything, so then it reads no other.
    pub fn identify(read: impl Fn(usize) -> u32) -> Result<(u32, Self), Unsupported> {
        let version = read(regs::VERSION);
        if version >> 16 != regs::CHIP_VERSION >> 16 {
            return Err(Unsupported::Version(version));
        }
        let (features, local_mb) = (read(regs::FEATURES), read(regs::LOCAL_MB));
        let settings = Self::from_registers(features, local_mb);
        Ok((
            version,
            settings.ok_or(Unsupported::Features(features, local_mb))?,
        ))
    }

    /// The settings of a chip with these registers, if they make sense.
    pub fn from_registers(features: u32, local_mb: u32) -> Option<Self> {
        let field = |shift: u32| (features >> shift) as u8 & 0xf;
        let settings = Self {
            compute_engines: field(0),
            copy_engines: field(4),
            local_mb,
            preempt: *Preempt::ALL.get(usize::from(field(8)))?,
            fault: *Fault::ALL.get(usize::from(field(12)))?,
            mmu: *Mmu::ALL.get(usize::from(field(16)))?,
            coherent: field(20) != 0,
            hw_sched: field(24) != 0,
            precision: *Precision::ALL.get(usize::from(field(28) & 1))?,
            shapes: *Shapes::ALL.get(usize::from(field(29) & 1))?,
        };
        settings.check().ok().map(|()| settings)
    }
}

fn is_engine_count(count: u8) -> bool {
    (1..=MAX_ENGINES_OF_A_KIND).contains(&count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::regs::GONE;

    #[test]
    fn every_setting_reaches_the_driver() {
        let mut settings = Settings::PCI;
        let values = [
            "8", "3", "7", "packet", "stall", "none", "0", "1", "f16", "static",
        ];
        for (key, value) in Settings::KEYS.iter().zip(values) {
            let before = settings;
            settings.set(key, value).unwrap();
            assert_ne!(settings, before, "{key}");
            let read = Settings::from_registers(settings.features(), settings.local_mb);
            assert_eq!(read, Some(settings), "{key}");
        }
    }

    #[test]
    fn a_chip_may_be_of_a_later_minor_version_and_of_no_other_major_one() {
        let identify = |version, features| {
            let registers = [version, features, Settings::PCI.local_mb];
            Settings::identify(|offset| registers[offset / 4]).map_err(|why| why.to_string())
        };
        let features = Settings::PCI.features();
        assert_eq!(identify(0x1_0007, features), Ok((0x1_0007, Settings::PCI)));
        for (version, features, reason) in [
            (
                0x2_0001,
                features,
                "version 2.1, and this driver is for 1.x",
            ),
            (0x0_ffff, features, "version 0.65535"),
            (GONE, GONE, "does not answer"),
            (regs::CHIP_VERSION, 0, "make no sense"),
        ] {
            assert!(identify(version, features).unwrap_err().contains(reason));
        }
    }

    #[test]
    fn bad_settings_are_refused() {
        let mut settings = Settings::SOFT;
        for key in Settings::KEYS {
            assert!(matches!(settings.set(key, "-1"), Err(Error::BadValue(_))));
        }
        assert!(settings.set("copy_engines", "9").is_err());
        assert_eq!(settings.set("engines", "1"), Err(Error::UnknownKey));
        assert_eq!(settings, Settings::SOFT);

        settings.set("mmu", "none").unwrap();
        settings.set("local_mb", "0").unwrap();
        assert_eq!(settings.check(), Err(Error::NoMemory));
        assert_eq!(Settings::from_registers(GONE, GONE), None);
    }
}
