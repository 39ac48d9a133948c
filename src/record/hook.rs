//! The Python that runs inside a recorded program. It is built into the binary, and unpacked for each run.

use std::path::Path;
use std::{fs, io};

macro_rules! modules {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../../assets/vramscope/", $name, ".py")))),*]
    };
}

const SITECUSTOMIZE: &str = include_str!("../../assets/sitecustomize.py");
const PACKAGE: &[(&str, &str)] = &modules![
    "__init__",
    "allocator",
    "allowance",
    "cards",
    "census",
    "channel",
    "compiled",
    "events",
    "files",
    "heap",
    "history",
    "imports",
    "interpreter",
    "iterations",
    "live_file",
    "live_text",
    "packages",
    "pools",
    "rank",
    "recorder",
    "sampler",
    "startup",
    "worker",
];

/// `folder` then goes first on PYTHONPATH.
pub fn unpack(folder: &Path) -> io::Result<()> {
    let package = folder.join("vramscope");
    fs::create_dir(&package)?;
    for (name, source) in PACKAGE {
        fs::write(package.join(name).with_extension("py"), source)?;
    }
    fs::write(folder.join("sitecustomize.py"), SITECUSTOMIZE)
}
