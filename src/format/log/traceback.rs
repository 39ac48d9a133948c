//! The Python traceback that ends at a message.

use std::ops::Range;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::line::LogLine;
use super::{parsed, pattern};
use crate::base::shorten;
use crate::workload::{FrameId, Stacks};

/// A notebook shows this many lines of source between two frames, and Paddle more after the last.
const MAX_LINES_BETWEEN: usize = 16;
const MAX_LINES_OF_PADDLE: usize = 80;
/// Of a wrapped message, before the words that we know it by.
const MAX_LINES_OF_START: usize = 3;
const MAX_STACK_DEPTH: usize = 400;
/// Of every process together.
const MAX_LINES: usize = 4000;
/// The source of so many frames is kept.
const QUOTED_FRAMES: usize = 8;

/// As Python, Rich and IPython print one. Before version 8, IPython has the number only beside the source.
static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r#"File "([^"]+)", line (\d+)(?:, in (\S+))?"#,
        r"(\S+\.pyx?):(\d+),? in\b ?([\w.<>]*)",
        r"Cell In ?\[(\d+)\], line (\d+)(?:, in (\w+))?",
        r"([^\s\[]+\.py|<ipython-input[^>]+>)(?:\]\(\S+\))?() in (<module>|\w+\()",
    ];
    pattern(&forms.join("|"))
});

#[derive(Default)]
pub struct Traceback {
    /// Innermost first.
    pub frames: Vec<FrameId>,
    pub code: Vec<String>,
    pub chain: Option<ExceptionChain>,
}

/// The exception was raised while an earlier one was handled.
pub struct ExceptionChain {
    /// How many bytes before the message the text of that one stands.
    pub distance: Range<usize>,
    /// Whether it was raised `from` it. Otherwise it may be a failure of its own.
    pub is_direct: bool,
}

pub fn read(message: &LogLine, stacks: &mut Stacks) -> Traceback {
    // Where frames have this line's prefix, that says exactly which lines are its process's.
    let prefixes = message.lines_before().take(MAX_LINES / 10).filter_map(|(_, line)| line.split_once("File \""));
    let marks = prefixes.map(|(prefix, _)| prefix).find_map(|prefix| message.shared_marks(prefix));
    let is_own = |line: &str| marks.map_or_else(|| !message.is_others(line), |count| message.starts_as(line, count));
    let lines = message.lines_before().take(MAX_LINES).filter(|(_, line)| is_own(line));
    let lines = lines.map(|(distance, line)| (distance, &line[..line.floor_char_boundary(1000)]));
    let mut lines = lines.filter(|(_, line)| message.unprefixed(line).contains(char::is_alphanumeric)).peekable();

    let mut traceback = Traceback::default();
    let mut source = Vec::new();
    let mut lines_left = MAX_LINES_BETWEEN;
    // If the message is wrapped, the name of its exception is on a line above.
    let mut lacks_name = !message.text.contains("Error:") && !message.text.contains("Exception:");
    while let Some((_, line)) = lines.next_if(|(_, line)| !is_link(line)) {
        if let Some(frame) = frame(line, &source, stacks) {
            traceback.frames.push(frame);
            if traceback.code.len() < QUOTED_FRAMES {
                traceback.code.push(shorten(failing_line(&source).unwrap_or_default().trim(), 200).into());
            }
            source.clear();
            lines_left = MAX_LINES_BETWEEN;
            continue;
        }
        if line.contains("Error Message Summary") {
            lines_left = MAX_LINES_OF_PADDLE;
        }
        // PyTorch raises a worker's error again, with the worker's frames as the `Original Traceback`.
        let is_start = line.contains("(most recent call last)") && !line.contains("C++") && !line.contains("Original");
        let ends_one = traceback.frames.is_empty() && is_end_of_traceback(line);
        let is_own_start = lacks_name && source.len() < MAX_LINES_OF_START && !parsed::has_opening(line);
        let is_anothers = ends_one && !is_own_start;
        lacks_name &= !ends_one;
        lines_left -= 1;
        if is_start || is_anothers || lines_left == 0 || traceback.frames.len() >= MAX_STACK_DEPTH {
            break;
        }
        source.push(message.unprefixed(line));
    }
    if let Some((distance, link)) = lines.next().filter(|(_, line)| is_link(line)) {
        let earlier = lines.take(MAX_LINES_BETWEEN).take_while(|(_, line)| !line.contains("File \"")).last();
        let furthest = earlier.map_or(distance, |(distance, _)| distance);
        traceback.chain = Some(ExceptionChain { distance: distance..furthest + 1, is_direct: link.contains("direct") });
    }
    traceback
}

fn is_link(line: &str) -> bool {
    line.contains("above exception")
}

/// Such as `ValueError: …`. An error that spells its text out on later lines has nothing after its colon, unless it is NCCL's.
fn is_end_of_traceback(line: &str) -> bool {
    let text = line.split_once("Error: ").map(|(_, text)| text.trim());
    let is_of_nccl = line.contains("NCCL error") || line.contains("nccl") && line.contains("CudaError");
    let is_whole = text.is_some_and(|text| !text.is_empty() && !text.ends_with(':'));
    !is_of_nccl && (is_whole || parsed::has_opening(line) && !line.contains("raise "))
}

/// Of the lines under a frame, last first, the one that an arrow marks, or else the first.
fn failing_line<'a>(source: &[&'a str]) -> Option<&'a str> {
    source.iter().find_map(|line| after_arrow(line)).or(source.last().copied())
}

/// It starts with the line's number.
fn after_arrow(line: &str) -> Option<&str> {
    let rest = line.strip_prefix('❱').or_else(|| line.strip_prefix('-')?.trim_start_matches('-').strip_prefix('>'));
    rest.map(str::trim_start)
}

fn frame(line: &str, source: &[&str], stacks: &mut Stacks) -> Option<FrameId> {
    if !line.contains(" in ") && !line.contains(", line ") {
        return None;
    }
    let found = FRAME.captures(line)?;
    let mut parts = found.iter().skip(1).flatten().map(|part| part.as_str());
    let file = parts.next()?;
    let file = if found[0].starts_with("Cell") { format!("<ipython-input-{file}>") } else { file.into() };
    let number = match parts.next()? {
        "" => source.iter().find_map(|line| after_arrow(line))?.split(' ').next()?,
        number => number,
    };
    let function = parts.next().unwrap_or("").trim_end_matches('(');
    Some(stacks.intern_frame(file.into(), number.parse().ok()?, function.into()))
}
