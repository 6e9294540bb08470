//! Random functions in plain integer C, with what makes compilers write jump tables, block copies and magic numbers.

use super::{Random, WORDS, argument_places};

const PRELUDE: &str = r#"
#include <string.h>
typedef unsigned long word;
struct small { int a; short b; char c[3]; word d; };
struct large { word words[20]; };
static const short table[8] = {3, -1, 4, 1, -5, 9, 2, 6};
static const char *const names[3] = {"one", "three", "seven"};
static __attribute__((noinline)) word mix(word a, int b) { return a * 31 + b; }
static __attribute__((noinline)) word flip(word a, int b) { return ~a ^ b; }
static word (*const steps[2])(word, int) = {mix, flip};
static __attribute__((noinline)) word many(word a, word b, word c, word d, word e, word f, word g, int h) {
    return a + 2 * b + 3 * c + 5 * d + 7 * e + 11 * f + 13 * g + h;
}
static __attribute__((noinline)) struct small make(word a) { return (struct small){a, a >> 8, {1, a, 3}, ~a}; }
static __attribute__((noinline)) void bump(word *place, int by) { *place += by; }
"#;
const TYPES: [&str; 8] = ["word", "long", "unsigned", "int", "unsigned short", "short", "unsigned char", "signed char"];

/// `E` is an expression, `V` a variable, `T` a type, `N` a small number, `D` a divisor and `S` a statement.
#[rustfmt::skip]
const EXPRESSIONS: &[&str] = &[
    "(E + E)", "(E - E)", "(E * E)", "(E & E)", "(E | E)", "(E ^ E)", "(~E)", "(-E)", "(!E)", "((T)E)", "(E << N)", "(E >> N)",
    "((word)E << (E & 63))", "(E >> (E & 31))", "(E < E)", "(E >= E)", "(E == E)", "(E && E)", "(E || E)", "(E ? E : E)",
    "(E / D)", "(E % D)", "(E / ((E & 255) + 1))", "(E % ((E & 0xffff) + 2))", "memory[E & 63]", "table[E & 7]",
    "target[E & 31]", "((T *)target)[N]", "names[(word)V % 3][E & 3]", "mix(E, E)", "steps[E & 1](E, E)", "make(E).b",
    "many(V, V, V, V, V, V, E, E)", "(__builtin_popcountl(E) * 5)", "__builtin_clzl(E | 1)", "__builtin_ctz(E | 256)",
    "__builtin_bswap32(E)", "__builtin_bswap64(E)", "(word)((unsigned __int128)E * (word)E >> 64)", "local[E & 7]",
    "__builtin_add_overflow(V, E, &product)", "__builtin_mul_overflow(V, E, &product)", "(memcmp(target, memory, N) < 0)",
    "!strncmp((char *)target, \"ab\", N)", "__atomic_fetch_add(&memory[N], E, __ATOMIC_RELAXED)",
];
#[rustfmt::skip]
const STATEMENTS: &[&str] = &[
    "V = E;", "V += E;", "V ^= E;", "memory[N] = E;", "memory[E & 63] += E;", "((T *)memory)[E & 31] = E;", "local[E & 7] = E;",
    "if (E) { S } else { S }", "if (E < E) { S }", "bump(&product, E);", "bump(&memory[E & 7], E);",
    "for (int i = 0; i < N; i++) { memory[i] ^= V; S }",
    "{ unsigned n = fresh(N) & 7; for (unsigned i = 0; i < n; i++) V += target[i]; }",
    "{ word n = fresh(N); for (word i = 0; i < n && i < 12; i++) memory[i + 1] -= n; }",
    "switch (fresh(N) & 15) { case 0: S case 1: S break; case 2: S break; case 3: V++; break; case 5: V--; break; case 6: S }",
    "switch ((T)fresh(N)) { case 1: V += 7; break; case 2: V *= 3; break; case 3: S break; case 4: V = ~V; case 5: S break; default: S }",
    "switch (memory[N]) { case 0: V++; break; case 1: V <<= 1; break; case 2: S break; case 3: V -= 9; break; case 4: V ^= 5; }",
    "{ T i = fresh(N); if (i >= 0 && i < 40) memory[i]++; }",
    "{ int i = fresh(N); if (i >= 3 && i <= 12) memory[i] += 2; }",
    "if (registers[SECOND] < 16) memory[registers[SECOND]]++;",
    "{ word i = fresh(N); memory[i < 20 ? i : 20]++; }",
    "memory[fresh(N) % D % 64]++;", "memory[fresh(N) % 10]++;", "memory[(unsigned)fresh(N) % 7]++;", "memory[(unsigned short)fresh(N) % 60]++;",
    "{ word i = fresh(N); memory[i ? 63 - __builtin_clzl(i) : 0]++; }",
    "{ struct large copy = *(struct large *)target; copy.words[E & 15]++; *(struct large *)&memory[N] = copy; }",
    "{ struct large zeros = {0}; zeros.words[E & 15] = E; V += zeros.words[E & 15]; }",
    "{ struct small parts = make(E); V += parts.a + parts.c[1] + parts.d; }",
    "memset(&memory[N], E, D % 200);", "memset(memory, 0, fresh(N) & 127);", "memcpy(&memory[40], target + N, fresh(N) & 63);",
    "memmove((char *)memory + N, (char *)memory + N, D % 200);",
    "memory[50] += E, memory[51] += E;",
];

fn expand(text: &str, depth: usize, random: &mut Random) -> String {
    let letters: Vec<char> = text.chars().collect();
    let is_alone = |at: usize| {
        [at.wrapping_sub(1), at + 1]
            .iter()
            .all(|&it| letters.get(it).is_none_or(|it| !it.is_alphabetic() && *it != '_'))
    };
    let part = |(at, &letter): (usize, &char)| match letter {
        _ if !is_alone(at) => letter.into(),
        'E' if depth > 2 && random.below(4) == 0 => format!("({}){:#x}ul", random.pick(&TYPES), random.word()),
        'E' if depth <= 2 && random.below(3) != 0 => expand(random.pick(EXPRESSIONS), depth + 1, random),
        'E' | 'V' => format!("v{}", random.below(TYPES.len())),
        'S' => expand(random.pick(&STATEMENTS[..if depth > 0 { 7 } else { STATEMENTS.len() }]), depth + 1, random),
        'T' => random.pick(&TYPES).into(),
        'N' => (1 + random.below(12)).to_string(),
        'D' => random.pick(&[3, 7, 10, 16, 24, 100, 1000, 1_000_000_007]).to_string(),
        other => other.into(),
    };
    letters.iter().enumerate().map(part).collect()
}

pub fn functions(count: usize, random: &mut Random) -> String {
    let mut text = format!("{PRELUDE}word memory[{WORDS}];\n#define fresh(n) (((volatile word *)target)[n])\n");
    text += &argument_places();
    for number in 0..count {
        text += &format!("__attribute__((section(\"uprobe\"))) void f{number}(const word *registers) {{\n");
        text += "const word *target = (const word *)registers[FIRST];\nword product = 0;\nint local[8] = {1, 2};\n";
        TYPES.iter().enumerate().for_each(|(index, kind)| text += &format!("{kind} v{index} = memory[{index}];\n"));
        (0..7).for_each(|_| text += &(expand(random.pick(STATEMENTS), 0, random) + "\n"));
        (0..TYPES.len()).for_each(|index| text += &format!("memory[{}] = v{index};\n", 80 + index));
        text += "memory[90] = product;\n}\n";
    }
    text
}
