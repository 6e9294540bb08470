//! Drives headless Chromium by its DevTools protocol, over a pipe. The benchmark uses it too.

#![allow(dead_code, reason = "the tests and the benchmark each use a part")]

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

/// The browser reads descriptor 3 and writes 4. The time limit only turns a hang into a failure.
const LAUNCH: &str = r#"
    [ "$(id -u)" != 0 ] || set -- "$@" --no-sandbox
    exec timeout 180 chromium-headless-shell --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run \
        --disable-background-networking --disable-component-update --disable-sync \
        --host-resolver-rules="MAP * ~NOTFOUND" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;

pub const WIDTH: u32 = 1280;
pub const HEIGHT: u32 = 720;

pub struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    has_loaded: bool,
    /// Exceptions, errors on the console, and dialogs.
    pub complaints: Vec<String>,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", LAUNCH, "sh"]).arg(format!("--user-data-dir={}", profile.path().display()));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let complaints = Vec::new();
        let mut browser =
            Self { process, answers, session: None, calls: 0, has_loaded: false, complaints, _profile: profile };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attached =
            browser.call("Target.attachToTarget", json!({ "targetId": target["targetId"], "flatten": true }));
        browser.session = Some(attached["sessionId"].clone());
        ["Page.enable", "Runtime.enable", "Log.enable"]
            .into_iter()
            .for_each(|method| _ = browser.call(method, json!({})));
        let screen = json!({ "width": WIDTH, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": false });
        browser.call("Emulation.setDeviceMetricsOverride", screen);
        browser
    }

    fn receive(&mut self) -> Value {
        let mut bytes = Vec::new();
        self.answers.read_until(0, &mut bytes).unwrap();
        assert_eq!(bytes.pop(), Some(0), "the browser has ended (scripts/setup installs it)");
        let message: Value = serde_json::from_slice(&bytes).unwrap();
        match message["method"].as_str() {
            Some("Page.loadEventFired") => self.has_loaded = true,
            Some("Page.javascriptDialogOpening") => panic!("the page opened a dialog: {message}"),
            Some("Runtime.exceptionThrown") => self.complaints.push(message.to_string()),
            Some("Log.entryAdded") if message["params"]["entry"]["level"] == "error" => {
                self.complaints.push(message.to_string())
            }
            _ => {}
        }
        message
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut request = json!({ "id": self.calls, "method": method, "params": parameters });
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        self.process.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        let mut answer = self.receive();
        while answer["id"] != self.calls {
            answer = self.receive();
        }
        assert!(answer["error"].is_null(), "{method} failed: {answer}");
        answer["result"].take()
    }

    /// Returns once the page has been painted.
    pub fn open(&mut self, path: &Path) {
        self.has_loaded = false;
        self.call("Page.navigate", json!({ "url": format!("file://{}", path.display()) }));
        while !self.has_loaded {
            self.receive();
        }
        self.settle();
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let request = json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        let mut answer = self.call("Runtime.evaluate", request);
        assert!(answer["exceptionDetails"].is_null(), "`{expression}` failed: {answer}\n{:?}", self.complaints);
        answer["result"]["value"].take()
    }

    fn settle(&mut self) {
        self.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))");
    }

    /// Each word is a key, such as `w` or `ArrowDown`.
    pub fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let text = if key.len() == 1 {
                key
            } else if key == "Enter" {
                "\r"
            } else {
                ""
            };
            let codes = [("Tab", 9), ("ArrowLeft", 37), ("ArrowRight", 39)];
            let code = codes.iter().find(|(name, _)| *name == key).map_or(0, |(_, code)| *code);
            self.call(
                "Input.dispatchKeyEvent",
                json!({ "type": "keyDown", "key": key, "text": text, "windowsVirtualKeyCode": code }),
            );
            self.call("Input.dispatchKeyEvent", json!({ "type": "keyUp", "key": key }));
            self.settle();
        }
    }

    /// Leaves the focus in the view.
    pub fn search(&mut self, text: &str) {
        self.press("/");
        self.call("Input.insertText", json!({ "text": text }));
        self.press("Enter");
    }

    pub fn mouse(&mut self, event: Value) {
        self.call("Input.dispatchMouseEvent", event);
        self.settle();
    }

    /// The text of what matches a selector and is in sight.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts =
            self.evaluate(&format!("{all}.filter((each) => each.checkVisibility()).map((each) => each.innerText)"));
        serde_json::from_value(texts).unwrap()
    }

    /// With each run of white space as one space.
    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join(" ").split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The browser ends with its pipe.
        drop(self.process.stdin.take());
        _ = std::io::copy(&mut self.answers, &mut std::io::sink());
        _ = self.process.wait();
    }
}
