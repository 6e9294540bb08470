//! Values as Rust passes them.

use std::hint::black_box;

#[derive(Clone, Copy)]
enum Unit {
    Metre,
    Mile,
}

#[inline(never)]
fn measure(name: &str, zoom: u8, scale: f32, unit: Unit) -> i64 {
    black_box(name).len() as i64 - i64::from(zoom) + scale as i64 + unit as i64
}

fn main() {
    let unit = black_box([Unit::Metre, Unit::Mile])[1];
    println!("{}", measure(black_box(&"berlin.bin"[..6]), black_box(12), black_box(1.5), unit));
}
