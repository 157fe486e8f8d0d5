// SPDX-License-Identifier: MIT

//! `vnpu info`: what each device is, without waking it.

use std::fs;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use libvnpu::{sys, Device, Node, Properties};
use serde_json::{json, Value};

use crate::units::{bytes, nanoseconds};

/// Describe the devices: their chips, memory, limits and counters.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vnpu info --json | jq '.[0].statistics.jobs_completed'")]
pub struct Args {
    /// Only this device: N, accelN, a path or a bus address
    #[arg(short, long, value_name = "DEVICE")]
    device: Option<String>,
    /// Print a JSON array, with an object for each device
    #[arg(long)]
    json: bool,
}

struct Report {
    node: Node,
    chip: Properties,
    power: String,
    memory: sys::drm_vnpu_memory,
    limits: sys::drm_vnpu_limits,
    statistics: sys::drm_vnpu_statistics,
}

/// A JSON object of some of a struct's fields.
macro_rules! fields {
    ($from:expr; $($name:ident)*) => {
        serde_json::Value::from_iter([$((stringify!($name), json!($from.$name))),*])
    };
}

impl Report {
    fn read(node: Node) -> Result<Self> {
        let device = Device::open(&node.path)?;
        let power = format!(
            "/sys/class/accel/accel{}/device/power/runtime_status",
            node.index
        );
        Ok(Self {
            node,
            chip: *device.properties(),
            power: fs::read_to_string(power).map_or("unknown".into(), |text| text.trim().into()),
            memory: device.memory()?,
            limits: device.limits()?,
            statistics: device.statistics()?,
        })
    }

    fn state(&self) -> &str {
        match self.statistics.wedged {
            0 => &self.power,
            _ => "wedged",
        }
    }

    fn version(&self) -> String {
        format!("{}.{}", self.chip.version.0, self.chip.version.1)
    }

    fn fault(&self) -> &str {
        if self.chip.fault_stalls {
            "stall"
        } else {
            "switch"
        }
    }

    fn precision(&self) -> &str {
        match self.chip.f16 {
            true => "f16",
            false => "f32",
        }
    }

    fn shapes(&self) -> &str {
        match self.chip.static_shapes {
            true => "static",
            false => "dynamic",
        }
    }

    fn page_sizes(&self) -> impl Iterator<Item = u64> + '_ {
        (0..64)
            .map(|bit| 1 << bit)
            .filter(|size| self.chip.page_sizes & size != 0)
    }

    fn json(&self) -> Value {
        let Self {
            node, chip, memory, ..
        } = self;
        json!({
            "path": node.path,
            "parent": node.parent,
            "backend": node.backend.to_string(),
            "vendor": node.vendor,
            "product": node.product,
            "state": self.state(),
            "chip": {
                "version": self.version(),
                "compute_engines": chip.compute_engines,
                "copy_engines": chip.copy_engines,
                "engine_slots": chip.engine_slots,
                "preempt": chip.preempt.to_string(),
                "fault": self.fault(),
                "coherent": chip.coherent,
                "hw_sched": chip.hw_sched,
                "precision": self.precision(),
                "shapes": self.shapes(),
                "mmu_levels": chip.mmu_levels,
                "address_bits": chip.address_bits,
                "page_sizes": self.page_sizes().collect::<Vec<_>>(),
            },
            "memory": {
                "system": fields!(memory.system; size used),
                "local": fields!(memory.local; size used),
            },
            "limits": fields!(self.limits; buffer_size commands_size vms contexts bind_ops
                bind_queues jobs queued_jobs syncs dependencies timeout_ms hangs user_queues
                device_user_queues ring_entries buffers mappings queued_bind_ops stride),
            "statistics": fields!(self.statistics; compute_ns copy_ns jobs_completed jobs_failed
                preemptions page_faults hangs engine_resets device_resets interrupts suspends
                recovery_ns link_errors corrected_errors retired_pages),
        })
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Self {
            node,
            chip,
            limits,
            statistics: counts,
            ..
        } = self;
        let region = |region: sys::drm_vnpu_region| match region.size {
            0 => "none".into(),
            size => format!("{} used of {}", bytes(region.used), bytes(size)),
        };
        let pages: Vec<_> = self.page_sizes().map(bytes).collect();
        let mmu = match chip.mmu_levels {
            0 => "none".into(),
            levels => format!(
                "{levels} levels, {}-bit addresses, pages of {}, fault={}",
                chip.address_bits,
                pages.join(" and "),
                self.fault()
            ),
        };
        let (path, version, state) = (node.path.display(), self.version(), self.state());
        writeln!(
            out,
            "{path}: vnpu {version}, {} back end ({}), {state}",
            node.backend, node.parent
        )?;
        let mut row = |label: &str, text: String| writeln!(out, "  {label:15}{text}");
        let (compute, copy, slots) = (chip.compute_engines, chip.copy_engines, chip.engine_slots);
        row(
            "engines",
            format!("{compute} compute, {copy} copy, {slots} slots each"),
        )?;
        row("preemption", chip.preempt.to_string())?;
        let scheduler = if chip.hw_sched { "chip" } else { "driver" };
        row("user queues", format!("scheduled by the {scheduler}"))?;
        row("MMU", mmu)?;
        row(
            "caches",
            if chip.coherent {
                "coherent"
            } else {
                "write-back"
            }
            .into(),
        )?;
        row(
            "models",
            format!("{}, with {} shapes", self.precision(), self.shapes()),
        )?;
        row("system memory", region(self.memory.system))?;
        row("local memory", region(self.memory.local))?;
        row("a buffer", format!("up to {}", bytes(limits.buffer_size)))?;
        let (commands, timeout) = (bytes(limits.commands_size), limits.timeout_ms);
        row(
            "a job",
            format!("up to {commands} of commands, {timeout} ms of engine time"),
        )?;
        let (jobs, syncs, dependencies) = (limits.jobs, limits.syncs, limits.dependencies);
        row(
            "a submit",
            format!("up to {jobs} jobs, {syncs} syncs, {dependencies} dependencies"),
        )?;
        row(
            "a client",
            format!("up to {} VMs, {} contexts", limits.vms, limits.contexts),
        )?;
        let (done, failed, stops) = (
            counts.jobs_completed,
            counts.jobs_failed,
            counts.preemptions,
        );
        row(
            "jobs",
            format!("{done} completed, {failed} failed, {stops} preemptions"),
        )?;
        let [compute, copy] = [counts.compute_ns, counts.copy_ns].map(nanoseconds);
        row("engine time", format!("{compute} compute, {copy} copy"))?;
        let (hangs, engine, device) = (counts.hangs, counts.engine_resets, counts.device_resets);
        row(
            "recovery",
            format!("{hangs} hangs, {engine} engine resets, {device} device resets"),
        )?;
        let (link, corrected, retired) = (
            counts.link_errors,
            counts.corrected_errors,
            counts.retired_pages,
        );
        row(
            "errors",
            format!("{link} of the link, {corrected} corrected, {retired} pages retired"),
        )
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut nodes = libvnpu::nodes()?;
    // Looking for a device that is not there gives the advice.
    if args.device.is_some() || nodes.is_empty() {
        nodes = vec![Node::find(args.device.as_deref())?];
    }
    let reports: Vec<_> = nodes.into_iter().map(Report::read).collect::<Result<_>>()?;
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(
            out,
            "{:#}",
            reports.iter().map(Report::json).collect::<Value>()
        )?;
    } else {
        reports
            .iter()
            .try_for_each(|report| report.print(&mut out))?;
    }
    Ok(ExitCode::SUCCESS)
}
