// SPDX-License-Identifier: MIT

//! A VM that is only a ledger and memory, in which kernels are rehearsed but never run.

use std::path::{Path, PathBuf};

use vnpu_check::{rehearse, Checks, Device, Extent, Finding, Job, Ledger, Outcome, View};
use vnpu_hw::launch::Launch;
use vnpu_ptx::opencl::{Binary, Compiler, Options, Request, Unit};
use vnpu_ptx::{Argument, Bundle, Cache, Clang, Geometry, LINE_OPTIONS};

pub fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/rehearsals/kernels")
        .join(file)
}

/// Compiles CUDA C++ at an optimisation `level`, or OpenCL C as the driver does under the checker.
pub fn compile(file: &str, level: &str) -> Bundle {
    if file.ends_with(".cl") {
        let options = Options {
            is_for_checking: true,
            ..Options::default()
        };
        let unit = Unit::new(
            file.as_ref(),
            &std::fs::read(path(file)).unwrap(),
            &[],
            options,
        );
        let outcome = Compiler::from_environment().serve(&Request::Build(unit));
        let (Some(Binary::Executable(built)), "") = (outcome.binary, &*outcome.log) else {
            panic!("{}", outcome.log);
        };
        return Bundle::from_bytes(&built.bundle).unwrap();
    }
    let options = Vec::from_iter(LINE_OPTIONS.into_iter().chain([level]).map(String::from));
    let compiled = Clang::find().compile_cuda(&path(file), Default::default(), &options);
    let (ptx, warnings) = compiled.unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(warnings, "");
    Bundle::from_ptx(&ptx).unwrap()
}

/// The contents of each buffer, by its address.
#[derive(Default)]
pub struct Contents(pub Vec<(u64, Vec<u8>)>);

impl Device for Contents {
    fn read(&mut self, address: u64, page: &mut [u8]) -> bool {
        let rest = self.0.iter().find_map(|(start, bytes)| {
            bytes
                .get(address.checked_sub(*start)? as usize..)
                .filter(|it| !it.is_empty())
        });
        let copy = |rest: &[u8]| page.iter_mut().zip(rest).for_each(|(to, from)| *to = *from);
        rest.map(copy).is_some()
    }
}

#[derive(Default)]
pub struct Vm {
    pub ledger: Ledger,
    pub contents: Contents,
    pub views: Vec<View>,
    pub checks: Checks,
}

impl Vm {
    /// Makes a buffer at the next multiple of 16 MiB.
    pub fn buffer(&mut self, bytes: &[u8]) -> u64 {
        let start = 0x7f00_0000_0000 + ((self.contents.0.len() as u64) << 24);
        self.buffer_at(start, bytes)
    }

    pub fn buffer_at(&mut self, start: u64, bytes: &[u8]) -> u64 {
        let size = bytes.len() as u64;
        self.ledger.add(Extent {
            start,
            size,
            ..Extent::default()
        });
        self.contents.0.push((start, bytes.into()));
        start
    }

    pub fn uninitialised(&mut self, size: usize) -> u64 {
        let start = self.buffer(&vec![0; size]);
        self.ledger.follow(start);
        start
    }

    /// Rehearses a kernel with as many of `arguments` as it takes, each cut to its parameter's size.
    pub fn rehearse(
        &mut self,
        bundle: &Bundle,
        name: &str,
        geometry: Geometry,
        arguments: &[u64],
    ) -> (Vec<Finding>, Outcome) {
        let kernel = bundle
            .kernel_for_checking(name, geometry.threads(), &Cache(None))
            .unwrap();
        let arguments: Vec<_> = arguments.iter().map(|it| it.to_le_bytes()).collect();
        let passed = (arguments.iter().zip(&kernel.parameters))
            .map(|(bytes, it)| Argument::Bytes(&bytes[..it.bytes as usize]));
        let (launch, bank) = kernel.launch(&geometry, &Vec::from_iter(passed)).unwrap();
        let data = self.buffer(&vec![0; bundle.data_bytes().max(1) as usize]);
        let job = Job {
            bundle,
            kernel: &kernel,
            launch: Launch { data, ..launch },
            bank: &bank,
            dynamic_shared_bytes: geometry.shared_bytes,
            views: &self.views,
            checks: self.checks,
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        let outcome = rehearse(&job, &self.ledger, &mut self.contents, &mut |finding| {
            vnpu_check::journal::append(file.path(), [vnpu_check::journal::Record::Found(finding)])
                .unwrap()
        });
        (
            vnpu_check::journal::read(&std::fs::read(file).unwrap()).findings,
            outcome,
        )
    }
}
