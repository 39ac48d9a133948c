//! Call stacks, interned by content, and which of their lines to name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::base::{FastHash, FastSet, id_type};
use indexmap::{IndexMap, IndexSet};

id_type!(FrameId);
id_type!(StackId);
id_type! {
    /// A file and a line number, whatever function was running there.
    LineId
}

impl StackId {
    pub const EMPTY: Self = Self::new(0);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: Arc<str>,
    pub number: Option<u32>,
}

impl SourceLine {
    /// Without its folders.
    pub fn file_name(&self) -> &str {
        self.file.rsplit(['/', '\\']).next().unwrap_or_default()
    }

    /// Whether its path has this in it, with `/` for either kind of separator.
    pub fn path_has(&self, part: &str) -> bool {
        self.file.replace('\\', "/").contains(part)
    }

    /// That name, and the number.
    pub fn short(&self) -> String {
        let name = self.file_name();
        self.number.map_or_else(|| name.into(), |number| format!("{name}:{number}"))
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.number.map_or(Ok(()), |number| write!(f, ":{number}"))
    }
}

/// Whose code a frame is in, from the least to the most worth naming.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FrameKind {
    Native,
    Torch,
    /// The standard library, or generated code.
    Runtime,
    Library,
    User,
}

impl FrameKind {
    fn of(file: &str) -> Self {
        let path = file.replace('\\', "/").to_lowercase();
        let parts: Vec<&str> = path.split('/').collect();
        let (name, folders) = parts.split_last().expect("splitting gives at least one part");
        if let Some(at) = folders.iter().rposition(|folder| matches!(*folder, "site-packages" | "dist-packages")) {
            return match folders.get(at + 1) {
                _ if !name.ends_with(".py") => Self::Native,
                Some(&"torch") => Self::Torch,
                _ => Self::Library,
            };
        }
        if name.starts_with("<ipython-input") || matches!(*name, "<string>" | "<stdin>") {
            Self::User
        } else if name.starts_with('<') {
            Self::Runtime
        } else if !name.ends_with(".py") && !name.ends_with(".ipynb") {
            Self::Native
        } else if is_standard_library(folders, file.contains('\\'))
            || folders.iter().any(|folder| folder.starts_with("torchinductor_"))
        {
            Self::Runtime
        } else {
            Self::User
        }
    }
}

/// `folders` are in lower case.
fn is_standard_library(folders: &[&str], is_windows: bool) -> bool {
    let is_versioned_python =
        |folder: &str| folder.strip_prefix("python").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let is_installation = |folder: &str| ["python", "conda", "miniforge"].iter().any(|word| folder.contains(word));
    for (at, folder) in folders.iter().enumerate() {
        if !matches!(*folder, "lib" | "lib64") {
            continue;
        }
        // On Windows it is `Lib` under the installation's folder, with no version below it.
        let is_in_installation = at > 0 && is_installation(folders[at - 1]) || at > 1 && folders[at - 2] == "envs";
        if is_windows && is_in_installation || folders.get(at + 1).is_some_and(|next| is_versioned_python(next)) {
            return true;
        }
    }
    false
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub line: LineId,
    pub function: &'a str,
    pub owner: FrameKind,
}

#[derive(Clone)]
pub struct Stacks {
    lines: IndexMap<SourceLine, FrameKind, FastHash>,
    frames: IndexSet<(LineId, Arc<str>), FastHash>,
    /// Frames are innermost first. Beside each stack is the line to name.
    stacks: IndexMap<Box<[FrameId]>, Option<LineId>, FastHash>,
}

impl Default for Stacks {
    fn default() -> Self {
        let stacks = [(Box::default(), None)].into_iter().collect();
        Self { lines: IndexMap::default(), frames: IndexSet::default(), stacks }
    }
}

impl Stacks {
    pub fn intern_frame(&mut self, file: Arc<str>, number: u32, function: Arc<str>) -> FrameId {
        let entry = self.lines.entry(SourceLine { file, number: Some(number) });
        let line = LineId::new(entry.index());
        entry.or_insert_with_key(|line| FrameKind::of(&line.file));
        FrameId::new(self.frames.insert_full((line, function)).0)
    }

    pub fn intern(&mut self, frames: &[FrameId]) -> StackId {
        if let Some(index) = self.stacks.get_index_of(frames) {
            return StackId::new(index);
        }
        StackId::new(self.stacks.insert_full(frames.into(), self.line_to_blame(frames)).0)
    }

    /// The innermost frame of the best kind there is.
    fn line_to_blame(&self, frames: &[FrameId]) -> Option<LineId> {
        // `<string>` is `python -c`, but also the `__init__` that a dataclass generates. So a file of the user's comes first.
        let worth =
            |frame: &Frame| (frame.owner, frame.owner == FrameKind::User && &*self.line(frame.line).file != "<string>");
        let best = frames.iter().rev().map(|&frame| self.frame(frame)).max_by_key(worth);
        best.filter(|frame| frame.owner != FrameKind::Native).map(|frame| frame.line)
    }

    /// Takes these folders and files for installed packages, though their paths do not show it.
    pub fn with_packages(mut self, packages: &[String]) -> Self {
        let packages: FastSet<&str> = packages.iter().map(String::as_str).collect();
        if packages.is_empty() {
            return self;
        }
        for (line, owner) in self.lines.iter_mut().filter(|(_, owner)| **owner == FrameKind::User) {
            let folders = line.file.match_indices(['/', '\\']).map(|(end, _)| &line.file[..end]);
            if let Some(package) = folders.chain([&*line.file]).find(|path| packages.contains(path)) {
                *owner = if package.rsplit(['/', '\\']).next() == Some("torch") {
                    FrameKind::Torch
                } else {
                    FrameKind::Library
                };
            }
        }
        let blamed: Vec<_> = self.stacks.keys().map(|frames| self.line_to_blame(frames)).collect();
        self.stacks.values_mut().zip(blamed).for_each(|(line, blamed)| *line = blamed);
        self
    }

    /// Gives these files other names. Every id stays, so a line keeps its name if the new one is taken.
    pub fn with_names(mut self, names: &BTreeMap<&str, &str>) -> Self {
        for index in 0..self.lines.len() {
            let line = self.line(LineId::new(index));
            if let Some(&name) = names.get(&*line.file) {
                _ = self.lines.replace_index(index, SourceLine { file: name.into(), number: line.number });
            }
        }
        self
    }

    /// A stack of one frame, from a scenario's `frame: "file:line"`. It is the user's, whatever it looks like.
    pub fn intern_label(&mut self, label: &str) -> StackId {
        let numbered = label.rsplit_once(':').and_then(|(file, text)| {
            text.parse::<u32>().ok().filter(|number| number.to_string() == text).map(|number| (file, Some(number)))
        });
        let (file, number) = numbered.unwrap_or((label, None));
        let line = LineId::new(self.lines.insert_full(SourceLine { file: file.into(), number }, FrameKind::User).0);
        let frame = FrameId::new(self.frames.insert_full((line, "".into())).0);
        self.intern(&[frame])
    }

    pub fn frame(&self, id: FrameId) -> Frame<'_> {
        let (line, function) = &self.frames[id.index()];
        Frame { line: *line, function, owner: self.lines[line.index()] }
    }

    /// Innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = Frame<'_>> + Clone {
        let (frames, _) = self.stacks.get_index(stack.index()).expect("ids come from this table");
        frames.iter().map(|&frame| self.frame(frame))
    }

    /// Of every stack, each once.
    pub fn all_frames(&self) -> impl Iterator<Item = Frame<'_>> {
        (0..self.frames.len()).map(|index| self.frame(FrameId::new(index)))
    }

    pub fn line(&self, line: LineId) -> &SourceLine {
        self.lines.get_index(line.index()).expect("ids come from this table").0
    }

    /// The function that a line was first seen in.
    pub fn function(&self, line: LineId) -> &str {
        self.frames.iter().find(|(own, _)| *own == line).map_or("", |(_, function)| function)
    }

    /// The user's frame: the innermost Python frame outside packages, the standard library and generated code.
    /// If there is none, the innermost one outside `torch`.
    #[inline]
    pub fn blame(&self, stack: StackId) -> Option<LineId> {
        self.stacks[stack.index()]
    }

    /// The innermost Python frame outside `torch`.
    pub fn site(&self, stack: StackId) -> Option<Frame<'_>> {
        self.frames(stack).find(|frame| frame.owner >= FrameKind::Runtime)
    }

    /// The site, if the user's line called into another library.
    pub fn library_line(&self, stack: StackId) -> Option<LineId> {
        Some(self.site(stack)?.line).filter(|&line| Some(line) != self.blame(stack))
    }

    /// The lines that led to the blamed one, innermost first, in code of the same kind.
    pub fn callers(&self, stack: StackId) -> impl Iterator<Item = LineId> {
        let blamed = self.blame(stack);
        let owner = blamed.map(|line| self.lines[line.index()]);
        let outer = self.frames(stack).skip_while(move |frame| Some(frame.line) != blamed);
        outer.filter(move |frame| Some(frame.owner) == owner && Some(frame.line) != blamed).map(|frame| frame.line)
    }

    /// The blamed line, and then its callers.
    pub fn user_lines(&self, stack: StackId) -> impl Iterator<Item = LineId> {
        self.blame(stack).into_iter().chain(self.callers(stack))
    }

    /// The user's file that the stack starts in. In a notebook, that is the cell that was running.
    pub fn outermost_file(&self, stack: StackId) -> Option<&str> {
        let outermost = self.frames(stack).filter(|frame| frame.owner == FrameKind::User).last()?;
        Some(&self.line(outermost.line).file)
    }

    pub fn calls_empty_cache(&self, stack: StackId) -> bool {
        self.frames(stack).any(|frame| frame.function == "empty_cache" || frame.function.contains("emptyCache"))
    }

    pub fn lines(&self) -> impl Iterator<Item = &SourceLine> {
        self.lines.keys()
    }

    /// Whether no step and no block has a stack.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn count(&self) -> usize {
        self.stacks.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_told_apart() {
        for (path, owner) in [
            ("train.py", FrameKind::User),
            ("/srv/app/lib/model.py", FrameKind::User),
            (r"C:\work\app\lib\model.py", FrameKind::User),
            ("<ipython-input-3-9f>", FrameKind::User),
            ("/usr/lib/python3/dist-packages/transformers/gpt2.py", FrameKind::Library),
            (r"C:\env\Lib\site-packages\torch\nn\linear.py", FrameKind::Torch),
            ("/usr/lib/python3.11/copy.py", FrameKind::Runtime),
            (r"C:\uv\python\cpython-3.10-windows\lib\copy.py", FrameKind::Runtime),
            (r"C:\anaconda3\envs\ml\Lib\copy.py", FrameKind::Runtime),
            ("/tmp/torchinductor_me/ab/cab.py", FrameKind::Runtime),
            ("<frozen runpy>", FrameKind::Runtime),
            ("CUDACachingAllocator.cpp", FrameKind::Native),
            ("??", FrameKind::Native),
        ] {
            assert_eq!(FrameKind::of(path), owner, "{path}");
        }
    }

    #[test]
    fn code_from_a_string_is_blamed_only_where_the_user_has_no_file() {
        let mut stacks = Stacks::default();
        let files = ["site-packages/lib/b.py", "<string>", "train.py"];
        let frames = files.map(|file| stacks.intern_frame(file.into(), 7, "f".into()));
        for (frames, line) in [(&frames[..], "train.py:7"), (&frames[..2], "<string>:7")] {
            let stack = stacks.intern(frames);
            assert_eq!(stacks.line(stacks.blame(stack).unwrap()).short(), line);
        }
    }

    #[test]
    fn the_innermost_line_of_the_user_is_blamed() {
        let mut stacks = Stacks::default();
        let files = ["??", "site-packages/torch/a.py", "site-packages/lib/b.py", "inner.py", "outer.py"];
        let frames = files.map(|file| stacks.intern_frame(file.into(), 7, "f".into()));
        let full = stacks.intern(&frames);
        let library_only = stacks.intern(&frames[..3]);
        let name = |line: Option<LineId>| line.map(|line| stacks.line(line).short());
        assert_eq!(name(stacks.blame(full)).as_deref(), Some("inner.py:7"));
        assert_eq!(name(stacks.library_line(full)).as_deref(), Some("b.py:7"));
        assert_eq!(name(stacks.callers(full).next()).as_deref(), Some("outer.py:7"));
        assert_eq!(name(stacks.blame(library_only)).as_deref(), Some("b.py:7"));
    }
}
