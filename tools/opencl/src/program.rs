// SPDX-License-Identifier: MIT

//! Programs: what has been built for each device, and the steps that build it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use libvnpu::{Bundle, Module, Vm};
use opencl_sys::*;
use vnpu_ptx::opencl::{Binary, Outcome, Signature};
use vnpu_ptx::printf;
use vnpu_ptx::Cache;

use crate::context::Context;
use crate::object::{Kind, Ref};
use crate::{lock, require, Result};

pub struct Program {
    pub context: Ref<Context>,
    pub source: Option<Vec<u8>>,
    /// For each of its devices, by their places among the context's members.
    builds: Mutex<BTreeMap<usize, Build>>,
    /// Each of its kernel objects holds a clone.
    pub kernels: Arc<()>,
}

impl Kind for Program {
    const INVALID: cl_int = CL_INVALID_PROGRAM;
}

#[derive(Clone)]
pub struct Build {
    pub status: cl_build_status,
    pub options: String,
    pub log: String,
    pub binary: Option<Arc<Binary>>,
    pub loaded: Option<Arc<Loaded>>,
}

impl Build {
    pub fn new(binary: Option<Binary>) -> Self {
        Self {
            status: CL_BUILD_NONE,
            options: String::new(),
            log: String::new(),
            binary: binary.map(Arc::new),
            loaded: None,
        }
    }
}

/// An executable in one device's VM.
pub struct Loaded {
    pub module: Module,
    pub signatures: Vec<Signature>,
    pub prints: bool,
    bundle: Bundle,
}

impl Loaded {
    fn new(vm: &Vm, binary: &Binary) -> libvnpu::Result<Option<Arc<Self>>> {
        let Binary::Executable(executable) = binary else {
            return Ok(None);
        };
        let bundle = Bundle::from_bytes(&executable.bundle)?;
        Ok(Some(Arc::new(Self {
            module: vm.load(bundle.clone())?,
            signatures: executable.signatures.clone(),
            prints: printf::is_used(&bundle),
            bundle,
        })))
    }

    /// The native form of a kernel, for its sizes.
    pub fn native(&self, name: &str) -> std::result::Result<vnpu_ptx::Kernel, vnpu_ptx::Error> {
        self.bundle.kernel(name, 1, &Cache::from_environment())
    }
}

impl Program {
    pub fn new(
        context: Ref<Context>,
        source: Option<Vec<u8>>,
        builds: BTreeMap<usize, Build>,
    ) -> Self {
        Self {
            context,
            source,
            builds: Mutex::new(builds),
            kernels: Arc::default(),
        }
    }

    pub fn builds(&self) -> MutexGuard<'_, BTreeMap<usize, Build>> {
        lock(&self.builds)
    }

    /// Whether its kernels may be asked how their arguments are declared. Other drivers know only if
    /// the build said so, and a program that is tested here should not count on more.
    pub fn tells_arguments(&self) -> bool {
        let asks = |build: &Build| build.options.contains("-cl-kernel-arg-info");
        self.source.is_none() || self.builds().values().any(asks)
    }

    /// Its executables, by the places of their devices. There is at least one.
    pub fn executables(&self) -> Result<BTreeMap<usize, Arc<Loaded>>> {
        let builds = self.builds();
        let loaded = builds
            .iter()
            .filter_map(|(&place, build)| Some((place, build.loaded.clone()?)));
        let loaded: BTreeMap<_, _> = loaded.collect();
        require(!loaded.is_empty(), CL_INVALID_PROGRAM_EXECUTABLE).map(|()| loaded)
    }

    /// Builds for the devices at `places`. `make` is given a device's binary, and is asked again only
    /// if that differs. Returns whether all went well.
    pub fn build(
        &self,
        places: &[usize],
        options: &str,
        mut make: impl FnMut(Option<&Binary>) -> Outcome,
    ) -> Result<bool> {
        let mut inputs = Vec::new();
        {
            let mut builds = self.builds();
            let is_busy = builds
                .values()
                .any(|build| build.status == CL_BUILD_IN_PROGRESS);
            require(
                !is_busy && Arc::strong_count(&self.kernels) == 1,
                CL_INVALID_OPERATION,
            )?;
            for (&place, build) in builds
                .iter_mut()
                .filter(|(place, _)| places.contains(place))
            {
                (build.status, build.loaded) = (CL_BUILD_IN_PROGRESS, None);
                inputs.push((
                    place,
                    build.binary.clone().filter(|_| self.source.is_none()),
                ));
            }
        }
        let mut succeeded = true;
        for group in inputs.chunk_by(|a, b| a.1.is_none() && b.1.is_none()) {
            let Outcome { binary, log } = make(group[0].1.as_deref());
            let binary = binary.map(Arc::new);
            for (place, input) in group {
                let vm = &self.context.members[*place].vm;
                let loaded = binary.as_ref().map(|binary| Loaded::new(vm, binary));
                let (status, loaded, log) = match loaded {
                    Some(Ok(loaded)) => (CL_BUILD_SUCCESS, loaded, log.clone()),
                    Some(Err(error)) => (CL_BUILD_ERROR, None, format!("{log}error: {error}\n")),
                    None => (CL_BUILD_ERROR, None, log.clone()),
                };
                succeeded &= status == CL_BUILD_SUCCESS;
                let binary = binary.clone().or(input.clone());
                self.builds().insert(
                    *place,
                    Build {
                        status,
                        options: options.into(),
                        log,
                        binary,
                        loaded,
                    },
                );
            }
        }
        Ok(succeeded)
    }
}
