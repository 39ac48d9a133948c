//! What panels draw with: a canvas, colours by their meaning, and finished frames as text or SVG. It knows no state.

mod canvas;
mod picture;
mod theme;

pub use canvas::*;
pub use picture::{RenderedFrame, animation};
pub use theme::{ColourMode, HUES, Paint, Theme, USED, role_hue, role_paint, role_texture, to_ascii};
