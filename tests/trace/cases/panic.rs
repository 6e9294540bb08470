/* A panic unwinds through a destructor.
 * build: rustc -O
 * build: rustc -O -C target-feature=+crt-static
 * calls: case::outer=3 case::risky=3 case::dropped=3
 * edges: case::outer>case::risky=3 case::outer>case::dropped=3
 * hooks: no
 */
#![crate_name = "case"]

use std::hint::black_box;

struct Guard;

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        dropped();
    }
}

#[inline(never)]
fn dropped() {
    black_box(1);
}

#[inline(never)]
fn risky(number: u32) -> u32 {
    assert!(black_box(number) > 9);
    number
}

#[inline(never)]
fn outer(number: u32) -> u32 {
    let _guard = Guard;
    risky(black_box(number)) + 1
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    assert!((0..3).all(|number| std::panic::catch_unwind(|| outer(number)).is_err()));
}
