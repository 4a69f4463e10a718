//! Headless Chromium, driven by WebDriver. It resolves no name, so it reaches only 127.0.0.1.

use serde_json::{Value, json};

use super::{Running, World, comes_true, is_root};

pub const PROGRAMS: &[&str] = &["chromium", "chromedriver", "curl", "python3"];
const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // The browser then ends with its driver.
    "--remote-debugging-pipe",
];

pub struct Browser<'a> {
    world: &'a World,
    session: String,
    _driver: Running,
}

impl<'a> Browser<'a> {
    pub fn start(world: &'a World) -> Browser<'a> {
        let mut driver = world.command("chromedriver").arg("--port=0").env("TMPDIR", &world.root).start();
        driver.expect("started successfully on port ");
        let session = format!("http://127.0.0.1:{}/session", driver.expect("."));
        let mut browser = Browser { world, session, _driver: driver };
        let flags: Vec<_> = FLAGS.into_iter().chain(is_root().then_some("--no-sandbox")).collect();
        let options =
            json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": flags } } } });
        let id = browser.call("", options).unwrap()["sessionId"].take();
        browser.session += &format!("/{}", id.as_str().unwrap());
        browser
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.call("/url", json!({ "url": url })).unwrap();
    }

    /// The value of a JavaScript expression in the page, once any promise has settled.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.try_evaluate(expression).unwrap()
    }

    /// Waits until the page shows `part`, and returns all of its text.
    #[track_caller]
    pub fn sees(&self, part: &str) -> String {
        let mut text = String::new();
        let came = comes_true(|| {
            text = self
                .try_evaluate("document.body.innerText")
                .unwrap_or_default()
                .as_str()
                .unwrap_or_default()
                .into();
            text.contains(part)
        });
        assert!(came, "{part:?} never came in:\n{text}");
        text
    }

    /// Clicks the first link or button whose label starts with `label`, once there is one that is not dead.
    #[track_caller]
    pub fn click(&self, label: &str) {
        self.call(&format!("/element/{}/click", self.control(label)), json!({})).unwrap();
    }

    /// The same by keyboard.
    #[track_caller]
    pub fn press_enter_on(&self, label: &str) {
        self.call(&format!("/element/{}/value", self.control(label)), json!({ "text": "\u{e007}" })).unwrap();
    }

    /// Gives the page a screen of this width.
    pub fn narrow_to(&self, width: u32) {
        let params = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call(
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params }),
        )
        .unwrap();
    }

    #[track_caller]
    fn control(&self, label: &str) -> String {
        let path = format!("//*[self::a or self::button][starts-with(., '{label}')][not(@aria-disabled)]");
        let mut found = Ok(Value::Null);
        comes_true(|| {
            found = self.call("/element", json!({ "using": "xpath", "value": path }));
            found.is_ok()
        });
        found.unwrap().as_object().unwrap().values().next().unwrap().as_str().unwrap().into()
    }

    fn try_evaluate(&self, expression: &str) -> Result<Value, Value> {
        self.call("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    fn call(&self, path: &str, body: Value) -> Result<Value, Value> {
        let curl = self.world.command("curl").arg("-sS").arg("--json").arg(body.to_string());
        let value = curl.arg(format!("{}{path}", self.session)).json()["value"].take();
        if value.get("error").is_some() { Err(value) } else { Ok(value) }
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        // Or it would still write to its profile while the world is removed.
        if !std::thread::panicking() {
            self.world.command("curl").arg("-sSXDELETE").arg(&self.session).ok();
        }
    }
}
