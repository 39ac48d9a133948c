//! Resize and Fork.

use super::*;

#[test]
fn a_copy_carries_the_values_and_what_counts_as_written() {
    let start = "alloc junk 64 | launch fill -> junk | alloc x 12 | free junk | write x 5 6";
    assert_eq!(values("textbook", &format!("{start} | resize x 16 | read x")), [5.0, 6.0, 0.0, 1.0].map(Some));
    assert_eq!(values("textbook", &format!("{start} | fork z x | write x 9 | read z")), [5.0, 6.0, 0.0].map(Some));
    let copied = |size| outcome("textbook", &format!("{start} | resize x {size} | alloc y 64 | launch copy x -> y"));
    assert_eq!([copied(8), copied(16)], ["", "uninitialized_read x"]);
}

#[test]
fn a_copy_takes_after_the_buffer_that_this_allocator_made() {
    let (sim, workload) = after(
        "torch",
        "alloc x 8 stream=1 pool=2 | alloc x 8 | resize x 1TiB | resize x 24 | resize x 1TiB | fork z x",
    );
    let request = sim.last_request(&workload).unwrap();
    assert_eq!((request.size, request.stream.0, request.pool.0, sim.copied(&workload)), (24, 1, 2, Some(24)));
}

#[test]
fn a_copy_that_cannot_be_made_changes_nothing() {
    for allocator in ["textbook", "paged", "cuda-async"] {
        assert_eq!(outcome(allocator, "alloc x 8 | free x | resize x 4"), "not_live");
        assert_eq!(outcome(allocator, "alloc x 8 | alloc y 8 | fork y x"), "already_live");
        let (sim, _) = after(allocator, "alloc x 8 | resize x 5GiB");
        assert_eq!((sim.reason(), sim.heap().requested_bytes()), (Some("out_of_memory"), 8));
    }
}

#[test]
fn a_shared_page_counts_once_and_outlasts_the_table_that_took_it() {
    let bytes = |steps: &str| {
        let (sim, _) = after("paged,page:16", &format!("alloc a 20 | fork b a | {steps}"));
        (sim.heap().requested_bytes(), sim.heap().busy_bytes())
    };
    assert_eq!(bytes("commit"), (20, 32));
    assert_eq!(bytes("resize b 22"), (26, 48));
    assert_eq!(bytes("resize b 18 | free a"), (18, 32));
    assert_eq!(bytes("reset"), (0, 0));
    assert_eq!(outcome("paged", "alloc a 8 | read a"), "not_contiguous");
    assert_eq!(outcome("paged,page:16", "alloc a 1GiB"), "too_large");
}
