//! How a run is being looked at.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Panel {
    #[default]
    Map,
    Chain,
    Launch,
    Why,
    Bins,
    Steps,
    Timeline,
}

impl Panel {
    pub const ALL: [Self; 7] =
        [Self::Map, Self::Chain, Self::Launch, Self::Why, Self::Bins, Self::Steps, Self::Timeline];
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
    Line,
    Stream,
    Age,
}

#[derive(Clone, Debug, Default)]
pub struct View {
    pub focus: Panel,
    pub enlarged: bool,
    /// The allocator that the panels look into.
    pub lane: usize,
    pub order: Order,
    pub colouring: Colouring,
    /// Each step doubles the Map's detail. At 0 the segments fit, and at -1 the whole card does.
    pub zoom: i32,
    /// Asks the Map to scroll to the current block.
    pub reveal: bool,
    pub map_scroll: u64,
    pub why_scroll: usize,
    /// The picked passage of Why.
    pub why_row: Option<usize>,
    pub launch_scroll: usize,
    pub time_zoom: u32,
}

impl View {
    pub fn next_order(&mut self) {
        self.order = match self.order {
            Order::Address => Order::Free,
            Order::Free => Order::Size,
            Order::Size => Order::Address,
        };
        (self.zoom, self.map_scroll) = (0, 0);
    }

    pub fn next_colouring(&mut self) {
        self.colouring = match self.colouring {
            Colouring::State => Colouring::Line,
            Colouring::Line => Colouring::Stream,
            Colouring::Stream => Colouring::Age,
            Colouring::Age => Colouring::State,
        };
    }
}
