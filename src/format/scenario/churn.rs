//! `Churn`: requests whose sizes and lifetimes are drawn from distributions.
//!
//! Saved files and marks depend on every draw. So the generator is spelt out, uses only whole numbers, and never changes.

use super::syntax::{Distribution, Item, Size, split_mix};

pub struct Churn<'a> {
    /// Each buffer is called this, and its number.
    name: &'a str,
    count: u32,
    size: &'a Distribution,
    /// In later requests that it outlives.
    lifetime: &'a Distribution,
    seed: u64,
    /// After each request, every older buffer is replaced by one that is larger by this.
    growth: Option<Size>,
    /// Whether what outlives the last request stays live.
    keep: bool,
}

pub enum ChurnStep {
    Alloc { name: String, size: u64 },
    Free { name: String },
}

/// One buffer, with all its replacements.
#[derive(Clone, Copy)]
pub struct ChurnBuffer {
    number: u64,
    size: u64,
    /// It is freed after the request of this number.
    last: u64,
}

struct ChurnRandom {
    seed: u64,
    throws: u64,
}

impl ChurnRandom {
    fn bits(&mut self) -> u64 {
        self.throws += 1;
        split_mix(self.seed, self.throws)
    }

    /// From 0 to `most`.
    fn up_to(&mut self, most: u64) -> u64 {
        ((u128::from(self.bits()) * (u128::from(most) + 1)) >> 64) as u64
    }

    /// Picks a doubling and a value in it, and keeps that the more often the lower it is in its doubling.
    fn log_uniform(&mut self, min: u64, max: u64) -> u64 {
        let doublings = (max / min).ilog2();
        loop {
            let low = min << self.up_to(doublings.into());
            let value = low.checked_add(self.up_to(if doublings == 0 { max - min } else { low - 1 }));
            if let Some(value) = value.filter(|&value| value <= max && self.up_to(value - 1) < low) {
                return value;
            }
        }
    }

    /// Von Neumann's method, which only compares: a fraction is kept if it starts a falling run of odd length.
    fn exponential(&mut self, mean: u64) -> u64 {
        let mut whole = 0_u64;
        loop {
            let fraction = self.bits();
            let mut last = fraction;
            let mut is_odd = true;
            while let Some(lower) = Some(self.bits()).filter(|&next| next < last) {
                last = lower;
                is_odd = !is_odd;
            }
            if is_odd {
                let part = (u128::from(mean) * u128::from(fraction) + (1 << 63)) >> 64;
                return whole.saturating_mul(mean).saturating_add(part as u64);
            }
            whole += 1;
        }
    }
}

impl Distribution {
    fn check(&self) -> Result<(), &'static str> {
        match self {
            Self::Uniform { min, max } | Self::LogUniform { min, max } if min.0 > max.0 => Err("`min` is above `max`"),
            Self::LogUniform { min: Size(0), .. } => Err("the `min` of a LogUniform must be at least 1"),
            Self::OneOf(values) if values.is_empty() => Err("OneOf needs a value to choose"),
            Self::Mix(parts) if parts.iter().all(|(weight, _)| *weight == 0) => Err("Mix needs a weight above 0"),
            Self::Mix(parts) => parts.iter().try_for_each(|(_, part)| part.check()),
            _ => Ok(()),
        }
    }

    /// About how many values a draw may look at.
    fn breadth(&self) -> usize {
        if let Self::Mix(parts) = self { parts.iter().map(|(_, part)| 1 + part.breadth()).sum() } else { 0 }
    }

    fn draw(&self, dice: &mut ChurnRandom) -> u64 {
        match self {
            Self::Fixed(value) => value.0,
            Self::Uniform { min, max } => min.0 + dice.up_to(max.0 - min.0),
            Self::LogUniform { min, max } => dice.log_uniform(min.0, max.0),
            Self::Exponential { mean } => dice.exponential(mean.0),
            Self::OneOf(values) => values[dice.up_to(values.len() as u64 - 1) as usize].0,
            Self::Mix(parts) => {
                let mut ticket = dice.up_to(parts.iter().map(|(weight, _)| u64::from(*weight)).sum::<u64>() - 1);
                for (weight, part) in parts {
                    match ticket.checked_sub((*weight).into()) {
                        Some(rest) => ticket = rest,
                        None => return part.draw(dice),
                    }
                }
                unreachable!("the ticket is below the sum of the weights")
            }
        }
    }
}

impl<'a> Churn<'a> {
    pub fn of(item: &'a Item) -> Option<Self> {
        let &Item::Churn { ref name, count, ref size, ref lifetime, seed, growth, keep } = item else { return None };
        Some(Self { name: name.as_deref().unwrap_or("c"), count, size, lifetime, seed, growth, keep })
    }

    /// What it counts for against the limit on steps, before any growth.
    pub fn weight(&self) -> usize {
        (self.count as usize).saturating_mul(2 + (self.name.len() + self.size.breadth() + self.lifetime.breadth()) / 64)
    }

    /// `rounds` are those of the repeats around it, so that each round draws anew.
    pub fn lives(&self, rounds: &[u64]) -> Result<Vec<ChurnBuffer>, &'static str> {
        self.size.check().and(self.lifetime.check())?;
        let seed = rounds.iter().fold(self.seed, |seed, &round| split_mix(seed, round));
        // With dice of their own, the sizes stay as they are when the lifetimes are changed.
        let [mut sizes, mut lifetimes] = [1, 2].map(|stream| ChurnRandom { seed: split_mix(seed, stream), throws: 0 });
        let life = |number: u64| ChurnBuffer {
            number,
            size: self.size.draw(&mut sizes).max(1),
            last: number.saturating_add(self.lifetime.draw(&mut lifetimes)),
        };
        Ok((0..self.count.into()).map(life).collect())
    }

    /// What growth adds to its weight.
    pub fn weight_of_growth(&self, lives: &[ChurnBuffer]) -> usize {
        let rounds = |life: &ChurnBuffer| (life.last.min(u64::from(self.count) - 1) - life.number) as usize;
        let each = 2 + self.name.len() / 64;
        self.growth.map_or(0, |_| lives.iter().map(rounds).fold(0, usize::saturating_add).saturating_mul(each))
    }

    /// Buffers that end together are freed oldest first.
    pub fn moves(&self, lives: &[ChurnBuffer], mut make: impl FnMut(ChurnStep)) {
        // A buffer and its replacement are live together, so they take turns at two names.
        let name = |life: &ChurnBuffer, now: u64| {
            let is_odd = self.growth.is_some() && (now - life.number) % 2 == 1;
            format!("{}{}{}", self.name, life.number, if is_odd { "b" } else { "" })
        };
        let mut ends = lives.to_vec();
        ends.sort_by_key(|life| life.last);
        let mut ends = ends.into_iter().peekable();
        let mut growing: Vec<ChurnBuffer> = Vec::new();
        for life in lives {
            let now = life.number;
            make(ChurnStep::Alloc { name: name(life, now), size: life.size });
            if let Some(Size(growth)) = self.growth {
                for older in &mut growing {
                    older.size = older.size.saturating_add(growth);
                    make(ChurnStep::Alloc { name: name(older, now), size: older.size });
                    make(ChurnStep::Free { name: name(older, now - 1) });
                }
                growing.push(*life);
                growing.retain(|life| life.last > now);
            }
            while let Some(ended) = ends.next_if(|life| life.last == now) {
                make(ChurnStep::Free { name: name(&ended, now) });
            }
        }
        for rest in ends.filter(|_| !self.keep) {
            make(ChurnStep::Free { name: name(&rest, u64::from(self.count) - 1) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draws(text: &str) -> Vec<u64> {
        let distribution: Distribution = ron::from_str(text).unwrap();
        let mut dice = ChurnRandom { seed: 1, throws: 0 };
        (0..20_000).map(|_| distribution.draw(&mut dice)).collect()
    }

    #[test]
    fn each_distribution_has_its_shape() {
        for (text, bound, share_below) in [
            ("Uniform(min: 100, max: 199)", 125, 0.25),
            ("LogUniform(min: 1000, max: 1000000)", 10_000, 1.0 / 3.0),
            ("LogUniform(min: 1000, max: 1500)", 1225, 0.5),
            ("Exponential(mean: 1000)", 500, 1.0 - (-0.5_f64).exp()),
            ("Exponential(mean: 1000)", 3000, 1.0 - (-3.0_f64).exp()),
            ("OneOf([1, 2, 3, 4])", 2, 0.25),
            ("Mix([(9, Fixed(1)), (0, Fixed(5)), (1, Fixed(7))])", 6, 0.9),
            ("LogUniform(min: 1, max: 18446744073709551615)", 1 << 32, 0.5),
        ] {
            let below = draws(text).into_iter().filter(|&value| value < bound).count() as f64 / 20_000.0;
            assert!((below - share_below).abs() < 0.012, "{text}: {below}");
        }
    }
}
