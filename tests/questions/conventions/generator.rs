//! Writes programs whose functions have random signatures, and says what each is passed and returns.
//!
//! Every scalar gets a number that no other in its call has, so a value that is read from the wrong place shows.

use std::fmt::Write;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Cpp,
    Rust,
}

/// A scalar within a value.
#[derive(Clone)]
pub struct Leaf {
    /// How C reaches it, with `@` for the whole value.
    pub path: String,
    scalar: &'static str,
    pub number: i128,
    /// It is in an enum, which informer does not take apart.
    pub is_hidden: bool,
}

impl Leaf {
    /// Scripts compute with integers of up to 64 bits, and cannot read vector registers.
    pub fn suits_scripts(&self) -> bool {
        !self.path.is_empty()
            && !["float", "double", "f32", "f64", "128", "str"].iter().any(|it| self.scalar.contains(it))
    }
}

#[derive(Clone, Default)]
struct Type {
    name: String,
    leaves: Vec<Leaf>,
    /// A Rust expression, with `$` for each leaf.
    value: String,
}

pub struct Function {
    pub name: String,
    pub declaration: String,
    pub parameters: Vec<(String, Vec<Leaf>)>,
    pub result: Vec<Leaf>,
}

pub struct Generator {
    language: Language,
    state: u64,
    count: usize,
    definitions: String,
    setting: String,
    calls: String,
}

const C_SCALARS: [&str; 14] = [
    "int8_t",
    "short",
    "int",
    "int",
    "unsigned",
    "long",
    "long",
    "void *",
    "float",
    "float",
    "double",
    "double",
    "long double",
    "__int128",
];
const RUST_SCALARS: [&str; 11] =
    ["u8", "i16", "i32", "u32", "i64", "usize", "f32", "f64", "u128", "bool", "&'static str"];
/// What decides whether C++ may copy a class `#` in registers.
const SPECIAL_MEMBERS: [&str; 9] = [
    "~#() {}",
    "~#() = default; #(const # &) = default; #(# &&) = default;",
    "#(const # &other) { __builtin_memcpy((void *)this, (void *)&other, sizeof other); }",
    "#(const # &other, int = 0) { __builtin_memcpy((void *)this, (void *)&other, sizeof other); }",
    "#(# &&other) { __builtin_memcpy((void *)this, (void *)&other, sizeof other); }",
    "#(const # &) = delete; #(# &&) = default;",
    "#(int) {} static int shared;",
    "# &operator=(const # &) { return *this; } #(const # &) = default; #(# &&) = default;",
    "virtual void act() {}",
];

fn letter(place: usize) -> char {
    (b'a' + place as u8) as char
}

/// The leaves of a part, as those of the whole that reaches it by `step`.
fn within(part: &Type, step: &str) -> Vec<Leaf> {
    part.leaves.iter().map(|leaf| Leaf { path: leaf.path.replace('@', &format!("@{step}")), ..leaf.clone() }).collect()
}

impl Generator {
    /// The source of a program, and its functions in the order in which it calls them.
    pub fn program(language: Language, seed: u64, functions: usize) -> (String, Vec<Function>) {
        let (definitions, setting, calls) = Default::default();
        let mut generator = Self { language, state: seed, count: 0, definitions, setting, calls };
        let functions = (0..functions).map(|place| generator.function(format!("take_{place}"))).collect();
        let Self { definitions, setting, calls, .. } = generator;
        let source = match language {
            Language::Rust => {
                format!("#![allow(warnings)]\nuse std::hint::black_box;\n{definitions}fn main() {{\n{calls}}}\n")
            }
            _ => format!(
                "#include <stdint.h>\nvolatile long sink;\n#define ESCAPE(it) __asm__ volatile(\"\" : : \"r\"(&it) : \"memory\")\n\
                 {definitions}__attribute__((noinline)) void set(void) {{\n{setting}ESCAPE(sink);\n}}\n\
                 int main(void) {{\nset();\n{calls}}}\n"
            ),
        };
        (source, functions)
    }

    /// SplitMix64.
    fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound
    }

    fn one_in(&mut self, bound: usize) -> bool {
        self.below(bound) == 0
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.below(choices.len())]
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.count += 1;
        format!("{prefix}{}", self.count)
    }

    fn scalar(&mut self) -> Type {
        let scalar = self.pick(if self.language == Language::Rust { &RUST_SCALARS } else { &C_SCALARS });
        Type {
            name: scalar.into(),
            leaves: vec![Leaf { path: "@".into(), scalar, number: 0, is_hidden: false }],
            value: "$".into(),
        }
    }

    /// One that is small enough for informer to show.
    fn any_type(&mut self) -> Type {
        loop {
            let kind = self.nested(0);
            if kind.leaves.len() <= 4 {
                return kind;
            }
        }
    }

    fn nested(&mut self, level: usize) -> Type {
        let is_scalar = self.below(10) < 4 + 3 * level;
        match self.language {
            _ if is_scalar => self.scalar(),
            Language::Rust => self.rust_compound(level),
            _ => self.c_compound(level),
        }
    }

    fn c_compound(&mut self, level: usize) -> Type {
        let name = self.fresh("Type");
        let leaf = |path: &str, scalar| Leaf { path: path.into(), scalar, number: 0, is_hidden: false };
        let (definition, leaves) = match self.below(12) {
            0 => {
                let part = self.pick(&["float", "double", "long double"]);
                (format!("typedef _Complex {part} {name};"), vec![leaf("__real__ @", part), leaf("__imag__ @", part)])
            }
            1 => {
                let (part, size, length) = [("float", 8, 2), ("float", 16, 4), ("double", 16, 2)][self.below(3)];
                let leaves = (0..length).map(|place| leaf(&format!("@[{place}]"), part)).collect();
                (format!("typedef {part} {name} __attribute__((vector_size({size})));"), leaves)
            }
            2 => {
                let (used, other) = (self.scalar(), self.scalar());
                (
                    format!("typedef union {{ {} used; {} other; }} {name};", used.name, other.name),
                    within(&used, ".used"),
                )
            }
            _ => self.c_struct(&name, level),
        };
        writeln!(self.definitions, "{definition}").unwrap();
        Type { name, leaves, ..Type::default() }
    }

    fn c_struct(&mut self, name: &str, level: usize) -> (String, Vec<Leaf>) {
        let (mut base, mut body, mut leaves) = (String::new(), String::new(), Vec::new());
        let attribute = match self.below(10) {
            0 => "__attribute__((packed))",
            1 => self.pick(&["__attribute__((aligned(16)))", "__attribute__((aligned(32)))"]),
            _ => "",
        };
        let is_plain = self.language == Language::C || attribute.contains("packed");
        if !is_plain && level == 0 && self.one_in(4) {
            let base_name = self.fresh("Base");
            let (definition, inherited) = self.c_struct(&base_name, 1);
            writeln!(self.definitions, "{definition}").unwrap();
            (base, leaves) = (format!(": {base_name}"), inherited);
        }
        for place in 0..[0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4][self.below(12)] {
            let field = format!("{}_{}", letter(place), letter(level));
            let part = self.nested(if attribute.contains("packed") { 2 } else { level + 1 });
            match self.below(8) {
                0 => {
                    let length = 1 + self.below(3);
                    write!(body, "{} {field}[{length}]; ", part.name).unwrap();
                    leaves.extend((0..length).flat_map(|place| within(&part, &format!(".{field}[{place}]"))));
                }
                1 => {
                    write!(body, "int {field} : {}; ", 8 + self.below(20)).unwrap();
                    leaves.push(Leaf { path: format!("@.{field}"), scalar: "int8_t", number: 0, is_hidden: false });
                }
                _ => {
                    write!(body, "{} {field}; ", part.name).unwrap();
                    leaves.extend(within(&part, &format!(".{field}")));
                }
            }
        }
        if !is_plain && self.one_in(2) {
            let special = self.pick(&SPECIAL_MEMBERS);
            // A destructor takes away the move that a member may need.
            let moves = if special == "~#() {}" { "#(# &&) = default;" } else { "" };
            body += &format!("#() = default; {special} {moves}").replace('#', name);
        }
        (format!("typedef struct {attribute} {name} {base} {{ {body} }} {name};"), leaves)
    }

    fn rust_compound(&mut self, level: usize) -> Type {
        let (name, form) = (self.fresh("Type"), self.below(10));
        let count = if form < 5 { [0, 1, 1, 2, 2, 2, 3][self.below(7)] } else { 2 };
        let parts: Vec<_> = (0..count).map(|_| self.nested(level + 1)).collect();
        let list = |each: &dyn Fn(char, &Type) -> String| -> String {
            parts.iter().enumerate().map(|(place, part)| each(letter(place), part) + ", ").collect()
        };
        let leaves = |step: &dyn Fn(usize) -> String| (0..count).flat_map(|it| within(&parts[it], &step(it))).collect();
        let hidden = || parts[0].leaves.iter().map(|it| Leaf { is_hidden: true, ..it.clone() }).collect();
        let (name, value, leaves) = match form {
            0..3 => {
                let layout = self.pick(&["", "", "#[repr(C)]"]);
                let fields = list(&|field, part| format!("{field}: {}", part.name));
                writeln!(self.definitions, "{layout} struct {name} {{ {fields} }}").unwrap();
                let value = format!("{name} {{ {} }}", list(&|field, part| format!("{field}: {}", part.value)));
                (name, value, leaves(&|place| format!(".{}", letter(place))))
            }
            3..5 => {
                let (names, values) = (list(&|_, part| part.name.clone()), list(&|_, part| part.value.clone()));
                (format!("({names})"), format!("({values})"), leaves(&|place| format!(".__{place}")))
            }
            5 => {
                let leaves = ["[0]", "[1]"].iter().flat_map(|step| within(&parts[0], step)).collect();
                (format!("[{}; 2]", parts[0].name), format!("[{0}, {0}]", parts[0].value), leaves)
            }
            6 | 7 => (format!("Option<{}>", parts[0].name), format!("Some({})", parts[0].value), hidden()),
            8 => (format!("Result<{}, {}>", parts[0].name, parts[1].name), format!("Ok({})", parts[0].value), hidden()),
            _ => {
                writeln!(self.definitions, "enum {name} {{ One({}), Two({}), None }}", parts[0].name, parts[1].name)
                    .unwrap();
                (name.clone(), format!("{name}::One({})", parts[0].value), hidden())
            }
        };
        Type { name, leaves, value }
    }

    /// Numbers the leaves, and gives an expression for the value. The compiler may know a `constant`.
    fn value(&mut self, kind: &mut Type, last: &mut i128, is_constant: bool) -> String {
        let mut literals = Vec::new();
        for leaf in &mut kind.leaves {
            *last += 1;
            // Each half of a wide integer counts.
            leaf.number = match leaf.scalar {
                "bool" => 1,
                "long" | "i64" | "usize" => *last << 40 | *last,
                "__int128" | "u128" => *last << 64 | (*last + 1000),
                _ => *last,
            };
            literals.push(match (leaf.scalar, leaf.number) {
                ("bool", _) => "true".into(),
                ("&'static str", number) => format!("\"{number}\""),
                ("__int128", number) => format!("((__int128){} << 64 | {})", number >> 64, number as u64),
                (scalar, number) if self.language == Language::Rust => format!("{number}{scalar}"),
                (scalar, number) => format!("({scalar}){number}L"),
            });
        }
        if self.language == Language::Rust {
            let value = literals.iter().fold(kind.value.clone(), |value, literal| value.replacen('$', literal, 1));
            return if is_constant { value } else { format!("black_box::<{}>({value})", kind.name) };
        } else if is_constant && kind.value == "$" {
            return literals.remove(0);
        }
        let global = self.fresh("global");
        writeln!(self.definitions, "{} {global};", kind.name).unwrap();
        for (leaf, literal) in kind.leaves.iter().zip(literals) {
            writeln!(self.setting, "{} = {literal};", leaf.path.replace('@', &global)).unwrap();
        }
        if self.language == Language::C { global } else { format!("static_cast<{} &&>({global})", kind.name) }
    }

    fn function(&mut self, name: String) -> Function {
        let (is_rust, mut last) = (self.language == Language::Rust, 1);
        let (mut declared, mut passed, mut body, mut parameters) = (Vec::new(), Vec::new(), String::new(), Vec::new());
        let is_microsoft = self.language == Language::C && self.one_in(10) && cfg!(target_arch = "x86_64");
        for place in 0..[1, 2, 3, 4, 6, 9, 12][self.below(7)] {
            let (parameter, mut kind, is_constant) =
                (format!("given_{}", letter(place)), self.any_type(), self.one_in(8));
            passed.push(self.value(&mut kind, &mut last, is_constant));
            declared.push(if is_rust {
                format!("{parameter}: {}", kind.name)
            } else {
                format!("{} {parameter}", kind.name)
            });
            // It is left unused, has its address taken, or is read.
            match (self.below(8), is_rust) {
                (0, _) => {}
                (1 | 2, true) => write!(body, "black_box(&{parameter}); ").unwrap(),
                (1, false) => write!(body, "ESCAPE({parameter}); ").unwrap(),
                (_, true) => write!(body, "black_box({parameter}); ").unwrap(),
                (_, false) => {
                    for leaf in kind.leaves.iter().filter(|_| !self.one_in(8)) {
                        write!(body, "sink = (long){}; ", leaf.path.replace('@', &parameter)).unwrap();
                    }
                }
            }
            parameters.push((parameter, kind.leaves));
        }
        let mut result = self.any_type();
        let returned = self.value(&mut result, &mut last, false);
        let (mut declared, mut passed, kind) = (declared.join(", "), passed.join(", "), &result.name);
        let (declaration, call);
        if is_rust {
            let prefix = self.pick(&["", "", "", "", "#[track_caller]", "extern \"C\""]);
            declaration = format!("#[inline(never)] {prefix} fn {name}({declared}) -> {kind} {{ {body}{returned} }}");
            call = format!("{}({name}({passed}));", self.pick(&["black_box", "black_box", "black_box", "drop"]));
        } else {
            if self.one_in(10) && !is_microsoft {
                (declared, passed) = (declared + ", ...", passed + ", 0.5, 1");
            }
            let attributes = if is_microsoft { "noinline, ms_abi" } else { "noinline" };
            let prefix = format!("{} __attribute__(({attributes}))", self.pick(&["", "static"]));
            declaration =
                format!("{prefix} {kind} {name}({declared}) {{ sink = {}; {body}return {returned}; }}", self.count);
            call = format!(
                "{{ {kind} result = {name}({passed}); {} }}",
                if self.one_in(5) { "" } else { "ESCAPE(result);" }
            );
        }
        writeln!(self.definitions, "{declaration}").unwrap();
        writeln!(self.calls, "{call}").unwrap();
        Function { name, declaration, parameters, result: result.leaves }
    }
}
