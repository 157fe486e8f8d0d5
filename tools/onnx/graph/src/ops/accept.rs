// SPDX-License-Identifier: MIT

//! Which nodes the device takes. Once it has taken one the CPU cannot, so every limit that the
//! model itself shows a node to pass is checked here, and not left to lowering.

use vnpu_hw::command::MAX_POOL_TAPS;

use super::convolution::MAX_STEP;
use super::random::is_random;
use super::signal::MAX_FRAME;
use super::{find, index, linear, microsoft, recurrent, Lowering, MICROSOFT};
use crate::builder::MAX_ELEMENTS;
use crate::error::{ensure, fail};
use crate::tensor::count;
use crate::{Graph, Node, Result, ValueId};

/// The opsets whose definitions lowering follows.
const OPSETS: std::ops::RangeInclusive<i32> = 1..=28;

/// The words that lowering knows for an attribute that is a choice.
fn choices(operator: &str, attribute: &str) -> Option<&'static str> {
    Some(match (operator, attribute) {
        ("Pad", "mode") => "constant edge reflect wrap",
        ("Resize" | "Upsample", "mode") => "nearest linear cubic",
        ("DepthToSpace" | "SpaceToDepth", "mode") => "DCR CRD",
        ("GridSample", "mode") => "nearest linear bilinear cubic bicubic",
        ("TensorScatter", "mode") => "linear circular",
        ("BitShift", "direction") => "LEFT RIGHT",
        (_, "approximate") => "none tanh",
        (_, "auto_pad") => "NOTSET VALID SAME_UPPER SAME_LOWER",
        (_, "direction") => "forward reverse bidirectional",
        (_, "padding_mode") => "zeros border reflection",
        (_, "keep_aspect_ratio_policy") => "stretch not_larger not_smaller",
        (_, "nearest_mode") => "round_prefer_floor round_prefer_ceil floor ceil",
        (_, "coordinate_transformation_mode") => {
            "align_corners asymmetric half_pixel half_pixel_symmetric pytorch_half_pixel \
             tf_crop_and_resize tf_half_pixel_for_nn"
        }
        _ => return None,
    })
}

fn accept_value(graph: &Graph, node: &Node, value: ValueId) -> Result<()> {
    let unpacks = matches!(&*node.operator, "DequantizeLinear" | "GatherBlockQuantized");
    if !unpacks || graph.narrow(value).is_none() {
        graph.type_of(value)?;
    }
    // An extent that varies is at least 1 in all but an empty tensor.
    let shape = graph.values[value].shape.iter().flatten();
    let least: Vec<usize> = shape.map(|&n| n.try_into().unwrap_or(1)).collect();
    ensure!(
        count(&least) <= MAX_ELEMENTS,
        "it has more than {MAX_ELEMENTS} elements"
    );
    Ok(())
}

/// Checks the window of a convolution or a pool.
fn accept_window(graph: &Graph, node: &Node) -> Result<()> {
    let list = |name| node.ints(name).unwrap_or_default();
    let shapes = node
        .inputs
        .iter()
        .flatten()
        .flat_map(|&x| &graph.values[x].shape);
    let lengths = ["kernel_shape", "strides", "dilations"].map(|name| list(name).len());
    let mut dimensions = shapes
        .map(|shape| shape.len().saturating_sub(2))
        .chain(lengths);
    ensure!(
        dimensions.all(|count| count <= 3) && list("pads").len() <= 6,
        "the chip's windows have at most 3 dimensions"
    );
    for (name, least) in [
        ("kernel_shape", 1),
        ("strides", 1),
        ("dilations", 1),
        ("pads", 0),
        ("output_padding", 0),
    ] {
        ensure!(
            list(name).iter().all(|n| (least..MAX_STEP).contains(n)),
            "the chip takes {name} from {least} to {}",
            MAX_STEP - 1
        );
    }
    if !node.operator.ends_with("Pool") {
        return Ok(());
    }
    let overhangs = node.flag("ceil_mode") && list("strides").iter().any(|&stride| stride > 1);
    ensure!(
        !(overhangs && node.flag("count_include_pad")),
        "ONNX and the CPU provider differ on count_include_pad with ceil_mode"
    );
    let is_dilated = list("dilations").iter().any(|&dilation| dilation > 1);
    ensure!(
        !(is_dilated && node.text("auto_pad", "").starts_with("SAME")),
        "ONNX and the CPU provider differ on auto_pad with dilations"
    );
    let kernel: Vec<usize> = list("kernel_shape").iter().map(|&n| n as usize).collect();
    ensure!(
        count(&kernel) as u64 <= MAX_POOL_TAPS,
        "the chip pools at most {MAX_POOL_TAPS} elements"
    );
    Ok(())
}

/// Says why the device cannot run `node`, if it cannot.
pub fn accept(graph: &Graph, node: &Node) -> Result<()> {
    let Node {
        operator,
        domain,
        version,
        ..
    } = node;
    ensure!(
        matches!(domain.as_str(), "" | "ai.onnx" | MICROSOFT),
        "operators of the domain {domain} are not supported"
    );
    let Some((lowering, known)) = find(node) else {
        fail!("the operator is not supported");
    };
    ensure!(
        OPSETS.contains(version),
        "version {version} of the operator is not supported"
    );
    for (name, _) in &node.attributes {
        let word = node.text(name, "");
        let settings = [
            format!("{name}={word}"),
            format!("{name}={}", node.int(name, -1)),
        ];
        ensure!(
            known
                .split(' ')
                .any(|known| known == name || settings.iter().any(|it| it == known)),
            "the attribute {name} is not supported"
        );
        ensure!(
            choices(operator, name).is_none_or(|words| words.split(' ').any(|known| known == word)),
            "the {name} {word:?} is not supported"
        );
    }
    for &value in node.inputs.iter().chain(&node.outputs).flatten() {
        if let Err(error) = accept_value(graph, node, value) {
            fail!(
                "{:?} cannot be on the device: {error}",
                graph.values[value].name
            );
        }
    }
    if let (Lowering::One(_), Some(index)) = (
        lowering,
        (1..node.outputs.len()).find(|&i| node.output(i).is_some()),
    ) {
        fail!("output {index} of the operator is not supported");
    }
    if domain == MICROSOFT {
        microsoft::accept(graph, node)?;
    }
    if is_random(node) {
        return Ok(());
    }
    let Some(first) = node.input(0) else {
        fail!("input 0 is missing");
    };
    let (ty, _) = graph.stored(first, &[])?;
    match operator.as_str() {
        "BatchNormalization" => {
            ensure!(!node.flag("training_mode"), "training is not supported");
            ensure!(
                node.int("spatial", 1) == 1,
                "statistics for each position are not supported"
            );
        }
        "Scatter" | "ScatterElements" | "ScatterND" => drop(index::reduction(node)?),
        "DynamicQuantizeLSTM" | "GRU" | "LSTM" | "RNN" => drop(recurrent::activations(node)?),
        "SimplifiedLayerNormalization" => {
            ensure!(node.output(1).is_none(), "training is not supported");
        }
        "STFT" => {
            // Only a window's shape shows the length of a frame before a run, or else the result's.
            let extent =
                |value: Option<ValueId>, d| graph.values[value?].shape.as_ref()?.get(d).copied();
            let is_halved = node.int("onesided", 1) != 0;
            let from_bins = extent(node.output(0), 2).map(|bins| match is_halved {
                true => bins.saturating_mul(2).saturating_sub(1),
                false => bins,
            });
            let longest = extent(node.input(2), 0).or(from_bins);
            ensure!(
                longest <= Some(MAX_FRAME as i64),
                "a frame has at most {MAX_FRAME} samples"
            );
        }
        "Dropout" => ensure!(node.input(2).is_none(), "training is not supported"),
        "Gemm" if !ty.is_float() => drop(linear::fractions(node, ty)?),
        "LpNormalization" => ensure!(matches!(node.int("p", 2), 1 | 2), "p is neither 1 nor 2"),
        "ReduceL2" | "ReduceLogSum" | "ReduceLogSumExp" => {
            ensure!(
                ty.is_float(),
                "the chip would round the integers to float32"
            );
        }
        "Resize" | "Upsample" if node.text("mode", "nearest") != "nearest" => {
            ensure!(ty.is_float(), "interpolating integers is not supported");
        }
        "AveragePool" | "Conv" | "ConvInteger" | "ConvTranspose" | "LpPool" | "MaxPool"
        | "QLinearConv" => accept_window(graph, node)?,
        _ => {}
    }
    Ok(())
}
