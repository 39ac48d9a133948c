//! A job's Timeline: what is live, stacked by role, over a row of its iterations and phases.

use ratatui::layout::Rect;

use super::{BARS, Column};
use crate::job::{ByRole, Phase, PhaseKind};
use crate::tui::draw::{Paint, Styled, after, role_paint, role_texture};
use crate::tui::panels::{Canvas, legend_entry};
use crate::tui::state::Session;
use crate::workload::Role;

/// What fills one eighth of a cell.
#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Live(Role),
    Reserved,
    Nothing,
}

/// Returns the most of each role that any column has.
pub fn stacks(canvas: &mut Canvas, sorted_blocks: Rect, columns: &[Column], top: f32, session: &Session) -> ByRole {
    let facts = session.facts();
    let mut most = ByRole::default();
    for column in columns {
        let live = facts.roles.fullest(column.positions.clone(), &facts.job, session.workload());
        let eighths = |bytes: f32| (bytes / top * f32::from(sorted_blocks.height) * 8.0).round() as usize;
        let mut layers = Vec::new();
        let mut sum = 0.0;
        for role in Role::ALL {
            most[role] = most[role].max(live[role]);
            sum += live[role] as f32;
            layers.resize(eighths(sum.min(top)), Layer::Live(role));
        }
        layers.resize(eighths(column.summary.most.reserved).max(layers.len()), Layer::Reserved);
        layers.resize(usize::from(sorted_blocks.height) * 8, Layer::Nothing);
        for (y, layers) in (sorted_blocks.y..sorted_blocks.bottom()).rev().zip(layers.chunks(8)) {
            cell(canvas, column.x, y, layers);
        }
    }
    most
}

/// A cell has two colours, so it shows the two layers that have the most of it.
fn cell(canvas: &mut Canvas, x: u16, y: u16, eighths: &[Layer]) {
    let theme = canvas.theme;
    let mut runs: Vec<(usize, &[Layer])> = eighths.chunk_by(|a, b| a == b).enumerate().collect();
    runs.sort_by_key(|(_, run)| std::cmp::Reverse(run.len()));
    let paint = |layer: Layer| match layer {
        Layer::Live(role) => role_paint(role),
        Layer::Reserved | Layer::Nothing => Paint::Reserved,
    };
    let main = runs[0].1[0];
    if theme.is_mono() {
        match main {
            Layer::Live(role) => canvas.cell(x, y, role_texture(role), theme.text(paint(main))),
            Layer::Reserved => canvas.cell(x, y, '·', theme.text(Paint::Dim)),
            Layer::Nothing => {}
        }
        return;
    }
    runs.truncate(2);
    runs.sort_by_key(|(order, _)| *order);
    let (lower, upper) = (runs[0].1, runs[runs.len() - 1].1);
    let height = if runs.len() == 1 { 8 } else { 8 * lower.len() / (lower.len() + upper.len()) };
    match (lower[0], upper[0]) {
        (Layer::Nothing, _) => {}
        (lower, Layer::Nothing) => canvas.cell(x, y, BARS[height], theme.text(paint(lower))),
        (lower, upper) => canvas.cell(x, y, BARS[height], theme.on(paint(lower), paint(upper))),
    }
}

pub fn legend(canvas: &Canvas, most: &ByRole) -> Vec<Vec<Styled>> {
    let symbol = |role: Role| if canvas.theme.is_mono() { role_texture(role) } else { '■' }.to_string();
    let roles = most.ranked().into_iter().filter(|&role| most[role] >= most.total() / 50);
    let mut legend: Vec<_> =
        roles.map(|role| legend_entry(canvas, &symbol(role), role_paint(role), role.name())).collect();
    if canvas.theme.is_mono() {
        legend.push(legend_entry(canvas, "·", Paint::Dim, "reserved"));
    } else {
        // The last entries may find no room, and the Map and the Tree explain the roles' colours too.
        legend.insert(0, legend_entry(canvas, "■", Paint::Reserved, "reserved"));
    }
    legend
}

/// Each phase that has room is named. Where iterations are too narrow for that, only some of them are numbered.
pub fn phases(canvas: &mut Canvas, y: u16, columns: &[Column], session: &Session) {
    const NARROWEST_ITERATION: usize = 9;
    let job = &session.facts().job;
    let phase_of = |column: &Column| job.phase_at(column.positions.start.saturating_sub(1));
    let iteration_of = |column: &Column| phase_of(column).and_then(|phase| phase.iteration);
    let iterations = columns.chunk_by(|a, b| iteration_of(a) == iteration_of(b)).count();
    let names_phases = iterations * NARROWEST_ITERATION <= columns.len();
    let is_same = |a: &Column, b: &Column| {
        if names_phases { phase_of(a) == phase_of(b) } else { iteration_of(a) == iteration_of(b) }
    };
    let mut free_from = 0;
    let mut numbered = None;
    for run in columns.chunk_by(is_same) {
        let Some(phase) = phase_of(&run[0]).filter(|_| run[0].x >= free_from) else { continue };
        let right = if names_phases { run[run.len() - 1].x } else { columns[columns.len() - 1].x };
        let mut area = Rect::new(run[0].x, y, right + 1 - run[0].x, 1);
        if let Some(iteration) = phase.iteration.filter(|_| phase.iteration != numbered) {
            let number = format!("▏{}", iteration + 1);
            let width = number.chars().count() as u16;
            if run[0].x + width > columns[columns.len() - 1].x + 1 {
                break;
            }
            canvas.put(Rect { width, ..area }, &number, canvas.theme.strong(Paint::Accent));
            free_from = run[0].x + width + if names_phases { 0 } else { 3 };
            area = after(area, width);
            numbered = phase.iteration;
        }
        if names_phases {
            canvas.put(area, &label(phase, area.width.into()), canvas.theme.text(Paint::Dim));
        }
    }
}

/// The longest name that fits.
fn label(phase: Phase, width: usize) -> String {
    let names = match phase.kind {
        PhaseKind::Setup => ["set-up", "set", "s"],
        PhaseKind::Forward => ["forward", "fwd", "f"],
        PhaseKind::Backward => ["backward", "bwd", "b"],
        PhaseKind::Optimizer => ["optimizer", "opt", "o"],
    };
    let edge = if matches!(phase.kind, PhaseKind::Backward | PhaseKind::Optimizer) { '▏' } else { ' ' };
    names.into_iter().find(|name| name.len() < width).map(|name| format!("{edge}{name}")).unwrap_or_default()
}
