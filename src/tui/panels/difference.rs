//! The Tree, while it compares the cursor's moment with another: by role, and then by site.

use ratatui::layout::Rect;

use super::{Canvas, Caption};
use crate::analysis::{ByteChange, ComparedRun, Difference, Trend};
use crate::base::shorten;
use crate::report::{change, role_name, site_change_name};
use crate::tui::draw::{Paint, Styled, role_paint};
use crate::tui::state::{Baseline, Session, ViewLimits};

const SITES_OF_A_ROLE: usize = 8;

pub fn draw(
    canvas: &mut Canvas,
    area: Rect,
    session: &Session,
    baseline: &Baseline,
    fitted: &mut ViewLimits,
) -> Caption {
    let now = session.revision().breakdown();
    let workload = session.workload();
    let found = Difference::between(
        ComparedRun { breakdown: &baseline.breakdown, stacks: &baseline.workload.stacks },
        ComparedRun { breakdown: &now, stacks: &workload.stacks },
    );
    let figure = |bytes: ByteChange| {
        let paint = if bytes.after > bytes.before { Paint::Bad } else { Paint::Good };
        canvas.painted(format!("{:>11} ", change(bytes)), if bytes.size() == 0 { Paint::Dim } else { paint })
    };
    let mut lines = Vec::new();
    for role in &found.roles {
        lines.push(vec![figure(role.bytes), canvas.strong(role_name(role.role), role_paint(role.role))]);
        for site in role.sites.iter().filter(|site| site.bytes.size() > 0).take(SITES_OF_A_ROLE) {
            let word = match site.bytes.trend() {
                Trend::New => "  new ",
                Trend::Gone => " gone ",
                Trend::Same | Trend::Larger | Trend::Smaller => "      ",
            };
            lines.push(vec![
                figure(site.bytes),
                canvas.dim(word),
                Styled::plain(site_change_name(site, &baseline.workload, workload)),
            ]);
        }
    }
    let hidden = lines.len().saturating_sub(area.height.into());
    let scroll = session.view().tree_scroll.min(hidden);
    fitted.tree_scroll = Some(scroll);
    canvas.lines(area, &lines[scroll..]);

    let total = change(ByteChange { before: baseline.breakdown.by_role.total(), after: now.by_role.total() });
    let more = (scroll < hidden).then(|| vec![canvas.dim(format!("↓ {} more", hidden - scroll))]);
    Caption { detail: format!("{total} against {}", shorten(&baseline.name, 40)), legend: more.into_iter().collect() }
}
