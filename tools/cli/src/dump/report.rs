// SPDX-License-Identifier: MIT

//! Decodes a dump. Its bytes come from a file or from a device that hung, so none is trusted.

use std::fmt;

use anyhow::{ensure, Context, Result};
use serde::Serialize;
use vnpu_hw::command::Command;
use vnpu_hw::dump::{self, Header, Rung, Trigger};
use vnpu_hw::regs::{EngineIndex, EngineKind};
use vnpu_hw::settings::Settings;
use vnpu_hw::slot::{self, EnginePage, Injection, Outcome, Slot, SLOTS};
use zerocopy::FromBytes;

use crate::units::{bytes, nanoseconds};

#[derive(Serialize)]
pub struct Report {
    time_ns: u64,
    trigger: &'static str,
    recovery: &'static str,
    hung_engine: u32,
    guilty: Option<Guilty>,
    engines: Vec<Engine>,
}

#[derive(Serialize)]
struct Guilty {
    pid: u32,
    name: String,
    context: u32,
    seqno: u64,
    used_ns: u64,
    budget_ns: u64,
}

#[derive(Serialize)]
struct Engine {
    kind: &'static str,
    /// The unfinished ones, oldest first.
    entries: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    number: u16,
    state: &'static str,
    commands: u64,
    size: u64,
    resumed: bool,
    injected: Option<&'static str>,
    running: Option<Running>,
}

#[derive(Serialize)]
struct Running {
    address: u64,
    command: String,
}

impl Entry {
    fn new(page: &EnginePage, number: u16, paging: bool) -> Self {
        let index = usize::from(number) % SLOTS;
        let (slot, report) = (page.slots[index], page.reports[index]);
        let [started, ended] = [report.started, report.ended].map(|s| s == slot::stamp(number));
        let running = || Running {
            address: report.command,
            command: match Command::decode(&page.command) {
                Ok(command) => command.to_string(),
                Err(reason) => format!("no valid command ({reason})"),
            },
        };
        Self {
            number,
            state: match (started, ended) {
                (_, true) => Outcome::decode(report.outcome).map_or("ended", Outcome::describe),
                (true, false) => "running",
                (false, false) => "waiting",
            },
            commands: slot.commands,
            size: slot.size,
            resumed: slot.flags & Slot::RESUME != 0,
            injected: Injection::decode(slot.injection).map(Injection::describe),
            // An empty job has fetched nothing, so the page shows an earlier job's command.
            running: (started && !ended && !paging && slot.size != 0).then(running),
        }
    }
}

impl Engine {
    fn new(raw: &dump::Engine, kind: Option<EngineKind>) -> Self {
        let paging = kind == Some(EngineKind::Paging);
        let entry = |age| Entry::new(&raw.page, raw.oldest.wrapping_add(age) as u16, paging);
        Self {
            kind: match kind {
                Some(EngineKind::Compute) => "compute",
                Some(EngineKind::Copy) => "copy",
                _ => "paging",
            },
            entries: (0..raw.entries.min(SLOTS as u32)).map(entry).collect(),
        }
    }
}

impl Report {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        const CUT_SHORT: &str = "the dump is cut short";
        ensure!(bytes.starts_with(&dump::MAGIC), "this is not a vnpu dump");
        let (header, mut rest) = Header::read_from_prefix(bytes).ok().context(CUT_SHORT)?;
        ensure!(
            header.version == dump::VERSION,
            "the dump has version {}, and this program reads version {}",
            header.version,
            dump::VERSION
        );
        let settings = Settings::from_registers(header.features, header.local_mb)
            .context("the dump describes no chip that can exist")?;
        let mut engines = Vec::new();
        for index in 0..settings.engines() {
            let raw;
            (raw, rest) = dump::Engine::read_from_prefix(rest)
                .ok()
                .context(CUT_SHORT)?;
            engines.push(Engine::new(&raw, settings.kind(EngineIndex(index))));
        }
        let name = header
            .name
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default();
        Ok(Self {
            time_ns: header.time_ns,
            trigger: Trigger::decode(header.trigger).map_or("unknown", Trigger::describe),
            recovery: Rung::decode(header.rung).map_or("unknown", Rung::describe),
            hung_engine: header.engine,
            guilty: (header.context != 0).then(|| Guilty {
                pid: header.pid,
                name: String::from_utf8_lossy(name).into(),
                context: header.context,
                seqno: header.seqno,
                used_ns: header.used_ns,
                budget_ns: header.budget_ns,
            }),
            engines,
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.time_ns as f64 / 1e9;
        writeln!(
            f,
            "Engine {} hung, {seconds:.3} s after boot",
            self.hung_engine
        )?;
        writeln!(f, "  found because  {}", self.trigger)?;
        writeln!(f, "  recovery       {}", self.recovery)?;
        if let Some(job) = &self.guilty {
            // A process chooses its name, so it is printed with escapes.
            writeln!(f, "  process        {} {:?}", job.pid, job.name)?;
            writeln!(
                f,
                "  job            {} of context {}",
                job.seqno, job.context
            )?;
            let [used, budget] = [job.used_ns, job.budget_ns].map(nanoseconds);
            writeln!(f, "  engine time    {used} of the {budget} allowed")?;
        }
        writeln!(f)?;
        for (index, engine) in self.engines.iter().enumerate() {
            let idle = if engine.entries.is_empty() {
                ": idle"
            } else {
                ""
            };
            writeln!(f, "Engine {index} ({}){idle}", engine.kind)?;
            engine.entries.iter().try_for_each(|entry| entry.fmt(f))?;
        }
        Ok(())
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resumed = if self.resumed { ", resumed" } else { "" };
        writeln!(f, "  entry {}: {}{resumed}", self.number, self.state)?;
        writeln!(
            f,
            "    commands     {} at {:#x}",
            bytes(self.size),
            self.commands
        )?;
        if let Some(fault) = self.injected {
            writeln!(f, "    injected     {fault}")?;
        }
        match &self.running {
            Some(Running { address, command }) => {
                writeln!(f, "    running      {address:#x}: {command}")
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use vnpu_hw::command::{Delay, MAX_SIZE};
    use zerocopy::{FromZeros, IntoBytes};

    use super::*;

    /// A compute engine that hung in a delay, at the entry before its numbers wrap.
    fn sample() -> Vec<u8> {
        let header = Header {
            magic: dump::MAGIC,
            version: dump::VERSION,
            features: Settings::PCI.features(),
            local_mb: Settings::PCI.local_mb,
            trigger: Trigger::Timeout as u32,
            rung: Rung::EngineReset as u32,
            context: 1,
            name: *b"\x1b[2Jname\0left\0\0\0",
            ..Header::default()
        };
        let mut engines = [dump::Engine::new_zeroed(); 3];
        let hung = &mut engines[0];
        (hung.oldest, hung.entries) = (0xffff, 2);
        hung.page.slots[1].size = 16;
        hung.page.reports[1].started = slot::stamp(0xffff);
        hung.page.reports[1].command = 0x7000;
        let delay = Command::from(Delay { nanoseconds: 5 });
        hung.page.command[..16].copy_from_slice(delay.encode(&mut [0; MAX_SIZE]));
        [header.as_bytes(), engines.as_bytes()].concat()
    }

    #[test]
    fn the_running_command_is_printed_and_the_name_escaped() {
        let text = Report::parse(&sample()).unwrap().to_string();
        let expected = [
            "the engine was reset",
            r#""\u{1b}[2Jname""#,
            "entry 65535: running",
            "0x7000: Delay",
            "entry 0: waiting",
            "Engine 2 (paging): idle",
        ];
        for part in expected {
            assert!(text.contains(part), "no {part} in {text}");
        }
    }

    #[test]
    fn other_files_are_refused_with_the_reason() {
        let reason = |bytes: &[u8]| Report::parse(bytes).err().unwrap().to_string();
        let mut dump = sample();
        assert!(reason(b"\x7fELF").contains("not a vnpu dump"));
        assert!((8..dump.len()).all(|size| reason(&dump[..size]).contains("cut short")));
        dump[8] = 9;
        assert!(reason(&dump).contains("version 9"));
    }

    #[test]
    fn damaged_dumps_print_as_plain_text() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut printed = 0;
        for _ in 0..5000 {
            let mut dump = sample();
            for _ in 0..20 {
                dump[random.usize(12..600)] = random.u8(..);
            }
            if let Ok(report) = Report::parse(&dump) {
                assert!(!report
                    .to_string()
                    .contains(|c: char| c.is_control() && c != '\n'));
                printed += 1;
            }
        }
        assert!(printed > 1000);
    }
}
