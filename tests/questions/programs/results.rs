//! Results that Rust and C return in different ways, and values that have a text.

use std::hint::black_box;

struct Point {
    x: i32,
    y: i32,
}

fn take_pair(n: i32) -> Point {
    Point { x: n + 1, y: n + 2 }
}

#[allow(improper_ctypes_definitions)]
extern "C" fn take_packed(n: i32) -> Point {
    Point { x: n + 1, y: n + 2 }
}

fn take_flagged(n: u32) -> (u32, bool) {
    (n + 1, n > 0)
}

fn take_triple(n: u32) -> [u32; 3] {
    [n, n + 1, n + 2]
}

fn take_text(mut text: String, empty: String, letter: char) -> String {
    text.push(letter);
    text + &empty
}

fn take_late(_: &str, _: &str, _: &str, _: u8, wide: (u128,), list: [u64; 3]) {
    black_box((wide, list));
}

#[inline(never)]
fn take_swapped(mut a: i32, mut b: i32) -> i32 {
    std::mem::swap(&mut a, &mut b);
    a * 10 + b
}

fn main() {
    black_box((take_pair(1).x, take_packed(1).y, take_flagged(1), take_triple(1)));
    black_box(take_text("caf".into(), String::new(), 'é'));
    take_late("", "", "", 0, (4,), [5, 6, 7]);
    black_box(take_swapped(black_box(1), black_box(2)));
}
