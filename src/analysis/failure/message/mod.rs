//! What can be said of an OOM from its message alone, with its traceback and what its engine logged.

mod card;
mod checks;
mod step;

pub use card::{CardPart, CardPicture, CardWhole, Wanted};
pub use checks::{Certainty, MARGIN, MessageDiagnosis, least_request};
pub use step::{LibraryRemedy, MessageStep, SMALL_PROGRAM};

use super::serving::ServingVerdict;
use crate::analysis::{ArithmeticCause, CauseKind, DiagnosisKind, TracebackCause};
use crate::job::PhaseKind;
use crate::workload::{ExpandableRisk, FrameKind, Message, MessageSource, Stacks, StatedReason};

pub struct MessageVerdict<'a> {
    pub message: &'a Message,
    pub diagnosis: MessageDiagnosis,
    pub certainty: Certainty,
    pub next: MessageStep,
    /// As the message has it. An engine's own picture is in `serving`.
    card: Option<CardPicture>,
    /// The process id that is probably the job's own, as seen from outside its container.
    pub own_pid: Option<u64>,
    pub phase: Option<PhaseKind>,
    pub likely_cause: Option<TracebackCause>,
    pub serving: Option<ServingVerdict>,
    /// Only where the message or the report brings expandable segments up.
    pub expandable_risk: Option<ExpandableRisk>,
}

impl<'a> MessageVerdict<'a> {
    pub fn of(message: &'a Message, stacks: &Stacks) -> Self {
        let phase = phase(message, stacks);
        let own = card::probably_own(&message.figures);
        let card = card::of_message(message, own.map(|own| own.bytes));
        let by_figures = checks::diagnose(message, phase);
        let serving = ServingVerdict::of(message, stacks, by_figures.0, card.as_ref());
        let (diagnosis, certainty) = serving.as_ref().and_then(|serving| serving.diagnosis).unwrap_or(by_figures);
        let likely_cause = if serving.is_some() { None } else { likely_cause(message, stacks, diagnosis) };
        let is_brought_up = message.figures.advises_expandable
            || diagnosis == MessageDiagnosis::Fragmentation && message.source == MessageSource::Caching;
        let mut verdict = Self {
            message,
            diagnosis,
            certainty,
            next: MessageStep::ChangeFlags,
            card,
            own_pid: own.map(|own| own.pid),
            phase,
            likely_cause,
            serving,
            expandable_risk: ExpandableRisk::of_message(message, stacks).filter(|_| is_brought_up),
        };
        verdict.next = step::next(&verdict);
        verdict
    }

    /// The card as its engine budgets it, if the log shows that.
    pub fn picture(&self) -> Option<&CardPicture> {
        self.serving.as_ref().and_then(|serving| serving.card.as_ref()).or(self.card.as_ref())
    }

    /// By the message's own figures.
    pub fn part(&self, wanted: CardPart) -> Option<u64> {
        self.card.as_ref()?.part(wanted)
    }

    /// Whether what holds the card outside the allocator is mostly in the job's own process.
    pub fn is_held_by_itself(&self) -> bool {
        matches!(self.diagnosis, MessageDiagnosis::HeldElsewhere { .. })
            && self.part(CardPart::OwnOther) > self.part(CardPart::OtherProcesses)
    }

    pub fn cached_free(&self) -> Option<u64> {
        Some(self.message.figures.reserved?.saturating_sub(self.message.figures.allocated?))
    }

    pub fn cause(&self) -> Option<ArithmeticCause> {
        if self.diagnosis.kind() == DiagnosisKind::Limit {
            return Some(ArithmeticCause::Limit);
        }
        let figures = &self.message.figures;
        Some(if self.cached_free()? + figures.free? >= figures.request? {
            ArithmeticCause::Fragmentation
        } else {
            ArithmeticCause::Capacity
        })
    }
}

/// The one to lead with: the last that says most. What follows an OOM often fails with no figures at all.
pub fn leading(messages: &[Message]) -> usize {
    let interest = |&index: &usize| {
        let message = &messages[index];
        let is_of_engine =
            matches!(message.source, MessageSource::Vllm | MessageSource::Sglang | MessageSource::LlamaCpp);
        let figures = &message.figures;
        (
            !message.was_survived,
            // A process that was killed had got past its earlier OOMs.
            message.reason == Some(StatedReason::Killed),
            figures.total.is_some() || is_of_engine,
            figures.request.is_some() || is_of_engine,
            message.last_line,
        )
    };
    (0..messages.len()).max_by_key(interest).unwrap_or(0)
}

/// Only where the figures show that the job's own tensors are what is too much.
fn likely_cause(message: &Message, stacks: &Stacks, diagnosis: MessageDiagnosis) -> Option<TracebackCause> {
    let is_bare = message.source == MessageSource::Driver;
    let is_pytorchs =
        matches!(message.source, MessageSource::Caching | MessageSource::MallocAsync | MessageSource::Mps);
    let found = TracebackCause::of(message, stacks)
        .filter(|_| (is_pytorchs || is_bare) && !message.figures.is_over_an_exabyte)?;
    // A checkpoint goes to the GPU that saved it, which may be another job's, and every rank's goes to the same.
    if is_bare || matches!(diagnosis, MessageDiagnosis::HeldElsewhere { .. }) {
        return matches!(found.cause.kind, CauseKind::StateCopy { .. }).then_some(found);
    }
    match diagnosis {
        MessageDiagnosis::HadRoom
        | MessageDiagnosis::NoMps
        | MessageDiagnosis::Limit { .. }
        | MessageDiagnosis::Preemptive
        | MessageDiagnosis::OverReserve => None,
        _ => Some(found),
    }
}

/// From PyTorch's own frames. A backward pass may run a forward one again, so the outermost counts.
fn phase(message: &Message, stacks: &Stacks) -> Option<PhaseKind> {
    let mut phase = None;
    for frame in stacks.frames(message.stack) {
        let is_torchs = frame.owner == FrameKind::Torch;
        let is_in_optimizer = stacks.line(frame.line).path_has("torch/optim/");
        phase = match frame.function.rsplit('.').next().unwrap_or_default() {
            // People leave PyTorch's frames out of what they paste, and notebooks hide them.
            "forward" | "training_step" | "closure" => phase.or(Some(PhaseKind::Forward)),
            "__getitem__" if phase == Some(PhaseKind::Setup) => None,
            _ if !is_torchs => phase,
            "backward" | "_engine_run_backward" => Some(PhaseKind::Backward),
            // An optimizer may be given a closure that runs both passes.
            "step" | "wrapper" if is_in_optimizer => phase.or(Some(PhaseKind::Optimizer)),
            "_call_impl" => Some(PhaseKind::Forward),
            "_apply" | "load_state_dict" | "load" => phase.or(Some(PhaseKind::Setup)),
            _ => phase,
        };
    }
    phase
}
