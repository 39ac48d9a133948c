//! The inspector, and its screenshots.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};

use super::input::{FILE_HELP, SetupFlags};
use super::run::take_card;
use crate::engine::{DeviceChoice, Setup};
use crate::tui::{self, App, Preferences, Shade, Theme, animation};
use crate::workload::Workload;

#[derive(clap::Args)]
pub struct Shared {
    #[arg(help = FILE_HELP)]
    file: Option<PathBuf>,
    /// [default: as the terminal says]
    #[arg(long, value_enum, env = "VRAMSCOPE_THEME")]
    theme: Option<Shade>,
    /// Draw with ASCII alone
    #[arg(long, env = "VRAMSCOPE_ASCII", value_parser = clap::builder::FalseyValueParser::new())]
    ascii: bool,
    #[command(flatten)]
    flags: SetupFlags,
}

#[derive(clap::Args)]
pub struct Inspect {
    #[command(flatten)]
    shared: Shared,
    #[arg(long, value_enum, default_value_t)]
    device: DeviceChoice,
    /// Reload the file whenever it is saved
    #[arg(long, requires = "file")]
    watch: bool,
    /// Leave the mouse to the terminal, for selecting text
    #[arg(long)]
    no_mouse: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Svg,
}

#[derive(clap::Args)]
pub struct Screenshot {
    #[command(flatten)]
    shared: Shared,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Columns and rows
    #[arg(long, value_name = "WxH", default_value = "120x40", value_parser = parse_screen)]
    size: (u16, u16),
    /// After this many steps or events [default: where the inspector opens]
    #[arg(long, value_name = "N")]
    at: Option<usize>,
    /// Keys to press first, such as "s down z", or one whole `:` or `/` line. Repeat it for more
    #[arg(long, value_name = "KEYS")]
    keys: Vec<String>,
    /// Make the SVG an animation, with a frame before and after each --keys, each shown this long
    #[arg(long, value_name = "SECONDS")]
    animate: Option<f32>,
    /// Accepted for symmetry: a screenshot never takes the GPU
    #[arg(long, value_enum, hide = true)]
    device: Option<DeviceChoice>,
}

fn parse_screen(text: &str) -> Result<(u16, u16), &'static str> {
    let side = |text: &str| text.trim().parse().ok().filter(|side| (1..=1000).contains(side));
    text.split_once(['x', 'X'])
        .and_then(|(width, height)| side(width).zip(side(height)))
        .ok_or("write it as 120x40, with each side from 1 to 1000")
}

impl Shared {
    fn app(&self, shade: Shade, device: DeviceChoice) -> App {
        let theme = Theme { shade, ascii: self.ascii };
        let mut app = App::new(Preferences {
            theme,
            limits: self.flags.limits(),
            device,
            choices: self.flags.choices(),
            watch: false,
        });
        if self.file.is_some() {
            app.open(self.file.clone());
        }
        app
    }

    /// With its file loaded.
    fn still(&self, shade: Shade) -> Result<App> {
        let mut app = self.app(shade, DeviceChoice::Sim);
        app.settle().map_err(|error| anyhow!(error))?;
        Ok(app)
    }
}

pub fn inspect(Inspect { shared, device, watch, no_mouse }: &Inspect) -> Result<()> {
    if *device == DeviceChoice::Cuda {
        take_card(*device, &Setup::as_written(Workload::sandbox()))?;
    }
    if !io::stdout().is_terminal() {
        return Ok(io::stdout().write_all(shared.still(Shade::Mono)?.picture(120, 40).text().as_bytes())?);
    }
    let shade = shared.theme.or(std::env::var_os("NO_COLOR").filter(|value| !value.is_empty()).map(|_| Shade::Mono));
    crossterm::style::force_color_output(shade != Some(Shade::Mono));
    let mut app = shared.app(shade.unwrap_or_default(), *device);
    app.settings.watch = *watch;
    tui::run(app, !no_mouse, shade.is_none()).map_err(|error| anyhow!(error))
}

pub fn screenshot(
    Screenshot { shared, format, size: (width, height), at, keys, animate, .. }: &Screenshot,
) -> Result<()> {
    let mut app = shared.still(if *format == Format::Text { Shade::Mono } else { shared.theme.unwrap_or_default() })?;
    if let (Some(at), Some(session)) = (*at, &mut app.session) {
        if at > session.run.steps() {
            bail!("--at {at} is past the end: there are {} {}s", session.run.steps(), session.workload().step_noun());
        }
        session.seek(at);
    }
    let mut frames = vec![app.picture(*width, *height)];
    for input in keys {
        app.perform(input).map_err(|error| anyhow!("--keys: {error}"))?;
        frames.push(app.picture(*width, *height));
    }
    let last = frames.len() - 1;
    let output = match (format, animate) {
        (Format::Text, _) => frames[last].text(),
        (Format::Svg, None) => animation(&frames[last..], 0.0),
        (Format::Svg, Some(seconds)) => animation(&frames, *seconds),
    };
    Ok(io::stdout().write_all(output.as_bytes())?)
}
