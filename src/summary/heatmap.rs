// SPDX-License-Identifier: MIT
//! A latency matrix as shades of text, which need no colour and survive a paste.

use crate::order::Matrix;
use crate::text::duration;

const SHADES: [char; 5] = ['·', '░', '▒', '▓', '█'];
const MAX_CELLS: usize = 32;

/// Rows and columns follow `tour`, so groups of near CPUs show as blocks on the diagonal. On a
/// large machine a cell is the mean of several neighbours.
pub fn draw(matrix: &Matrix, tour: &[usize]) -> String {
    let per_cell = tour.len().div_ceil(MAX_CELLS);
    let groups: Vec<_> = tour.chunks(per_cell).collect();
    let mean = |rows: &[usize], columns: &[usize]| {
        let pairs = rows.iter().flat_map(|&i| columns.iter().map(move |&j| (i, j)));
        let ns: Vec<_> = pairs.filter(|(i, j)| i != j).map(|(i, j)| matrix.ns(i, j)).collect();
        (!ns.is_empty()).then(|| ns.iter().sum::<f64>() / ns.len() as f64)
    };
    let cells: Vec<Vec<_>> = groups
        .iter()
        .map(|rows| groups.iter().map(|columns| mean(rows, columns)).collect())
        .collect();

    let low = cells.iter().flatten().flatten().copied().fold(f64::INFINITY, f64::min);
    // A scale of at least 2x keeps the noise of a flat machine from looking like structure.
    let high = cells.iter().flatten().flatten().copied().fold(2.0 * low, f64::max);
    let step = (high / low).powf(1.0 / SHADES.len() as f64);
    let shade = |ns: f64| SHADES[((ns / low).log(step) as usize).min(SHADES.len() - 1)];

    let mut text = String::new();
    for (group, row) in groups.iter().zip(&cells) {
        let shades: String = row.iter().flat_map(|cell| [cell.map_or(' ', shade); 2]).collect();
        text += &format!("  {:>4} {}\n", matrix.cpus()[group[0]], shades.trim_end());
    }
    let legend: Vec<_> = (0..)
        .zip(SHADES)
        .map(|(i, shade)| format!("{shade} {}", duration(low * step.powi(i))))
        .collect();
    let grouped = if per_cell > 1 { format!("; {per_cell} CPUs to a cell") } else { String::new() };
    text + &format!("  from {}{grouped}\n", legend.join("  "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn two_sockets_are_two_blocks() {
        let matrix =
            crate::order::matrix::synthetic(4, |i, j| if i % 2 == j % 2 { 20.0 } else { 100.0 });
        insta::assert_snapshot!(super::draw(&matrix, &[0, 2, 1, 3]));
    }
}
