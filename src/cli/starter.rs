//! `vramscope starter`: a small allocator for `--program`.

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Language {
    Python,
    C,
}

impl Language {
    pub fn source(self) -> &'static str {
        match self {
            Self::Python => include_str!("../../assets/starters/allocator.py"),
            Self::C => include_str!("../../assets/starters/allocator.c"),
        }
    }
}
