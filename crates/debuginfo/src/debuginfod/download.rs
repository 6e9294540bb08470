//! One download, within the limits that the environment sets.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use ureq::http::{HeaderName, HeaderValue, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// A server may have to unpack a large package before it answers.
const USUAL_TIMEOUT_SECONDS: u64 = 90;
/// A server must send this much within each span of `DEBUGINFOD_TIMEOUT`.
const LEAST_BYTES: usize = 100 << 10;
const USUAL_RETRIES: u64 = 2;
const LARGEST_FILE: u64 = 16 << 30;

/// It trusts the system's certificates, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    found.errors.iter().for_each(|error| log::debug!("a certificate is passed over: {error}"));
    let roots = found.certs.iter().map(|certificate| Certificate::from_der(certificate).to_owned());
    #[allow(deprecated, reason = "ring has no post-quantum exchange, and the other provider is a far larger build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::from(roots)).unversioned_rustls_crypto_provider(provider);
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("informer/", env!("CARGO_PKG_VERSION")))
        .build()
        .into()
});

pub(super) enum Failure {
    Missing,
    /// This file cannot be had, and another may.
    File(String),
    Server(String),
}

/// `progress` is given the number of bytes so far, about once a second.
pub(super) fn download(url: &str, progress: impl Fn(usize)) -> Result<Vec<u8>, Failure> {
    let seconds = |seconds: u64| (seconds > 0).then(|| Duration::from_secs(seconds.min(u32::MAX.into())));
    let limits = Limits {
        timeout: seconds(number("DEBUGINFOD_TIMEOUT").unwrap_or(USUAL_TIMEOUT_SECONDS)),
        longest: number("DEBUGINFOD_MAXTIME").and_then(seconds),
        largest: number("DEBUGINFOD_MAXSIZE").filter(|&bytes| bytes > 0),
    };
    let mut retries = number("DEBUGINFOD_RETRY_LIMIT").unwrap_or(USUAL_RETRIES);
    loop {
        return Err(match limits.open(url).and_then(|body| limits.read(body, &progress)) {
            Ok(data) => return Ok(data),
            Err(ureq::Error::StatusCode(404)) => Failure::Missing,
            // A server answers 406 if it sees that the file is too large.
            Err(ureq::Error::BodyExceedsLimit(_) | ureq::Error::StatusCode(406)) if limits.largest.is_some() => {
                Failure::File("the file is larger than DEBUGINFOD_MAXSIZE".into())
            }
            // The program waits meanwhile, so a wait is not repeated.
            Err(ureq::Error::Timeout(ureq::Timeout::Global)) => Failure::Server("DEBUGINFOD_MAXTIME has passed".into()),
            Err(ureq::Error::Timeout(_)) => Failure::Server("it has timed out".into()),
            Err(error) if retries == 0 => Failure::Server(error.to_string()),
            Err(error) => {
                log::debug!("{url} is asked again: {error}");
                retries -= 1;
                continue;
            }
        });
    }
}

/// A negative number counts as 0.
fn number(variable: &str) -> Option<u64> {
    Some(env::var(variable).ok()?.trim().parse::<i64>().ok()?.max(0) as u64)
}

struct Limits {
    timeout: Option<Duration>,
    longest: Option<Duration>,
    largest: Option<u64>,
}

impl Limits {
    fn open(&self, url: &str) -> Result<Box<dyn Read>, ureq::Error> {
        if let Some(path) = url.strip_prefix("file://").map(|path| path.trim_start_matches("localhost")) {
            return match fs::metadata(path).is_ok_and(|about| about.is_file()) {
                true => Ok(Box::new(File::open(path)?)),
                false => Err(ureq::Error::StatusCode(404)),
            };
        }
        let mut request = AGENT
            .get(url)
            .config()
            .proxy(proxy(url))
            .timeout_connect(self.timeout.map(|timeout| timeout.min(CONNECT_TIME)))
            .timeout_recv_response(self.timeout)
            .timeout_per_read(self.timeout)
            .timeout_global(self.longest)
            .build();
        let headers = env::var_os("DEBUGINFOD_HEADERS_FILE").and_then(|path| fs::read_to_string(path).ok());
        let size = self.largest.map(|bytes| format!("X-DEBUGINFOD-MAXSIZE: {bytes}"));
        for (name, value) in headers.iter().chain(&size).flat_map(|text| text.lines()).filter_map(header) {
            request = request.header(name, value);
        }
        let body = request.call()?.into_body();
        match body.content_length().zip(self.largest) {
            Some((length, largest)) if length > largest => Err(ureq::Error::BodyExceedsLimit(largest)),
            _ => Ok(Box::new(body.into_reader())),
        }
    }

    fn read(&self, mut body: impl Read, progress: impl Fn(usize)) -> Result<Vec<u8>, ureq::Error> {
        let (mut data, mut block, largest) = (Vec::new(), vec![0; 1 << 16], self.largest.unwrap_or(LARGEST_FILE));
        let (mut span, mut told) = ((Instant::now(), 0), None::<Instant>);
        loop {
            match body.read(&mut block) {
                Ok(0) => return Ok(data),
                Ok(length) => data.extend(&block[..length]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
            if data.len() as u64 > largest {
                return Err(ureq::Error::BodyExceedsLimit(largest));
            } else if data.len() - span.1 >= LEAST_BYTES {
                span = (Instant::now(), data.len());
            } else if self.timeout.is_some_and(|timeout| span.0.elapsed() > timeout) {
                return Err(ureq::Error::Timeout(ureq::Timeout::RecvBody));
            }
            if told.is_none_or(|told| told.elapsed().as_secs() > 0) {
                progress(data.len());
                told = Some(Instant::now());
            }
        }
    }
}

/// A line that is no header is passed over.
fn header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}

/// As for curl, each scheme has its own variable. `ureq` would use any of them for any address.
fn proxy(url: &str) -> Option<Proxy> {
    let own: &[_] = if url.starts_with("https:") { &["https_proxy", "HTTPS_PROXY"] } else { &["http_proxy"] };
    let mut values = own.iter().chain(&["all_proxy", "ALL_PROXY"]).filter_map(|variable| env::var(variable).ok());
    let address: Uri = url.parse().ok()?;
    let is_exempt = Proxy::try_from_env().is_some_and(|any| any.is_no_proxy(&address));
    Proxy::new(&values.find(|value| !value.is_empty())?).ok().filter(|_| !is_exempt)
}
