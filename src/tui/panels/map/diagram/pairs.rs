//! The pairs of a buddy allocator: under the bar, a fork for each block that has been halved.
//!
//! ```text
//! ▏ a ▏ b ▏░ free ░▏░░░░░ free ░░░░░
//! ╰───┴──╯
//! ╰───────┴───────╯
//! ╰────────────────┴───────────────╯
//! ```

use ratatui::layout::Rect;

use super::bar::Bar;
use crate::heap::Span;
use crate::stage::SegmentView;
use crate::tui::draw::{Paint, row};
use crate::tui::panels::Canvas;

/// A block that has been halved.
struct BuddyPair {
    span: Span,
    /// 0 if neither half has been halved again.
    height: usize,
}

/// Adds the pairs within `span`, and returns how many rows they need.
fn gather(segment: &SegmentView, span: Span, pairs: &mut Vec<BuddyPair>) -> usize {
    if segment.block_at(span.offset).is_none_or(|block| block.size >= span.size) {
        return 0;
    }
    let low = Span { size: span.size / 2, ..span };
    let height = gather(segment, low, pairs).max(gather(segment, low.buddy(), pairs));
    pairs.push(BuddyPair { span, height });
    height + 1
}

/// The smallest pairs are nearest the bar, and the largest are left out if `band` has too few rows.
pub fn draw(canvas: &mut Canvas, band: Rect, bar: &Bar) {
    let mut pairs = Vec::new();
    gather(bar.segment, Span { segment: bar.segment.number, offset: 0, size: bar.segment.extent() }, &mut pairs);
    for pair in pairs.iter().filter(|pair| pair.height < band.height.into()) {
        let columns = bar.columns(pair.span);
        let middle = bar.column(pair.span.offset + pair.span.size / 2);
        let y = row(band, pair.height).y;
        for column in columns.clone() {
            let symbol = match column {
                _ if column == columns.start => '╰',
                _ if column + 1 == columns.end => '╯',
                _ if column == middle => '┴',
                _ => '─',
            };
            canvas.cell(bar.area.x + column, y, symbol, canvas.theme.text(Paint::Accent));
        }
    }
    if !pairs.is_empty() {
        canvas.put(Rect { width: bar.area.x - band.x, ..row(band, 0) }, "pairs", canvas.theme.text(Paint::Dim));
    }
}
