//! Colours by what they mean. All are among the 256 that every colour terminal has.

use ratatui::style::{Color, Modifier, Style};

use crate::report::Tone;
use crate::workload::Role;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ColourMode {
    #[default]
    Dark,
    Light,
    /// No colour at all, as with NO_COLOR
    Mono,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Theme {
    pub colour_mode: ColourMode,
    pub ascii: bool,
    /// For a picture, which is made to be shared. On a screen, a path must be fit to copy.
    pub hides_homes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paint {
    Dim,
    Border,
    Accent,
    Good,
    Warning,
    Bad,
    /// Text on a coloured block.
    OnSolid,
    /// Behind the current row of a list.
    Band,
    /// Free memory. No other block is green.
    Free,
    /// The same, where it must not outshine something else.
    FreeDull,
    /// Text on a free block.
    OnFree,
    /// Behind any other texture.
    Ground,
    /// In a picture over time, what is reserved and not used.
    Reserved,
    Pending,
    Stranded,
    /// Inside a used block.
    Waste,
    /// What the last step touched.
    Step,
    Picked,
    Unlit,
    /// One of the hues that tell lines, streams and ages apart. Neighbours take turns at its two shades.
    Hue(usize, bool),
}

pub const HUES: usize = 7;
pub const USED: Paint = Paint::Hue(0, false);

pub fn role_hue(role: Role) -> usize {
    match role {
        Role::Weights => 0,
        Role::Activations => 1,
        Role::Optimizer => 2,
        Role::Temporaries => 3,
        Role::Gradients => 4,
        Role::Workspace => 5,
        Role::Unknown => 6,
    }
}

pub fn role_paint(role: Role) -> Paint {
    Paint::Hue(role_hue(role), false)
}

/// What tells roles apart with no colour.
pub fn role_texture(role: Role) -> char {
    match role {
        Role::Weights => '█',
        Role::Optimizer => '▓',
        Role::Gradients => '▚',
        Role::Activations => '▒',
        Role::Temporaries => '╳',
        Role::Workspace => '=',
        Role::Unknown => '?',
    }
}

impl Theme {
    pub fn is_mono(self) -> bool {
        self.colour_mode == ColourMode::Mono
    }

    pub fn colour(self, paint: Paint) -> Color {
        const DARK: [[u8; 2]; HUES] = [[75, 68], [37, 30], [141, 104], [187, 144], [211, 168], [173, 137], [247, 244]];
        const LIGHT: [[u8; 2]; HUES] = [[26, 68], [30, 73], [91, 97], [101, 144], [161, 168], [130, 137], [242, 245]];
        let (dark, light) = match paint {
            Paint::Dim => (246, 242),
            Paint::Border => (240, 249),
            Paint::Accent => (117, 25),
            Paint::Good => (114, 28),
            Paint::Warning => (221, 130),
            Paint::Bad => (203, 160),
            Paint::OnSolid => (233, 231),
            Paint::Band => (237, 254),
            Paint::Free => (113, 113),
            Paint::FreeDull => (22, 194),
            Paint::OnFree => (233, 233),
            Paint::Reserved => (238, 252),
            Paint::Ground => (236, 254),
            Paint::Pending => (176, 127),
            Paint::Stranded => (174, 95),
            Paint::Waste => (211, 162),
            Paint::Step => (215, 166),
            Paint::Picked => (231, 234),
            Paint::Unlit => (243, 246),
            Paint::Hue(hue, other) => (DARK[hue % HUES][usize::from(other)], LIGHT[hue % HUES][usize::from(other)]),
        };
        match self.colour_mode {
            ColourMode::Dark => Color::Indexed(dark),
            ColourMode::Light => Color::Indexed(light),
            ColourMode::Mono => Color::Reset,
        }
    }

    /// Of a hue, the darker of its two shades.
    pub fn darker(self, paint: Paint) -> Paint {
        match paint {
            Paint::Hue(hue, _) => Paint::Hue(hue, self.colour_mode == ColourMode::Dark),
            _ => paint,
        }
    }

    pub fn text(self, paint: Paint) -> Style {
        let style = Style::new().fg(self.colour(paint));
        if self.is_mono() && matches!(paint, Paint::Dim | Paint::Border) {
            style.add_modifier(Modifier::DIM)
        } else {
            style
        }
    }

    pub fn strong(self, paint: Paint) -> Style {
        self.text(paint).add_modifier(Modifier::BOLD)
    }

    pub fn on(self, text: Paint, ground: Paint) -> Style {
        Style::new().fg(self.colour(text)).bg(self.colour(ground))
    }

    /// Text on a solid ground.
    pub fn solid(self, ground: Paint) -> Style {
        if self.is_mono() { Style::new().add_modifier(Modifier::REVERSED) } else { self.on(Paint::OnSolid, ground) }
    }

    /// For the `░` of a free block, whose ground is [`Paint::Free`] unless it is picked, lit or dulled.
    pub fn free(self, ground: Paint) -> Style {
        // In its ground's own colour, or a label would stand in a box of another shade.
        self.on(if ground == Paint::FreeDull { ground } else { Paint::Free }, ground)
    }

    /// Text on such a block.
    pub fn on_free(self, ground: Paint) -> Style {
        match ground {
            Paint::Free => self.on(Paint::OnFree, ground),
            Paint::FreeDull => self.on(Paint::Good, ground),
            _ => self.on(Paint::OnSolid, ground),
        }
    }

    pub fn band(self) -> Style {
        Style::new().bg(self.colour(Paint::Band)).add_modifier(Modifier::BOLD)
    }

    pub fn tone(self, tone: Tone) -> Style {
        match tone {
            Tone::Plain => Style::new(),
            Tone::Dim => self.text(Paint::Dim),
            Tone::Heading => Style::new().add_modifier(Modifier::BOLD),
            Tone::Good => self.text(Paint::Good),
            Tone::Warning => self.text(Paint::Warning),
            Tone::Bad => self.strong(Paint::Bad),
        }
    }
}

/// What stands for a character on a terminal that has only ASCII.
pub fn to_ascii(symbol: char) -> char {
    const TABLE: [(&str, char); 21] = [
        ("█▉▊▋▇▆▅", '#'),
        ("▓", '@'),
        ("▌▍▎▏▐▕│┃┆", '|'),
        ("░·…", '.'),
        ("▒", ':'),
        ("▚", '%'),
        ("▞", '!'),
        ("╱", '/'),
        ("╲", '\\'),
        ("≈", '~'),
        ("╳✕×", 'x'),
        ("▄▃▂▁", '_'),
        ("─┄╌", '-'),
        ("━═⇄", '='),
        ("▲↑", '^'),
        ("↓▼", 'v'),
        ("▸▶→≥›", '>'),
        ("←≤◂", '<'),
        ("•●◆✓■", '*'),
        ("╭╮╰╯┌┐└┘├┤┬┴┼╞╡╵", '+'),
        ("‖", '"'),
    ];
    TABLE
        .iter()
        .find(|(symbols, _)| symbols.contains(symbol))
        .map_or(if symbol.is_ascii() { symbol } else { '?' }, |&(_, plain)| plain)
}
