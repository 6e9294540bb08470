//! Keeps what the recording is yet to be told of each program: whose it is, what it loads, and what it has lost.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use engine::ModuleFile;
use recording::heap::{Lost, Program, Record, Standing};
use rustc_hash::{FxHashMap, FxHashSet};
use text::os_text;

use super::stacks::StackId;
use super::standing::{Choice, Standings};

#[derive(Default)]
struct News {
    modules: Vec<String>,
    lost: BTreeMap<StackId, Lost>,
}

pub(super) struct Programs {
    standings: Standings,
    files: FxHashSet<Rc<str>>,
    /// Each program with the id of a module.
    loads: FxHashSet<(Rc<str>, usize)>,
    new_files: Vec<(String, Standing)>,
    news: BTreeMap<Rc<str>, News>,
}

impl Programs {
    pub fn new(choice: Choice) -> Self {
        let (files, loads, new_files, news) = Default::default();
        Self { standings: Standings::new(choice), files, loads, new_files, news }
    }

    /// Gives the path as the recording has it.
    pub fn add_file(&mut self, path: &Path) -> Rc<str> {
        let name: Rc<str> = os_text(path).into();
        if self.files.insert(name.clone()) {
            self.new_files.push((name.to_string(), self.standings.of(path)));
        }
        name
    }

    pub fn add_module(&mut self, program: &Rc<str>, module: &ModuleFile) {
        if self.loads.insert((program.clone(), module.id)) {
            self.news.entry(program.clone()).or_default().modules.push(os_text(&module.elf.path));
        }
    }

    pub fn add_lost(&mut self, program: &Rc<str>, lost: FxHashMap<StackId, Lost>) {
        for (stack, more) in lost {
            *self.news.entry(program.clone()).or_default().lost.entry(stack).or_default() += more;
        }
    }

    pub fn take_records(&mut self) -> impl Iterator<Item = Record> {
        let files = Some(std::mem::take(&mut self.new_files)).filter(|files| !files.is_empty());
        let programs = std::mem::take(&mut self.news).into_iter().map(|(path, News { modules, lost })| {
            Record::Program(Program { path: path.to_string(), modules, lost: lost.into_iter().collect() })
        });
        files.map(Record::Standings).into_iter().chain(programs)
    }
}
