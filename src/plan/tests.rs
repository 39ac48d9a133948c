use std::time::Duration;

use super::*;

fn solve(lifetimes: &[Lifetime], capacity: Option<u64>) -> Plan {
    // Far more than any of these needs. Each ends by a proof.
    pack(lifetimes, PlanGoal { capacity, time: Duration::from_secs(600), threads: 2 }, &Progress::default()).unwrap()
}

/// Every packing with no needless gap comes from stacking the buffers in some order.
fn least_by_every_order(lifetimes: &[Lifetime], placed: &mut Vec<(usize, u64)>, height: u64, best: &mut u64) {
    if placed.len() == lifetimes.len() {
        *best = height;
    }
    for (index, next) in lifetimes.iter().enumerate() {
        if placed.iter().any(|&(other, _)| other == index) {
            continue;
        }
        let below = placed
            .iter()
            .filter(|&&(other, _)| lifetimes[other].lower < next.upper && next.lower < lifetimes[other].upper);
        let end = below.map(|&(_, end)| end).max().unwrap_or(0).next_multiple_of(next.align) + next.size;
        if height.max(end) < *best {
            placed.push((index, end));
            least_by_every_order(lifetimes, placed, height.max(end), best);
            placed.pop();
        }
    }
}

fn small_problem(seed: u64) -> Vec<Lifetime> {
    let mut random = fastrand::Rng::with_seed(seed);
    let aligns: &[u64] = [&[1][..], &[4], &[1, 2, 4], &[2, 3], &[2, 8]][random.usize(..5)];
    let times = random.u32(2..7);
    let largest = random.u64(3..12);
    let lifetime = |_| {
        let lower = random.u32(..times);
        let align = aligns[random.usize(..aligns.len())];
        Lifetime { lower, upper: lower + random.u32(1..4), size: random.u64(1..largest), align }
    };
    (0..2 + seed % 6).map(lifetime).collect()
}

#[test]
fn what_is_called_optimal_is_the_least_of_all_packings() {
    let mut over_the_bound = 0;
    for seed in 0..3000 {
        let lifetimes = small_problem(seed);
        let mut least = u64::MAX;
        least_by_every_order(&lifetimes, &mut Vec::new(), 0, &mut least);
        let plan = solve(&lifetimes, None);
        assert_eq!((plan.size, plan.floor), (least, least), "seed {seed}: {lifetimes:?}");
        assert_eq!(solve(&lifetimes, Some(least - 1)).floor, least, "seed {seed}");
        over_the_bound += usize::from(least > plan.lower_bound);
    }
    assert!(over_the_bound > 100, "only {over_the_bound} needed a proof");
}

/// A full rectangle, cut up at random. So a packing with no gap exists, and few others come near it.
fn jigsaw(pieces: usize, seed: u64) -> Vec<Lifetime> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut lifetimes = vec![Lifetime { lower: 0, upper: 40, size: 1024, align: 1 }];
    while lifetimes.len() < pieces {
        let index = random.usize(..lifetimes.len());
        let mut piece = lifetimes[index];
        if random.bool() && piece.upper - piece.lower > 1 {
            piece.lower = random.u32(piece.lower + 1..piece.upper);
            lifetimes[index].upper = piece.lower;
        } else if piece.size > 1 {
            piece.size = random.u64(1..piece.size);
            lifetimes[index].size -= piece.size;
        } else {
            continue;
        }
        lifetimes.push(piece);
    }
    random.shuffle(&mut lifetimes);
    lifetimes
}

#[test]
fn a_jigsaw_is_put_back_with_no_gap() {
    for seed in 0..30 {
        let plan = solve(&jigsaw(60, seed), None);
        assert_eq!((plan.size, plan.is_optimal()), (1024, true), "seed {seed}");
    }
}

#[test]
fn with_no_time_there_is_still_a_packing_and_no_claim() {
    let goal = PlanGoal { capacity: None, time: Duration::ZERO, threads: 1 };
    let plan = pack(&jigsaw(3000, 1), goal, &Progress::default()).unwrap();
    assert_eq!((plan.lower_bound, plan.floor), (1024, 1024));
    assert!(plan.size > 1024 && !plan.is_optimal());
}

#[test]
fn the_check_finds_an_overlap_only_while_both_are_live() {
    let lifetimes = [(0, 4), (4, 6), (3, 5)].map(|(lower, upper)| Lifetime { lower, upper, size: 8, align: 1 });
    assert_eq!(find_overlap(&lifetimes, &[0, 0, 8]), None);
    assert_eq!(find_overlap(&lifetimes, &[0, 0, 7]), Some(Overlap { earlier: 0, later: 2 }));
    assert_eq!(find_overlap(&lifetimes, &[0, 15, 8]), Some(Overlap { earlier: 2, later: 1 }));
}

#[test]
fn sizes_that_would_wrap_are_refused() {
    let huge = [Lifetime { lower: 0, upper: 1, size: u64::MAX, align: 1 }; 2];
    let goal = PlanGoal { capacity: None, time: Duration::ZERO, threads: 1 };
    assert!(matches!(pack(&huge, goal, &Progress::default()), Err(PlanError::TooLarge)));
}

#[test]
fn a_long_chain_is_packed_at_once() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut link = |lower, upper| Lifetime { lower, upper, size: random.u64(1..100_000), align: 64 };
    let mut chain: Vec<Lifetime> = (0..6000).map(|time| link(time, time + 2)).collect();
    chain.push(link(0, 6001));
    // Too long for the exact search, so without its own orders it would go on until the time is up.
    let goal = PlanGoal { capacity: None, time: std::time::Duration::from_secs(20), threads: 1 };
    assert!(pack(&chain, goal, &Progress::default()).unwrap().is_optimal());
}
