//! Colours by their role. All are among the 256 that every colour terminal has.

use ratatui::style::{Color, Modifier, Style};

use crate::report::Tone;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Shade {
    #[default]
    Dark,
    Light,
    /// No colour at all, as with NO_COLOR
    Mono,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Theme {
    pub shade: Shade,
    pub ascii: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Dim,
    Border,
    Accent,
    Good,
    Warning,
    Bad,
    /// Text on a coloured block.
    Ink,
    /// Behind the current row of a list.
    Band,
    Free,
    FreeGround,
    Pending,
    Stranded,
    /// What the last step touched.
    Step,
    Picked,
    Unlit,
    /// One of the hues that tell lines, streams and ages apart. Neighbours take turns at its two shades.
    Hue(usize, bool),
}

pub const HUES: usize = 7;
pub const USED: Role = Role::Hue(0, false);

impl Theme {
    pub fn is_mono(self) -> bool {
        self.shade == Shade::Mono
    }

    pub fn colour(self, role: Role) -> Color {
        const DARK: [[u8; 2]; HUES] = [[75, 68], [79, 72], [141, 104], [186, 143], [211, 168], [173, 137], [247, 244]];
        const LIGHT: [[u8; 2]; HUES] = [[26, 68], [29, 72], [91, 97], [100, 142], [161, 168], [130, 137], [242, 245]];
        let (dark, light) = match role {
            Role::Dim => (246, 242),
            Role::Border => (240, 249),
            Role::Accent => (117, 25),
            Role::Good => (114, 28),
            Role::Warning => (221, 130),
            Role::Bad => (203, 160),
            Role::Ink => (233, 231),
            Role::Band => (237, 254),
            Role::Free => (239, 250),
            Role::FreeGround => (236, 254),
            Role::Pending => (176, 127),
            Role::Stranded => (138, 95),
            Role::Step => (215, 166),
            Role::Picked => (231, 234),
            Role::Unlit => (243, 246),
            Role::Hue(hue, other) => (DARK[hue % HUES][usize::from(other)], LIGHT[hue % HUES][usize::from(other)]),
        };
        match self.shade {
            Shade::Dark => Color::Indexed(dark),
            Shade::Light => Color::Indexed(light),
            Shade::Mono => Color::Reset,
        }
    }

    pub fn text(self, role: Role) -> Style {
        let style = Style::new().fg(self.colour(role));
        if self.is_mono() && matches!(role, Role::Dim | Role::Border) {
            style.add_modifier(Modifier::DIM)
        } else {
            style
        }
    }

    pub fn strong(self, role: Role) -> Style {
        self.text(role).add_modifier(Modifier::BOLD)
    }

    pub fn on(self, text: Role, ground: Role) -> Style {
        Style::new().fg(self.colour(text)).bg(self.colour(ground))
    }

    /// Text on a solid ground.
    pub fn solid(self, ground: Role) -> Style {
        if self.is_mono() { Style::new().add_modifier(Modifier::REVERSED) } else { self.on(Role::Ink, ground) }
    }

    pub fn band(self) -> Style {
        Style::new().bg(self.colour(Role::Band)).add_modifier(Modifier::BOLD)
    }

    pub fn tone(self, tone: Tone) -> Style {
        match tone {
            Tone::Plain => Style::new(),
            Tone::Dim => self.text(Role::Dim),
            Tone::Heading => Style::new().add_modifier(Modifier::BOLD),
            Tone::Good => self.text(Role::Good),
            Tone::Warning => self.text(Role::Warning),
            Tone::Bad => self.strong(Role::Bad),
        }
    }
}

/// What stands for a character on a terminal that has only ASCII.
pub fn to_ascii(symbol: char) -> char {
    const TABLE: [(&str, char); 18] = [
        ("█▉▊▋▇▆▅", '#'),
        ("▓", '@'),
        ("▌▍▎▏▐▕│┃", '|'),
        ("░·…", '.'),
        ("▒", ':'),
        ("▚", '%'),
        ("▞", '!'),
        ("╳✕", 'x'),
        ("▄▃▂▁", '_'),
        ("─┄╌", '-'),
        ("━═⇄", '='),
        ("▲↑", '^'),
        ("↓▼", 'v'),
        ("▸▶→≥", '>'),
        ("←≤◂", '<'),
        ("•◆✓■", '*'),
        ("╭╮╰╯┌┐└┘├┤┬┴┼╞╡╵", '+'),
        ("‖", '"'),
    ];
    TABLE
        .iter()
        .find(|(symbols, _)| symbols.contains(symbol))
        .map_or(if symbol.is_ascii() { symbol } else { '?' }, |&(_, plain)| plain)
}
