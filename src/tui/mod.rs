//! The inspector. Keys, clicks and typed lines become commands, commands change the [`App`], and panels draw it.

mod app;
mod canvas;
mod card;
mod command;
mod facts;
mod files;
mod help;
mod home;
mod input;
mod jobs;
mod keys;
mod line;
mod navigation;
mod panels;
mod picture;
mod playback;
mod prompt;
mod quiz;
mod recovery;
mod selection;
mod session;
mod story;
mod terminal;
mod theme;
mod view;

pub use app::{App, Preferences};
#[cfg(any(test, fuzzing))]
pub use line::touches_files;
pub use picture::animation;
pub use terminal::run;
pub use theme::{Shade, Theme};

#[cfg(test)]
mod tests;
