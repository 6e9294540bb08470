//! The lifter against the processor. Generated functions run twice: linked into a program, and lifted, verified and
//! emitted. Each works on the global `memory`, which must come out the same.

mod c;

use std::mem::offset_of;
use std::process::Command;

use abi::arch::{ContextWord, Word};
use routine::maps::{Area, Memory};
use routine::object::{Content, Description, Variable};
use routine::types::{Records, Type};

use crate::arch::{self, assembly};
use crate::native::Machine;

pub const WORDS: usize = 96;
const INPUTS: usize = 12;

/// Gives each function the same words twice: as `memory`, and as the target's memory behind its first register.
const DRIVER: &str = r#"
#include <stdio.h>
#include <string.h>
extern unsigned long memory[WORDS];
int main(void) {
    unsigned long input[WORDS], registers[64] = {0};
    FILE *inputs = fopen("inputs", "r");
    for (unsigned number = 0; fread(input, sizeof input, 1, inputs); number++) {
        memcpy(memory, input, sizeof input);
        registers[FIRST] = (unsigned long)input, registers[SECOND] = input[0];
        functions[number / INPUTS](registers);
        fwrite(memory, sizeof input, 1, stdout);
    }
}
"#;

pub struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let product = u128::from(self.0) * u128::from(self.0 ^ 0xd6e8_feb8_6659_fd93);
        product as u64 ^ (product >> 64) as u64
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.next() as usize % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Often near an edge of some width.
    pub fn word(&mut self) -> u64 {
        let edge: u64 = self.pick(&[0, 0, 1 << 7, 1 << 8, 1 << 15, 1 << 16, 1 << 31, 1 << 32, 1 << 63]);
        if self.below(3) == 0 { self.next() } else { edge.wrapping_add(self.below(7) as u64).wrapping_sub(3) }
    }
}

struct Undescribed;

impl Description for Undescribed {
    fn variable(&mut self, _: Variable, _: &mut Records) -> Option<(String, Type)> {
        None
    }

    fn map_field(&mut self, _: Variable, _: &str, _: &mut Records) -> Option<Type> {
        None
    }

    fn structs(&mut self, _: &mut Records) -> Vec<Type> {
        Vec::new()
    }
}

/// Where the first two arguments are among the registers, for C.
fn argument_places() -> String {
    format!("enum {{ FIRST = {}, SECOND = {} }};\n", Word::ARGUMENTS[0].index(), Word::ARGUMENTS[1].index())
}

/// `source` has the routines `f0`, `f1` and so on.
fn compare(file: &str, source: &str, functions: usize, compiler: &str, random: &mut Random) {
    // It stays if the test fails.
    let folder = std::mem::ManuallyDrop::new(tempfile::tempdir().unwrap());
    let inputs: Vec<[u64; WORDS]> = (0..functions * INPUTS).map(|_| std::array::from_fn(|_| random.word())).collect();
    let bytes = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let names: Vec<String> = (0..functions).map(|number| format!("f{number}")).collect();
    let table = format!("void {}(), (*functions[])() = {{{}}};", names.join("(), "), names.join(", "));
    std::fs::write(folder.path().join(file), source).unwrap();
    std::fs::write(folder.path().join("driver.c"), argument_places() + &table + DRIVER).unwrap();
    std::fs::write(folder.path().join("inputs"), bytes(inputs.as_flattened())).unwrap();
    let link = format!("cc -w -no-pie -z noexecstack -DWORDS={WORDS} -DINPUTS={INPUTS} driver.c routines.o -o driver");
    let command = format!("{compiler} -w -c {file} -o routines.o && {link} && ./driver");
    let ran = Command::new("sh").args(["-c", &command]).current_dir(folder.path()).output().unwrap();
    let fail = |why: String| -> ! { panic!("{compiler} {:?}: {why}", folder.path().join(file)) };
    if !ran.status.success() {
        fail(format!("{}: {}", ran.status, String::from_utf8_lossy(&ran.stderr)));
    }
    let object = std::fs::read(folder.path().join("routines.o")).unwrap();
    let object = routine::native::load(&object, &mut Undescribed, &|_, _| None, &mut Vec::new());
    let object = object.unwrap_or_else(|refusal| fail(refusal.message));
    let verified = routine::verify(&object.program).unwrap_or_else(|refusal| fail(refusal.message));
    let Some(&(_, map, Content::Variable(offset, _))) = object.contents.iter().find(|it| it.0 == "memory") else {
        panic!()
    };
    let (machine, memory) = (Machine::new(&verified), verified.layout().first_value(map) + offset as usize);
    let (thread, region) = (machine.thread(), Memory(&machine.region));
    thread.area().set(offset_of!(Area, read_plainly), arch::read_plainly as *const () as u64);
    assert_eq!(ran.stdout.len(), inputs.len() * 8 * WORDS);
    for (number, (input, expected)) in inputs.iter().zip(ran.stdout.chunks(8 * WORDS)).enumerate() {
        let name = &names[number / INPUTS];
        region.write(memory, &bytes(input));
        thread.run(
            object.program.routines.iter().position(|it| it.name == *name).unwrap(),
            input.as_ptr() as u64,
            input[0],
        );
        for (word, expected) in expected.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
            let got = region.get(memory + 8 * word);
            if got != expected {
                fail(format!("{name} leaves {got:#x} in word {word}, and the processor {expected:#x}"));
            }
        }
    }
    drop(std::mem::ManuallyDrop::into_inner(folder));
}

/// `LIFTER_SEED` tries other functions than the usual ones.
fn seeded(test: u64) -> Random {
    Random(test << 32 | std::env::var("LIFTER_SEED").map_or(0, |seed| seed.parse().unwrap()))
}

#[test]
fn generated_assembly_does_what_it_does_on_the_processor() {
    let mut random = seeded(1);
    compare("routines.s", &assembly::functions(400, &mut random), 400, "cc", &mut random);
}

fn compare_c(test: u64, compiler: &str) {
    let mut random = seeded(test);
    let hardened = format!("-O2 -fno-pic -fstack-protector-all {} -fno-omit-frame-pointer", arch::HARDENING);
    for flags in
        ["-O0", "-O1 -fPIC -fno-plt", "-O2", &hardened, "-O3 -mgeneral-regs-only", "-Os"].iter().chain(&arch::VARIANTS)
    {
        compare("routines.c", &c::functions(12, &mut random), 12, &format!("{compiler} {flags}"), &mut random);
    }
}

#[test]
fn generated_c_from_gcc_does_what_it_does_on_the_processor() {
    compare_c(2, "gcc");
}

#[test]
fn generated_c_from_clang_does_what_it_does_on_the_processor() {
    compare_c(3, "clang");
}
