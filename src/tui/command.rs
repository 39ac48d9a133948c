//! Everything that the user can ask for.

use std::path::PathBuf;

use super::selection::Highlight;
use super::view::Panel;
use crate::alloc::Spec;
use crate::workload::Capacity;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Back,
    Forward,
}

impl Way {
    pub fn sign(self) -> isize {
        if self == Self::Forward { 1 } else { -1 }
    }

    /// The next of `count` things, going round. With none so far, the first in this direction.
    pub fn turn(self, from: Option<usize>, count: usize) -> usize {
        match self {
            Self::Forward => from.map_or(0, |from| from + 1) % count.max(1),
            Self::Back => from.filter(|&from| from > 0).unwrap_or(count).min(count).saturating_sub(1),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landmark {
    Oom,
    Split,
    Merge,
    Reserve,
    Fault,
    Difference,
}

#[derive(Clone, PartialEq)]
pub enum Command {
    Step(Way),
    Leap(Way),
    Seek(usize),
    Next(Landmark, Way),
    Peak,
    Play,
    Speed(Way),

    /// Within the focused panel, or the list or page that is open.
    Move(Way),
    Scroll(Panel, Way),
    PickNext(Way),
    Pick {
        lane: usize,
        address: u64,
    },
    Light(Highlight),
    Find(String),
    FindNext(Way),
    ToAllocation,
    ToFree,
    FreePicked,

    Focus(Panel),
    FocusNext(Way),
    Enlarge,
    Zoom(Way),
    Sort,
    Colour,
    NextAllocator,

    /// Opens the `:` line, or the `/` line, with this typed.
    Prompt(&'static str),
    /// Steps, as they were typed.
    Append(String),
    Undo,
    Redo,
    Revert,
    Open(PathBuf),
    Sandbox,
    Save(Option<PathBuf>),
    Gpu(u32),
    Allocators(Vec<Spec>),
    WhatIf(Vec<Spec>),
    Capacity(Capacity),
    Explain,
    Tune,

    Answer(bool),
    Enter,
    Escape,
    Help,
    Page(usize),
    Suspend,
    Quit,
}
