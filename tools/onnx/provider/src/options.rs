// SPDX-License-Identifier: MIT

//! The provider's options.

use std::path::PathBuf;
use std::ptr;

use vnpu_graph::{Error, Result};

use crate::abi::{self, Handle};
use crate::call::{array, get, string};

/// ONNX Runtime files the options among the session's settings, under this.
const PREFIX: &str = "ep.vnpuexecutionprovider.";

pub struct Options {
    /// How many engines a run uses.
    pub engines: usize,
    /// A file that gets a line for each node left to the CPU.
    pub report: Option<String>,
    /// Whether ONNX Runtime is to write a compiled model.
    pub saves_contexts: bool,
    /// Whether that holds its contexts itself.
    pub embeds_contexts: bool,
    /// The path of a compiled model that is written, or is loaded from memory.
    pub context_path: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            engines: 1,
            report: None,
            saves_contexts: false,
            embeds_contexts: false,
            context_path: None,
        }
    }
}

impl Options {
    /// # Safety
    ///
    /// `session` is a live set of session options.
    pub unsafe fn of(session: Handle) -> Result<Self> {
        let mut this = Self::default();
        // SAFETY: By the caller's promise.
        for (key, value) in unsafe { settings(session) }? {
            match key.strip_prefix(PREFIX) {
                Some("engines") => {
                    this.engines = value.parse().map_err(|_| {
                        Error::new(format!("the option engines is {value:?}, not a number"))
                    })?;
                }
                Some("report") => this.report = Some(value),
                Some(other) => {
                    return Err(Error::new(format!(
                        "there is no option {other:?}; the options are engines and report"
                    )))
                }
                None => match key.as_str() {
                    "ep.context_enable" => this.saves_contexts = value == "1",
                    "ep.context_embed_mode" => this.embeds_contexts = value == "1",
                    "ep.context_file_path" if !value.is_empty() => {
                        this.context_path = Some(value.into())
                    }
                    _ => {}
                },
            }
        }
        Ok(this)
    }
}

unsafe fn settings(session: Handle) -> Result<Vec<(String, String)>> {
    let (mut keys, mut values, mut count) = (ptr::null(), ptr::null(), 0);
    // SAFETY: The options are live. We own the pairs, which own `count` keys and as many values.
    unsafe {
        let pairs = get(abi::settings, session)?;
        abi::all_pairs(pairs, &mut keys, &mut values, &mut count);
        let both = array(keys, count).iter().zip(array(values, count));
        let settings = both.map(|(&k, &v)| (string(k), string(v))).collect();
        abi::release_pairs(pairs);
        Ok(settings)
    }
}
