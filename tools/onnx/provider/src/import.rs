// SPDX-License-Identifier: MIT

//! Reads one of ONNX Runtime's graphs into a [`Graph`].

use std::collections::HashMap;
use std::ptr;

use vnpu_graph::{room_for, Attribute, Graph, Node, Result, Value, ValueId, Weight};

use crate::abi::{self, Handle};
use crate::call::{array, check, get, list, string, Tensor};
use crate::context;

/// A graph, with what ties it to ONNX Runtime's own.
#[derive(Default)]
pub struct Imported {
    pub graph: Graph,
    /// ONNX Runtime's node for each of `graph.nodes`.
    pub nodes: Vec<Handle>,
    /// ONNX Runtime's description of each constant.
    constants: Vec<(ValueId, Handle)>,
    ids: HashMap<String, ValueId>,
}

impl Imported {
    /// # Safety
    ///
    /// `graph` is a graph that outlives the result.
    pub unsafe fn new(graph: Handle) -> Result<Self> {
        let mut this = Self::default();
        // SAFETY: The graph owns its nodes.
        unsafe {
            for node in list(abi::graph_node_count, abi::graph_nodes, graph)? {
                let imported = this.node(node)?;
                this.graph.nodes.push(imported);
                this.nodes.push(node);
            }
        }
        Ok(this)
    }

    /// Gives the graph the inputs and outputs of the node that stands for it.
    ///
    /// # Safety
    ///
    /// `fused` is a node that outlives `self`.
    pub unsafe fn set_interface(&mut self, fused: Handle) -> Result<()> {
        // SAFETY: By the caller's promise.
        let node = unsafe { self.node(fused) }?;
        self.graph.inputs = node.inputs.into_iter().flatten().collect();
        self.graph.outputs = node.outputs.into_iter().flatten().collect();
        Ok(())
    }

    /// The bytes of each constant. ONNX Runtime loads those that are in external files.
    pub fn constants(&self) -> Result<Vec<Weight<'_>>> {
        let read = |&(id, value): &(ValueId, Handle)| {
            // SAFETY: The graph owns the value and its tensor, which is in the CPU's memory.
            unsafe {
                let tensor = Tensor::new(get(abi::value_initializer, value)?)?;
                let bytes = array(tensor.data, tensor.size);
                Ok(Weight {
                    value: id,
                    shape: tensor.shape,
                    bytes,
                })
            }
        };
        self.constants.iter().map(read).collect()
    }

    unsafe fn node(&mut self, node: Handle) -> Result<Node> {
        // SAFETY: The node is live, and owns its strings, values and attributes.
        unsafe {
            let mut values = |count, fetch| -> Result<Vec<_>> {
                let handles = list(count, fetch, node)?;
                handles.into_iter().map(|v| self.value(v)).collect()
            };
            let inputs = values(abi::node_input_count as _, abi::node_inputs as _)?;
            let outputs = values(abi::node_output_count as _, abi::node_outputs as _)?;
            let captures = values(abi::node_capture_count as _, abi::node_captures as _)?;
            let mut attributes = Vec::new();
            for handle in list(abi::node_attribute_count, abi::node_attributes, node)? {
                let name = string(get(abi::attribute_name, handle)?);
                let value = attribute(handle, name == context::CONTENT)?;
                attributes.push((name, value));
            }
            Ok(Node {
                name: string(get(abi::node_name, node)?),
                operator: string(get(abi::node_operator, node)?),
                domain: string(get(abi::node_domain, node)?),
                version: get(abi::node_version, node)?,
                taken: !string(get(abi::node_provider, node)?).is_empty(),
                inputs,
                outputs,
                captures: captures.into_iter().flatten().collect(),
                attributes,
            })
        }
    }

    /// An optional input or output that is absent gives `None`.
    unsafe fn value(&mut self, value: Handle) -> Result<Option<ValueId>> {
        if value.is_null() {
            return Ok(None);
        }
        // SAFETY: The value is live, and owns its name and type.
        unsafe {
            let name = string(get(abi::value_name, value)?);
            if name.is_empty() {
                return Ok(None);
            }
            if let Some(&id) = self.ids.get(&name) {
                return Ok(Some(id));
            }
            let mut imported = Value {
                name: name.clone(),
                is_constant: get(abi::value_is_constant, value)?,
                ..Value::default()
            };
            // A value whose type could not be inferred is left without one, and so to the CPU.
            let info = get(abi::value_type, value).unwrap_or(ptr::null());
            if !info.is_null() && get(abi::type_kind, info)? == abi::TYPE_TENSOR {
                let tensor = get(abi::type_as_tensor, info)?;
                imported.element_type = get(abi::element_type, tensor)?;
                if abi::has_shape(tensor) {
                    imported.shape = Some(list(abi::rank, abi::dimensions, tensor)?);
                }
            }
            let id = self.graph.add_value(imported);
            if self.graph.values[id].is_constant {
                self.constants.push((id, value));
            }
            self.ids.insert(name, id);
            Ok(Some(id))
        }
    }
}

/// With `is_binary`, a string is kept as raw bytes, in an [`Attribute::Tensor`].
unsafe fn attribute(handle: Handle, is_binary: bool) -> Result<Attribute> {
    // SAFETY: The attribute is live, and each read uses the item type of its kind.
    unsafe {
        let kind = get(abi::attribute_kind, handle).unwrap_or_default();
        Ok(match kind {
            abi::ATTRIBUTE_INT | abi::ATTRIBUTE_INTS => Attribute::Ints(read(handle, kind)?),
            abi::ATTRIBUTE_FLOAT | abi::ATTRIBUTE_FLOATS => Attribute::Floats(read(handle, kind)?),
            abi::ATTRIBUTE_STRING if is_binary => Attribute::Tensor(read(handle, kind)?),
            // Several strings each end in a NUL.
            abi::ATTRIBUTE_STRING | abi::ATTRIBUTE_STRINGS => Attribute::Text(
                String::from_utf8_lossy(&read::<u8>(handle, kind)?).replace('\0', " "),
            ),
            abi::ATTRIBUTE_TENSOR => {
                let value = get(abi::attribute_tensor, handle)?;
                let copy = Tensor::new(value).and_then(|tensor| {
                    let mut bytes = room_for(tensor.size)?;
                    bytes.extend_from_slice(array(tensor.data, tensor.size));
                    Ok(Attribute::Tensor(bytes))
                });
                abi::release_value(value);
                copy?
            }
            _ => Attribute::Other,
        })
    }
}

unsafe fn read<T: Copy + Default>(attribute: Handle, kind: i32) -> Result<Vec<T>> {
    let mut size = 0;
    // SAFETY: The first call has no room and only reports the size; the second has that room.
    unsafe {
        let _ = check(abi::read_attribute(
            attribute,
            kind,
            ptr::null_mut(),
            0,
            &mut size,
        ));
        let count = size.div_ceil(size_of::<T>());
        let mut items = room_for(count)?;
        items.resize(count, T::default());
        if size > 0 {
            let data = items.as_mut_ptr().cast();
            check(abi::read_attribute(attribute, kind, data, size, &mut size))?;
        }
        Ok(items)
    }
}
