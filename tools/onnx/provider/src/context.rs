// SPDX-License-Identifier: MIT

//! `EPContext` nodes, which stand for the device's parts of a graph in a compiled model. Each holds
//! its *context*, or names a file beside the model that does.

use std::borrow::Cow;
use std::ffi::{c_int, CStr, CString, OsStr};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, ptr};

use vnpu_graph::{Attribute, Error, Graph, Kind, Node, Result, ValueId};

use crate::abi::{self, Handle};
use crate::call::{c_string, check, get};
use crate::options::Options;
use crate::provider::NAME;

/// The attribute with the context or the name of its file.
pub const CONTENT: &str = "ep_cache_context";

/// Whether this provider made `node`.
pub fn is_ours(node: &Node) -> bool {
    (node.domain.as_str(), node.operator.as_str()) == ("com.microsoft", "EPContext")
        && node.text("source", "").as_bytes() == NAME.to_bytes()
}

/// The file that `graph` was loaded from, if any.
///
/// # Safety
///
/// `graph` is live.
pub unsafe fn model_path(graph: Handle) -> Result<Option<PathBuf>> {
    // SAFETY: The graph owns the path, which is never null.
    let path = unsafe { CStr::from_ptr(get(abi::graph_model_path, graph)?) };
    Ok((!path.is_empty()).then(|| OsStr::from_bytes(path.to_bytes()).into()))
}

/// The context of `node`. `model` is the path of its model.
pub fn read<'a>(node: &'a Node, model: Option<&Path>) -> Result<Cow<'a, [u8]>> {
    let refuse = |message: String| Error::new(message).of(Kind::BadModel);
    let content = match node.attribute(CONTENT) {
        Some(Attribute::Tensor(bytes)) => &bytes[..],
        _ => &[],
    };
    if node.int("embed_mode", 1) != 0 {
        return Ok(content.into());
    }
    let name = Path::new(OsStr::from_bytes(content));
    if !(name.components()).all(|it| matches!(it, Component::Normal(_) | Component::CurDir)) {
        return Err(refuse(format!(
            "the context {name:?} is outside its model's folder"
        )));
    }
    let advice = "give the model by its path, or set ep.context_file_path to that";
    let model =
        model.ok_or_else(|| refuse(format!("cannot find the context {name:?}: {advice}")))?;
    let path = model.with_file_name("").join(name);
    let context = fs::read(&path).map_err(|error| refuse(format!("cannot read {path:?}: {error}")));
    context.map(Cow::Owned)
}

/// Gives `inner`, the graph in the one node of `outer`, the inputs and outputs of `outer`.
pub fn adopt_interface(inner: &mut Graph, outer: &Graph) -> Result<()> {
    let node = &outer.nodes[0];
    let translate = |wanted: &[ValueId], ports: &[Option<ValueId>], own: &[ValueId]| {
        let find = |&value| {
            own.get(ports.iter().position(|&it| it == Some(value))?)
                .copied()
        };
        let found: Option<Vec<_>> = wanted.iter().map(find).collect();
        let misfit = "the compiled model's node does not fit its context";
        let found = found.filter(|_| ports.len() == own.len());
        found.ok_or_else(|| Error::new(misfit).of(Kind::BadModel))
    };
    // Two inputs may have become one since the model was compiled.
    for (port, &own) in node.inputs.iter().zip(&inner.inputs) {
        let first = node.inputs.iter().position(|other| other == port);
        let reads = inner.nodes.iter_mut().flat_map(|it| &mut it.inputs);
        for read in reads.filter(|read| **read == Some(own)) {
            *read = first.map(|index| inner.inputs[index]);
        }
    }
    inner.inputs = translate(&outer.inputs, &node.inputs, &inner.inputs)?;
    inner.outputs = translate(&outer.outputs, &node.outputs, &inner.outputs)?;
    Ok(())
}

/// Writes context number `index` to a file beside the compiled model, and gives the file's name.
/// Gives `None` if the context is to be embedded. `model` is the path of the original.
pub fn write_file(
    context: &[u8],
    index: usize,
    options: &Options,
    model: Option<&Path>,
) -> Result<Option<Vec<u8>>> {
    let Some(model) = options.context_path.as_deref().or(model) else {
        return Ok(None);
    };
    if options.embeds_contexts {
        return Ok(None);
    }
    let mut name = model.file_stem().unwrap_or_default().to_owned();
    name.push(format!("_vnpu_{index}.bin"));
    let path = model.with_file_name(&name);
    let written = fs::write(&path, context);
    written.map_err(|error| Error::new(format!("cannot write {path:?}: {error}")))?;
    Ok(Some(name.as_bytes().into()))
}

/// Attributes that no node owns yet.
#[derive(Default)]
struct Attributes(Vec<Handle>);

impl Attributes {
    fn add<T>(&mut self, name: &str, kind: c_int, items: &[T]) -> Result<()> {
        let too_large =
            "a context of 2 GiB or more cannot be embedded; set ep.context_embed_mode to 0";
        let count = c_int::try_from(items.len()).map_err(|_| Error::new(too_large))?;
        let (name, mut attribute) = (c_string(name), ptr::null());
        // SAFETY: There are `count` items, of the type of `kind`. They and the name are copied.
        unsafe {
            check(abi::create_attribute(
                name.as_ptr(),
                items.as_ptr().cast(),
                count,
                kind,
                &mut attribute,
            ))
        }?;
        self.0.push(attribute);
        Ok(())
    }
}

impl Drop for Attributes {
    fn drop(&mut self) {
        for &attribute in self.0.iter().filter(|it| !it.is_null()) {
            // SAFETY: It is ours, since a node that takes one leaves null in its place.
            unsafe { abi::release_attribute(attribute) };
        }
    }
}

/// A node that ONNX Runtime has not been given yet.
pub struct OwnedNode(Handle);

impl OwnedNode {
    pub fn hand_over(self) -> Handle {
        ManuallyDrop::new(self).0
    }
}

impl Drop for OwnedNode {
    fn drop(&mut self) {
        // SAFETY: The node came from `create_node`, and is still ours.
        unsafe { abi::release_node(self.0) };
    }
}

/// Makes the node called `name` that stands for `graph`. `content` is its context if `is_embedded`,
/// and otherwise the name of its file.
pub fn create_node(
    name: &str,
    graph: &Graph,
    content: &[u8],
    is_embedded: bool,
) -> Result<OwnedNode> {
    let mut attributes = Attributes::default();
    attributes.add("embed_mode", abi::ATTRIBUTE_INT, &[i64::from(is_embedded)])?;
    for (key, text) in [
        (CONTENT, content),
        ("ep_sdk_version", env!("CARGO_PKG_VERSION").as_bytes()),
        ("partition_name", name.as_bytes()),
        ("source", NAME.to_bytes()),
    ] {
        attributes.add(key, abi::ATTRIBUTE_STRING, text)?;
    }
    let names = [&graph.inputs, &graph.outputs].map(|values| {
        let names = values.iter().map(|&it| c_string(&graph.values[it].name));
        names.collect::<Vec<CString>>()
    });
    let [inputs, outputs] =
        (names.each_ref()).map(|all| all.iter().map(|it| it.as_ptr()).collect::<Vec<_>>());
    let (name, mut node) = (c_string(name), ptr::null());
    // SAFETY: Each array has the length given, and the strings are copied.
    unsafe {
        check(abi::create_node(
            c"EPContext".as_ptr(),
            c"com.microsoft".as_ptr(),
            name.as_ptr(),
            inputs.as_ptr(),
            inputs.len(),
            outputs.as_ptr(),
            outputs.len(),
            attributes.0.as_mut_ptr(),
            attributes.0.len(),
            &mut node,
        ))
    }?;
    Ok(OwnedNode(node))
}
