//! What a probed file's DWARF says of parameters and types.

mod parameters;
mod types;

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use debuginfo::{Entry, Key};
use engine::ModuleFile;
use routine::arch::x86_64::Row;
use routine::types::RecordId;
use rustc_hash::FxHashMap;

/// What has been made of a module's DWARF.
pub(super) struct Debug {
    module: Arc<ModuleFile>,
    names: OnceCell<FxHashMap<String, Key>>,
    records: RefCell<FxHashMap<Key, RecordId>>,
    rows: OnceCell<Vec<Row>>,
}

impl Debug {
    pub fn new(module: &Arc<ModuleFile>) -> Option<Self> {
        let (names, records, rows) = Default::default();
        module.debug.dwarf().map(|_| Self { module: module.clone(), names, records, rows })
    }

    pub fn dwarf(&self) -> &debuginfo::Dwarf {
        self.module.debug.dwarf().expect("it was there for `new`")
    }
}
