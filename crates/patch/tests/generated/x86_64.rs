//! Generates functions for x86-64.

use iced_x86::BlockEncoderOptions;
use iced_x86::code_asm::*;
use model::ModuleAddress;
use patch::{Site, Trigger};
use proptest::prelude::*;

use super::program::{COUNTER_ROUTINE, COUNTS, DATA, IMAGE, Program};

pub const ALIGNMENT: u64 = 1;
pub const HAS_SHORT_BRANCHES: bool = false;
/// Each backward branch takes one from r8, and calls go only to later functions, so every program ends.
const FUEL: u64 = 200;

#[derive(Clone, Copy, Debug)]
enum Step {
    Short,
    Long(i32),
    /// Reads the carry that an earlier step left.
    AddCarry,
    LoadRelative,
    RedZone,
    Branch(usize),
    BranchIfNoCount(usize),
    Loop(usize),
    Switch([usize; 2]),
    JumpThroughLabel(usize),
    Call(usize),
    CallThroughRegister(usize),
    TailCall(usize),
    Return,
}

#[derive(Clone, Debug)]
pub struct Shape {
    /// Each with whether it has a site.
    steps: Vec<(Step, bool)>,
    padding: usize,
}

pub fn programs() -> impl Strategy<Value = Vec<Shape>> {
    let place = || 0..64usize;
    let step = prop_oneof![
        4 => Just(Step::Short),
        3 => any::<i32>().prop_map(Step::Long),
        2 => Just(Step::AddCarry),
        1 => Just(Step::LoadRelative),
        1 => Just(Step::RedZone),
        4 => place().prop_map(Step::Branch),
        1 => place().prop_map(Step::BranchIfNoCount),
        2 => place().prop_map(Step::Loop),
        1 => [place(), place()].prop_map(Step::Switch),
        1 => place().prop_map(Step::JumpThroughLabel),
        3 => place().prop_map(Step::Call),
        1 => place().prop_map(Step::CallThroughRegister),
        1 => place().prop_map(Step::TailCall),
        1 => Just(Step::Return),
    ];
    let shape = (0.0..=1.0f64, prop_oneof![Just(0), 0..16usize]).prop_flat_map(move |(density, padding)| {
        prop::collection::vec((step.clone(), prop::bool::weighted(density)), 0..24)
            .prop_map(move |steps| Shape { steps, padding })
    });
    prop::collection::vec(shape, 1..8)
}

fn mark(code: &mut CodeAssembler, label: &mut CodeLabel) -> Result<(), IcedError> {
    code.set_label(label).and_then(|()| code.zero_bytes())
}

pub fn assemble(shapes: &[Shape], start: u64, counts_inline: bool) -> Program {
    try_to_assemble(shapes, start, counts_inline).unwrap()
}

fn try_to_assemble(shapes: &[Shape], start: u64, counts_inline: bool) -> Result<Program, IcedError> {
    let mut code = CodeAssembler::new(64)?;
    let mut entries: Vec<_> = shapes.iter().map(|_| code.create_label()).collect();
    let (mut ends, mut sites, mut tables) = (Vec::new(), Vec::new(), Vec::new());
    let mut all_labels = Vec::new();
    let relative = |address: u64| iced_x86::MemoryOperand::with_base_displ(iced_x86::Register::RIP, address as i64);
    for (number, shape) in shapes.iter().enumerate() {
        let mut site = |code: &mut CodeAssembler, label, trigger| {
            if counts_inline {
                code.lea(rsp, rsp - 128)?;
                code.push(sites.len() as i32)?;
                code.call(COUNTER_ROUTINE)?;
                code.lea(rsp, rsp + 136)?;
            }
            sites.push((label, trigger));
            Ok::<_, IcedError>(())
        };
        mark(&mut code, &mut entries[number])?;
        site(&mut code, entries[number], Trigger::Entry)?;
        let steps: Vec<_> = shape.steps.iter().copied().chain([(Step::Return, true)]).collect();
        let mut labels: Vec<_> = steps.iter().map(|_| code.create_label()).collect();
        for (at, &(step, has_site)) in steps.iter().enumerate() {
            mark(&mut code, &mut labels[at])?;
            if has_site {
                site(&mut code, labels[at], Trigger::Always)?;
            }
            let place_ahead = |choice: usize| at + 1 + choice % (steps.len() - at - 1);
            let ahead = |choice: usize| labels[place_ahead(choice)];
            let callee = |choice: usize| entries.get(number + 1 + choice % 3).copied();
            match step {
                Step::Short => code.xchg(eax, ecx)?,
                Step::Long(value) => code.add(rax, value)?,
                Step::AddCarry => code.adc(rax, rcx)?,
                Step::LoadRelative => {
                    code.add_instruction(iced_x86::Instruction::with2(
                        iced_x86::Code::Add_r64_rm64,
                        iced_x86::Register::RAX,
                        relative(DATA),
                    )?)?;
                }
                Step::RedZone => {
                    code.mov(qword_ptr(rsp - 120), rax)?;
                    code.add(rcx, qword_ptr(rsp - 120))?;
                }
                Step::Branch(to) if to % 2 == 0 => code.jp(ahead(to))?,
                Step::Branch(to) => code.jc(ahead(to))?,
                Step::BranchIfNoCount(to) => code.jrcxz(ahead(to))?,
                Step::Loop(to) => code.dec(r8).and_then(|()| code.jg(labels[to % (at + 1)]))?,
                Step::Switch(cases) => {
                    let table = DATA + 8 + 8 * tables.len() as u64;
                    tables.push((table, number, cases.map(place_ahead)));
                    code.movzx(edx, al)?;
                    code.and(edx, 1)?;
                    code.add_instruction(iced_x86::Instruction::with2(
                        iced_x86::Code::Lea_r64_m,
                        iced_x86::Register::RSI,
                        relative(table),
                    )?)?;
                    code.movsxd(rdx, dword_ptr(rsi + rdx * 4))?;
                    code.add(rdx, rsi)?;
                    // The sum's flags depend on where the code is.
                    code.cmp(eax, ecx)?;
                    code.jmp(rdx)?;
                }
                Step::JumpThroughLabel(to) => code.lea(rdx, ptr(ahead(to))).and_then(|()| code.jmp(rdx))?,
                Step::Call(to) | Step::CallThroughRegister(to) | Step::TailCall(to) => match (step, callee(to)) {
                    (Step::Call(_), Some(callee)) => code.call(callee)?,
                    (Step::TailCall(_), Some(callee)) => code.jmp(callee)?,
                    (_, Some(callee)) => code.lea(rdx, ptr(callee)).and_then(|()| code.call(rdx))?,
                    (_, None) => code.stc()?,
                },
                Step::Return => code.ret()?,
            }
        }
        // Only a label that has been set knows its address.
        all_labels.push(labels);
        ends.push(code.create_label());
        mark(&mut code, &mut ends[number])?;
        (0..shape.padding).try_for_each(|_| code.nop())?;
    }

    let assembled = code.assemble_options(start, BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS)?;
    let address = |label: &CodeLabel| assembled.label_ip(label).unwrap();
    let mut image = [&vec![0; (start - IMAGE) as usize][..], &assembled.inner.code_buffer].concat();
    assert!(image.len() <= (DATA - IMAGE) as usize);
    image.resize((DATA - IMAGE) as usize, 0);
    image.extend(0x0123_4567_89ab_cdef_u64.to_le_bytes());
    image.extend(
        tables
            .iter()
            .flat_map(|&(table, function, cases)| {
                cases.map(|case| (address(&all_labels[function][case]).wrapping_sub(table) as u32).to_le_bytes())
            })
            .flatten(),
    );
    let sites = (0..).zip(&sites).map(|(argument, (label, trigger))| Site {
        address: ModuleAddress(address(label)),
        trigger: *trigger,
        routine: 0,
        quick: None,
        argument,
    });
    let functions = entries.iter().zip(&ends).map(|(entry, end)| address(entry)..address(end));
    let (code_end, (support, way_in)) = (start + assembled.inner.code_buffer.len() as u64, support_code(start)?);
    let (functions, sites) = (functions.collect(), sites.collect());
    Ok(Program { image, code_end, functions, sites, support, way_in, is_guarded: false })
}

/// Adds one to the count that its argument names, and keeps every register and the flags. Then the way in from Rust.
fn support_code(first_function: u64) -> Result<(Vec<u8>, u64), IcedError> {
    let mut code = CodeAssembler::new(64)?;
    code.push(rax)?;
    code.pushfq()?;
    code.add_instruction(iced_x86::Instruction::with2(
        iced_x86::Code::Lea_r64_m,
        iced_x86::Register::RAX,
        iced_x86::MemoryOperand::with_base_displ(iced_x86::Register::RIP, COUNTS as i64),
    )?)?;
    (0..4).try_for_each(|_| code.add(rax, qword_ptr(rsp + 24)))?;
    code.inc(dword_ptr(rax))?;
    code.popfq()?;
    code.pop(rax)?;
    code.ret()?;
    let mut start = code.create_label();
    mark(&mut code, &mut start)?;
    code.mov(rax, rdi)?;
    code.mov(rcx, rsi)?;
    code.mov(r8, FUEL)?;
    code.cmp(rax, rcx)?;
    code.call(first_function)?;
    code.adc(rax, rcx)?;
    code.ret()?;
    let assembled = code.assemble_options(COUNTER_ROUTINE, BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS)?;
    Ok((assembled.inner.code_buffer.clone(), assembled.label_ip(&start)?))
}
