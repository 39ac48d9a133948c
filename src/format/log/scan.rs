//! One pass over a log of any length. It looks only at the lines that have a clue in them, and keeps only a window.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, sync_channel};

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::{memchr_iter, memchr2, memrchr2};

use super::clues::ClueFinder;
use super::gathered::LogPlace;
use super::line::LogLine;
use super::messages::MessageCollector;
use super::plain::PlainText;
use super::{bfc, parsed, start_up};

/// The window has this much before a clue, for its traceback, and this much after, for the rest of its message.
const BEHIND: usize = 256 << 10;
const AHEAD: usize = 32 << 10;
const STRIDE: usize = 1 << 20;
const PARTS_AHEAD: usize = 8;
/// What is further from a clue than these is taken as another line, as after a progress bar.
const MAX_PREFIX_LENGTH: usize = 1000;
const MAX_LINE_LENGTH: usize = 8 << 10;
const MAX_DUMP_LINE_LENGTH: usize = 1000;
/// The lines of dumps that are kept. Past it, the oldest go.
pub const MAX_DUMP_BYTES: usize = 24 << 20;

static CLUES: LazyLock<[ClueFinder; 2]> =
    LazyLock::new(|| [ClueFinder::new(parsed::opening_phrases()), ClueFinder::new(start_up::phrases())]);
static DUMP_CLUES: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(bfc::CLUES).expect("the clues are fixed")
});

#[derive(Default)]
pub struct LogScan {
    pub messages: MessageCollector,
    pub dump_lines: String,
    pub has_lost_dump_lines: bool,
    pub is_cut: bool,
}

#[derive(Default)]
struct LogWindow {
    text: String,
    /// How many bytes of the log came before it.
    offset: u64,
    /// How many line ends there are before `counted`.
    lines: usize,
    counted: usize,
    /// Up to these, the messages and the lines of dumps have been taken.
    messages_end: usize,
    dumps_end: usize,
}

impl LogWindow {
    /// The line that has `at`, starting no earlier than `least`.
    fn line_at(&self, at: usize, least: usize, longest: usize) -> Range<usize> {
        let bytes = self.text.as_bytes();
        let least = self.text.ceil_char_boundary(least.max(at.saturating_sub(MAX_PREFIX_LENGTH)));
        let most = self.text.floor_char_boundary(at + longest);
        let start = memrchr2(b'\n', b'\r', &bytes[least..at]).map_or(least, |end| least + end + 1);
        start..memchr2(b'\n', b'\r', &bytes[at..most]).map_or(most, |end| at + end)
    }

    /// The number of the line that has `at`, which is no earlier than the last that was asked for.
    fn line_number(&mut self, at: usize) -> usize {
        if at > self.counted {
            self.lines += memchr_iter(b'\n', &self.text.as_bytes()[self.counted..at]).count();
            self.counted = at;
        }
        self.lines + 1
    }

    fn forget(&mut self, count: usize) {
        self.line_number(count);
        self.text.drain(..count);
        self.offset += count as u64;
        for place in [&mut self.counted, &mut self.messages_end, &mut self.dumps_end] {
            *place = place.saturating_sub(count);
        }
    }
}

/// This thread reads the log and makes it plain, while another searches it.
pub fn scan(log: impl Read) -> io::Result<LogScan> {
    let mut log = PlainText::new(log);
    std::thread::scope(|scope| {
        let (sender, parts) = sync_channel(PARTS_AHEAD);
        let search = scope.spawn(|| search(parts));
        while let Some(lines) = log.next_lines()?
            && sender.send(lines).is_ok()
        {}
        drop(sender);
        let scan = search.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok(LogScan { is_cut: log.is_cut, ..scan })
    })
}

fn search(parts: Receiver<String>) -> LogScan {
    let mut scan = LogScan::default();
    let mut window = LogWindow::default();
    let mut searched = 0;
    loop {
        let mut has_more = true;
        while has_more && window.text.len() < BEHIND + STRIDE {
            has_more = parts.recv().map(|lines| window.text += &lines).is_ok();
        }
        let end = window.text.floor_char_boundary(window.text.len() - if has_more { AHEAD } else { 0 });
        scan.take_dump_lines(&mut window, searched..end);
        scan.take_messages(&mut window, searched..end);
        if !has_more {
            return scan;
        }
        let forgotten = window.text.floor_char_boundary(end - BEHIND);
        window.forget(forgotten);
        searched = end - forgotten;
    }
}

impl LogScan {
    fn take_dump_lines(&mut self, window: &mut LogWindow, new: Range<usize>) {
        let places = DUMP_CLUES.find_iter(&window.text[new.start..]).map(|clue| new.start + clue.start());
        for at in places.take_while(|&at| at < new.end) {
            if at < window.dumps_end {
                continue;
            }
            let line = window.line_at(at, window.dumps_end, MAX_DUMP_LINE_LENGTH);
            if !bfc::may_be_of_a_dump(&window.text[line.clone()], at - line.start) {
                continue;
            }
            window.dumps_end = line.end;
            if self.dump_lines.len() > MAX_DUMP_BYTES {
                self.dump_lines.drain(..self.dump_lines.floor_char_boundary(MAX_DUMP_BYTES / 4));
                self.has_lost_dump_lines = true;
            }
            self.dump_lines += &window.text[line];
            self.dump_lines.push('\n');
        }
    }

    fn take_messages(&mut self, window: &mut LogWindow, new: Range<usize>) {
        let mut places = Vec::new();
        for clues in &*CLUES {
            clues.find_all(&window.text, new.start, new.end, &mut places);
        }
        places.sort_unstable();
        for at in places {
            if at < window.messages_end {
                continue;
            }
            let line = window.line_at(at, window.messages_end, MAX_LINE_LENGTH);
            let place = LogPlace { line: window.line_number(at), offset: window.offset + line.start as u64 };
            window.messages_end = line.end;
            self.messages.take(&LogLine::new(&window.text, line, at), place);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_clues_are_few_enough_for_the_quick_search() {
        let counts = super::CLUES.each_ref().map(|clues| clues.count());
        assert!(counts.iter().all(|&count| count <= 64), "{counts:?}");
    }
}
