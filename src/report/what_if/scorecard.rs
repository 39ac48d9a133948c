//! The text of `compare` on several workloads.

use super::comparison::searched;
use crate::analysis::ScorecardRow;
use crate::report::{Paragraph, Tone, spaced};

/// `names` are those of the workloads.
pub fn scorecard(scores: &[ScorecardRow], names: &[String]) -> Vec<Paragraph> {
    let lead = Tone::Heading.says(
        "Ranked by score: the mean, over the workloads, of the most that is live as a percentage of the smallest device on which it was seen to finish. \
         A failure counts as 0.",
    );
    let line = |rank: &str, score: &str, cells: String, searched: &str, allocator: &str| {
        format!("{rank:>2} {score:>5} {cells} {searched:>9}  {allocator}")
    };
    let numbers = (1..=names.len()).map(|number| format!("{:>6}", format!("[{number}]"))).collect();
    let mut table = vec![Tone::Heading.row(line("", "Score", numbers, "Searched", "Allocator"))];
    for score in scores {
        let cells = (0..names.len()).map(|workload| cell(score, workload)).collect();
        let tone = if score.needs.iter().all(Option::is_some) { Tone::Plain } else { Tone::Bad };
        let mean = format!("{:.1}", 100.0 * score.score);
        table.push(tone.row(line(
            &score.rank.to_string(),
            &mean,
            cells,
            &searched(score.blocks_searched()),
            score.allocator(),
        )));
    }
    let key = (1..).zip(names).map(|(number, name)| Tone::Dim.row(format!("[{number}] {name}"))).collect();
    let more =
        Tone::Dim.says("`compare` on one workload says where the memory went, and where the allocators diverge.");
    spaced([vec![lead], table, key, vec![more]])
}

fn cell(score: &ScorecardRow, workload: usize) -> String {
    let replay = &score.rows[workload].replay;
    let text = match replay {
        _ if replay.stop.is_some() || score.late_stops[workload].is_some() => "stops".into(),
        _ if replay.passes() => format!("{:.1}", 100.0 * score.utilisations[workload]),
        _ if replay.error.is_some() || replay.rejected_at_step.is_some() => "error".into(),
        _ => "OOM".into(),
    };
    format!("{text:>6}")
}
