//! Reading a session's file, and saving its run.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::WorkError;
use crate::analysis::{SaveLoss, lost_in_saving};
use crate::base::Progress;
use crate::edit::Edit;
use crate::engine::{ONLY_MESSAGES, OpenedFile, Setup, SetupChoices};
use crate::format::{FileStamp, Limits, Output, TailedFiles, scenario, write_atomically};
use crate::record::log_of;
use crate::tui::state::{Files, MayReplace, Revision, SaveConflict, SaveTarget, WorkOutcome};
use crate::workload::{Evidence, Workload};

const LOG_BYTES: u64 = 32 << 10;

/// With no path, the sandbox.
pub fn read(path: Option<PathBuf>, limits: Limits, progress: &Progress) -> Result<Files, WorkError> {
    match path {
        Some(path) => follow(path, Arc::default(), limits, progress),
        None => Ok(Files { gpus: vec![Arc::new(Workload::empty())], ..Files::default() }),
    }
}

pub fn follow(path: PathBuf, tails: Arc<TailedFiles>, limits: Limits, progress: &Progress) -> Result<Files, WorkError> {
    // Taken first, so that a write during the read counts as a change.
    let seen = FileStamp::of(&path);
    let OpenedFile { gpus, log: messages, .. } = OpenedFile::file(&path, Some(&tails), limits, progress)?;
    let first = gpus.first();
    Ok(Files {
        is_external: path.is_file() || path.as_os_str() == "-",
        seen,
        saves_to: first
            .is_some_and(|first| can_be_rewritten(&path, first))
            .then(|| SaveTarget { path: path.clone(), stamp: seen }),
        log: first.and_then(|first| first.evidence.live()).and_then(|_| tail(&log_of(&path))),
        source: Some(path),
        gpus,
        messages,
        tails,
        ..Files::default()
    })
}

/// A terminal pastes a line end as a carriage return. Dropping a file on it pastes the file's path.
pub fn pasted(text: &str, limits: Limits, progress: &Progress) -> Result<Files, WorkError> {
    if let Some([path]) = shlex::split(text).as_deref()
        && Path::new(path).is_file()
    {
        return read(Some(path.into()), limits, progress);
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let OpenedFile { gpus, log: messages, .. } = OpenedFile::text("what was pasted", &text, limits, progress)?;
    Ok(Files { gpus, messages, is_external: true, ..Files::default() })
}

/// Writing a scenario again keeps all but its comments.
fn can_be_rewritten(path: &Path, workload: &Workload) -> bool {
    let is_plain = |text: String| scenario::looks_like(&text) && !text.contains("//") && !text.contains("/*");
    matches!(workload.evidence, Evidence::Scenario)
        && path.is_file()
        && std::fs::read_to_string(path).is_ok_and(is_plain)
}

/// The error names the file.
pub fn run(files: &Files, choices: &SetupChoices, progress: &Progress) -> Result<Revision, String> {
    let mut choices = choices.afresh().with_offsets_of(files.gpus.first().ok_or(ONLY_MESSAGES)?);
    // The others name rows and events of the run that they were made in.
    choices.edits.retain(Edit::can_be_typed);
    let built = Setup::new(&files.gpus, &choices).and_then(|setup| Revision::build(setup, progress));
    built.map_err(|error| match &files.source {
        Some(path) => format!("{}: {error}", path.display()),
        None => error.to_string(),
    })
}

pub fn save(
    setup: Setup,
    path: PathBuf,
    may_replace: &MayReplace,
    progress: &Progress,
) -> Result<WorkOutcome, WorkError> {
    progress.begin("Saving", 0);
    let replayed = setup.without_gaps()?;
    let written = replayed.to_scenario();
    let text = scenario::write(&written);
    let loss = lost_in_saving(&replayed, &written, progress)?;
    let loss = loss.or(setup.workload.evidence.has_gaps().then_some(SaveLoss::OtherStretches));
    // These are asked as late as can be, since a long run takes a while to spell out.
    progress.advance(0)?;
    let cannot_write = |error| format!("cannot write {}: {error}", path.display());
    Output::Scenario.check(&path, None).map_err(cannot_write)?;
    if let Some(conflict) = conflict(&path, may_replace) {
        return Ok(WorkOutcome::NotSaved { setup, path, conflict });
    }
    write_atomically(&path, text.as_bytes()).map_err(cannot_write)?;
    let lacks_program = !setup.choices.programs.is_empty();
    let lacks_offsets = setup.built_in_placers().iter().any(|placer| !placer.spec(&setup.workload).suits_scenario());
    Ok(WorkOutcome::Saved {
        stamp: FileStamp::of(&path),
        path,
        steps: written.steps.len(),
        loss,
        lacks_program,
        lacks_offsets,
    })
}

pub fn write(kind: Output, path: PathBuf, content: &str) -> Result<WorkOutcome, WorkError> {
    let written = kind.check(&path, None).and_then(|()| write_atomically(&path, content.as_bytes()));
    written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    Ok(WorkOutcome::Written(path))
}

fn conflict(path: &Path, may_replace: &MayReplace) -> Option<SaveConflict> {
    let existing = path.canonicalize().ok()?;
    match may_replace {
        MayReplace::Confirmed => None,
        MayReplace::Own(Some(own)) if own.path.canonicalize().is_ok_and(|own| own == existing) => {
            (own.stamp != FileStamp::of(path)).then_some(SaveConflict::Changed)
        }
        MayReplace::Own(_) => Some(SaveConflict::Exists),
    }
}

pub fn tail(path: &Path) -> Option<Vec<String>> {
    let mut file = File::open(path).ok()?;
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(LOG_BYTES))).ok()?;
    let mut bytes = Vec::new();
    file.take(LOG_BYTES).read_to_end(&mut bytes).ok()?;
    // A progress bar rewrites its line after a carriage return.
    let latest = |line: &str| line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default().to_owned();
    Some(String::from_utf8_lossy(&bytes).lines().map(latest).collect())
}
