//! The two levels of bitmap of a TLSF, with the bits that the step's search has read lit.
//!
//! ```text
//! level   classes
//! 1   8M 0   1   0   0
//!        8   10  12  14      the sizes of a level that was searched, where they fit
//! 0   4M 0   0   0   0
//! ```

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use ratatui::layout::Rect;
use ratatui::style::Style;

use crate::alloc::{Event, TlsfClasses};
use crate::heap::{BinId, Heap};
use crate::stage::{StageKind, StageView};
use crate::tui::draw::{Paint, Styled, after, below, row, window};
use crate::tui::panels::Canvas;
use crate::tui::panels::fill::tight_size;

/// A level's bit, and its size.
const GUTTER: u16 = 7;

/// Bits that were read in one go, up to the first that is set.
struct BitScan {
    bits: RangeInclusive<usize>,
    has_found: bool,
}

/// What the search has done so far.
#[derive(Default)]
struct BitmapScans {
    of_levels: Option<BitScan>,
    /// Each with its level.
    of_classes: Vec<(usize, BitScan)>,
}

impl BitmapScans {
    fn among(events: &[Event], classes: TlsfClasses, top: usize) -> Self {
        let mut scans = Self::default();
        for event in events {
            match *event {
                Event::ScanClasses { from, found, .. } => {
                    let last = found.map_or(classes.per_level() - 1, |class| classes.index(class));
                    let scan = BitScan { bits: classes.index(from)..=last, has_found: found.is_some() };
                    scans.of_classes.push((classes.level(from), scan));
                }
                Event::ScanLevels { above, found } => {
                    let bits = classes.level(above) + 1..=found.map_or(top, |level| classes.level(level));
                    scans.of_levels = Some(BitScan { bits, has_found: found.is_some() });
                }
                _ => {}
            }
        }
        scans
    }

    /// The class that it started from, and the one that it has come to.
    fn outcome(&self, canvas: &Canvas, classes: TlsfClasses) -> Option<Styled> {
        let ((first_level, first), (last_level, last)) = (self.of_classes.first()?, self.of_classes.last()?);
        let from = tight_size(classes.class_at(*first_level, *first.bits.start()));
        Some(match &self.of_levels {
            _ if last.has_found => {
                let found = tight_size(classes.class_at(*last_level, *last.bits.end()));
                canvas.strong(format!("first ≥ {from} is {found}"), Paint::Step)
            }
            Some(BitScan { has_found: false, .. }) => canvas.strong(format!("no class ≥ {from} is set"), Paint::Bad),
            _ => canvas.strong(format!("first ≥ {from} is …"), Paint::Step),
        })
    }
}

fn bit(canvas: &Canvas, index: usize, is_set: bool, scan: Option<&BitScan>) -> Styled {
    let style = match scan.filter(|scan| scan.bits.contains(&index)) {
        Some(scan) if scan.has_found && index == *scan.bits.end() => canvas.theme.solid(Paint::Step).bold(),
        Some(_) if canvas.theme.is_mono() => Style::new().underlined(),
        Some(_) => canvas.theme.on(Paint::Warning, Paint::Border).bold(),
        None if is_set => canvas.theme.solid(Paint::Good).bold(),
        None => canvas.theme.text(Paint::Unlit),
    };
    Styled::new(u8::from(is_set), style)
}

/// The classes that have a block. A step that has searched shows them as the search found them, until it changes them.
fn occupied(heap: &Heap, stage_view: Option<&StageView>, classes: TlsfClasses) -> BTreeSet<u64> {
    let Some(stage_view) = stage_view else {
        let next = |bin: BinId, size: u64| heap.bin(bin).at_least(size, 0).map(|entry| classes.round_down(entry.size));
        let after = |class: u64| classes.class_at(classes.level(class), classes.index(class) + 1);
        return heap
            .bins()
            .flat_map(|bin| std::iter::successors(next(bin, 0), move |&class| next(bin, after(class))))
            .collect();
    };
    let is_as_found = stage_view.events.iter().any(Event::is_search) && stage_view.stage != Some(StageKind::InsertFree);
    let blocks = if is_as_found || !stage_view.is_over { stage_view.found() } else { stage_view.now.binned() };
    blocks.iter().map(|block| classes.round_down(block.size)).collect()
}

/// The highest level is on top. Returns what is left of the area.
pub fn draw(
    canvas: &mut Canvas,
    area: Rect,
    heap: &Heap,
    stage_view: Option<&StageView>,
    classes: TlsfClasses,
) -> Rect {
    let set = occupied(heap, stage_view, classes);
    let top = heap.bins().len() - 1;
    let events =
        stage_view.filter(|view| view.stage != Some(StageKind::InsertFree)).map_or(&[][..], |view| view.events);
    let scans = BitmapScans::among(events, classes, top);
    let is_set = |level: usize| set.iter().any(|&class| classes.level(class) == level);
    let scan_of = |level: usize| scans.of_classes.iter().find(|(own, _)| *own == level).map(|(_, scan)| scan);

    let width = usize::from(area.width.saturating_sub(GUTTER));
    let sizes = scans.of_classes.iter().flat_map(|&(level, _)| class_sizes(classes, level));
    // With a space. It holds still from step to step for as long as the sizes are short.
    let for_sizes = sizes.map(|size| size.len() + 1).fold(4, usize::max);
    let has_sizes = for_sizes * classes.per_level() <= width + 1;
    let cell_width = if has_sizes {
        for_sizes
    } else if 2 * classes.per_level() <= width + 1 {
        2
    } else {
        1
    };
    // One row has the heading, and one the search's classes.
    let other_rows = 2 + if has_sizes { scans.of_classes.len() } else { 0 };
    let room = usize::from(area.height).saturating_sub(other_rows).max(1);
    let highest = scans.of_classes.iter().map(|&(level, _)| level).max().unwrap_or(0).max(top);
    let lowest = (0..=highest).find(|&level| is_set(level) || scan_of(level).is_some()).unwrap_or(top);
    let mut levels: Vec<usize> = (lowest.min(highest.saturating_sub(4))..=highest).rev().collect();
    // With too few rows, the empty levels go first, and then those that were not searched.
    for matters in [&is_set as &dyn Fn(usize) -> bool, &|_| false] {
        while levels.len() > room
            && let Some(dull) = levels.iter().rposition(|&level| !matters(level) && scan_of(level).is_none())
        {
            levels.remove(dull);
        }
    }

    canvas.line(row(area, 0), &[canvas.dim("level  classes")]);
    let gap = " ".repeat(cell_width - 1);
    let shown = classes.per_level().min(width);
    let mut lines = below(area, 1);
    for &level in &levels {
        let line = row(lines, 0);
        if line.is_empty() {
            break;
        }
        lines = below(lines, 1);
        let name = format!(" {:>4} ", tight_size(classes.class_at(level, 0)));
        let name = if scan_of(level).is_some() { canvas.strong(name, Paint::Step) } else { canvas.dim(name) };
        canvas.line(line, &[bit(canvas, level, is_set(level), scans.of_levels.as_ref()), name]);
        let has_class = |index: usize| set.contains(&classes.class_at(level, index));
        let middle = scan_of(level).map(|scan| *if scan.has_found { scan.bits.end() } else { scan.bits.start() });
        let middle = middle.or_else(|| (0..classes.per_level()).find(|&index| has_class(index)));
        let first = window(middle.unwrap_or(0), classes.per_level(), shown);
        let mut rest = after(line, GUTTER);
        for index in first..first + shown {
            rest = canvas.line(rest, &[bit(canvas, index, has_class(index), scan_of(level)), Styled::plain(&gap)]);
        }
        if first > 0 {
            canvas.cell(line.x + GUTTER - 1, line.y, '…', Style::new());
        }
        if first + shown < classes.per_level() {
            canvas.cell(line.right(), line.y, '…', Style::new());
        }
        if has_sizes && scan_of(level).is_some() {
            let sizes: String = class_sizes(classes, level).map(|size| format!("{size:cell_width$}")).collect();
            canvas.line(after(row(lines, 0), GUTTER), &[canvas.painted(sizes.trim_end(), Paint::Accent)]);
            lines = below(lines, 1);
        }
    }
    canvas.line(row(lines, 0), scans.outcome(canvas, classes).as_slice());
    below(lines, 1)
}

/// With no unit, since the level's name has that.
fn class_sizes(classes: TlsfClasses, level: usize) -> impl Iterator<Item = String> {
    let size = move |index| tight_size(classes.class_at(level, index)).trim_end_matches(char::is_alphabetic).to_owned();
    (0..classes.per_level()).map(size)
}
