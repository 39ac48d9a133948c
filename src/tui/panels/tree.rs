//! Who holds the memory at the cursor: by role or by holder, and then down the call stack.

use ratatui::layout::Rect;

use super::{Canvas, Caption};
use crate::base::Bytes;
use crate::job::{BranchLabel, CallBranch, TreeGrouping, TreeRoot};
use crate::report::{role_name, site_name};
use crate::tui::draw::{Paint, Styled, after, role_paint, window};
use crate::tui::state::{AppCommand, PickCommand, Session, TreeRow, ViewLimits};
use crate::workload::{Role, Workload};

const SIZE_COLUMNS: u16 = 11;
/// The bars are left out of a narrower panel.
const BARS_FROM: u16 = 50;
const BAR_COLUMNS: u16 = 8;

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session, fitted: &mut ViewLimits) -> Caption {
    let height = usize::from(area.height);
    fitted.tree_height = Some(height);
    let folds = &session.view().folds;
    let tree = session.revision().tree(folds.grouping);
    let rows = folds.rows(tree, height);
    if rows.is_empty() {
        canvas.centred(area, "Nothing is live.", canvas.theme.text(Paint::Dim));
        return Caption::default();
    }
    let total: u64 = tree.roots.iter().map(|root| root.bytes).sum();
    let picked = rows.iter().position(|row| Some(&row.branch.path) == folds.picked.as_ref());
    let first = window(picked.unwrap_or(0), rows.len(), height);
    for (line, (index, &TreeRow { branch, is_open })) in area.rows().zip(rows.iter().enumerate().skip(first)) {
        let paint = role_paint(branch.role);
        canvas.line_right(Rect { width: SIZE_COLUMNS - 1, ..line }, &[Styled::plain(Bytes(branch.bytes))]);
        let mut rest = after(line, SIZE_COLUMNS);
        if area.width >= BARS_FROM {
            canvas.gauge(Rect { width: BAR_COLUMNS, ..rest }, branch.bytes as f64 / total.max(1) as f64, paint);
            rest = after(rest, BAR_COLUMNS + 1);
        }
        let fold = match (branch.children.is_empty(), is_open) {
            (true, _) => "  ",
            (false, true) => "▼ ",
            (false, false) => "▸ ",
        };
        let rest = after(rest, branch.path.labels.len() as u16);
        let name = name(branch, session.workload(), rest.width.saturating_sub(2).into());
        let name = match branch.label() {
            BranchLabel::Root => canvas.strong(name, paint),
            BranchLabel::Line(_) => Styled::plain(name),
            BranchLabel::NoFrame | BranchLabel::Others => canvas.dim(name),
        };
        canvas.line(rest, &[canvas.painted(fold, paint), name]);
        canvas.on_click(line, AppCommand::pick(PickCommand::Branch(branch.path.clone())));
        if picked == Some(index) {
            canvas.highlight(line);
            canvas.cell(line.x - 1, line.y, '▸', canvas.theme.text(Paint::Accent));
        }
    }
    let grouping = if folds.grouping == TreeGrouping::Holder { ", by holder" } else { "" };
    let mut caption = Caption { detail: format!("{} live{grouping}", Bytes(total)), ..Caption::default() };
    if rows.len() > first + height {
        caption.legend.push(vec![canvas.dim(format!("↓ {} more", rows.len() - first - height))]);
    }
    caption
}

fn name(branch: &CallBranch, workload: &Workload, room: usize) -> String {
    match branch.label() {
        BranchLabel::Root => match &branch.path.root {
            TreeRoot::Role(role) => role_name(*role).into(),
            TreeRoot::Holder(Some(path)) => path.to_string(),
            TreeRoot::Holder(None) => "no holder found".into(),
        },
        BranchLabel::Line(line) => {
            let full = site_name(workload, line);
            if full.chars().count() <= room { full } else { workload.stacks.line(line).short() }
        }
        BranchLabel::NoFrame if branch.path.labels.len() > 1 => "in that line itself".into(),
        BranchLabel::NoFrame if branch.role == Role::Temporaries => "no stack, as in a backward pass".into(),
        BranchLabel::NoFrame => "no stack".into(),
        BranchLabel::Others => "smaller ones".into(),
    }
}
