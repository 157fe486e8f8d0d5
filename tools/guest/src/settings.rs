// SPDX-License-Identifier: MIT

//! Which chips a guest has, and where each `KEY=VALUE` goes: to the module or to `vnpu-device`.

use std::fmt;
use std::str::FromStr;

use anyhow::{anyhow, Context, Error, Result};
use clap::ValueEnum;
use vnpu_hw::settings::{self, Settings};

/// The driver's own settings, which are module parameters on both back ends. Each is a `u32`.
const DRIVER_KEYS: &[&str] = &["timeout_ms"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Backend {
    /// In the guest's kernel threads
    Soft,
    /// In a host process, as a PCI device
    Pci,
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Soft => "soft",
            Self::Pci => "pci",
        })
    }
}

/// A known key with a value that it takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Setting {
    key: String,
    value: String,
}

impl Setting {
    fn is_the_drivers(&self) -> bool {
        DRIVER_KEYS.contains(&self.key.as_str())
    }
}

impl FromStr for Setting {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
        let setting = Self {
            key: key.into(),
            value: value.into(),
        };
        if setting.is_the_drivers() {
            // Written afresh, since the kernel would read a leading 0 as octal.
            let number: u32 = value
                .parse()
                .ok()
                .context("the value must be a whole number")?;
            return Ok(Self {
                value: number.to_string(),
                ..setting
            });
        }
        match { Settings::PCI }.set(key, value) {
            Ok(()) => Ok(setting),
            Err(error @ settings::Error::UnknownKey) => Err(anyhow!(
                "{error}, and the driver has {}",
                DRIVER_KEYS.join(" ")
            )),
            Err(error) => Err(error.into()),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}={}", self.key, self.value)
    }
}

/// A guest's chips, which are all alike. As text: the back end, the count and the settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Chips {
    pub(crate) backend: Backend,
    pub(crate) count: u8,
    /// Of two for one key, the later wins.
    pub(crate) settings: Vec<Setting>,
}

impl Chips {
    /// Checks that the settings fit together.
    pub(crate) fn check(&self) -> Result<()> {
        let mut chip = Settings::PCI;
        for setting in self
            .settings
            .iter()
            .filter(|setting| !setting.is_the_drivers())
        {
            chip.set(&setting.key, &setting.value)?;
        }
        Ok(chip.check()?)
    }

    /// How many of the chips are PCI devices.
    pub(crate) fn pci_count(&self) -> u8 {
        match self.backend {
            Backend::Soft => 0,
            Backend::Pci => self.count,
        }
    }

    /// The arguments of `vnpu-device`.
    pub(crate) fn chip_settings(&self) -> impl Iterator<Item = String> + '_ {
        self.settings
            .iter()
            .filter(|setting| !setting.is_the_drivers())
            .map(Setting::to_string)
    }

    /// The parameters of vnpu.ko.
    pub(crate) fn module_parameters(&self) -> String {
        let soft = format!("devices={}", self.count - self.pci_count());
        (self.settings.iter())
            .filter(|setting| self.backend == Backend::Soft || setting.is_the_drivers())
            .fold(soft, |text, setting| format!("{text} {setting}"))
    }
}

impl FromStr for Chips {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut words = text.split_whitespace();
        let mut next = || words.next().context("expected a back end and a count");
        Ok(Self {
            backend: Backend::from_str(next()?, false).map_err(Error::msg)?,
            count: next()?.parse()?,
            settings: words.map(str::parse).collect::<Result<_>>()?,
        })
    }
}

impl fmt::Display for Chips {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.backend, self.count)?;
        self.settings
            .iter()
            .try_for_each(|setting| write!(out, " {setting}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_go_to_whoever_models_them() {
        let pci: Chips = "pci 2 coherent=0 timeout_ms=050".parse().unwrap();
        assert_eq!(pci.module_parameters(), "devices=0 timeout_ms=50");
        assert_eq!(pci.chip_settings().collect::<Vec<_>>(), ["coherent=0"]);
        assert_eq!(pci.to_string().parse::<Chips>().unwrap(), pci);

        let soft = Chips {
            backend: Backend::Soft,
            ..pci
        };
        assert_eq!(
            soft.module_parameters(),
            "devices=2 coherent=0 timeout_ms=50"
        );
        assert_eq!(soft.pci_count(), 0);
    }

    #[test]
    fn a_bad_setting_says_what_is_expected() {
        let error = |text: &str| text.parse::<Setting>().unwrap_err().to_string();
        assert_eq!(error("coherent"), "expected KEY=VALUE");
        assert_eq!(
            error("timeout_ms=1 devices=9"),
            "the value must be a whole number"
        );
        assert!(error("preempt=often").contains("tile, command or packet"));
        assert!(error("speed=11").ends_with("the driver has timeout_ms"));
        assert!("soft 1 mmu=none local_mb=0"
            .parse::<Chips>()
            .unwrap()
            .check()
            .is_err());
    }
}
