//! Headless Chromium, driven over WebDriver.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};
use ureq::Agent;

use super::{Process, Site, eventually, free_ports};

/// Chromium reaches for its maker's servers unless it is told not to, and no name resolves.
const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    session: String,
    agent: Agent,
    _driver: Process,
}

impl Browser {
    pub fn start(site: &Site) -> Self {
        let [port] = free_ports();
        let mut driver = Process::start(site.command("chromedriver").arg(format!("--port={port}")));
        driver.wait_for_text("started successfully");
        let agent = Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { session, agent, _driver: driver };
        let unconfined = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let wishes = json!({
            "goog:chromeOptions": { "args": FLAGS.into_iter().chain(unconfined).collect::<Vec<_>>() },
            "goog:loggingPrefs": { "browser": "WARNING" },
        });
        let started = browser.call("", json!({ "capabilities": { "alwaysMatch": wishes } }));
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    pub fn open(&self, url: &str) {
        self.call("/url", json!({ "url": url }));
    }

    /// Opens `url`, and signs in on the way.
    pub fn enter(site: &Site, url: &str, token: &str) -> Self {
        let browser = Self::start(site);
        browser.open(url);
        browser.fill("#token", &format!("{token}\u{e007}"));
        browser.shows("#connection", "Live");
        browser
    }

    /// Runs the body of a function in the page.
    #[track_caller]
    pub fn script(&self, body: &str) -> Json {
        self.call("/execute/sync", json!({ "script": body, "args": [] }))
    }

    /// The text of each element that matches, as a person would read it.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])]
            .map(it => (it.innerText ?? it.textContent).trim())";
        let texts = self.attempt("/execute/sync", json!({ "script": script, "args": [selector] }));
        texts.map_or(Vec::new(), |texts| serde_json::from_value(texts).unwrap())
    }

    #[track_caller]
    pub fn shows(&self, selector: &str, part: &str) {
        eventually(|| self.texts(selector), |texts| texts.iter().any(|text| text.contains(part)));
    }

    /// Clicks the first link, button or summary that has the text, once there is one.
    #[track_caller]
    pub fn click(&self, text: &str) {
        let kinds = "local-name() = 'a' or self::button or self::summary";
        let wanted =
            json!({ "using": "xpath", "value": format!("//*[{kinds}][contains(., '{text}')]") });
        self.act(&wanted, "click", &json!({}));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(
            &json!({ "using": "css selector", "value": selector }),
            "value",
            &json!({ "text": text }),
        );
    }

    /// Sends each character to whatever has the focus.
    pub fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        self.call(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": strokes }] }),
        );
    }

    pub fn emulate(&self, [width, height]: [u64; 2], scheme: &str) {
        let screen =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        self.devtools("Emulation.setEmulatedMedia", json!({ "features": features }));
    }

    pub fn screenshot(&self, file: &Path) {
        let picture = self.devtools("Page.captureScreenshot", json!({}));
        std::fs::write(file, BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap())
            .unwrap();
    }

    /// Under `make screenshots`, keeps a wide and a narrow one.
    pub fn picture(&self, name: &str) {
        let Some(folder) = std::env::var_os("SCREENSHOTS") else { return };
        for (size, label) in [([375, 740], "phone"), ([1200, 800], "wide")] {
            self.emulate(size, "light");
            self.screenshot(&Path::new(&folder).join(format!("{name}-{label}.png")));
        }
    }

    /// Goes to a new tab, and gives the one that it has left.
    pub fn new_tab(&self) -> Json {
        self.switch_to(&self.call("/window/new", json!({ "type": "tab" }))["handle"])
    }

    /// Gives the tab that it has left.
    pub fn switch_to(&self, tab: &Json) -> Json {
        let mut left = self.agent.get(format!("{}/window", self.session)).call().unwrap();
        self.call("/window", json!({ "handle": tab }));
        left.body_mut().read_json::<Json>().unwrap()["value"].take()
    }

    pub fn forget_cookies_but(&self, prefix: &str) {
        for cookie in self.devtools("Storage.getCookies", json!({}))["cookies"].as_array().unwrap()
        {
            if !cookie["name"].as_str().unwrap().starts_with(prefix) {
                self.devtools("Network.deleteCookies", json!({ "name": cookie["name"], "domain": cookie["domain"], "path": cookie["path"] }));
            }
        }
    }

    /// What the console has warned of since this was last asked, such as a breach of the page's policy.
    pub fn complaints(&self) -> Vec<String> {
        let log = self.call("/se/log", json!({ "type": "browser" }));
        log.as_array().unwrap().iter().map(|line| line["message"].to_string()).collect()
    }

    #[track_caller]
    fn act(&self, wanted: &Json, verb: &str, body: &Json) {
        let attempt = || {
            let found = self.attempt("/element", wanted.clone())?;
            let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.attempt(&format!("/element/{id}/{verb}"), body.clone())
        };
        eventually(attempt, Result::is_ok).unwrap();
    }

    fn devtools(&self, command: &str, parameters: Json) -> Json {
        self.call("/goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    #[track_caller]
    fn call(&self, path: &str, body: Json) -> Json {
        self.attempt(path, body).unwrap()
    }

    fn attempt(&self, path: &str, body: Json) -> Result<Json, String> {
        let mut answer =
            self.agent.post(format!("{}{path}", self.session)).send_json(body).unwrap();
        let value = answer.body_mut().read_json::<Json>().unwrap()["value"].take();
        if answer.status().is_success() { Ok(value) } else { Err(value["message"].to_string()) }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the page: {}", self.texts("body").concat());
        }
        let _ = self.agent.delete(&self.session).call();
    }
}
