//! Drives headless Chromium with real mouse and keyboard input, through its DevTools protocol on a pipe.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{ChildStdout, Command, Stdio},
};

use profiler_tests::process::Owned;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::wait_until;

const OPTIONS: &str = "--headless --disable-gpu --disable-quic --no-first-run --remote-debugging-pipe \
    --disable-background-networking --disable-component-update --disable-sync";
/// The functions that every script can use.
const HELPERS: &str = "const all = selector => [...document.querySelectorAll(selector)];
    const one = selector => document.querySelector(selector);";
/// The protocol's bit for the Shift key.
const SHIFT: u8 = 8;

/// A browser with one tab of a laptop's size. Any error in a page's script, and any breach of its Content
/// Security Policy, fails the test.
pub struct Browser {
    process: Owned,
    replies: BufReader<ChildStdout>,
    session: Option<String>,
    calls: u64,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        // Chromium reads commands from descriptor 3, and replies on descriptor 4.
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null"#, "sh"]);
        command.args(OPTIONS.split_whitespace());
        command.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = Owned::spawn(&mut command).unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut this = Self { process, replies, session: None, calls: 0, _profile: profile };
        let tab = this.call("Target.createTarget", json!({"url": "about:blank"}));
        let attachment = json!({"targetId": tab["targetId"], "flatten": true});
        let attached = this.call("Target.attachToTarget", attachment);
        this.session = attached["sessionId"].as_str().map(str::to_owned);
        this.call("Runtime.enable", json!({}));
        this.call("Log.enable", json!({}));
        let screen = json!({"width": 1280, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        this.call("Emulation.setDeviceMetricsOverride", screen);
        this
    }

    /// A browser that shows a file.
    pub fn showing(file: &Path) -> Self {
        let mut this = Self::start();
        this.open(file, "");
        this
    }

    fn send(&mut self, method: &str, parameters: Value) -> std::io::Result<()> {
        self.calls += 1;
        let mut message = json!({"id": self.calls, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            message["sessionId"] = json!(session);
        }
        write!(self.process.stdin.as_ref().unwrap(), "{message}\0")
    }

    /// Calls one of the protocol's methods, and returns its result.
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.send(method, parameters).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium ended during {method}");
            let mut reply: Value = serde_json::from_slice(&bytes).unwrap();
            let is_failure = reply["method"] == "Runtime.exceptionThrown"
                || reply["params"]["entry"]["level"] == "error"
                || !reply["error"].is_null();
            assert!(!is_failure, "{method}: {reply}");
            if reply["id"] == self.calls {
                return reply["result"].take();
            }
        }
    }

    /// Loads a file afresh. `fragment` is empty, or begins with `#`.
    pub fn open(&mut self, file: &Path, fragment: &str) {
        let file = format!("file://{}{fragment}", file.display());
        for (url, protocol) in [("about:blank", "about:"), (&file, "file:")] {
            self.call("Page.navigate", json!({"url": url}));
            let state = "return location.protocol + document.readyState";
            wait_until("the page has loaded", || self.run(state) == format!("{protocol}complete"));
        }
    }

    /// Runs the body of a function in the page, and returns its result.
    pub fn run(&mut self, script: &str) -> Value {
        let expression = format!("(async () => {{ {HELPERS} {script} }})()");
        let request =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut result = self.call("Runtime.evaluate", request);
        assert!(result["exceptionDetails"].is_null(), "{script}: {result}");
        result["result"]["value"].take()
    }

    /// The visible text of each element that matches a selector.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let script = format!(
            "return all({}).filter(it => it.checkVisibility()).map(it => it.innerText ?? it.textContent)",
            json!(selector)
        );
        serde_json::from_value(self.run(&script)).unwrap()
    }

    /// The visible text of all elements that match a selector, with one on each line.
    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    /// Scrolls to an element, and returns the points at half its height and some shares of its width.
    fn points(&mut self, selector: &str, shares: &[f64]) -> Value {
        self.run(&format!(
            "const target = one({}); target.scrollIntoView({{block: 'center'}});
            await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
            const box = target.getBoundingClientRect();
            return {shares:?}.map(share => ({{x: box.left + share * box.width, y: box.top + box.height / 2}}));",
            json!(selector)
        ))
    }

    fn mouse(&mut self, kind: &str, point: &Value, is_down: bool) {
        let button = if is_down || kind == "mouseReleased" { "left" } else { "none" };
        let event = json!({"type": kind, "x": point["x"], "y": point["y"], "button": button,
            "buttons": u8::from(is_down), "clickCount": 1});
        self.call("Input.dispatchMouseEvent", event);
    }

    /// Moves the pointer to a share of an element's width.
    pub fn hover(&mut self, selector: &str, share: f64) {
        let points = self.points(selector, &[share]);
        self.mouse("mouseMoved", &points[0], false);
    }

    /// Drags from one share of an element's width to another.
    pub fn drag(&mut self, selector: &str, from: f64, to: f64) {
        let points = self.points(selector, &[from, to]);
        let (start, end) = (&points[0], &points[1]);
        self.mouse("mouseMoved", start, false);
        self.mouse("mousePressed", start, true);
        self.mouse("mouseMoved", end, true);
        self.mouse("mouseReleased", end, false);
    }

    pub fn click(&mut self, selector: &str) {
        self.drag(selector, 0.5, 0.5);
    }

    /// Presses some keys in turn, such as `Tab Shift+ArrowLeft +`.
    pub fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let (modifiers, key) = key.strip_prefix("Shift+").map_or((0, key), |key| (SHIFT, key));
            // The browser's own handling of these two keys goes by their codes and their text.
            let (code, text) = match key {
                "Tab" => (9, ""),
                "Enter" => (13, "\r"),
                _ => (0, ""),
            };
            for kind in ["keyDown", "keyUp"] {
                let event = json!({"type": kind, "key": key, "modifiers": modifiers,
                    "windowsVirtualKeyCode": code, "text": text});
                self.call("Input.dispatchKeyEvent", event);
            }
        }
    }

    /// Presses Tab until the focus is on an element that matches a selector.
    pub fn tab_to(&mut self, selector: &str) {
        let has_arrived = format!("return document.activeElement.matches({})", json!(selector));
        let arrives = |_| {
            self.press("Tab");
            self.run(&has_arrived) == true
        };
        assert!((0..300).any(arrives), "the keyboard does not reach {selector}");
    }

    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }
}

impl Drop for Browser {
    /// Lets the browser end its own processes, so that none still writes to its folder.
    fn drop(&mut self) {
        self.session = None;
        if self.send("Browser.close", json!({})).is_ok() {
            _ = self.process.wait();
        }
    }
}
