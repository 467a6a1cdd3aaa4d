// SPDX-License-Identifier: MIT

fn main() -> std::process::ExitCode {
    locktune::cli::main()
}
