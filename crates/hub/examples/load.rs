//! The benchmark's `hub` group without the rest of the binary, which builds much sooner:
//! `cargo run --release -p proxenos-hub --example load`.

#[path = "../../../benches/peers/hub/mod.rs"]
mod hub;
#[path = "../../../benches/peers/report.rs"]
mod report;

use std::env;
use std::path::Path;
use std::process::Command;

use proxenos_hub::{Hub, Settings};
use serde_json::json;
use tokio::runtime::Builder;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result {
    if env::args().nth(1).is_some_and(|role| role == "serve") {
        return Builder::new_multi_thread().enable_all().build()?.block_on(serve());
    }
    hub::measure(|| {
        let mut command = Command::new("/proc/self/exe");
        command.arg("serve");
        command
    })
}

async fn serve() -> Result {
    let any_port = ([127, 0, 0, 1], 0).into();
    let mut settings = Settings::new(Path::new(&env::var("PROXENOS_HOME")?), any_port);
    (settings.open, settings.admin_listen) = (true, Some(any_port));
    if let Ok(database) = env::var("PROXENOS_HUB_DATABASE") {
        settings.database = database.parse()?;
    }
    let hub = Hub::bind(settings).await?;
    let admin_url = hub.admin_address().map(|address| format!("http://{address}"));
    println!("{}", json!({ "url": hub.url(), "admin_url": admin_url }));
    hub.serve(std::future::pending()).await;
    Ok(())
}
