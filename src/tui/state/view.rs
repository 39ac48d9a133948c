//! How a run is being looked at: the focus, the zoom, the order of segments and the scrolling.

use super::{Folds, Revision, ViewCommand};
use crate::analysis::MatchOrder;

const MAX_ZOOM: i32 = 48;
const MAX_ADDRESS_ZOOM: u32 = 24;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Panel {
    #[default]
    Map,
    Tree,
    Chain,
    Launch,
    Why,
    Bins,
    Steps,
    Timeline,
    Log,
    Lesson,
    Packing,
    Matches,
    Source,
    Edits,
    Streams,
}

impl Panel {
    pub const ALL: [Self; 15] = [
        Self::Packing,
        Self::Map,
        Self::Streams,
        Self::Tree,
        Self::Matches,
        Self::Source,
        Self::Chain,
        Self::Launch,
        Self::Why,
        Self::Bins,
        Self::Steps,
        Self::Timeline,
        Self::Log,
        Self::Lesson,
        Self::Edits,
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Address,
    Free,
    Size,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Colouring {
    #[default]
    State,
    Role,
    Line,
    Stream,
    Age,
}

#[derive(Clone, Debug, Default)]
pub struct View {
    pub focus: Panel,
    pub enlarged: bool,
    pub order: Order,
    pub colouring: Colouring,
    /// Each step doubles the Map's detail. At 0 the segments fit, and at -1 the whole card does.
    pub zoom: i32,
    /// Whether long stretches are drawn as long as they are, and not folded.
    pub is_true_scale: bool,
    /// Asks the Map to scroll to the current block.
    pub reveal: bool,
    pub map_scroll: u64,
    pub why_scroll: usize,
    /// The picked paragraph of Why.
    pub why_row: Option<usize>,
    pub folds: Folds,
    pub launch_scroll: usize,
    /// Of the Tree, while it shows differences.
    pub tree_scroll: usize,
    /// Each step halves the part of the run that the Timeline and the Packing show.
    pub time_zoom: u32,
    /// Likewise the Packing's addresses.
    pub address_zoom: u32,
    pub shows_packing: bool,
    pub shows_source: bool,
    pub match_order: MatchOrder,
}

/// How far a frame could really scroll and zoom. Only a panel knows, since it hangs on the size of the screen.
#[derive(Clone, Copy, Debug, Default)]
pub struct ViewLimits {
    pub zoom: Option<i32>,
    pub map_scroll: Option<u64>,
    pub why_scroll: Option<usize>,
    pub launch_scroll: Option<usize>,
    pub tree_height: Option<usize>,
    pub tree_scroll: Option<usize>,
    pub pager_scroll: Option<usize>,
}

impl View {
    pub(super) fn apply(&mut self, command: ViewCommand, revision: &Revision, panels: &[Panel]) {
        match command {
            ViewCommand::Focus(panel) => self.focus = panel,
            ViewCommand::FocusNext(way) => {
                self.focus = panels[way.turn(panels.iter().position(|&panel| panel == self.focus), panels.len())];
            }
            ViewCommand::Enlarge => {
                self.enlarged = !self.enlarged;
                self.reveal = true;
            }
            ViewCommand::Zoom(way) if matches!(self.focus, Panel::Timeline | Panel::Packing) => {
                let most = (revision.run().steps() / 8).max(1).ilog2();
                self.time_zoom = self.time_zoom.saturating_add_signed(way.sign() as i32).min(most);
            }
            ViewCommand::Zoom(way) => {
                self.zoom = (self.zoom + way.sign() as i32).clamp(-1, MAX_ZOOM);
                self.reveal = true;
            }
            ViewCommand::ZoomAddresses(way) => {
                self.address_zoom = self.address_zoom.saturating_add_signed(way.sign() as i32).min(MAX_ADDRESS_ZOOM);
            }
            ViewCommand::ScrollMap(way) => {
                self.map_scroll = self.map_scroll.saturating_add_signed(2 * way.sign() as i64)
            }
            ViewCommand::ScrollWhy(way) => self.why_scroll = self.why_scroll.saturating_add_signed(way.sign()),
            ViewCommand::TrueScale => self.is_true_scale = !self.is_true_scale,
            ViewCommand::Sort => self.sort(),
            ViewCommand::Colour => {
                self.colouring = match self.colouring {
                    Colouring::State if revision.facts().job.is_known => Colouring::Role,
                    Colouring::State | Colouring::Role => Colouring::Line,
                    Colouring::Line => Colouring::Stream,
                    Colouring::Stream => Colouring::Age,
                    Colouring::Age => Colouring::State,
                };
            }
        }
    }

    pub(super) fn show_packing(&mut self, is_shown: bool) {
        self.shows_packing = is_shown;
        self.focus = if is_shown { Panel::Packing } else { Panel::Map };
    }

    fn sort(&mut self) {
        self.order = match self.order {
            Order::Address => Order::Free,
            Order::Free => Order::Size,
            Order::Size => Order::Address,
        };
        self.zoom = 0;
        self.map_scroll = 0;
        if self.order != Order::Address {
            self.focus = Panel::Map;
            self.reveal = true;
        }
    }

    /// Undoes every zoom and enlargement. Returns whether there was any.
    pub(super) fn zoom_out(&mut self) -> bool {
        let was_zoomed = self.enlarged || self.zoom != 0 || self.time_zoom != 0 || self.address_zoom != 0;
        self.enlarged = false;
        self.zoom = 0;
        self.time_zoom = 0;
        self.address_zoom = 0;
        was_zoomed
    }

    /// For another step, whose reasons are read from the top, and which may have no launch to show.
    pub(super) fn start_reading_anew(&mut self, shows_launch: bool) {
        self.why_scroll = 0;
        self.why_row = None;
        self.launch_scroll = 0;
        if self.focus == Panel::Launch && !shows_launch {
            self.focus = Panel::Chain;
        }
    }

    pub(super) fn fit(&mut self, fitted: ViewLimits) {
        self.zoom = fitted.zoom.unwrap_or(self.zoom);
        self.map_scroll = fitted.map_scroll.unwrap_or(self.map_scroll);
        self.why_scroll = fitted.why_scroll.unwrap_or(self.why_scroll);
        self.launch_scroll = fitted.launch_scroll.unwrap_or(self.launch_scroll);
        self.folds.height = fitted.tree_height.unwrap_or(self.folds.height);
        self.tree_scroll = fitted.tree_scroll.unwrap_or(self.tree_scroll);
        self.reveal = false;
    }
}
