//! Scripts and objects, through the verifier, the emitter, the interpreter and the printer.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use routine::arch::{Backend, Native};
use routine::interpreter::{Interpreter, Surroundings};
use routine::library::{Block, Position, Run, Site, Step};
use routine::maps::Memory;
use routine::place::Location;
use routine::types::{Records, Type};
use routine::{Diagnostic, MapId, Nanoseconds, Program, Source};
use script::output::{Name, Naming, Outputs, Printer, Style, World};
use script::{Inputs, Parameter, Point, Script, Target};

const BLOCK: Block = Block {
    own_address: 0,
    region: 8,
    pid: 16,
    tid: 20,
    system_call: 24,
    area: 64,
    frame: 16,
    tails: 0,
    asks_kernel_for_time: false,
    asks_kernel_for_thread_pointer: false,
};
/// Larger and slower programs are sound, but running them would waste the fuzzer's time.
const MOST_MEMORY: usize = 16 << 20;
const LONGEST_RUN: Nanoseconds = Nanoseconds(1_000_000);
/// The verifier notes the words that a routine reads in the bits of one word.
const LONGEST_CONTEXT: [u64; 64] = [5; 64];

pub fn script(input: &[u8]) {
    let mut sources = vec![Source { name: "fuzz.bt".into(), text: text::decode(input), first_line: 1 }];
    let inputs = Inputs { positional: vec!["7".into(), "word".into()], ring_room: Some(0), ..Inputs::default() };
    let outcome = Script::parse(&mut sources, inputs, None).and_then(|script| {
        let point = |request| Point {
            request,
            name: "probe".into(),
            function: "function".into(),
            file: Some(0),
            operands: vec![(-4, Location::Constant(1))],
            is_inlined: false,
        };
        let mut compiled =
            script.compile(&(0..script.requests.len()).map(point).collect::<Vec<_>>(), &Mock::default())?;
        compiled.program.sources = sources.clone();
        run(&compiled.program, compiled.outputs)
    });
    _ = outcome.map_err(|refusal| refusal.render(&sources, false));
}

pub fn object(input: &[u8]) {
    let mut sources = Vec::new();
    let object = tools::probe::load_object(input.into(), &mut sources);
    let outcome = object.and_then(|object| run(&object.program, Outputs::of_object(&object)));
    _ = outcome.map_err(|refusal| refusal.render(&sources, false));
}

/// The interpreter checks each access and the time, so it fails if the verifier has let through what is unsafe.
fn run(program: &Program, outputs: Outputs) -> Result<(), Diagnostic> {
    let verified = Arc::new(routine::verify(program)?);
    let program = verified.program();
    let (layout, routines) = (verified.layout(), 0..program.routines.len());
    let site = |routine| Site { position: Position::Anywhere, step: Step::Run(vec![Run { routine, cookie: 0 }]) };
    Native::library(&verified, BLOCK, &routines.clone().map(site).collect::<Vec<_>>())
        .expect("verified code assembles");
    if layout.region_size + layout.area_size > MOST_MEMORY {
        return Ok(());
    }
    let [region, area] = [layout.region_size, layout.area_size].map(zeroed);
    let (region, area, mut mock) = (Memory(&region), Memory(&area), Mock::default());
    layout.initialise(&program.maps, region);
    for routine in routines.filter(|&routine| verified.worst_time(routine) <= LONGEST_RUN) {
        let interpreter = Interpreter::new(program, layout, region, area, &mut mock);
        interpreter.run(routine, 0, &LONGEST_CONTEXT, verified.worst_time(routine)).expect("verified code is safe");
    }
    let outputs = Arc::new(outputs);
    for style in [Style::Json, Style::Text] {
        let mut printer = Printer::new(verified.clone(), outputs.clone(), style);
        mock.records.iter().for_each(|(ring, record)| printer.record(*ring, record, region, &mock));
        printer.retire(area, &mock);
        printer.finish(region, &mock);
    }
    Ok(())
}

fn zeroed(bytes: usize) -> Box<[AtomicU64]> {
    // SAFETY: zeros are a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(bytes.div_ceil(8)).assume_init() }
}

/// Stands in for the probed files and for the system.
#[derive(Default)]
struct Mock {
    records: Vec<(MapId, Vec<u8>)>,
}

impl Target for Mock {
    fn parameters(&self, _: usize, _: &mut Records) -> Result<Vec<Parameter>, String> {
        Ok(vec![Parameter { name: "fd".into(), kind: Type::integer(4, true), location: Location::Constant(3) }])
    }

    fn named_types(&self, _: Option<usize>, _: &str, _: &mut Records) -> Vec<Type> {
        Vec::new()
    }

    fn symbol(&self, points: &[usize], _: &str) -> Result<Vec<(u64, u64)>, String> {
        Ok(vec![(0x1000, 8); points.len()])
    }
}

impl Surroundings for Mock {
    fn clock(&mut self) -> u64 {
        1
    }

    fn pid_tid(&mut self) -> u64 {
        1
    }

    fn output(&mut self, ring: MapId, record: &[u8]) {
        self.records.push((ring, record.into()));
    }
}

impl World for Mock {
    fn name(&self, _: u64, _: u64, _: bool, _: Naming) -> Option<Name> {
        None
    }

    fn build_id(&self, _: u64, _: u64) -> Option<(Vec<u8>, u64)> {
        None
    }

    fn demangled(&self, linked: &str) -> String {
        linked.into()
    }

    fn date(&self, format: &str, _: u64) -> String {
        format.into()
    }

    fn time(&self, format: &str, _: Option<u64>) -> String {
        format.into()
    }

    fn user(&self, uid: u32) -> String {
        uid.to_string()
    }

    fn file(&self, path: &str) -> Result<(Vec<u8>, Option<String>), String> {
        Ok((path.into(), None))
    }
}
