//! The inspector: the interactive screen, and its screenshots.
//!
//! ```text
//! keys, clicks ─► input ─► Command ─► state ─► panels ─► draw
//!                                     │   ▲
//!                                Work ▼   │ Outcome
//!                                     work
//! ```
//!
//! Each folder uses only those before it in this list: `draw`, `state`, `work`, `input`, `panels`.
//! [`Inspector`] joins them, and `terminal` runs it on a real terminal.

mod draw;
mod editor;
mod input;
mod inspector;
mod panels;
mod share;
mod state;
mod terminal;
mod work;

pub use draw::{ColourMode, Theme, animation};
#[cfg(any(test, fuzzing))]
pub use input::touches_files;
pub use inspector::{Inspector, Preferences};
pub use state::{Exit, Panel};
pub use terminal::{TerminalOptions, run};

#[cfg(test)]
mod tests;
