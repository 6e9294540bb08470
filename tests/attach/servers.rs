//! Debian's redis-server and nginx, under load from their own clients.

use std::net::{TcpListener, TcpStream};

use libtest_mimic::Trial;

use crate::running::{Background, Informer, assert_left_alone, assert_says, children, repeats, status};
use crate::support::{Scratch, wait_until};

pub fn trials() -> Vec<Trial> {
    crate::trials![redis_answers_every_request, nginx_answers_every_request_and_its_new_workers_are_probed]
}

/// Starts a server on a free port of the loopback. `PORT` in the line stands for it.
fn serve(scratch: &Scratch, line: &str) -> (Background, u16) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let server = Background(scratch.spawn(&line.replace("PORT", &port.to_string())));
    wait_until("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    (server, port)
}

/// Attaches and detaches again and again, while `load` is repeated. Gives all that the load has printed.
fn cycle(scratch: &Scratch, pid: u32, probe: &str, load: &str) -> String {
    let mut load = Background(scratch.spawn(&format!("until [ -e stop ]; do {load} || exit; done >load 2>&1")));
    for round in 0..repeats(8, 1000) {
        let tool = ["trace", probe, "heap", probe][round % 4];
        let ran = scratch.run(&format!("informer {tool} -p {pid} --duration 10ms"));
        assert!(ran.status == 0 && !ran.err.contains("untouched"), "round {round}: {}", ran.err);
    }
    scratch.write("stop", "");
    assert_eq!(load.wait(), 0, "{}", scratch.read("load"));
    scratch.read("load")
}

fn redis_answers_every_request(scratch: &Scratch) {
    let (redis, port) = serve(scratch, "exec redis-server --bind 127.0.0.1 --port PORT --save '' >log");
    let client = format!("-h 127.0.0.1 -p {port}");
    let probe = "probe -e 'uprobe:redis-server:incrCommand { @n = count(); }'";
    let load = format!("redis-benchmark {client} -q -c 1 -n 1000 incr counter >/dev/null && echo && sleep 0.02");
    let batches = cycle(scratch, redis.pid(), probe, &load).lines().count();
    assert_eq!(scratch.succeed(&format!("redis-cli {client} get counter")), format!("{}\n", 1000 * batches));
    assert_left_alone(redis.pid());

    let informer = Informer::attach(scratch, probe, redis.pid());
    scratch.succeed(&load);
    assert_says(&informer.detach().out, "@n: 1000\n");
}

fn nginx_answers_every_request_and_its_new_workers_are_probed(scratch: &Scratch) {
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;"));
    let settings = format!(
        "daemon off; worker_processes 3; pid pid; events {{}} \
         http {{ access_log off; {} server {{ listen 127.0.0.1:PORT; location / {{ return 200 fine; }} }} }}",
        folders.concat()
    );
    let (nginx, port) =
        serve(scratch, &format!("echo '{settings}' >conf && exec /usr/sbin/nginx -p . -c conf -e errors"));
    wait_until("it has its workers", || children(nginx.pid()).len() == 3);
    let workers = children(nginx.pid());
    let probe = "probe -e 'uprobe:nginx:ngx_http_process_request { @n = count(); }'";
    let load = format!("curl -sS --noproxy '*' -w '\\n' 'http://127.0.0.1:{port}/[1-100]' -H 'Connection: close'");
    let answers = cycle(scratch, nginx.pid(), probe, &format!("{load} && sleep 0.02"));
    assert!(!answers.is_empty() && answers.lines().all(|line| line == "fine"), "{answers}");
    assert_eq!((children(nginx.pid()), scratch.read("errors")), (workers.clone(), String::new()));
    workers.iter().chain(&[nginx.pid()]).for_each(|&pid| assert_left_alone(pid));

    let informer = Informer::attach(scratch, probe, nginx.pid());
    scratch.succeed(&load);
    workers.iter().for_each(|worker| _ = scratch.succeed(&format!("kill -KILL {worker}")));
    let is_new = |worker: &u32| !workers.contains(worker);
    wait_until("it has new workers", || children(nginx.pid()).into_iter().filter(is_new).count() == 3);
    assert!(children(nginx.pid()).iter().all(|&worker| status(worker, "TracerPid") != "0"));
    scratch.succeed(&load);
    assert_says(&informer.detach().out, "@n: 200\n");
}
