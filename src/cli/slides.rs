//! `vramscope slides`: every step of a scenario, as numbered pictures in a folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ratatui::layout::Size;

use super::inspect::{InspectFlags, PictureFormat, parse_screen};
use super::output::remark;
use crate::base::{Count, count_of};
use crate::format::{Output, write_atomically};
use crate::report::Tone;
use crate::tui::{Inspector, Panel, animation};

/// More steps than this make no slide show.
const MAX_STEPS: usize = 2000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub shared: InspectFlags,
    /// The folder, which is made if it is not there. 007.svg is the screen after 7 steps
    #[arg(short, long, value_name = "FOLDER")]
    output: PathBuf,
    #[arg(long, value_enum, default_value = "svg")]
    format: PictureFormat,
    /// Columns and rows
    #[arg(long, value_name = "WxH", default_value = "120x40", value_parser = parse_screen)]
    size: Size,
    /// Only this panel, at the whole size. A step that lacks it has no picture
    #[arg(long, value_enum, ignore_case = true)]
    panel: Option<Panel>,
    /// Also each stage of each step: 007-01.svg and so on, which sort before 007.svg
    #[arg(long)]
    stages: bool,
    /// The first picture is after this many steps
    #[arg(long, value_name = "N", default_value_t = 0)]
    from: usize,
    /// The last is after this many [default: all]
    #[arg(long, value_name = "N")]
    to: Option<usize>,
}

struct Slide {
    path: PathBuf,
    content: String,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let mut inspector = arguments.shared.for_pictures(arguments.format)?;
    let run = inspector.run().context("name a scenario or a trace, as in `vramscope slides merges -o merges`")?;
    let (first, last) = (arguments.from, arguments.to.unwrap_or(usize::MAX).min(run.end()));
    ensure!(first <= last, "--from {first} is after the last picture, which is at {last}");
    ensure!(
        last - first <= MAX_STEPS,
        "that is {}; choose at most {} with --from and --to",
        count_of(last - first, run.workload().step_noun()),
        Count(MAX_STEPS as u64)
    );
    let digits = run.end().to_string().len().max(3);

    let mut slides = Vec::new();
    for position in first..=last {
        inspector.seek(position);
        let stages = if arguments.stages { inspector.stage_count() } else { 0 };
        slides.extend(slide(&mut inspector, &format!("{position:0digits$}"), arguments));
        for stage in 0..stages {
            inspector.show_stage(stage);
            slides.extend(slide(&mut inspector, &format!("{position:0digits$}-{:02}", stage + 1), arguments));
        }
    }
    if slides.is_empty() {
        bail!("--panel: none of these steps has that panel, or the size is too small for it");
    }
    save(&slides, &arguments.output, arguments.shared.file.as_deref())?;
    remark(&[Tone::Plain.says(format!(
        "Wrote {} to {}.",
        count_of(slides.len(), "picture"),
        arguments.output.display()
    ))]);
    let names = arguments.output.read_dir()?.flatten().map(|entry| entry.file_name());
    let numbered =
        names.filter(|name| name.to_string_lossy().starts_with(|first: char| first.is_ascii_digit())).count();
    if let older @ 1.. = numbered.saturating_sub(slides.len()) {
        let older = count_of(older, "numbered file");
        remark(&[Tone::Warning.says(format!("The folder also has {older} from before, which will sort among these."))]);
    }
    Ok(())
}

fn slide(inspector: &mut Inspector, name: &str, arguments: &Arguments) -> Option<Slide> {
    let Size { width, height } = arguments.size;
    let frame = match arguments.panel {
        Some(panel) => inspector.picture_of(panel, width, height).ok()?,
        None => inspector.picture(width, height),
    };
    let (extension, content) = match arguments.format {
        PictureFormat::Text => ("txt", frame.text()),
        PictureFormat::Svg => ("svg", animation(&[frame], 0.0)),
    };
    Some(Slide { path: arguments.output.join(format!("{name}.{extension}")), content })
}

/// Nothing is written unless all can be.
fn save(slides: &[Slide], folder: &Path, input: Option<&Path>) -> Result<()> {
    let about = |path: &Path, error: std::io::Error| anyhow!("{}: {error}", path.display());
    for Slide { path, .. } in slides {
        Output::Screenshot.check(path, input).map_err(|error| about(path, error))?;
    }
    std::fs::create_dir_all(folder).map_err(|error| about(folder, error))?;
    for Slide { path, content } in slides {
        write_atomically(path, content.as_bytes()).map_err(|error| about(path, error))?;
    }
    Ok(())
}
