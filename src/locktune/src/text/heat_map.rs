// SPDX-License-Identifier: MIT
//! Draws a latency matrix with shading characters, which need no colour and can be pasted as text.

use locktune_core::format::{SHADES, duration};
use locktune_core::order::Matrix;
use locktune_core::order::heat::HeatMap;

const MAX_CELLS: usize = 32;

/// Draws the matrix with its rows and columns in the order of `tour`, so that groups of nearby CPUs
/// show as blocks on the diagonal. On a large machine a cell is the mean of several neighbours.
pub fn draw(matrix: &Matrix, tour: &[usize]) -> String {
    let map = HeatMap::new(matrix, tour, MAX_CELLS);
    let scale = map.scale(SHADES.len());
    let mut text = String::new();
    for (group, row) in map.groups.iter().zip(&map.cells_ns) {
        let shade = |cell: &Option<f64>| [cell.map_or(' ', |ns| SHADES[scale.level(ns)]); 2];
        let shades: String = row.iter().flat_map(shade).collect();
        text += &format!("  {:>4} {}\n", group[0], shades.trim_end());
    }
    let legend: Vec<_> = (0..)
        .zip(SHADES)
        .map(|(level, shade)| format!("{shade} {}", duration(scale.start_of(level))))
        .collect();
    let grouped = match map.cpus_per_cell() {
        ..=1 => String::new(),
        cpus => format!("; {cpus} CPUs to a cell"),
    };
    text + &format!("  from {}{grouped}\n", legend.join("  "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn two_sockets_are_two_blocks() {
        let matrix =
            crate::monitor::examples::synthetic(
                4,
                |i, j| if i % 2 == j % 2 { 20.0 } else { 100.0 },
            );
        insta::assert_snapshot!(super::draw(&matrix, &[0, 2, 1, 3]));
    }
}
