//! Address against time, and a plan beside a run.

use super::*;

#[test]
fn a_click_on_a_rectangle_goes_to_that_time_and_picks_it_everywhere() {
    let mut app = app("knowing-the-future", &["G"]);
    let text = screen(&mut app);
    let (row, line) = text.lines().enumerate().skip(7).find(|(_, line)| line.contains("kept")).unwrap();
    let column = line[..line.find("kept").unwrap()].chars().count() as u16;
    let kind = MouseEventKind::Down(MouseButton::Left);
    app.handle(Event::Mouse(MouseEvent { kind, column, row: row as u16, modifiers: KeyModifiers::NONE }));
    let session = app.app.session().unwrap();
    let allocation = session.picked().unwrap().allocation.unwrap();
    assert_eq!(session.workload().buffer_name(allocation.buffer, allocation.born), "kept");
    assert!(session.picked().unwrap().block(session.sorted_blocks()).is_some());
}

#[test]
fn a_plan_comes_and_goes_and_is_made_anew_after_a_typed_step() {
    let mut app = sandbox(&[":alloc a 2MiB", ":alloc b 1MiB", "P"]);
    shows(&mut app, "plan  3 MiB");
    press(&mut app, &[":free a", ":alloc c 4MiB"]);
    shows(&mut app, "plan  5 MiB");
    press(&mut app, &["P"]);
    assert_eq!(app.run().unwrap().lanes.len(), 1);
}

#[test]
fn zooming_keeps_the_picked_buffer_in_sight() {
    let mut app = sandbox(&[":capacity 8GiB", ":allocator textbook"]);
    press(&mut app, &[":alloc big 1GiB", ":alloc tiny 64KiB", ":alloc more 1GiB", "V", "/tiny"]);
    let packing = |app: &mut Inspector| app.picture_of(Panel::Packing, 80, 24).unwrap().text();
    assert!(packing(&mut app).contains("big") && !packing(&mut app).contains("tiny"));
    press(&mut app, &["y"; 13]);
    assert!(packing(&mut app).contains("tiny"), "{}", packing(&mut app));
}
