//! Text, JSON and progress bars.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use crossterm::style::{ContentStyle, Stylize};
use crossterm::terminal::{Clear, ClearType};
use serde::Serialize;

use crate::base::{Progress, plain};
use crate::report::html::{self, PagePicture};
use crate::report::{Paragraph, Tone};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// For a report that can also be a page.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ReportFormat {
    #[default]
    Text,
    Json,
    /// One page to share, with the Timeline, the Map and the Tree
    Html,
    /// All three in one JSON object, for the Python package. They must be of one reading of the file
    #[value(hide = true)]
    All,
}

#[derive(Serialize)]
struct AllForms<J> {
    json: J,
    text: String,
    page: String,
}

impl ReportFormat {
    /// How the report names its file.
    pub fn name_of(self, file: &Path) -> &Path {
        if self == Self::Html { html::without_folders(file) } else { file }
    }

    pub fn show<J: Serialize>(
        self,
        title: &str,
        text: impl FnOnce() -> anyhow::Result<Vec<Paragraph>>,
        json: impl FnOnce() -> anyhow::Result<J>,
        pictures: impl FnOnce() -> anyhow::Result<Vec<PagePicture>>,
    ) -> anyhow::Result<()> {
        let mut printer = Printer::new(io::stdout());
        match self {
            Self::Text => printer.print(0, &text()?)?,
            Self::Json => printer.json(&json()?, true)?,
            Self::Html => printer.out.write_all(html::page(title, &text()?, &pictures()?).as_bytes())?,
            Self::All => {
                let text = text()?;
                let lines: Vec<_> = text.iter().map(|paragraph| plain(&paragraph.text)).collect();
                let page = html::page(title, &text, &pictures()?);
                printer.json(&AllForms { json: json()?, text: lines.join("\n"), page }, false)?;
            }
        }
        Ok(printer.finish()?)
    }
}

/// On a terminal it colours and wraps. In a pipe each paragraph is one plain line.
pub struct Printer<W: Write> {
    out: io::BufWriter<W>,
    width: Option<usize>,
}

impl<W: Write + IsTerminal> Printer<W> {
    pub fn new(out: W) -> Self {
        let width = out
            .is_terminal()
            .then(|| crossterm::terminal::size().map_or(80, |(columns, _)| usize::from(columns)).clamp(40, 120));
        Self { out: io::BufWriter::new(out), width }
    }

    pub fn print(&mut self, indent: usize, paragraphs: &[Paragraph]) -> io::Result<()> {
        for paragraph in paragraphs {
            let text = plain(&paragraph.text);
            let Some(width) = self.width else {
                writeln!(self.out, "{:indent$}{text}", "")?;
                continue;
            };
            let style = match paragraph.tone {
                Tone::Plain => ContentStyle::new(),
                Tone::Dim => ContentStyle::new().dim(),
                Tone::Heading => ContentStyle::new().bold(),
                Tone::Good => ContentStyle::new().dark_green(),
                Tone::Warning => ContentStyle::new().dark_yellow(),
                Tone::Bad => ContentStyle::new().dark_red().bold(),
            };
            let hanging = " ".repeat(paragraph.indent.min(width / 2));
            let wrapping = textwrap::Options::new(width - indent)
                .subsequent_indent(&hanging)
                .word_splitter(textwrap::WordSplitter::NoHyphenation)
                .word_separator(textwrap::WordSeparator::AsciiSpace);
            for line in if paragraph.is_row { vec![text.clone()] } else { textwrap::wrap(&text, wrapping) } {
                writeln!(self.out, "{:indent$}{}", "", style.apply(line))?;
            }
        }
        Ok(())
    }

    /// JSON escapes the control characters below space. A terminal acts on those above `~` too.
    pub fn json(&mut self, value: &impl Serialize, pretty: bool) -> io::Result<()> {
        let mut text = if pretty { serde_json::to_string_pretty(value)? } else { serde_json::to_string(value)? };
        let is_control = |c: char| c > '~' && c.is_control();
        if text.contains(is_control) {
            text =
                text.chars().map(|c| if is_control(c) { format!("\\u{:04x}", c as u32) } else { c.into() }).collect();
        }
        writeln!(self.out, "{text}")
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Prints one finding, in the format asked for.
pub fn show<J: Serialize>(
    format: Format,
    text: impl FnOnce() -> Vec<Paragraph>,
    json: impl FnOnce() -> J,
) -> io::Result<()> {
    let mut printer = Printer::new(io::stdout());
    match format {
        Format::Text => printer.print(0, &text())?,
        Format::Json => printer.json(&json(), true)?,
    }
    printer.finish()
}

/// To standard error, which may be gone.
pub fn remark(paragraphs: &[Paragraph]) {
    let mut printer = Printer::new(io::stderr());
    _ = printer.print(0, paragraphs).and_then(|()| printer.finish());
}

/// Shows a bar on a terminal, if the job takes long enough for one to be read.
pub fn with_progress<T>(job: impl FnOnce(&Progress) -> T) -> T {
    let progress = &Progress::default();
    std::thread::scope(|scope| {
        // Dropping the sender, when the job returns, tells the bar to go.
        let (_running, finished) = channel::<()>();
        if io::stderr().is_terminal() {
            scope.spawn(move || show_bar(progress, &finished));
        }
        job(progress)
    })
}

/// The first Ctrl-C cancels `progress`, for a job that then has something to show. Any other ends the process.
pub fn until_interrupted<T>(progress: &Progress, job: impl FnOnce() -> T) -> io::Result<T> {
    const INTERRUPTED: i32 = 130;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (interrupt, news) = channel::<()>();
    let finish = interrupt.clone();
    // The handler stays for the life of the process, and so must this thread.
    std::thread::spawn(move || {
        while runtime.block_on(tokio::signal::ctrl_c()).is_ok() {
            if interrupt.send(()).is_err() {
                std::process::exit(INTERRUPTED);
            }
        }
    });
    Ok(std::thread::scope(|scope| {
        scope.spawn(move || {
            _ = news.recv();
            progress.cancel();
        });
        let result = job();
        _ = finish.send(());
        result
    }))
}

fn show_bar(progress: &Progress, finished: &Receiver<()>) {
    const WIDTH: usize = 24;
    let erase = format!("\r{}", Clear(ClearType::CurrentLine));
    let mut is_shown = false;
    while finished.recv_timeout(Duration::from_millis(150)) == Err(RecvTimeoutError::Timeout) {
        let done = progress.fraction();
        let bar = "█".repeat((done * WIDTH as f64) as usize);
        _ = write!(
            io::stderr(),
            "{erase}{} {bar:░<WIDTH$} {:.0}%  {}",
            progress.stage(),
            100.0 * done,
            progress.last_remark()
        );
        is_shown = true;
    }
    if is_shown {
        _ = write!(io::stderr(), "{erase}");
    }
}
