//! An analysis of a few functions agrees with that of their whole module.

use binary::{Elf, Functions};
use patch::{Analysis, Code};

fn libc() -> Elf {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    Elf::open(maps.split_whitespace().find(|word| word.ends_with("/libc.so.6")).unwrap().as_ref()).unwrap()
}

#[test]
fn a_function_has_the_same_exits() {
    let elf = libc();
    let functions = Functions::find(&elf, None).unwrap();
    let all = Code::of(&elf, &functions);
    let (whole, mut partial) = (Analysis::of(&all).unwrap(), 0);
    for function in whole.functions.iter().step_by(61) {
        let code = Code { focus: Some(vec![function.entry]), ..Code::of(&elf, &functions) };
        let part = Analysis::of(&code).unwrap();
        let same = &part.functions[part.function_at(function.entry).unwrap()];
        assert_eq!(
            (&same.returns, &same.tail_jumps),
            (&function.returns, &function.tail_jumps),
            "at {}",
            function.entry
        );
        assert!(whole.is_pointed_at(function) || !part.is_pointed_at(same), "at {}", function.entry);
        partial += usize::from(part.is_partial);
    }
    assert!(partial > whole.functions.len() / 61 / 2, "only {partial} were partial");
}

#[test]
fn the_quick_search_finds_every_system_call() {
    let elf = libc();
    let functions = Functions::find(&elf, None).unwrap();
    let (code, suspects) = (Code::of(&elf, &functions), patch::kernel_suspects(&elf));
    let calls = &Analysis::of(&code).unwrap().system_calls;
    assert!(calls.len() > 100 && calls.iter().all(|call| suspects.contains(&call.address)));
    assert!(suspects.len() < calls.len() + calls.len() / 10);
}
