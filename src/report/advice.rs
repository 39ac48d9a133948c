//! Advice in words. Each sentence opens with its basis, so that a reader knows how far to trust it.

use super::{Commands, Passage, Tone};
use crate::analysis::{Advice, Basis, Remedy, Verdict};
use crate::base::Bytes;

pub fn advice(verdict: &Verdict, commands: &Commands) -> Vec<Passage> {
    verdict.advice.iter().map(|advice| Tone::Good.says(sentence(advice, verdict, commands))).collect()
}

pub fn sentence(advice: &Advice, verdict: &Verdict, commands: &Commands) -> String {
    let opening = match advice.basis {
        Basis::Arithmetic => "By these figures",
        Basis::General => "In general",
    };
    let remedy = match &advice.remedy {
        Remedy::HoldLess { bytes } => format!("the job must hold at least {} less here.", Bytes(*bytes)),
        Remedy::LightenTheJob => "a smaller batch, checkpointing or lower precision lowers what is live.".into(),
        Remedy::RaiseLimit => {
            let call = verdict.spec.kind.framework.and_then(|framework| framework.limit_call);
            format!("the job needs a higher limit ({}), or must hold less.", call.unwrap_or("a setting"))
        }
        Remedy::Tune => {
            format!(
                "a setting may cure this. Next: `{}` replays it under others, and says if one gets past.",
                commands.line("tune")
            )
        }
    };
    format!("{opening}, {remedy}")
}
