//! The cards that a dry run can play. `docs/dry-run.md` has the source of each figure.

use crate::base::{MIB, unknown};

/// What is set aside for the CUDA context and the libraries' own buffers. It was measured on one card only, an RTX PRO 6000.
pub const CONTEXT_ALLOWANCE: u64 = 660 * MIB;

#[derive(Debug, PartialEq, Eq)]
pub struct Card {
    /// For `--card`.
    pub name: &'static str,
    /// What CUDA calls it.
    pub full_name: &'static str,
    /// As CUDA reports it. It varies by about 1% with the driver.
    pub total: u64,
    /// The compute capability, as 86 for 8.6.
    pub capability: u32,
    pub sms: u32,
}

const fn card(name: &'static str, full_name: &'static str, mib: u64, capability: u32, sms: u32) -> Card {
    Card { name, full_name, total: mib * MIB, capability, sms }
}

/// From the smallest.
pub static CARDS: [Card; 16] = [
    card("t4", "Tesla T4", 15_095, 75, 40),
    card("v100-16gb", "Tesla V100-SXM2-16GB", 16_130, 70, 80),
    card("a10g", "NVIDIA A10G", 22_516, 86, 80),
    card("l4", "NVIDIA L4", 22_518, 89, 58),
    card("rtx4090", "NVIDIA GeForce RTX 4090", 24_081, 89, 128),
    card("rtx3090", "NVIDIA GeForce RTX 3090", 24_238, 86, 82),
    card("rtx5090", "NVIDIA GeForce RTX 5090", 32_101, 120, 170),
    card("v100-32gb", "Tesla V100-SXM2-32GB", 32_494, 70, 80),
    card("a100-40gb", "NVIDIA A100-SXM4-40GB", 40_339, 80, 108),
    card("l40s", "NVIDIA L40S", 45_458, 89, 142),
    card("a6000", "NVIDIA RTX A6000", 48_569, 86, 84),
    card("a100-80gb", "NVIDIA A100-SXM4-80GB", 81_039, 80, 108),
    card("h100", "NVIDIA H100 80GB HBM3", 81_079, 90, 132),
    card("rtx-pro-6000", "NVIDIA RTX PRO 6000 Blackwell Server Edition", 97_250, 120, 188),
    card("h200", "NVIDIA H200", 143_156, 90, 132),
    card("b200", "NVIDIA B200", 182_631, 100, 148),
];

impl Card {
    /// In any letter case, and with any separators.
    pub fn named(text: &str) -> Result<&'static Self, String> {
        let letters = |name: &str| name.to_lowercase().replace([' ', '-', '_'], "");
        let found = CARDS.iter().find(|card| [card.name, card.full_name].map(letters).contains(&letters(text)));
        found.ok_or_else(|| unknown("card", text, &CARDS.each_ref().map(|card| card.name)))
    }

    /// The card of that name. Failing that, of those whose `capability` is nearest, the one whose size is.
    pub fn most_like(name: Option<&str>, capability: Option<u64>, total: u64) -> &'static Self {
        let distance = |card: &&Self| {
            let is_other = name != Some(card.full_name);
            (is_other, capability.map(|own| own.abs_diff(card.capability.into())), card.total.abs_diff(total))
        };
        CARDS.iter().min_by_key(distance).unwrap_or(&CARDS[0])
    }

    /// What the allocator may take of it.
    pub fn capacity(&self) -> u64 {
        self.total - CONTEXT_ALLOWANCE
    }

    /// Before Ampere there is neither bfloat16 nor flash attention, so a job can take quite other memory.
    pub fn is_before_ampere(&self) -> bool {
        self.capability < 80
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_found_however_it_is_typed() {
        for text in ["a100-40gb", "A100 40GB", "a100_40gb", "NVIDIA A100-SXM4-40GB"] {
            assert_eq!(Card::named(text).map(|card| card.name), Ok("a100-40gb"));
        }
        assert!(Card::named("a100").is_err());
        assert!(CARDS.is_sorted_by_key(|card| card.total));
    }
}
