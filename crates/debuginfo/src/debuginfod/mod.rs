//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, by the conventions of debuginfod-client-config(7).

mod cache;
mod download;

use std::env;
use std::sync::{Mutex, PoisonError};

use binary::Elf;

use self::cache::{Cache, Cached};
use self::download::{Failure, download};

struct Failures {
    /// These are not asked again, so that one dead server costs one wait.
    servers: Vec<String>,
    messages: Vec<String>,
}

static FAILURES: Mutex<Failures> = Mutex::new(Failures { servers: Vec::new(), messages: Vec::new() });

fn servers() -> Vec<String> {
    let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
    // Other words in the list set a policy for signatures.
    let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:")).map(|url| url.trim_end_matches('/'));
    urls.map(|url| if url.contains("://") { url.into() } else { format!("http://{url}") }).collect()
}

pub fn is_configured() -> bool {
    !servers().is_empty()
}

/// A message for each download that has failed since the last call.
pub fn take_failures() -> Vec<String> {
    std::mem::take(&mut FAILURES.lock().unwrap_or_else(PoisonError::into_inner).messages)
}

/// The debug file with this build id. `is_it` checks a server's file as any other is checked.
pub(crate) fn fetch(id: &[u8], is_it: impl Fn(&Elf) -> bool) -> Option<Elf> {
    let servers = Some(servers()).filter(|servers| !servers.is_empty() && !id.is_empty())?;
    let (id, cache) = (hex::encode(id), Cache::open());
    let path = cache.as_ref().map(|cache| cache.path(&id)).unwrap_or_default();
    match cache.as_ref().and_then(|cache| cache.get(&id)) {
        Some(Cached::File(file)) if is_it(&file) => {
            tell("DEBUGINFOD_VERBOSE", format!("{id} is in the cache, as {path:?}"));
            return Some(*file);
        }
        Some(Cached::Miss) => {
            tell("DEBUGINFOD_VERBOSE", format!("{id} was not found a moment ago, as {path:?} notes"));
            return None;
        }
        _ => {}
    }
    let mut misses = 0;
    let failures = || FAILURES.lock().unwrap_or_else(PoisonError::into_inner);
    for server in servers.iter().filter(|server| !failures().servers.contains(server)) {
        let url = format!("{server}/buildid/{id}/debuginfo");
        tell("DEBUGINFOD_VERBOSE", format!("asking for {url}"));
        let progress = |bytes| tell("DEBUGINFOD_PROGRESS", format!("downloading {url}: {bytes} bytes so far"));
        let another = || Failure::File(format!("what it sent for build id {id} is another file"));
        match download(&url, progress).and_then(|data| Elf::parse(&path, data).ok().filter(&is_it).ok_or_else(another))
        {
            Ok(file) => {
                cache.inspect(|cache| cache.put(&id, file.data()));
                return Some(file);
            }
            Err(Failure::Missing) => misses += 1,
            Err(Failure::File(cause)) => {
                failures().messages.push(format!("The debuginfod server {server} gave no symbols: {cause}."));
            }
            Err(Failure::Server(cause)) => {
                let remedy = "Check DEBUGINFOD_URLS, or unset it.";
                let mut failures = failures();
                failures.messages.push(format!("The debuginfod server {server} gave no symbols: {cause}.\n  {remedy}"));
                failures.servers.push(server.clone());
            }
        }
    }
    tell("DEBUGINFOD_VERBOSE", format!("no server gave {id}"));
    cache.filter(|_| misses == servers.len()).inspect(|cache| cache.put(&id, &[]));
    None
}

/// Goes to standard error too if the user has set `variable`.
fn tell(variable: &str, message: String) {
    log::debug!("{message}");
    if env::var_os(variable).is_some() {
        _ = std::io::Write::write_all(&mut std::io::stderr(), format!("informer: debuginfod: {message}\n").as_bytes());
    }
}
