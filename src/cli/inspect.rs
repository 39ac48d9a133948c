//! The inspector, and its screenshots.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use ratatui::layout::Size;

use super::diverted::DivertedOutput;
use super::input::{FILE_HELP, SetupFlags};
use super::output::{Format, remark, show};
use super::run::take_card;
use crate::base::{count_of, parse_seconds};
use crate::engine::{DeviceChoice, Setup};
use crate::format::is_group;
use crate::record::DetachedJob;
use crate::report::quiz::AnswerSheetJson;
use crate::report::{Tone, spaced};
use crate::tui::{self, ColourMode, Exit, Inspector, Panel, Preferences, TerminalOptions, Theme, animation};
use crate::workload::Workload;

#[derive(clap::Args)]
pub struct InspectFlags {
    #[arg(help = FILE_HELP)]
    pub file: Option<PathBuf>,
    /// More recordings of the same job. With these or a folder, there is a row for each rank and GPU
    #[arg(value_name = "FILE")]
    more: Vec<PathBuf>,
    /// Show in the Tree what has changed since the peak of this other run
    #[arg(long, value_name = "BEFORE", requires = "file")]
    diff: Option<PathBuf>,
    /// [default: as the terminal says]
    #[arg(long, value_enum, env = "VRAMSCOPE_THEME")]
    theme: Option<ColourMode>,
    /// Draw with ASCII alone
    #[arg(long, env = "VRAMSCOPE_ASCII", value_parser = clap::builder::FalseyValueParser::new())]
    ascii: bool,
    #[command(flatten)]
    flags: SetupFlags,
}

#[derive(clap::Args)]
pub struct Inspect {
    #[command(flatten)]
    pub shared: InspectFlags,
    #[arg(long, value_enum, default_value_t)]
    device: DeviceChoice,
    /// Run again whenever the file is saved, or one that a word of --program names
    #[arg(long)]
    watch: bool,
    /// Leave the mouse to the terminal, for selecting text
    #[arg(long)]
    no_mouse: bool,
    /// How the answers to a quiz are printed on exit. JSON can be sent to a file, while the screen stays on the terminal
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum PictureFormat {
    #[default]
    Text,
    Svg,
}

#[derive(clap::Args)]
pub struct Screenshot {
    #[command(flatten)]
    pub shared: InspectFlags,
    #[arg(long, value_enum, default_value_t)]
    format: PictureFormat,
    /// Columns and rows
    #[arg(long, value_name = "WxH", default_value = "120x40", value_parser = parse_screen)]
    size: Size,
    /// After this many steps or events [default: where the inspector opens]
    #[arg(long, value_name = "N")]
    at: Option<usize>,
    /// Only this panel, at the whole size
    #[arg(long, value_enum, ignore_case = true)]
    panel: Option<Panel>,
    /// Keys to press first, such as "s down z", or one whole `:` or `/` line. Repeat it for more
    #[arg(long, value_name = "KEYS")]
    keys: Vec<String>,
    /// Make the SVG an animation, with a frame before and after each --keys, each shown this long
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    animate: Option<Duration>,
    /// Accepted for symmetry: a screenshot never takes the GPU
    #[arg(long, value_enum, hide = true)]
    device: Option<DeviceChoice>,
}

pub fn parse_screen(text: &str) -> Result<Size, &'static str> {
    const USAGE: &str = "write it as 120x40, with each side from 1 to 1000";
    let side = |text: &str| text.trim().parse().ok().filter(|side| (1..=1000).contains(side)).ok_or(USAGE);
    let (width, height) = text.split_once(['x', 'X']).ok_or(USAGE)?;
    Ok(Size { width: side(width)?, height: side(height)? })
}

impl InspectFlags {
    fn preferences(&self, colour_mode: ColourMode) -> Preferences {
        Preferences {
            theme: Theme { colour_mode, ascii: self.ascii, hides_homes: false },
            limits: self.flags.limits(),
            choices: self.flags.choices(),
            remembers: true,
            more_files: self.more.clone(),
            baseline: self.diff.clone(),
        }
    }

    fn check(&self) -> Result<()> {
        let are_ranks = !self.more.is_empty() || self.file.as_ref().is_some_and(|file| file.is_dir() && is_group(file));
        if are_ranks { self.flags.ensure_none() } else { Ok(()) }
    }

    /// With its file loaded.
    pub fn for_pictures(&self, format: PictureFormat) -> Result<Inspector> {
        self.check()?;
        let colour_mode = if format == PictureFormat::Text { ColourMode::Mono } else { self.theme.unwrap_or_default() };
        let mut preferences = self.preferences(colour_mode);
        preferences.theme.hides_homes = true;
        Inspector::opened(self.file.clone(), preferences).map_err(|error| anyhow!(error))
    }
}

pub fn inspect(Inspect { shared, device, watch, no_mouse, format }: &Inspect) -> Result<()> {
    shared.check()?;
    if let Some(file) = &shared.file
        && let Some(command) = super::help::mistyped_command(file)
    {
        bail!("{}: there is no such file or command; did you mean `vramscope {command}`?", file.display());
    }
    if *device == DeviceChoice::Cuda {
        // Better an error now than a warning on the screen.
        take_card(*device, &Setup::as_written(Workload::empty()))?;
    }
    let diverted = if *format == Format::Json { DivertedOutput::to_terminal()? } else { None };
    if !io::stdout().is_terminal() {
        return Ok(
            io::stdout().write_all(shared.for_pictures(PictureFormat::Text)?.picture(120, 40).text().as_bytes())?
        );
    }
    let colour_mode = chosen_colour_mode(shared.theme);
    let mut inspector = Inspector::new(shared.file.clone(), shared.preferences(colour_mode.unwrap_or_default()));
    let options =
        TerminalOptions { device: *device, watch: *watch, mouse: !no_mouse, ask_colour_mode: colour_mode.is_none() };
    let ending = tui::run(&mut inspector, options);
    drop(diverted);
    ending.map_err(|error| anyhow!(error))?;
    let sheets = inspector.answer_sheets();
    let text = || spaced(sheets.iter().filter(|sheet| sheet.is_begun()).map(AnswerSheetJson::paragraphs));
    Ok(show(*format, text, || serde_json::json!({ "quizzes": sheets }))?)
}

/// `None` leaves it to the terminal.
fn chosen_colour_mode(theme: Option<ColourMode>) -> Option<ColourMode> {
    let wants_no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let colour_mode = theme.or(wants_no_colour.then_some(ColourMode::Mono));
    crossterm::style::force_color_output(colour_mode != Some(ColourMode::Mono));
    colour_mode
}

/// The screen of `record --live`. The job has the GPU, and has the command line too, so only the environment sets the look.
pub fn follow(job: DetachedJob) -> Result<Exit> {
    #[derive(clap::Parser)]
    struct Defaults {
        #[command(flatten)]
        shared: InspectFlags,
    }
    let Defaults { shared } = clap::Parser::try_parse_from(["vramscope"])?;
    let colour_mode = chosen_colour_mode(shared.theme);
    let mut inspector = Inspector::following(job, shared.preferences(colour_mode.unwrap_or_default()));
    let options = TerminalOptions {
        device: DeviceChoice::Sim,
        watch: false,
        mouse: true,
        ask_colour_mode: colour_mode.is_none(),
    };
    tui::run(&mut inspector, options).map_err(|error| anyhow!(error))
}

pub fn screenshot(Screenshot { shared, format, size, at, panel, keys, animate, .. }: &Screenshot) -> Result<()> {
    if animate.is_some() && *format == PictureFormat::Text {
        remark(&[Tone::Warning.says("vramscope: --animate does nothing without --format svg.")]);
    }
    let mut inspector = shared.for_pictures(*format)?;
    if let (Some(at), Some(run)) = (*at, inspector.run()) {
        if at > run.steps() {
            bail!("--at {at} is past the end: there are {}", count_of(run.steps(), run.workload().step_noun()));
        }
        inspector.seek(at);
    }
    let picture = |inspector: &mut Inspector| match *panel {
        Some(panel) => inspector.picture_of(panel, size.width, size.height),
        None => Ok(inspector.picture(size.width, size.height)),
    };
    let mut frames = vec![picture(&mut inspector)];
    for input in keys {
        inspector.perform(input).map_err(|error| anyhow!("--keys: {error}"))?;
        frames.push(picture(&mut inspector));
    }
    // The keys may be what brings the panel up, so only the last frame must have it.
    if let Some(Err(why)) = frames.last() {
        bail!("--panel: {why}");
    }
    let frames: Vec<_> = frames.into_iter().flatten().collect();
    let last = frames.len() - 1;
    let output = match (format, animate) {
        (PictureFormat::Text, _) => frames[last].text(),
        (PictureFormat::Svg, None) => animation(&frames[last..], 0.0),
        (PictureFormat::Svg, Some(time)) => animation(&frames, time.as_secs_f32()),
    };
    Ok(io::stdout().write_all(output.as_bytes())?)
}
