//! Random runs of instructions. Each function loads the registers from `memory`, and stores them there at its end.

use std::fmt::Write;

use crate::lifted::{Random, WORDS};

/// So many registers take part, from the first on. x12 and x16 are scratch, x13 counts the conditions that have held,
/// x14 is a small index and x15 points at `memory`.
const GENERAL: usize = 12;
const VECTORS: usize = 6;
const CONDITIONS: [&str; 14] = ["eq", "ne", "cs", "cc", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"];

/// Each has the widths that it comes in, and its text. `{a|b}` is a choice.
///
/// `R` is a register of that width, `Z` that or zero, and `W` and `X` have one width. `#` is the width's letter. `S` is
/// a count below the width, `N` a small one, `I` twelve bits, `J` sixteen, `B` a byte, `F` flags, `L` a pattern of bits
/// and `K` a condition. `O` is an offset in `memory` and `M` a place there. `V` is a vector register, and `U` its number.
#[rustfmt::skip]
const PLAIN: &[(&str, &str)] = &[
    ("wx", "{add|sub|adds|subs} R, R, {I|I, lsl 12|Z|R, lsl S|R, lsr S|R, asr S}"),
    ("wx", "{add|sub|adds|subs} R, R, W, {uxtb|uxth|uxtw|sxtb|sxth|sxtw} {0|2|4}"),
    ("wx", "{cmp|cmn} R, {0|N|I|R}"),
    ("wx", "{and|orr|eor|ands} R, Z, L"),
    ("wx", "{and|orr|eor|ands|bic|orn|eon|bics} R, Z, R{|, lsl S|, lsr S|, asr S|, ror S}"),
    ("wx", "cmp R, R; {adc|adcs|sbc|sbcs} R, Z, Z"),
    ("wx", "{movz|movn|movk} R, J, lsl {0|16}"),
    ("x", "{movz|movn|movk} R, J, lsl {32|48}"),
    ("wx", "{ubfm|sbfm|bfm} R, R, S, S"),
    ("wx", "{lsl|lsr|asr|ror} R, R, {S|R}"),
    ("wx", "{sxtb|sxth} R, W"),
    ("x", "{sxtw R, W|sbfiz R, R, N, 32|ubfiz R, R, N, 32}"),
    ("wx", "extr R, R, R, S"),
    ("wx", "{rbit|rev|rev16|clz|cls} R, R"),
    ("x", "rev32 R, R"),
    ("wx", "{udiv|sdiv} R, R, R"),
    ("wx", "{udiv|sdiv} #12, #1, #2; msub R, #12, #2, #1"),
    ("wx", "{madd|msub} R, R, R, Z"),
    ("x", "{smaddl|smsubl|umaddl|umsubl} R, W, W, Z"),
    ("x", "{umulh|smulh} R, R, R"),
    ("wx", "cmp R, R; {csel|csinc|csinv|csneg} R, Z, Z, K"),
    ("wx", "cmp R, R; {ccmp|ccmn} R, {R|N|0}, F, K{|; ccmp R, R, F, K}{|; add R, R, N|; cset R, K|; tst R, R|; ldr R, M}"),
    ("wx", "{cbz R|cbnz R|tbz R, S|tbnz R, S|tbz W, 31|tbnz X, 63|b.K}, 1f; add R, R, I; 1:"),
    ("wx", "{ldr|str|ldrsb|ldrsh} R, {M|[x15, x14]|[x15, w14, uxtw]}"),
    ("w", "{ldrb|ldrh|strb|strh} Z, M"),
    ("x", "{ldr X|ldr qU|str X|ldrsw X}, [x15, {x14|w14, sxtw}]"),
    ("x", "add x12, x15, O; {ldr X, [x12, x14, lsl 3]|strh W, [x12, w14, sxtw 1]|ldr qU, [x12, w14, uxtw 4]}"),
    ("wx", "add x12, x15, O; {ldr R|str R|ldrsh R|strb W|ldr dU|str qU}, {[x12, -N]|[x12, N]!|[x12], -N}; sub X, x12, x15"),
    ("wx", "add x12, x15, O; {ldp #3, #4|stp R, Z|ldpsw x5, x6|ldp q1, q2|stp dU, dU|ldp s3, s0}, {[x12, -16]|[x12, 32]!|[x12], 16}; sub X, x12, x15"),
    ("wx", "adrp x12, memory+O0; {ldr|str} R, [x12, :lo12:memory+O0]"),
    ("x", "adrp x12, :got:memory; ldr x12, [x12, :got_lo12:memory]; ldr R, [x12, O]"),
    ("x", "{ldr x12, =memory|adr x12, memory}; str R, [x12, O]"),
    ("wx", "{ldr R|ldrsw X|ldr qU|ldr sU}, 2f; b 1f; 2: .word J0J, -I, N, -J; 1:"),
    ("x", "stp R, R, [sp, -32]!; str R, [sp, 16]; ldr R, [sp, {0|8|16}]; ldp x7, x8, [sp], 32"),
    ("x", "{bl double_x0|adr x12, double_x0; blr x12|bl signing}"),
    ("x", "add x12, x14, 1; 1: add R, R, R; subs x12, x12, 1; b.ne 1b"),
    ("wx", "add x12, x15, O; {ldar R|stlr R|ldarb W|stlrh W}, [x12]; {dmb ish|prfm pldl1keep, [x12]|nop}"),
    ("wx", "add x12, x15, O; 1: ld{|a}xr #0, [x12]; {add #1, #0, #2|mov #2, J; add #1, #0, #2|sub #1, #0, N|add #1, #2, #0|and #1, #0, #3|bic #1, #0, #2|orr #1, #0, L|eor #1, #2, #0}; st{|l}xr w4, #1, [x12]; cbnz w4, 1b"),
    ("wx", "add x12, x15, O; 1: ldaxr #0, [x12]; stlxr w4, {#1|#zr}, [x12]; cbnz w4, 1b"),
    ("wx", "add x12, x15, O; {|str #2, [x12]; |str #zr, [x12]; }1: ldaxr #0, [x12]; {cmp #0, #2; b.ne|cmp #0, N; b.ne|cmn #0, 1; b.ne|cbnz #0,} 2f; {|mov #1, J; |mov w5, N; }stlxr w4, #1, [x12]; cbnz w4, 1b; 2:"),
    ("x", "add x1, x15, O; bl __aarch64_{ldadd|ldclr|ldeor|ldset|swp}8_acq_rel; mov x1, 0; cmp x0, x0"),
    ("x", "add x2, x15, O; {|str x0, [x2]; }bl __aarch64_cas8_relax; mov x2, 0; cmp x0, x0"),
    ("x", "{ldr|str} {b|h|s|d|q}U, M"),
    ("x", "add x12, x15, O; {ld1|st1} ({v0.16b|v1.8b|v1.2d, v2.2d|v2.4h, v3.4h, v4.4h|v0.4s, v1.4s, v2.4s, v3.4s}), [x12]{|, x14}; sub X, x12, x15"),
    ("x", "add x12, x15, O; {ld1|st1} {(V.b)[13], [x12], 1|(V.h)[5], [x12]|(V.s)[1], [x12], 4|(V.d)[1], [x12]}; sub X, x12, x15"),
    ("x", "add x12, x15, O; ld1r (V.{8b|8h|2s|2d}), [x12]"),
    ("x", "fmov {dU, X|sU, W|X, dU|W, sU|dU, dU|sU, sU|V.d[1], X|X, V.d[1]}"),
    ("x", "{movi|mvni|orr|bic} V.{2s, B, lsl 24|4s, B|4s, B, lsl 8|4h, B|8h, B, lsl 8}"),
    ("x", "{movi V.16b, B|movi V.4s, B, msl 8|mvni V.2s, B, msl 16|movi V.2d, 0xff00ffff000000ff|movi dU, 0xff00}"),
    ("x", "dup {V.16b, W|V.4h, W|V.4s, W|V.2d, X|V.8b, V.b[9]|V.4s, V.s[3]|dU, V.d[1]|sU, V.s[1]}"),
    ("x", "{ins V.b[11], W|ins V.s[1], W|ins V.d[1], X|ins V.h[2], V.h[7]|ins V.d[0], V.d[1]}"),
    ("x", "{umov W, V.b[15]|umov W, V.s[2]|umov X, V.d[1]|smov W, V.h[3]|smov X, V.s[3]}"),
    ("x", "{and|bic|orr|orn|eor|bsl|bit|bif} {V.8b, V.8b, V.8b|V.16b, V.16b, V.16b}"),
    ("x", "{add|sub|cmeq|cmgt|cmge|cmhi|cmhs|cmtst|ushl|sshl} {V.8b, V.8b, V.8b|V.4s, V.4s, V.4s|V.2d, V.2d, V.2d|dU, dU, dU}"),
    ("x", "{mul|mla|mls|smax|umax|smin|umin|umaxp|sminp|addp} {V.4h, V.4h, V.4h|V.4s, V.4s, V.4s}"),
    ("x", "{zip1|zip2|uzp1|uzp2|trn1|trn2} {V.8b, V.8b, V.8b|V.8h, V.8h, V.8h|V.2s, V.2s, V.2s|V.2d, V.2d, V.2d}"),
    ("x", "{shl|ushr|sshr|usra|ssra|sli} {V.8b, V.8b, N|V.4s, V.4s, 31|V.2d, V.2d, {N|63}|dU, dU, N}"),
    ("x", "{ushr|sshr} {V.8h, V.8h, 16|V.2d, V.2d, 64}"),
    ("x", "{u|s}shll{ V.8h, V.8b|2 V.4s, V.8h| V.2d, V.2s|2 V.2d, V.4s}, {0|N}"),
    ("x", "{shll V.4s, V.4h, 16|shrn V.8b, V.8h, N|shrn2 V.4s, V.2d, 32|xtn V.4h, V.4s|xtn2 V.16b, V.8h}"),
    ("x", "{u|s}{addl|subl|mull|mlal|mlsl}{ V.8h, V.8b, V.8b|2 V.2d, V.4s, V.4s}"),
    ("x", "{u|s}{addw|subw}{ V.2d, V.2d, V.2s|2 V.4s, V.4s, V.8h}"),
    ("x", "{u|s}{addlp|adalp} {V.4h, V.8b|V.2d, V.4s}"),
    ("x", "{neg|abs} {V.8b, V.8b|V.4s, V.4s|V.2d, V.2d|dU, dU}"),
    ("x", "{cmeq|cmgt|cmge|cmle|cmlt} {V.4h, V.4h|V.2d, V.2d}, 0"),
    ("x", "{cnt V.16b, V.16b|not V.8b, V.8b|clz V.4s, V.4s|rev64 V.4s, V.4s|rev32 V.16b, V.16b|rev16 V.8b, V.8b}"),
    ("x", "cnt v1.8b, V.8b; {addv b1|uaddlv h1|addv b2}, v1.8b"),
    ("x", "{addv sU, V.4s|saddlv sU, V.8h|uaddlv dU, V.4s|umaxv bU, V.8b|sminv sU, V.4s|addp dU, V.2d}"),
    ("x", "{ext V.16b, V.16b, V.16b, {0|8|N|13}|ext V.8b, V.8b, V.8b, N}"),
    ("x", "movi v5.8b, 39; and v5.8b, v5.8b, V.8b; {tbl|tbx} V.8b, ({v1.16b|v2.16b, v3.16b}), v5.8b"),
];

/// Those of ARMv8.1, which the processor that runs the test may lack.
#[rustfmt::skip]
const NEWER: &[(&str, &str)] = &[
    ("wx", "add x12, x15, O; {ldadd|ldclr|ldeor|ldset|swp}{|a|l|al} R, Z, [x12]"),
    ("wx", "add x12, x15, O; {|str #3, [x12]; }cas{|al} #3, R, [x12]"),
];

/// The innermost choice that closes first.
fn choose(text: &str, random: &mut Random) -> Option<String> {
    let (start, after) = text.split_once('}')?;
    let (before, choices) = start.rsplit_once('{')?;
    Some(format!("{before}{}{after}", random.pick(&choices.split('|').collect::<Vec<_>>())))
}

fn expand(form: &str, width: char, random: &mut Random) -> String {
    let text = std::iter::successors(Some(form.to_owned()), |text| choose(text, random)).last().unwrap();
    // `O0` is one offset throughout.
    let text = text.replace("O0", &(320 + 16 * random.below(16)).to_string()).replace("J0J", "J * 32769");
    let bits = if width == 'w' { 32 } else { 64 };
    let mut part = |letter: char| match letter {
        '#' => width.into(),
        'Z' if random.below(4) == 0 => format!("{width}zr"),
        'R' | 'Z' => format!("{width}{}", random.below(GENERAL)),
        'W' | 'X' => format!("{}{}", letter.to_ascii_lowercase(), random.below(GENERAL)),
        'S' => random.below(bits).to_string(),
        'N' => (1 + random.below(7)).to_string(),
        'I' => random.below(1 << 12).to_string(),
        'J' => random.below(1 << 16).to_string(),
        'B' => random.below(256).to_string(),
        'F' => random.below(16).to_string(),
        'K' => random.pick(&CONDITIONS).into(),
        'L' => {
            let size = bits >> random.below(4);
            let run = u64::MAX >> (63 - random.below(size - 1));
            let pattern = (run * (u64::MAX / (u64::MAX >> (64 - size)))).rotate_left(random.below(64) as u32);
            format!("{:#x}", pattern >> (64 - bits))
        }
        'O' => (320 + 16 * random.below(16)).to_string(),
        'M' => format!("[x15, {}]", 320 + 16 * random.below(16)),
        'V' => format!("v{}", random.below(VECTORS)),
        'U' => random.below(VECTORS).to_string(),
        '(' => '{'.into(),
        ')' => '}'.into(),
        other => other.into(),
    };
    let text: String = text.chars().map(&mut part).collect();
    // A branch on a condition has no operand before its target.
    CONDITIONS.iter().fold(text, |text, it| text.replace(&format!("b.{it},"), &format!("b.{it}")))
}

pub fn functions(count: usize, random: &mut Random) -> String {
    let forms = if std::arch::is_aarch64_feature_detected!("lse") { [PLAIN, NEWER].concat() } else { PLAIN.into() };
    eprintln!("{} of {} forms can run on this processor", forms.len(), PLAIN.len() + NEWER.len());
    let mut text = format!(".arch armv8.1-a\n.data\n.globl memory\n.balign 64\nmemory: .zero {}\n", 8 * WORDS);
    text += ".text\ndouble_x0: bti c\nadd x0, x0, x0\nret\n";
    text += "signing: paciasp\nstr x30, [sp, -16]!\nbl double_x0\nldr x30, [sp], 16\nautiasp\nb double_x0\n";
    text += ".section uprobe, \"ax\"\n.balign 4\n";
    let general = (0..GENERAL).map(|index| format!("x{index}, [x15, {}]", 8 * index));
    let places: Vec<_> =
        general.chain((0..VECTORS).map(|index| format!("q{index}, [x15, {}]", 128 + 16 * index))).collect();
    for number in 0..count {
        writeln!(text, ".globl f{number}\nf{number}:\nstp x29, x30, [sp, -16]!").unwrap();
        text += "adrp x15, memory\nadd x15, x15, :lo12:memory\nldr x14, [x15, 96]\nand x14, x14, 7\nmov x13, 0\n";
        places.iter().for_each(|place| writeln!(text, "ldr {place}").unwrap());
        text += "cmp x0, x1\n";
        for _ in 0..8 {
            let (widths, form) = random.pick(&forms);
            writeln!(text, "{}", expand(form, random.pick(widths.as_bytes()).into(), random)).unwrap();
            for _ in 0..2 {
                writeln!(text, "b.{} 1f; add x13, x13, 1; 1: add x13, x13, x13", random.pick(&CONDITIONS)).unwrap();
            }
        }
        places.iter().for_each(|place| writeln!(text, "str {place}").unwrap());
        text += "str x13, [x15, 104]\nldp x29, x30, [sp], 16\nret\n.ltorg\n";
    }
    text
}
