//! The conventions of debuginfod-client-config(7), against servers that misbehave on request.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use libtest_mimic::Trial;

use crate::support::{Ran, Scratch};
use crate::{assert_holds, compile};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        headers_are_sent_and_sizes_kept_to,
        a_miss_is_remembered_for_a_while,
        a_failure_is_tried_again_and_a_stall_given_up,
        the_cache_is_shared_and_cleaned,
        a_server_s_certificate_must_be_trusted,
    ]
}

const ID: &str = "0123456789abcdef";

/// Leaves a stripped `program`, and gives its debug file, which is also where a `file://` address finds it.
fn build(scratch: &Scratch) -> Vec<u8> {
    compile(scratch, &format!("gcc -g -Wl,--build-id=0x{ID}"), "everything.c");
    scratch.build(&format!(
        "nm program | sed -n 's/\\(.*\\) T outer/0x\\1/p' > log && install -D program buildid/{ID}/debuginfo && strip program"
    ));
    std::fs::read(scratch.path(&format!("buildid/{ID}/debuginfo"))).unwrap()
}

/// Gives its address, and the requests so far. `answer` is told how many came before. No connection is ever closed.
fn serve(answer: impl Fn(usize) -> Vec<u8> + Send + 'static) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, requests) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<String>>>::default());
    let seen = requests.clone();
    let handle = move |(count, mut stream): (usize, TcpStream)| {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        seen.lock().unwrap().push(lines.collect::<Vec<_>>().join("\n").to_lowercase());
        _ = stream.write_all(&answer(count));
        stream
    };
    std::thread::spawn(move || listener.incoming().flatten().enumerate().map(handle).collect::<Vec<_>>());
    (url, requests)
}

fn response(status: u32, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

fn symbolize(scratch: &Scratch, url: &str, variables: &str) -> Ran {
    let always = "env -u SSL_CERT_DIR NO_PROXY=127.0.0.1 DEBUGINFOD_CACHE_PATH=cache";
    scratch.run(&format!("{always} DEBUGINFOD_URLS={url} {variables} informer symbolize -s --exe program log"))
}

fn is_named(ran: &Ran) -> bool {
    ran.out == "outer everything.c:13\n"
}

fn headers_are_sent_and_sizes_kept_to(scratch: &Scratch) {
    let file = build(scratch);
    let (url, requests) = serve(move |_| response(200, &file));
    assert_holds(&symbolize(scratch, &url, "DEBUGINFOD_MAXSIZE=100").err, "larger than DEBUGINFOD_MAXSIZE");
    scratch.write("headers", "X-Team: tools\n \nno header\n");
    let ran = symbolize(scratch, &url, "DEBUGINFOD_HEADERS_FILE=headers DEBUGINFOD_PROGRESS=1");
    assert!(is_named(&ran) && ran.err.contains("downloading"), "{ran:?}");
    let requests = requests.lock().unwrap();
    assert_holds(&requests[0], "x-debuginfod-maxsize: 100");
    assert_holds(&requests[1], "x-team: tools");
}

fn a_miss_is_remembered_for_a_while(scratch: &Scratch) {
    build(scratch);
    let (url, requests) = serve(|_| response(404, b""));
    let asked = || (symbolize(scratch, &url, ""), requests.lock().unwrap().len()).1;
    assert_eq!([asked(), asked()], [1, 1]);
    scratch.succeed("echo 0 > cache/cache_miss_s");
    assert_eq!(asked(), 2);
}

fn a_failure_is_tried_again_and_a_stall_given_up(scratch: &Scratch) {
    let file = build(scratch);
    let (stalling, _) = serve(|_| response(200, &[0; 1000])[..100].to_vec());
    assert_holds(&symbolize(scratch, &stalling, "DEBUGINFOD_TIMEOUT=1").err, "it has timed out");
    assert_holds(&symbolize(scratch, &stalling, "DEBUGINFOD_MAXTIME=1").err, "DEBUGINFOD_MAXTIME has passed");
    let (url, _) = serve(move |count| if count < 3 { response(503, b"") } else { response(200, &file) });
    assert_holds(&symbolize(scratch, &url, "DEBUGINFOD_RETRY_LIMIT=0").err, "503");
    assert!(is_named(&symbolize(scratch, &url, "")));
}

fn the_cache_is_shared_and_cleaned(scratch: &Scratch) {
    build(scratch);
    assert!(is_named(&symbolize(scratch, "file://$PWD", "")));
    let found = scratch
        .succeed("DEBUGINFOD_URLS=file:///nowhere DEBUGINFOD_CACHE_PATH=cache debuginfod-find debuginfo ./program");
    assert_eq!(found, format!("cache/{ID}/debuginfo\n"));
    scratch.succeed("cd cache && mkdir aa bb && touch -d '8 days ago' aa/debuginfo bb/notes cache_clean_interval_s");
    assert!(is_named(&symbolize(scratch, "file:///nowhere", "")));
    assert_eq!(["cache/aa", "cache/bb/notes"].map(|name| scratch.path(name).exists()), [false, true]);
}

const HTTPS_SERVER: &str = r#"
import http.server, os, ssl, subprocess, sys
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("own.pem", "own.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
os.environ.update(DEBUGINFOD_URLS=f"https://127.0.0.1:{server.server_port}", DEBUGINFOD_CACHE_PATH="cache", NO_PROXY="127.0.0.1")
client, server.timeout = subprocess.Popen(sys.argv[1:]), 0.05
while client.poll() is None:
    server.handle_request()
"#;

fn a_server_s_certificate_must_be_trusted(scratch: &Scratch) {
    build(scratch);
    scratch.write("serve.py", HTTPS_SERVER);
    scratch.succeed(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout own.key -out own.pem -subj /CN=own \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE",
    );
    let line = "python3 serve.py informer symbolize -s --exe program log";
    assert_holds(&scratch.run(line).err, "gave no symbols");
    assert!(is_named(&scratch.run(&format!("SSL_CERT_FILE=own.pem {line}"))));
}
