//! The program. All of it is in the library, so that tests and fuzz targets can reach it.

fn main() -> std::process::ExitCode {
    vramscope::main()
}
