// SPDX-License-Identifier: MIT

//! Loads kernels into the simulator, and runs them in each way that must not change the result.

use std::path::Path;

use vnpu_hw::address::PAGE_SIZE;
use vnpu_hw::command::{Command, Launch};
use vnpu_hw::pte::Entry;
use vnpu_hw::regs::EngineIndex;
use vnpu_hw::settings::Settings;
use vnpu_hw::slot::{Cause, Counters, Outcome, Slot};
use vnpu_math::Simd;
use vnpu_ptx::cuda::Dialect;
use vnpu_ptx::opencl::Compiler;
use vnpu_ptx::{Argument, Bundle, Cache, Clang, Geometry};
use vnpu_sim::{encode, Failure, Sim};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const LEVELS: [&str; 4] = ["-O0", "-O1", "-O2", "-O3"];

/// The PTX of a file, whose path is absolute or from the `kernels` folder.
pub fn clang(file: impl AsRef<Path>, options: &[&str]) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/compiler/kernels")
        .join(file);
    let options: Vec<String> = options.iter().map(|&option| option.into()).collect();
    let compiled = match path.extension().is_some_and(|extension| extension == "cl") {
        true => Compiler::from_environment().compile_file(&path, &options),
        false => Clang::find().compile_cuda(&path, Dialect::default(), &options),
    };
    let (ptx, warnings) = compiled.unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(warnings, "");
    ptx
}

pub fn compile(ptx: &str) -> Bundle {
    Bundle::compile(ptx, None)
        .and_then(Bundle::complete)
        .unwrap_or_else(|refusal| panic!("{refusal}"))
}

/// A module whose kernel `k` has `body` from line 2 on, some registers, and a pointer in `%out`.
pub fn wrap(body: &str) -> String {
    format!(
        ".version 7.0 .target sm_70 .address_size 64 .entry k(.param .u64 out) {{ .reg .pred %p<4>; \
         .reg .b16 %h<4>; .reg .b32 %r<4>; .reg .b64 %d<4>, %out; ld.param.u64 %out, [out];\n{body}\n}}"
    )
}

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Plain(Simd),
    /// Stopped after every tile, and resumed on the other engine.
    Preempted,
    /// Every page faults when it is first touched.
    Paged,
    /// With a write-back cache, and stopped now and then.
    Cached,
}

impl Mode {
    pub fn all() -> Vec<Self> {
        let plain = Simd::available().into_iter().map(Self::Plain);
        plain
            .chain([Self::Preempted, Self::Paged, Self::Cached])
            .collect()
    }

    pub fn fastest() -> Self {
        Self::Plain(Simd::best())
    }
}

pub struct Device {
    pub sim: Sim,
    mode: Mode,
    pages: Vec<u64>,
    /// Preemptions and page faults so far.
    pub interruptions: usize,
}

impl Device {
    pub fn new(mode: Mode) -> Self {
        let sim = Sim::with_settings(Settings {
            compute_engines: 2,
            coherent: !matches!(mode, Mode::Cached),
            ..Settings::SOFT
        });
        if let Mode::Plain(simd) = mode {
            sim.board.simd.set(simd);
        }
        Self {
            sim,
            mode,
            pages: Vec::new(),
            interruptions: 0,
        }
    }

    pub fn upload<T: IntoBytes + Immutable>(&mut self, data: &[T]) -> u64 {
        let address = self.sim.upload(data);
        self.pages
            .extend((address..address + size_of_val(data) as u64).step_by(PAGE_SIZE as usize));
        address
    }

    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64, count: usize) -> Vec<T> {
        self.sim.read(address, count)
    }

    /// Places all that a launch needs, and returns its descriptor.
    pub fn load(
        &mut self,
        bundle: &Bundle,
        name: &str,
        geometry: Geometry,
        arguments: &[Argument<'_>],
    ) -> Launch {
        let kernel = bundle
            .kernel(name, geometry.threads(), &Cache(None))
            .unwrap();
        let (launch, bank) = kernel.launch(&geometry, arguments).unwrap();
        let data = self.upload(&vec![0u8; bundle.data_bytes() as usize]);
        for symbol in bundle.symbols() {
            self.sim
                .write(data + u64::from(symbol.offset), &symbol.initial(data));
        }
        Launch {
            code: self.upload(&kernel.image()),
            arguments: self.upload(&bank),
            local: self.upload(&vec![0u8; (kernel.local_bytes * launch.threads()) as usize]),
            data,
            ..launch
        }
    }

    pub fn run(&mut self, launch: Launch) -> Result<Counters, Failure> {
        let commands = encode(&[Command::from(launch)]);
        let (report, interruptions) = match self.mode {
            Mode::Plain(_) => (self.sim.run_bytes(&commands)?, 0),
            Mode::Preempted => self.sim.run_preempted(&commands, 1)?,
            Mode::Cached => self.sim.run_preempted(&commands, 2)?,
            Mode::Paged => return self.run_paged(&commands),
        };
        self.interruptions += interruptions;
        Ok(report.counters)
    }

    fn run_paged(&mut self, commands: &[u8]) -> Result<Counters, Failure> {
        self.pages
            .iter()
            .for_each(|&page| self.sim.map(page, 0, Entry::Invalid));
        let mut slot = self.sim.slot(commands);
        slot.flags = Slot::FAULTING;
        loop {
            let report = self
                .sim
                .run_slot(EngineIndex(self.interruptions as u8 % 2), slot);
            if report.outcome == Outcome::Done as u32 {
                return Ok(report.counters);
            } else if report.cause == Cause::BadKernel as u32 {
                return Err(Failure {
                    cause: Cause::BadKernel,
                    address: report.address,
                    offset: 0,
                });
            }
            let page = report.address / PAGE_SIZE * PAGE_SIZE;
            assert!(
                report.outcome == Outcome::Faulted as u32 && self.pages.contains(&page),
                "{report:x?}"
            );
            self.sim.map(page, 0, self.sim.backing(page));
            slot.flags |= Slot::RESUME;
            self.interruptions += 1;
        }
    }

    /// Launches a kernel whose parameters are some pointers, and then some `int`s.
    pub fn launch(
        &mut self,
        bundle: &Bundle,
        name: &str,
        geometry: Geometry,
        pointers: &[u64],
        ints: &[u32],
    ) -> Counters {
        let bytes = pointers
            .iter()
            .map(IntoBytes::as_bytes)
            .chain(ints.iter().map(IntoBytes::as_bytes));
        let launch = self.load(
            bundle,
            name,
            geometry,
            &bytes.map(Argument::Bytes).collect::<Vec<_>>(),
        );
        self.run(launch)
            .unwrap_or_else(|failure| panic!("{name}, {:?}: {failure}", self.mode))
    }
}
