//! What can be said of an OOM from its message alone. As for a heap, each kind has its own check, and the rest is unknown.

use serde::Serialize;

use super::diagnosis::ORDINARY_OVERHEAD;
use crate::analysis::{ArithmeticCause, BasicRemedy, DiagnosisKind};
use crate::base::{GIB, MIB};
use crate::job::PhaseKind;
use crate::workload::{Backend, FrameKind, Message, MessageFigures, MessageSource, ProcessUse, Stacks};

/// Each figure is rounded to a hundredth of a GiB, and a sum has several.
const MARGIN: u64 = 16 * MIB;
/// No card has this much.
const ABSURD_REQUEST: u64 = 1024 * GIB;
const TORCH_LIMIT: &str = "`set_per_process_memory_fraction`, or that option in PYTORCH_CUDA_ALLOC_CONF";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessageDiagnosis {
    RequestTooLarge,
    /// With `is_fragmented`, what is live and the request would fit under it.
    Limit {
        is_fragmented: bool,
    },
    /// More is live than the card has, so the driver has moved some to the host.
    Spilled,
    HeldElsewhere {
        outside: u64,
    },
    TooMuchLive {
        shortfall: u64,
    },
    /// The cache might have served, and is too small a share to be the cause.
    NearlyAllLive,
    Fragmentation,
    /// It failed with plenty free.
    HadRoom,
    /// The figures are too few.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    /// The figures allow nothing else.
    Certain,
    Likely,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CardPart {
    Live,
    Cached,
    /// This process's context and libraries.
    OwnOther,
    /// With the driver's own.
    OtherProcesses,
    /// Either of the last two.
    Outside,
    /// The message does not say what it is.
    Unknown,
    Free,
}

pub struct MessageVerdict<'a> {
    pub message: &'a Message,
    pub diagnosis: MessageDiagnosis,
    pub certainty: Certainty,
    pub next: BasicRemedy,
    /// The card from end to end. After a spill it comes to more than the card.
    pub card: Vec<(CardPart, u64)>,
    /// The process id that is probably the job's own, as seen from outside its container.
    pub own_pid: Option<u64>,
    pub phase: Option<PhaseKind>,
}

impl MessageDiagnosis {
    pub fn kind(self) -> DiagnosisKind {
        match self {
            Self::RequestTooLarge => DiagnosisKind::RequestTooLarge,
            Self::Limit { .. } => DiagnosisKind::Limit,
            Self::Spilled | Self::TooMuchLive { .. } | Self::NearlyAllLive => DiagnosisKind::TooMuchLive,
            Self::HeldElsewhere { .. } => DiagnosisKind::HeldElsewhere,
            Self::Fragmentation => DiagnosisKind::Fragmentation,
            Self::HadRoom | Self::Unknown => DiagnosisKind::Unknown,
        }
    }
}

impl<'a> MessageVerdict<'a> {
    pub fn cached_free(&self) -> Option<u64> {
        Some(self.message.figures.reserved?.saturating_sub(self.message.figures.allocated?))
    }

    pub fn cause(&self) -> Option<ArithmeticCause> {
        if let MessageDiagnosis::Limit { .. } = self.diagnosis {
            return Some(ArithmeticCause::Limit);
        }
        let figures = &self.message.figures;
        Some(if self.cached_free()? + figures.free? >= figures.request? {
            ArithmeticCause::Fragmentation
        } else {
            ArithmeticCause::Capacity
        })
    }

    pub fn of(message: &'a Message, stacks: &Stacks) -> Self {
        let (diagnosis, certainty) =
            CHECKS.iter().find_map(|check| check(message)).unwrap_or((MessageDiagnosis::Unknown, Certainty::Unknown));
        let own = probably_own(&message.figures);
        let mut verdict = Self {
            message,
            diagnosis,
            certainty,
            next: next_step(diagnosis, message),
            card: card(&message.figures, message.figures.own_process.or(own.map(|own| own.bytes))),
            own_pid: own.map(|own| own.pid),
            phase: phase(message, stacks),
        };
        let is_its_own = verdict.part(CardPart::OwnOther) > verdict.part(CardPart::OtherProcesses);
        if is_its_own && matches!(diagnosis, MessageDiagnosis::HeldElsewhere { .. }) {
            verdict.next = BasicRemedy::FindTheLibrary;
        }
        verdict
    }

    pub fn part(&self, wanted: CardPart) -> Option<u64> {
        self.card.iter().find(|(share, _)| *share == wanted).map(|&(_, bytes)| bytes)
    }
}

/// The one to lead with: the last that says most. What follows an OOM often fails with no figures at all.
pub fn leading(messages: &[Message]) -> usize {
    let interest = |&index: &usize| {
        let Message { figures, last_line, .. } = &messages[index];
        (figures.total.is_some(), figures.request.is_some(), *last_line)
    };
    (0..messages.len()).max_by_key(interest).unwrap_or(0)
}

type CheckResult = Option<(MessageDiagnosis, Certainty)>;

const CHECKS: [fn(&Message) -> CheckResult; 7] =
    [too_large, limit, spilled, had_room, held_elsewhere, too_much_live, fragmentation];

/// PyTorch prints the segment that it wanted. This is the least that the tensor can have been.
pub fn least_request(message: &Message) -> Option<u64> {
    let request = message.figures.request?;
    Some(match request {
        _ if message.source != MessageSource::Caching => request,
        _ if request == 2 * MIB => 1,
        _ if request == 20 * MIB => MIB,
        _ => request.saturating_sub(2 * MIB),
    })
}

fn too_large(message: &Message) -> CheckResult {
    let MessageFigures { request, total, is_over_an_exabyte, .. } = message.figures;
    match (request, total) {
        _ if is_over_an_exabyte => Some((MessageDiagnosis::RequestTooLarge, Certainty::Certain)),
        (Some(request), Some(total)) => {
            // A driver that spills is not bound by the card.
            let certainty = if spilled(message).is_some() { Certainty::Likely } else { Certainty::Certain };
            (request > total).then_some((MessageDiagnosis::RequestTooLarge, certainty))
        }
        (Some(ABSURD_REQUEST..), None) => Some((MessageDiagnosis::RequestTooLarge, Certainty::Likely)),
        _ => None,
    }
}

fn limit(message: &Message) -> CheckResult {
    let figures = &message.figures;
    let (limit, request, live) = (figures.limit?, figures.request?, figures.allocated?);
    let held = figures.reserved.unwrap_or(live) + figures.other_allocations.unwrap_or(0);
    // If the card was full too, a higher limit would not have helped.
    let had_room = figures.free.is_none_or(|free| free >= request);
    let is_fragmented = figures.reserved.is_some() && live + request + MARGIN <= limit;
    let certainty = if held + request > limit + MARGIN { Certainty::Certain } else { Certainty::Likely };
    (held + request + MARGIN > limit && had_room).then_some((MessageDiagnosis::Limit { is_fragmented }, certainty))
}

fn spilled(message: &Message) -> CheckResult {
    (message.figures.allocated? > message.figures.total?).then_some((MessageDiagnosis::Spilled, Certainty::Certain))
}

fn had_room(message: &Message) -> CheckResult {
    let figures = &message.figures;
    // A card refuses memory with a little still free.
    let little = (64 * MIB).max(figures.total.unwrap_or(0) / 100);
    (figures.free? > figures.request? + little).then_some((MessageDiagnosis::HadRoom, Certainty::Unknown))
}

fn held_elsewhere(message: &Message) -> CheckResult {
    let figures = &message.figures;
    let (total, free) = (figures.total?, figures.free?);
    let outside = total.checked_sub(free + figures.reserved?)?;
    let unusual = outside.saturating_sub(ORDINARY_OVERHEAD.min(total / 2));
    let is_cause = unusual > (total / 10).min(4 * GIB) && unusual + free >= figures.request?;
    is_cause.then_some((MessageDiagnosis::HeldElsewhere { outside }, Certainty::Likely))
}

fn too_much_live(message: &Message) -> CheckResult {
    let figures = &message.figures;
    let attainable = figures.reserved.zip(figures.free).map(|(reserved, free)| reserved + free).or(figures.total)?;
    let shortfall =
        (figures.allocated? + least_request(message)?).checked_sub(attainable).filter(|&bytes| bytes > 0)?;
    // What a private pool has free is counted as allocated.
    let doubt = MARGIN + figures.in_private_pools.unwrap_or(0);
    Some((
        MessageDiagnosis::TooMuchLive { shortfall },
        if shortfall > doubt { Certainty::Certain } else { Certainty::Likely },
    ))
}

fn fragmentation(message: &Message) -> CheckResult {
    let figures = &message.figures;
    let (live, free) = figures.allocated.zip(figures.free).filter(|_| figures.request.is_some())?;
    let Some(reserved) = figures.reserved else {
        let rest = figures.total?.saturating_sub(live + free);
        return (rest <= ORDINARY_OVERHEAD.min(live / 4))
            .then_some((MessageDiagnosis::NearlyAllLive, Certainty::Likely));
    };
    let is_large = reserved.saturating_sub(live) >= (reserved + free) / 20;
    Some((if is_large { MessageDiagnosis::Fragmentation } else { MessageDiagnosis::NearlyAllLive }, Certainty::Likely))
}

fn next_step(diagnosis: MessageDiagnosis, message: &Message) -> BasicRemedy {
    let list_processes = BasicRemedy::ListProcesses(message.backend);
    match (diagnosis, message.source, message.backend) {
        (MessageDiagnosis::RequestTooLarge, ..) => {
            BasicRemedy::ShrinkTheRequest { stack: message.stack, may_be_crowded: false }
        }
        _ if message.is_host_memory => BasicRemedy::CheckTheHost,
        (_, MessageSource::Mps, _) => BasicRemedy::HoldLessOnMps,
        (MessageDiagnosis::Limit { .. }, ..) => BasicRemedy::RaiseLimit { call: TORCH_LIMIT },
        (MessageDiagnosis::HeldElsewhere { .. } | MessageDiagnosis::HadRoom, ..)
        | (_, MessageSource::Driver | MessageSource::Paddle, _) => list_processes,
        (_, MessageSource::TensorFlow | MessageSource::Xla, _) => BasicRemedy::LogTheDump,
        (MessageDiagnosis::Unknown, MessageSource::MallocAsync, _) if message.figures.total.is_some() => list_processes,
        (_, MessageSource::MallocAsync, _) => BasicRemedy::RecordNatively,
        (_, _, Backend::Cuda | Backend::Hip) => BasicRemedy::Record(diagnosis.kind()),
        (MessageDiagnosis::Unknown, _, Backend::Xpu | Backend::Npu) => list_processes,
        (_, _, Backend::Xpu | Backend::Npu) => BasicRemedy::LightenTheJob,
    }
}

/// Of the process ids, the one that holds just more than the allocator does.
fn probably_own(figures: &MessageFigures) -> Option<ProcessUse> {
    let reserved = figures.reserved.filter(|_| figures.own_process.is_none())?;
    let near = reserved.saturating_sub(MARGIN)..=reserved + ORDINARY_OVERHEAD.max(reserved / 10);
    figures
        .processes
        .iter()
        .copied()
        .filter(|process| near.contains(&process.bytes))
        .min_by_key(|process| process.bytes)
}

/// `own` is all that this process holds.
fn card(figures: &MessageFigures, own: Option<u64>) -> Vec<(CardPart, u64)> {
    let Some(whole) = figures.total.or(figures.limit) else { return Vec::new() };
    let live = figures.allocated.unwrap_or(0);
    let cached = figures.reserved.map_or(0, |reserved| reserved.saturating_sub(live));
    let counted = live + cached + figures.other_allocations.unwrap_or(0);
    let free = figures.free.or(figures.other_allocations.map(|_| whole.saturating_sub(counted)));
    let rest = whole.saturating_sub(counted + free.unwrap_or(0));
    let mut shares = vec![(CardPart::Live, live), (CardPart::Cached, cached)];
    shares.extend(figures.other_allocations.map(|bytes| (CardPart::OwnOther, bytes)));
    match own {
        _ if figures.reserved.is_none() || free.is_none() => shares.push((CardPart::Unknown, rest)),
        None => shares.push((CardPart::Outside, rest)),
        Some(own) => {
            let own_other = own.saturating_sub(counted).min(rest);
            shares.extend([(CardPart::OwnOther, own_other), (CardPart::OtherProcesses, rest - own_other)]);
        }
    }
    shares.extend(free.map(|free| (CardPart::Free, free)));
    shares.retain(|&(_, bytes)| bytes > 0);
    shares
}

/// From PyTorch's own frames. A backward pass may run a forward one again, so the outermost counts.
fn phase(message: &Message, stacks: &Stacks) -> Option<PhaseKind> {
    let mut phase = None;
    for frame in stacks.frames(message.stack).filter(|frame| frame.owner == FrameKind::Torch) {
        let is_in_optimizer = stacks.line(frame.line).file.replace('\\', "/").contains("torch/optim/");
        phase = match frame.function.rsplit('.').next().unwrap_or_default() {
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
