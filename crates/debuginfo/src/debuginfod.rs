//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, into the cache that other clients use too.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{env, fs, io};

use binary::Elf;

const CONNECT_SECONDS: u64 = 5;
/// A server may have to unpack a large package before it answers.
const ANSWER_SECONDS: u64 = 90;
const BODY_SECONDS: u64 = 900;
const LARGEST_FILE: u64 = 16 << 30;

/// Each server that has failed, and how. It is not asked again, so that one dead server costs one wait.
static FAILURES: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

fn servers() -> Vec<String> {
    let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
    // Other words in the list set a policy for signatures.
    let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:")).map(|url| url.trim_end_matches('/'));
    urls.map(|url| if url.contains("://") { url.into() } else { format!("http://{url}") }).collect()
}

pub fn is_configured() -> bool {
    !servers().is_empty()
}

/// A message for each server that has failed so far.
pub fn failures() -> Vec<String> {
    let failures = FAILURES.lock().unwrap_or_else(PoisonError::into_inner);
    let message = |(server, cause): &(String, String)| {
        format!("The debuginfod server {server} gave no symbols: {cause}.\n  Check DEBUGINFOD_URLS, or unset it.")
    };
    failures.iter().map(message).collect()
}

/// The debug file with this build id. A server's file is checked as any other is.
pub fn fetch(id: &[u8]) -> Option<Elf> {
    let servers = Some(servers()).filter(|servers| !servers.is_empty())?;
    let path = cache_folder().unwrap_or_default().join(hex::encode(id)).join("debuginfo");
    let is_wanted = |file: &Elf| file.build_id.as_deref() == Some(id);
    if let Some(cached) = Elf::open(&path).ok().filter(is_wanted) {
        return Some(cached);
    }
    let mut failures = FAILURES.lock().unwrap_or_else(PoisonError::into_inner);
    for server in servers {
        if failures.iter().any(|(failed, _)| *failed == server) {
            continue;
        }
        let cause = match download(&format!("{server}/buildid/{}/debuginfo", hex::encode(id))) {
            Ok(data) => match Elf::parse(&path, data) {
                Ok(file) if is_wanted(&file) => {
                    // Without a cache the file is only fetched again next time.
                    _ = cache_folder().map(|_| keep(&file));
                    return Some(file);
                }
                _ => format!("what it sent for build id {} is another file", hex::encode(id)),
            },
            Err(ureq::Error::StatusCode(404)) => continue,
            Err(error) => error.to_string(),
        };
        failures.push((server, cause));
    }
    None
}

fn download(url: &str) -> Result<Vec<u8>, ureq::Error> {
    // It fails only if one is installed already.
    #[allow(deprecated, reason = "ring has no post-quantum exchange, and the other provider is a far larger build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let asked = env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|seconds| seconds.parse::<u32>().ok());
    let answer = asked.filter(|&seconds| seconds > 0).map_or(ANSWER_SECONDS, u64::from);
    let request = ureq::get(url)
        .config()
        .timeout_connect(Some(Duration::from_secs(CONNECT_SECONDS)))
        .timeout_recv_response(Some(Duration::from_secs(answer)))
        .timeout_recv_body(Some(Duration::from_secs(BODY_SECONDS)))
        .build();
    request.call()?.body_mut().with_config().limit(LARGEST_FILE).read_to_vec()
}

fn cache_folder() -> Option<PathBuf> {
    let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = || folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    folder("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")))
}

fn keep(file: &Elf) -> io::Result<()> {
    let folder = file.path.parent().ok_or(io::ErrorKind::NotFound)?;
    fs::create_dir_all(folder)?;
    let temporary = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&temporary, file.data())?;
    Ok(temporary.persist(&file.path).map(drop)?)
}
