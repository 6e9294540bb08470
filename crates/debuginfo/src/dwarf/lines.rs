//! A unit's table of source lines.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gimli::UnitRef;
use model::ModuleAddress;

use super::Reader;
use crate::ranges::Ranges;

pub(super) struct Row {
    pub address: ModuleAddress,
    pub file: u32,
    /// 0 for code that belongs to no line.
    pub line: u32,
    pub column: u32,
    is_statement: bool,
}

pub(super) struct Lines {
    /// Each run of code, and its rows in the order of their addresses.
    sequences: Vec<(Range<ModuleAddress>, Vec<Row>)>,
    by_address: Ranges<usize>,
}

impl Lines {
    /// Damage ends the table early.
    pub fn read(unit: &gimli::Unit<Reader>, lowest_code: ModuleAddress) -> Self {
        let (mut sequences, mut rows) = (Vec::new(), Vec::<Row>::new());
        let mut program = unit.line_program.clone().map(|program| program.rows());
        while let Some((_, row)) = program.as_mut().and_then(|program| program.next_row().ok()?) {
            let address = ModuleAddress(row.address());
            if row.end_sequence() {
                let rows = std::mem::take(&mut rows);
                let start = rows.first().map(|first| first.address).filter(|start| *start >= lowest_code);
                sequences.extend(start.map(|start| (start..address, rows)));
            } else {
                let line = row.line().map_or(0, |line| line.get() as u32);
                let column = if let gimli::ColumnType::Column(column) = row.column() { column.get() as u32 } else { 0 };
                rows.push(Row { address, file: row.file_index() as u32, line, column, is_statement: row.is_stmt() });
            }
        }
        Self { by_address: sequences.iter().map(|(range, _)| range.clone()).zip(0..).collect(), sequences }
    }

    pub fn row_at(&self, address: ModuleAddress) -> Option<&Row> {
        let (_, rows) = &self.sequences[*self.by_address.holding(address).next()?];
        rows[..rows.partition_point(|row| row.address <= address)].last()
    }

    pub fn statements(&self) -> impl Iterator<Item = &Row> {
        self.sequences.iter().flat_map(|(_, rows)| rows).filter(|row| row.is_statement)
    }

    pub fn code(&self) -> impl Iterator<Item = Range<ModuleAddress>> {
        self.sequences.iter().map(|(range, _)| range.clone())
    }
}

/// The paths of a unit's source files, by their numbers. Those start at 1 before DWARF 5.
pub(super) fn files(unit: UnitRef<'_, Reader>) -> Vec<Option<String>> {
    let Some(header) = unit.line_program.as_ref().map(|program| program.header()) else { return Vec::new() };
    let path = |number| {
        let file = header.file(number)?;
        // Directory 0 is the unit's own, which would come twice if it is relative.
        let directory = file.directory(header).filter(|_| file.directory_index() != 0 || unit.comp_dir.is_none());
        let named = directory.into_iter().chain([file.path_name()]).filter_map(|name| unit.attr_string(name).ok());
        let mut path = PathBuf::new();
        unit.comp_dir.clone().into_iter().chain(named).for_each(|part| path.push(OsStr::from_bytes(&part)));
        Some(path.components().collect::<PathBuf>().to_string_lossy().into_owned())
    };
    (0..=header.file_names().len() as u64).map(path).collect()
}
