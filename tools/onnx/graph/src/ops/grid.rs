// SPDX-License-Identifier: MIT

//! Sampling an image at the points of a grid, and making such a grid.

use vnpu_hw::command::BinaryOp::{Add, Div, Equal, Max, Min, Mod, Mul, Sub};
use vnpu_hw::command::UnaryOp::{Floor, Round};
use vnpu_hw::command::{TernaryOp, Type};

use super::Call;
use crate::builder::Builder;
use crate::error::ensure;
use crate::product::{Step, Tail};
use crate::tensor::{count, each_index, extents, Tensor};
use crate::Result;

/// One of the pixels along an axis that each point is mixed from.
struct Tap {
    index: Tensor,
    /// Whether it is in the image, if the padding is zeros.
    is_inside: Option<Tensor>,
    weight: Tensor,
}

/// The weights of cubic convolution, with `a` = -0.75, for pixels from 1 before a point's to 2
/// after.
fn cubic_weights(b: &mut Builder, fraction: &Tensor) -> Result<Vec<Tensor>> {
    const NEAR: [f32; 4] = [1.25, -2.25, 0.0, 1.0];
    const FAR: [f32; 4] = [-0.75, 3.75, -6.0, 3.0];
    let mut weights = Vec::new();
    for (sign, offset, terms) in [
        (1.0, 1.0, FAR),
        (1.0, 0.0, NEAR),
        (-1.0, 1.0, NEAR),
        (-1.0, 2.0, FAR),
    ] {
        let (sign, offset): (f32, f32) = (sign, offset);
        let distance = b.from(fraction).with(Mul, sign).with(Add, offset).end()?;
        let sum = terms[1..].iter().fold(b.from(terms[0]), |sum, &term| {
            sum.with(Mul, &distance).with(Add, term)
        });
        weights.push(sum.end()?);
    }
    Ok(weights)
}

/// The taps for `coordinates` from -1 to 1, along an axis of `extent` pixels.
fn taps(b: &mut Builder, n: &Call, coordinates: &Tensor, extent: usize) -> Result<Vec<Tap>> {
    let (aligned, last) = (n.flag("align_corners"), extent as i64 - 1);
    let shifted = b.from(coordinates).with(Add, 1.0);
    let at = match aligned {
        true => shifted.with(Div, 2.0).with(Mul, last as f32),
        false => shifted
            .with(Mul, extent as f32)
            .with(Sub, 1.0)
            .with(Div, 2.0),
    };
    let at = at.end()?;
    let mode = n.text("mode", "linear");
    let whole = b.unary(if mode == "nearest" { Round } else { Floor }, &at)?;
    let fraction = b.binary(Sub, &at, &whole)?;
    let (first, weights) = match mode {
        "nearest" => (0, vec![Tensor::float(1.0)]),
        "linear" | "bilinear" => (0, vec![b.from(1.0).with(Sub, &fraction).end()?, fraction]),
        _ => (-1, cubic_weights(b, &fraction)?),
    };
    let whole = b.cast(&whole, Type::I32)?;
    let tap = |(weight, offset): (Tensor, i64)| {
        let wanted = b.from(&whole).with(Add, offset).end()?;
        let padding = n.text("padding_mode", "zeros");
        let index = if padding == "reflection" {
            // The mirrors stand in the middle of the outer pixels, or else at their edges.
            let back = 2 * last + i64::from(!aligned);
            let period = (back + i64::from(!aligned)).max(1);
            let phase = b.from(&wanted).with(Mod, period).end()?;
            b.from(back).with(Sub, &phase).with(Min, &phase).end()?
        } else {
            b.from(&wanted).with(Max, 0).with(Min, last).end()?
        };
        let is_inside = (padding == "zeros").then(|| b.binary(Equal, &index, &wanted));
        Ok(Tap {
            index,
            is_inside: is_inside.transpose()?,
            weight,
        })
    };
    weights.into_iter().zip(first..).map(tap).collect()
}

pub(super) fn sample(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (x, grid) = (n.ranked(0, 3)?, n.tensor(1)?);
    let (image, last) = (&x.shape[2..], x.rank() - 1);
    ensure!(
        grid.rank() == x.rank()
            && (grid.shape[0], grid.shape[last]) == (x.shape[0], image.len())
            && count(image) > 0,
        "a grid of shape {:?} does not fit an image of shape {:?}",
        grid.shape,
        x.shape
    );
    let mut axes = Vec::new();
    for (d, &extent) in image.iter().enumerate() {
        // A point names the innermost axis first.
        let coordinates = grid.narrow(last, image.len() - 1 - d, 1);
        axes.push(taps(b, n, &coordinates, extent)?);
    }
    // With channels innermost, one index fetches all of a pixel.
    let pixels = b.duplicate(&x.move_axis(1, last))?;
    let table = b.reshape(&pixels, &[x.shape[0], count(image), x.shape[1]])?;
    let table = image
        .iter()
        .fold(table.move_axis(1, 2), |t, _| t.insert(1, 1));
    let mut corners = Vec::new();
    let counts: Vec<usize> = axes.iter().map(Vec::len).collect();
    each_index(&counts, |corner| corners.push(corner.to_vec()));
    let mut sum = Tensor::float(0.0);
    for corner in corners {
        let taps = || axes.iter().zip(&corner).map(|(taps, &tap)| &taps[tap]);
        let (mut index, mut weight) = (Tensor::integer(0), Tensor::float(1.0));
        for (tap, &extent) in taps().zip(image) {
            let outer = b.from(index).with(Mul, extent as i64);
            index = outer.with(Add, &tap.index).end()?;
            weight = b.binary(Mul, &weight, &tap.weight)?;
        }
        let mut values = b.gather(&table, &index)?;
        for is_inside in taps().flat_map(|tap| &tap.is_inside) {
            values = b.from(is_inside).choose(values, 0.0).end()?;
        }
        sum = b.ternary(TernaryOp::MulAdd, Type::F32, [&values, &weight, &sum])?;
    }
    Ok(sum.move_axis(last, 1))
}

pub(super) fn affine(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (theta, size) = (n.tensor(0)?, extents(&b.integers(n.tensor(1)?)?)?);
    let image = size.get(2..).unwrap_or_default();
    let rank = image.len();
    ensure!(
        rank > 0 && theta.shape == [size[0], rank, rank + 1],
        "matrices of shape {:?} do not fit an image of shape {size:?}",
        theta.shape
    );
    let points = b.working(Type::F32, &[image, &[rank]].concat())?;
    for (d, &extent) in image.iter().enumerate() {
        let (step, first) = match n.flag("align_corners") {
            // The CPU provider puts a lone point at the far end.
            true if extent < 2 => (0.0, 1.0),
            true => (2.0 / (extent - 1) as f32, -1.0),
            false => (2.0 / extent as f32, 1.0 / extent as f32 - 1.0),
        };
        let steps = b.iota(extent)?.trailing(rank - 1 - d);
        let along = b.from(steps).with(Mul, step).with(Add, first).end()?;
        b.copy(&points.select(rank, rank - 1 - d), &along)?;
    }
    let (points, theta) = (
        b.reshape(&points, &[count(image), rank])?,
        theta.move_axis(1, 2),
    );
    let mut tail: Tail = vec![Step::Add(theta.narrow(1, rank, 1))];
    let grid = b.matmul(
        (&points).into(),
        (&theta.narrow(1, 0, rank)).into(),
        &mut tail,
    )?;
    b.reshape(&grid, &[&size[..1], image, &[rank]].concat())
}
