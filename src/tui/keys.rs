//! The one table of keys. The handler, the footer, the help and the manual all come from it.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::command::Command::{self, *};
use super::command::Landmark::*;
use super::command::Way::{Back, Forward};

/// When a key applies. Where two that apply share a key, the earlier in the table wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Confirming,
    Reading,
    AskedFits,
    AskedWhere,
    Home,
    Inspecting,
    Always,
}

/// When the footer names a key that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    Never,
    Usually,
    Picked,
    SideBySide,
    Trace,
    Edited,
    Searched,
    LessonOver,
}

pub struct Binding {
    pub when: When,
    /// The first keys of each pair are shown in the footer, and all in the help.
    pub keys: &'static [(&'static str, Command)],
    pub hint: Hint,
    pub label: &'static str,
    pub help: &'static str,
}

macro_rules! table {
    ($($when:ident $hint:ident $label:literal $help:literal { $($key:literal => $command:expr),+ })+) => {
        &[$(Binding { when: When::$when, keys: &[$(($key, $command)),+], hint: Hint::$hint, label: $label, help: $help }),+]
    };
}

pub const GROUPS: [(&str, &[Binding]); 6] = [
    (
        "",
        table! {
            Confirming Usually "yes" "" { "y" => Answer(true) }
            Confirming Usually "no" "" { "n" => Answer(false) }
            Reading Usually "page" "" { "← h" => Step(Back), "→ l tab" => Step(Forward) }
            Reading Usually "scroll" "" { "↑ k" => Move(Back), "↓ j" => Move(Forward) }
            Reading Never "" "" { "pgup" => Leap(Back), "pgdn space" => Leap(Forward) }
            Reading Usually "close" "" { "esc q ? enter" => Escape }
            AskedFits Usually "it fits" "" { "y" => Answer(true) }
            AskedFits Usually "it fails" "" { "n" => Answer(false) }
            AskedWhere Usually "pick" "" { "↑ k" => PickNext(Back), "↓ j" => PickNext(Forward) }
            AskedWhere Usually "answer" "" { "enter" => Answer(true) }
            AskedWhere Usually "somewhere new" "" { "n" => Answer(false) }
            Home Usually "choose" "" { "↑ k" => Move(Back), "↓ j" => Move(Forward) }
            Home Never "" "" { "pgup g home" => Leap(Back), "pgdn G end" => Leap(Forward) }
            Home Usually "open" "" { "enter → l" => Enter }
            Home Usually "open a file" "" { "o :" => Prompt(":open ") }
        },
    ),
    (
        "Time",
        table! {
            Inspecting Usually "step" "one step back, or forward" { "← h" => Step(Back), "→ l" => Step(Forward) }
            Inspecting LessonOver "next lesson" "at the end of a lesson, the next one" { "enter" => Enter }
            Inspecting Never "" "a twentieth of the run back, or forward" { "pgup H" => Leap(Back), "pgdn L" => Leap(Forward) }
            Inspecting Never "" "the start, or the end" { "g home" => Seek(0), "G end" => Seek(usize::MAX) }
            Inspecting Usually "play" "play or pause" { "space" => Play }
            Inspecting Never "" "play slower, or faster" { "<" => Speed(Back), ">" => Speed(Forward) }
            Inspecting Never "" "the peak of used memory" { "p" => Peak }
            Inspecting Never "" "the next OOM, or the one before" { "o" => Next(Oom, Forward), "O" => Next(Oom, Back) }
            Inspecting Never "" "likewise a split (a cut)" { "c" => Next(Split, Forward), "C" => Next(Split, Back) }
            Inspecting Never "" "likewise a merge" { "m" => Next(Merge, Forward), "M" => Next(Merge, Back) }
            Inspecting Never "" "likewise a new segment (a reservation)" { "r" => Next(Reserve, Forward), "R" => Next(Reserve, Back) }
            Inspecting Never "" "likewise a fault: a hazard or a rejection" { "f" => Next(Fault, Forward), "F" => Next(Fault, Back) }
            Inspecting SideBySide "differ" "likewise a step where one allocator reserves or fails and another does not" { "d" => Next(Difference, Forward), "D" => Next(Difference, Back) }
        },
    ),
    (
        "Blocks",
        table! {
            Inspecting Usually "pick" "pick a segment in Map, a block in Chain, a bin in Bins, a line in Why" { "↑ k" => Move(Back), "↓ j" => Move(Forward) }
            Inspecting Picked "block" "pick the block before, or after" { "[" => PickNext(Back), "]" => PickNext(Forward) }
            Inspecting Picked "its alloc" "go to the picked block's beginning: its allocation" { "b" => ToAllocation }
            Inspecting Picked "its free" "go to its end: its free" { "e" => ToFree }
            Inspecting Picked "free now" "free it now" { "x" => FreePicked }
            Inspecting Usually "find" "find by name, source line, size (4MiB, >1GiB) or segment (#3)" { "/" => Prompt("/") }
            Inspecting Searched "match" "the next lit block, or the one before" { "n" => FindNext(Forward), "N" => FindNext(Back) }
        },
    ),
    (
        "Changes",
        table! {
            Inspecting Usually "command" "type a step or a command; in the past, a step forks the run" { ":" => Prompt(":") }
            Inspecting Never "" "start to type an allocation" { "i" => Prompt(":alloc ") }
            Inspecting Edited "undo" "undo a change" { "u" => Undo }
            Inspecting Never "" "redo it" { "ctrl-r" => Redo }
            Inspecting Edited "undo all" "undo all changes, back to where you left the file" { "U" => Revert }
            Inspecting SideBySide "allocator" "look into the next allocator; with only one, choose others" { "a" => NextAllocator }
            Inspecting Trace "what if" "what if: another setting, beside this run" { "w" => Prompt(":what-if expandable_segments:True") }
            Inspecting Trace "tune" "tune: search PyTorch's settings" { "T" => Tune }
            Inspecting Never "" "explain: the whole report" { "E" => Explain }
        },
    ),
    (
        "View",
        table! {
            Inspecting Trace "sort" "sort segments by address, free bytes or size" { "s" => Sort }
            Inspecting Usually "panel" "focus the next panel, or the one before" { "tab" => FocusNext(Forward), "shift-tab" => FocusNext(Back) }
            Inspecting Usually "enlarge" "enlarge the focused panel, or restore it" { "z" => Enlarge }
            Inspecting Usually "zoom" "zoom the Map in, or out to the whole card; the Timeline if it has the focus" { "+ =" => Zoom(Forward), "-" => Zoom(Back) }
            Inspecting Usually "colour" "colour by state, source line, stream or age" { "v" => Colour }
            Inspecting Never "" "scroll the Map" { "K" => Scroll(super::view::Panel::Map, Back), "J" => Scroll(super::view::Panel::Map, Forward) }
        },
    ),
    (
        "Anywhere",
        table! {
            Always Never "" "back out: of a pick, a page or a long job, and at last to the start screen" { "esc" => Escape }
            Always Never "" "suspend" { "ctrl-z" => Suspend }
            Always Usually "help" "this help" { "?" => Help }
            Always Usually "quit" "quit" { "q ctrl-c" => Quit }
        },
    ),
];

pub fn bindings() -> impl Iterator<Item = &'static Binding> {
    const ALL: &[(&str, &[Binding])] = &GROUPS;
    ALL.iter().flat_map(|(_, bindings)| *bindings)
}

/// As the table spells it.
pub fn name(key: KeyEvent) -> String {
    match key.code {
        KeyCode::Char(letter) if key.modifiers == KeyModifiers::CONTROL => format!("ctrl-{letter}"),
        KeyCode::Left => "←".into(),
        KeyCode::Right => "→".into(),
        KeyCode::Up => "↑".into(),
        KeyCode::Down => "↓".into(),
        KeyCode::PageUp => "pgup".into(),
        KeyCode::PageDown => "pgdn".into(),
        KeyCode::BackTab => "shift-tab".into(),
        KeyCode::Char(' ') => "space".into(),
        KeyCode::Char(letter) => letter.into(),
        other => format!("{other:?}").to_lowercase(),
    }
}

/// The key that the table spells so.
pub fn parse(text: &str) -> Option<KeyEvent> {
    use KeyCode::*;
    let special = [Left, Right, Up, Down, PageUp, PageDown, Tab, BackTab, Enter, Esc, Home, End, Backspace, Char(' ')]
        .map(KeyEvent::from);
    let letter = Char(text.chars().next_back()?);
    let mut candidates = special.into_iter().chain([letter.into(), KeyEvent::new(letter, KeyModifiers::CONTROL)]);
    candidates.find(|&key| {
        name(key) == text
            || matches!(key.code, Left | Right | Up | Down) && format!("{:?}", key.code).to_lowercase() == text
    })
}

pub fn command_for(key: &str, contexts: &[When]) -> Option<Command> {
    let mut keys = bindings().filter(|binding| contexts.contains(&binding.when)).flat_map(|binding| binding.keys);
    keys.find(|(names, _)| names.split(' ').any(|name| name == key)).map(|(_, command)| command.clone())
}

impl Binding {
    /// For the footer: `←→`, `tab`.
    pub fn short(&self) -> String {
        let firsts = self.keys.iter().filter_map(|(names, _)| names.split(' ').next());
        firsts
            .enumerate()
            .filter(|(index, name)| *index == 0 || !name.contains(char::is_alphabetic))
            .map(|(_, name)| name)
            .collect()
    }

    /// For the help: `← h, → l`.
    pub fn long(&self) -> String {
        self.keys.iter().map(|(names, _)| *names).collect::<Vec<_>>().join(", ")
    }
}
