//! A vector as a list of words, so that no vector register of the target is ever touched.

use crate::instruction::Size;
use crate::meaning::Term;

pub(super) type Words<'a> = Vec<Term<'a>>;

pub(super) fn lanes<'a>(size: Size, words: &[Term<'a>]) -> Words<'a> {
    let of_word = |&word: &Term<'a>| (0..64u64).step_by(size.bits() as usize).map(move |at| (word >> at).cut(size));
    words.iter().flat_map(of_word).collect()
}

pub(super) fn packed<'a>(size: Size, lanes: impl IntoIterator<Item = Term<'a>>) -> Words<'a> {
    let lanes: Words = lanes.into_iter().map(|lane| lane.cut(size)).collect();
    let word =
        |lanes: &[Term<'a>]| lanes.iter().rev().copied().reduce(|high, low| high << u64::from(size.bits()) | low);
    lanes.chunks(8 / size.bytes() as usize).filter_map(word).collect()
}

pub(super) fn lane_by_lane<'a>(
    size: Size,
    left: &[Term<'a>],
    right: &[Term<'a>],
    rule: impl Fn(Term<'a>, Term<'a>) -> Term<'a>,
) -> Words<'a> {
    packed(size, lanes(size, left).into_iter().zip(lanes(size, right)).map(|(left, right)| rule(left, right)))
}

pub(super) fn broadcast(size: Size, value: Term, words: usize) -> Words {
    packed(size, std::iter::repeat_n(value, 8 * words / size.bytes() as usize))
}

/// The two words that start so many bytes into `words`.
pub(super) fn window<'a>(words: &[Term<'a>], bytes: usize) -> Words<'a> {
    let (first, shift) = (bytes / 8, 8 * (bytes % 8) as u64);
    (first..first + 2)
        .map(|at| if shift == 0 { words[at] } else { words[at] >> shift | words[at + 1] << (64 - shift) })
        .collect()
}
