//! Decides whether a name may be written to.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use crate::earlier::{is_anothers, old_name};
use crate::path::{first_bytes, is_nameless, is_recording, resolve, standard_stream};
use crate::{Inputs, Kind, Refusal, dash, descriptor, lock};

const SOURCE_EXTENSIONS: &str =
    "c h cc cpp cxx hh hpp s S f f90 cu rs go zig java py rb pl lua js ts php sh bash mk cmake ninja";

/// Keeps other informers from the name until this one ends. No file is created or changed. Devices and pipes are
/// anyone's, and a name that cannot be written to at all fails when it is opened.
pub fn reserve(path: &Path, kind: Kind, inputs: &Inputs) -> Result<(), Refusal> {
    if dash::is_dash(path) {
        return dash::take(kind, inputs);
    }
    if is_nameless(path) {
        return Ok(());
    }
    let (is_descriptor, resolved) = (descriptor::number(path).is_some(), resolve(path));
    let is_shared = is_descriptor || standard_stream(path).is_some();
    // `/dev/stdout` asks for just that.
    if is_shared && kind == Kind::Recording && !is_descriptor {
        let role = "where standard output or errors go";
        return Err(Refusal::Precious { path: path.into(), role, output: "the recording" });
    }
    spare(path, kind, inputs)?;
    if (kind == Kind::Recording || !is_shared) && !lock::take(&resolved) {
        return Err(Refusal::Taken(path.into()));
    }
    if kind != Kind::Recording || is_descriptor {
        return Ok(());
    }
    if is_anothers(&resolved) {
        return Err(Refusal::Anothers(path.into()));
    }
    let Some(old) = old_name(&resolved) else { return Ok(()) };
    spare(&old, kind, inputs)?;
    if lock::is_being_written(&old) { Err(Refusal::Taken(old)) } else { Ok(()) }
}

fn spare(path: &Path, kind: Kind, inputs: &Inputs) -> Result<(), Refusal> {
    let is_recording = is_recording(path);
    // Any program may come to load a library or to run a script, and no output of informer's begins as these do.
    let by_content = match &first_bytes(path)[..] {
        [0x7f, b'E', b'L', b'F', ..] => Some("a program or a library"),
        [b'#', b'!', ..] => Some("a script"),
        _ => (is_recording && kind != Kind::Recording).then_some("a recording"),
    };
    let by_name = || role_by_name(&resolve(path)).filter(|_| !is_recording);
    let Some(role) = by_content.or_else(|| inputs.role_of(path, is_recording)).or_else(by_name) else { return Ok(()) };
    let output = match kind {
        Kind::Recording if is_recording => return Err(Refusal::Needed { path: path.into(), role }),
        Kind::Recording => "the recording",
        Kind::Export => "the export",
        Kind::Text => "the output",
    };
    Err(Refusal::Precious { path: path.into(), role, output })
}

/// Builds and interpreters read these without a word on the command line.
fn role_by_name(path: &Path) -> Option<&'static str> {
    fs::metadata(path).ok().filter(|file| file.len() > 0)?;
    let is_among = |part: Option<&OsStr>, list: &str| list.split(' ').any(|word| part == Some(word.as_ref()));
    let makefile = is_among(path.file_name(), "Makefile makefile GNUmakefile").then_some("a makefile");
    makefile.or(is_among(path.extension(), SOURCE_EXTENSIONS).then_some("a source file"))
}
