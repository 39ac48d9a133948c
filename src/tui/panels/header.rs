//! What is open and where the run stands, then the heap's totals.

use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;

use super::Canvas;
use crate::base::{Bytes, Count, count_of};
use crate::report::{Liveness, time_of_day};
use crate::tui::draw::{Paint, Styled, USED, row, width_of};
use crate::tui::state::{CardStatus, Colouring, Session};

pub const ROWS: usize = 2;

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session, card: Option<&CardStatus>) {
    let mut rest = canvas.line_right(row(area, 0), &position(canvas, session));
    rest = canvas.line_right(rest, &pulse(canvas, session));
    if area.width >= 100 {
        rest = canvas.put(rest, " vramscope ", canvas.theme.solid(Paint::Accent).bold());
    }
    let mut facts = Vec::new();
    if session.has_unsaved_changes() {
        facts.push(canvas.painted(" *", Paint::Warning));
    }
    let rank = session.workload().evidence.process().and_then(|process| process.rank);
    if let Some(rank) = rank.filter(|_| session.files().several_ranks().is_some()) {
        facts.push(canvas.strong(format!("  rank {rank}"), Paint::Accent));
    } else if session.run().lanes.len() == 1 || area.width >= 120 {
        facts.push(canvas.painted(format!("  {}", session.lane().name()), Paint::Accent));
    }
    facts.push(canvas.dim(format!("  {}", device(session, card))));

    // The title gives way to the facts, down to a few letters.
    let room = rest.width.saturating_sub(width_of(&facts)).max(12).min(rest.width);
    let after_title =
        canvas.put(Rect { width: room, ..rest }, &format!(" {}", session.workload().title), Style::new().bold());
    canvas.line(Rect { width: rest.right().saturating_sub(after_title.x), ..after_title }, &facts);
    totals(canvas, row(area, 1).inner(Margin::new(1, 0)), session);
}

/// How the job that we started has ended.
pub fn ending(canvas: &Canvas, session: &Session) -> Option<Styled> {
    let status = session.files().own_job()?.ending()?;
    // A shell, and so `record`, gives 128 more than the number of a signal.
    Some(match status.code() {
        Some(0) => canvas.strong(" ended ", Paint::Dim),
        Some(code @ 129..=159) => canvas.strong(format!(" ended by signal {} ", code - 128), Paint::Bad),
        Some(code) => canvas.strong(format!(" ended with status {code} "), Paint::Bad),
        None => canvas.strong(" ended by a signal ", Paint::Bad),
    })
}

/// For a live file: whether its job is running, whether the view keeps up, and the time at the cursor.
fn pulse(canvas: &Canvas, session: &Session) -> Vec<Styled> {
    let Some(live) = session.workload().evidence.live() else { return Vec::new() };
    let state = ending(canvas, session).unwrap_or_else(|| match Liveness::of(live.running_at()) {
        _ if live.last_seen == 0.0 => canvas.strong(" starting ", Paint::Dim),
        Liveness::Live if session.is_at_now() => canvas.strong(" • live ", Paint::Good),
        Liveness::Live => canvas.strong(" frozen ", Paint::Warning),
        silent @ Liveness::Silent(_) => canvas.strong(format!(" {silent} "), Paint::Bad),
        Liveness::Ended => canvas.strong(" ended ", Paint::Dim),
    });
    let time = if session.is_at_now() { Some(live.last_seen) } else { live.time_at(session.run().position()) };
    [state].into_iter().chain(time.filter(|&time| time > 0.0).map(|time| canvas.dim(time_of_day(time)))).collect()
}

fn position(canvas: &Canvas, session: &Session) -> [Styled; 3] {
    let playback = session.playback();
    let mode = if playback.is_playing {
        canvas.painted(format!("  ▶ {}/s ", Count(playback.steps_per_second() as u64)), Paint::Good)
    } else {
        canvas.dim(format!("  {} ", session.workload().step_noun()))
    };
    let run = session.run();
    [mode, Styled::bold(Count(run.position() as u64)), canvas.dim(format!("/{} ", Count(run.steps() as u64)))]
}

fn device(session: &Session, card: Option<&CardStatus>) -> String {
    if let Some(card) = card {
        return format!("{}, {} free", card.name, Bytes(card.free));
    }
    let evidence = &session.workload().evidence;
    let name = match session.files().gpus.len() {
        _ if !evidence.is_recorded() => "sim".into(),
        gpus @ 2.. => format!("{} (of {gpus})", evidence.owner()),
        _ => evidence.owner(),
    };
    let name = if evidence.dry_run().is_some() { format!("dry run, {name}") } else { name };
    match session.run().setup.budget.capacity {
        Some(capacity) => format!("{name}, {}", Bytes(capacity)),
        None => name,
    }
}

fn totals(canvas: &mut Canvas, area: Rect, session: &Session) {
    let totals = session.revision().totals(session.lane_index());
    // In any other colouring, blue is one kind of used block.
    let used_style = if session.view().colouring == Colouring::State { canvas.theme.text(USED) } else { Style::new() };
    let figure =
        |label: &str, bytes: u64, style: Style| vec![canvas.dim(label), Styled::new(Bytes(bytes), style.bold())];
    let if_any = |label: &str, bytes: u64, paint: Paint| {
        if bytes > 0 { figure(label, bytes, canvas.theme.text(paint)) } else { Vec::new() }
    };
    let gap = vec![canvas.dim("  ")];

    let reserved = [figure("reserved ", totals.reserved, Style::new()), gap.clone()].concat();
    let abbreviated = [figure("res. ", totals.reserved, Style::new()), gap.clone()].concat();
    let used = [figure("used ", totals.used, used_style), gap].concat();
    let free = [
        figure("free ", totals.free, canvas.theme.text(Paint::Good)),
        vec![canvas.dim(format!(" in {}", count_of(totals.free_blocks, "block")))],
        figure(", largest ", totals.largest_free, Style::new()),
    ]
    .concat();
    let held =
        [if_any("  pending ", totals.pending, Paint::Pending), if_any("  stranded ", totals.stranded, Paint::Stranded)]
            .concat();
    let wasted = if_any("  wasted inside blocks ", totals.wasted_inside, Paint::Dim);

    // The first that fits is shown. The free figures always stay, and `reserved` is the sum of the others.
    let choices: [&[&[Styled]]; 5] = [
        &[&reserved, &used, &free, &held, &wasted],
        &[&reserved, &used, &free, &held],
        &[&abbreviated, &used, &free, &held],
        &[&used, &free, &held],
        &[&used, &free],
    ];
    let fitting = choices.iter().map(|parts| parts.concat()).find(|line| width_of(line) <= area.width);
    canvas.line(area, &fitting.unwrap_or(free));
}
