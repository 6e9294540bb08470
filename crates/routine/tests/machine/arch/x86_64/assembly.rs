//! Random runs of instructions. Each function loads the registers from `memory`, and stores them there at its end.

use std::fmt::Write;

use crate::lifted::{Random, WORDS};

/// r13 counts the conditions that have held, r14 is a small index and r15 points at `memory`.
const REGISTERS: [[&str; 4]; 12] = [
    ["al", "ax", "eax", "rax"],
    ["bl", "bx", "ebx", "rbx"],
    ["cl", "cx", "ecx", "rcx"],
    ["dl", "dx", "edx", "rdx"],
    ["sil", "si", "esi", "rsi"],
    ["dil", "di", "edi", "rdi"],
    ["bpl", "bp", "ebp", "rbp"],
    ["r8b", "r8w", "r8d", "r8"],
    ["r9b", "r9w", "r9d", "r9"],
    ["r10b", "r10w", "r10d", "r10"],
    ["r11b", "r11w", "r11d", "r11"],
    ["r12b", "r12w", "r12d", "r12"],
];
const ALL: &str = "o no b ae e ne be a s ns p np l ge le g";
const NO_OVERFLOW: &str = "b ae e ne be a s ns p np";

/// Each has the sizes that it comes in, its text, and the conditions that it defines.
///
/// In the text, `#` is the size's suffix, `R` a register, `M` memory, `E` either, `I` an immediate, `N` a small count,
/// `B` any byte, `K` a condition, `X` a vector register and `Y` that or aligned memory. `{a|b}` is a choice.
#[rustfmt::skip]
const PLAIN: &[(&str, &str, &str)] = &[
    ("bwlq", "{add|sub|and|or|xor|cmp|test}# {R|I}, E", ALL),
    ("bwlq", "{add|sub|and|or|xor|cmp}# E, R", ALL),
    ("bwlq", "cmp# R, R; {adc|sbb}# {R|I}, E", ALL),
    ("bwlq", "cmp# R, R; {inc|dec|neg|not}# E", ALL),
    ("bwlq", "mov# {R|I}, E", ""),
    ("bwlq", "mov# E, R", ""),
    ("b", "{add|sub|xor|mov|cmp}b {%ah|%bh|%cl|%dl}, {%al|%bl|%ch|%dh}", ""),
    ("b", "{movzb|movsb}{w E, %si|l E, %edi|q E, %r8}", ""),
    ("w", "{movzw|movsw}{l E, %edx|q E, %r9}", ""),
    ("l", "movslq E, %rbx", ""),
    ("q", "{cbtw|cwtl|cltq|cwtd|cltd|cqto}", ""),
    ("wlq", "lea# N(%rax,%rbp,{1|2|4|8}), R", ""),
    ("lq", "lea# -N(%esi,%edx), R", ""),
    ("lq", "bswap R", ""),
    ("bwlq", "cmp# R, R; setK {%al|%sil|%ch|N(%r15)}", ALL),
    ("wlq", "cmp# R, R; cmovK E, R", ALL),
    ("bwlq", "cmp# R, E; jK 1f; add# I, E; 1:", ""),
    ("bwlq", "{shl|shr|sar}# $1, E", ALL),
    ("bwlq", "{shl|shr|sar}# $N, E", NO_OVERFLOW),
    ("lq", "cmp# R, R; {shl|shr|sar}# %cl, E", NO_OVERFLOW),
    ("bw", "cmp# R, R; {shl|shr|sar}# %cl, E", "e s p"),
    ("bwlq", "cmp# R, R; {rol|ror}# $1, E", ALL),
    ("bwlq", "cmp# R, R; {rol|ror}# {%cl|$N}, E", NO_OVERFLOW),
    ("lq", "cmp# R, R; {shld|shrd}# {%cl|$N}, R, E", NO_OVERFLOW),
    ("bwlq", "{mul|imul}# E", "o b"),
    ("wlq", "imul# {E|I, E}, R", "o b"),
    ("wlq", "xor %edx, %edx; or $2, %rbx; mov %rbx, 8(%r15); div# 8(%r15)", ""),
    ("b", "movzbl %al, %eax; or $2, %cl; divb %cl", ""),
    ("b", "cbtw; or $2, %cl; and $-2, %cl; idivb %cl", ""),
    ("q", "or $2, %rsi; and $-2, %rsi; {cqto; idiv %rsi|cltd; idiv %esi|cwtd; idiv %si}", ""),
    ("wlq", "{bt|bts|btr|btc}# {R, R|$B, E}", "b ae"),
    ("lq", "movzbl %al, %eax; sub $99, %rax; {bt|bts|btc|lock btr|lock bts} %rax, 512(%r15)", "b"),
    ("wlq", "{bsf|bsr}# E, R", "e ne"),
    ("bwlq", "xchg# R, R", ""),
    ("bwlq", "xadd# R, E", ALL),
    ("bwlq", "cmpxchg# R, M", ALL),
    ("lq", "xchg# R, M", ""),
    ("lq", "lock {add|sub|and|or|xor|xadd|cmpxchg}# R, M", ALL),
    ("lq", "{|mov 520(%r15), %rax; }lock cmpxchg# R, 520(%r15)", ALL),
    ("lq", "{stc|clc}; lock {inc|dec}# M", "o b e s l le"),
    ("q", "push {R|I}; push M; pop R; pop E", ""),
    ("q", "call double_rax", ALL),
    ("q", "mov %r14, %rcx; inc %ecx; 1: add R, %rax; loop 1b", ""),
    ("bwlq", "lea 400(%r15), %rdi; lea 500(%r15), %rsi; {mov %r14d|mov $N}, %ecx; {|rep }{stos|movs}#; sub %r15, %rdi; sub %r15, %rsi", ""),
    ("q", "{movups|movaps|movdqu|movdqa} {Y, X|X, Y}", ""),
    ("q", "{movq R, X|movq X, R|movq M, X|movq X, M|movq X, X}", ""),
    ("l", "movd {E, X|X, E}", ""),
    ("q", "{movss|movsd|movlps|movhps} {M, X|X, M}", ""),
    ("q", "{movss|movsd|movlhps|movhlps} X, X", ""),
    ("q", "{pand|pandn|por|pxor|xorps|andps|pmuludq|pmullw|unpcklps|unpckhps|unpcklpd|unpckhpd} Y, X", ""),
    ("q", "{padd|psub}{b|w|d|q} Y, X", ""),
    ("q", "{pcmpeq|pcmpgt}{b|w|d} Y, X", ""),
    ("q", "punpck{l|h}{bw|wd|dq|qdq} Y, X", ""),
    ("q", "{pshufd|pshuflw|pshufhw|shufps|shufpd} $B, Y, X", ""),
    ("q", "{psllw|pslld|psllq|psrlw|psrld|psrlq|psraw|psrad|pslldq|psrldq} {$N|$17|$40}, X", ""),
    ("l", "{pmovmskb X, R|pextrw $B, X, R|pinsrw $B, R, X}", ""),
];

/// Those of x86-64-v3, which the processor that runs the test may lack.
#[rustfmt::skip]
const NEWER: &[(&str, &str, &str)] = &[
    ("wlq", "{lzcnt|tzcnt|popcnt}# E, R", "b e be"),
    ("wlq", "movbe# {M, R|R, M}", ""),
    ("lq", "{andn E, R|bzhi R, E|blsi E|blsr E|blsmsk E}, R", "b e s l"),
    ("lq", "bextr R, E, R", "b e"),
    ("lq", "{shlx R, E|shrx R, E|sarx R, E|rorx $B, E|mulx E, R}, R", ""),
    ("q", "{vpxor|vpaddq|vpsubd|vpunpckldq|vpcmpeqq} {Y, X, X|%ymm1, %ymm2, %ymm3|320(%r15), %ymm3, %ymm0}", ""),
    ("q", "vmovdqu {328(%r15), %ymm1|%ymm2, 440(%r15)|Y, X}", ""),
    ("q", "{vzeroupper|vextracti128 $1, %ymm3, Y|vinserti128 $B, Y, %ymm1, %ymm2|vpbroadcastd X, %ymm1|vpmovzxdq X, %ymm2}", ""),
    ("q", "{palignr $N, Y, X|pmovsxbw X, X|pextrq $1, X, R|pinsrq $1, R, X|movddup M, X|pmulld Y, X}", ""),
];

fn has_newer() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") && is_x86_feature_detected!("movbe")
}

fn expand(text: &str, size: usize, random: &mut Random) -> String {
    if let Some((before, (choices, after))) = text.split_once('{').and_then(|(a, b)| Some((a, b.split_once('}')?))) {
        let choice = random.pick(&choices.split('|').collect::<Vec<_>>());
        return expand(&format!("{before}{choice}{after}"), size, random);
    }
    let mut part = |letter: char| {
        let (letter, at) =
            (if letter == 'E' { random.pick(&['R', 'R', 'M']) } else { letter }, 320 + 8 * random.below(32));
        match letter {
            '#' => "bwlq"[size..][..1].into(),
            'R' => format!("%{}", random.pick(&REGISTERS)[size]),
            'M' => [format!("{at}(%r15)"), format!("{at}(%r15,%r14,8)"), format!("memory+{at}(%rip)")][random.below(3)]
                .clone(),
            'I' => format!("${}", (random.word() as i64) << (64 - (8 << size.min(2))) >> (64 - (8 << size.min(2)))),
            'N' => (1 + random.below(7)).to_string(),
            'B' => random.below(256).to_string(),
            'K' => random.pick(&ALL.split(' ').collect::<Vec<_>>()).into(),
            'Y' if random.below(3) == 0 => format!("{}(%r15)", at / 16 * 16),
            'X' | 'Y' => format!("%xmm{}", random.below(4)),
            other => other.into(),
        }
    };
    text.chars().map(&mut part).collect()
}

pub fn functions(count: usize, random: &mut Random) -> String {
    let forms = if has_newer() { [PLAIN, NEWER].concat() } else { PLAIN.into() };
    eprintln!("{} of {} forms can run on this processor", forms.len(), PLAIN.len() + NEWER.len());
    let mut text = format!(".data\n.globl memory\n.balign 64\nmemory: .zero {}\n", 8 * WORDS);
    text += ".text\ndouble_rax: add %rax, %rax\nret\n.section uprobe, \"ax\"\n";
    let general = REGISTERS.iter().enumerate().map(|(index, names)| ("mov", format!("%{}", names[3]), 8 * index));
    let vector = |index: usize| {
        if has_newer() {
            ("vmovdqu", format!("%ymm{index}"), 128 + 32 * index)
        } else {
            ("movdqu", format!("%xmm{index}"), 128 + 32 * index)
        }
    };
    let places: Vec<_> = general.chain((0..4).map(vector)).collect();
    let saved = ["rbx", "rbp", "r12", "r13", "r14", "r15"];
    for number in 0..count {
        writeln!(text, ".globl f{number}\nf{number}:").unwrap();
        saved.iter().for_each(|register| writeln!(text, "push %{register}").unwrap());
        text += "lea memory(%rip), %r15\nmov 96(%r15), %r14\nand $7, %r14d\nxor %r13d, %r13d\n";
        places.iter().for_each(|(name, register, at)| writeln!(text, "{name} {at}(%r15), {register}").unwrap());
        for _ in 0..8 {
            let (sizes, form, conditions) = random.pick(&forms);
            let size = "bwlq".find(char::from(random.pick(sizes.as_bytes()))).unwrap();
            writeln!(text, "{}", expand(form, size, random)).unwrap();
            for _ in 0..if conditions.is_empty() { 0 } else { 2 } {
                let condition = random.pick(&conditions.split(' ').collect::<Vec<_>>());
                writeln!(text, "lea (%r13,%r13), %r13; j{condition} 1f; lea 1(%r13), %r13; 1:").unwrap();
            }
        }
        places.iter().for_each(|(name, register, at)| writeln!(text, "{name} {register}, {at}(%r15)").unwrap());
        text += "mov %r13, 104(%r15)\n";
        saved.iter().rev().for_each(|register| writeln!(text, "pop %{register}").unwrap());
        text += "ret\n";
    }
    text
}
