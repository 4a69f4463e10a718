//! `hub`: serving a hub, and operating one.

use std::path::PathBuf;
use std::time::Duration;

use indicatif::HumanBytes;
use proxenos_hub::{
    AgentInfo, Hub, KeyFile, Location, Operator, QuotaChange, Settings, Standing, Status, TlsFiles,
};
use proxenos_proto::history::{History, Kind};
use proxenos_proto::identity::AgentId;
use proxenos_proto::payment::Movement;
use proxenos_proto::{Because, Reason, Result};
use serde_json::json;
use tokio::runtime::Builder;

use super::{federation, ledger};
use crate::cli::hub::{self as cli, HubAction};
use crate::context::Context;
use crate::output::{self, Failure};
use crate::runtime::stop_signal;

/// From the signal to the exit, even if the database hangs. Requests get most of it.
const EXIT_PATIENCE: Duration = Duration::from_secs(15);

pub fn hub(context: &Context, cli::Hub { database, action }: cli::Hub) -> Result<(), Failure> {
    let database = database.map_or_else(|| Ok(Location::in_home(&context.state)), |text| text.parse())?;
    let is_server = matches!(action, HubAction::Serve(_));
    let mut builder = if is_server { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    builder.enable_all().build().because(Reason::HubUnreachable, "cannot start")?.block_on(async {
        let operator = Operator::open(&database);
        let done = match action {
            HubAction::Serve(arguments) => serve(context, database.clone(), *arguments).await,
            HubAction::Status => status(context, &database, operator.await?.status().await?),
            HubAction::Pending => list(context, &operator.await?, &[Standing::Pending]).await,
            HubAction::Agents => {
                list(context, &operator.await?, &[Standing::Member, Standing::Admitted, Standing::Revoked])
                    .await
            }
            HubAction::Admit { id } => {
                stands(context, id, Operator::open_or_create(&database).await?.admit(id).await?)
            }
            HubAction::Revoke { id } => {
                operator.await?.revoke(id).await?;
                stands(context, id, Standing::Revoked)
            }
            HubAction::Quota(arguments) => quota(context, &operator.await?, arguments).await,
            HubAction::Grant(terms) => ledger::adjust(context, &database, Movement::Grant, terms).await,
            HubAction::Debit(terms) => ledger::adjust(context, &database, Movement::Debit, terms).await,
            HubAction::Ledger => return ledger::show(context, &operator.await?.ledger().await?),
            HubAction::Peer(action) => federation::peer(context, &database, action).await,
            HubAction::Clear(terms) => federation::clear(context, &database, terms).await,
            HubAction::Rotate { key, stolen, offline } => {
                let (path, kind) =
                    (key_path(context, key), if stolen { Kind::Recovery } else { Kind::Rotation });
                match offline {
                    true => signs(context, &KeyFile::rotate_offline(&path, kind)?),
                    false => signs(context, &operator.await?.rotate(path, kind).await?),
                }
            }
            HubAction::ExportKey { key, file } => {
                let source = KeyFile::read(&key_path(context, key))?;
                source.export(&file).and_then(|()| signs(context, source.history()))
            }
        };
        Ok(done?)
    })
}

async fn serve(context: &Context, database: Location, arguments: cli::Serve) -> Result<()> {
    let cli::Serve { listen, admin_listen, open, key, url, tls_cert, tls_key, max_storage_mb, max_members } =
        arguments;
    let stop = stop_signal().because(Reason::HubUnreachable, "cannot listen for signals")?;
    let hub = Hub::bind(Settings {
        listen,
        admin_listen,
        open,
        database,
        key_file: key_path(context, key),
        tls: tls_cert.zip(tls_key).map(|(certificates, key)| TlsFiles { certificates, key }),
        max_storage_mb,
        max_members,
        report: |error| output::warn(&error.message),
    })
    .await?;

    let [url, local] = [url.as_ref().unwrap_or(hub.url()), hub.url()]
        .map(|url| url.to_string().trim_end_matches('/').to_owned());
    let admin = hub.admin_address().map(|address| format!("http://{address}"));
    if context.json {
        output::json(
            &json!({ "url": url, "local_url": local, "admin_url": admin, "id": hub.id(), "open": open }),
        )?;
    } else {
        output::line(format_args!("listening on {url}"))?;
        let who = if open { "Anyone may join" } else { "Agents join after `proxenos hub admit ID`" };
        output::note(format_args!("This is the hub {}, at {local}. {who}.", hub.id()));
        admin.inspect(|admin| {
            output::note(format_args!("Its probes, metrics and operator's view are at {admin}."))
        });
    }
    hub.serve(async {
        stop.await;
        // What was acknowledged is on disk, so nothing is lost by not waiting for a query.
        std::thread::spawn(|| {
            std::thread::sleep(EXIT_PATIENCE);
            output::warn("the database did not answer before the end");
            std::process::exit(0);
        });
    })
    .await;
    Ok(())
}

fn key_path(context: &Context, cli::KeyFile { key_file }: cli::KeyFile) -> PathBuf {
    key_file.unwrap_or_else(|| KeyFile::path_in(&context.state))
}

fn signs(context: &Context, history: &History) -> Result<()> {
    let (id, key, rotations) = (history.id(), history.key(), history.events().len() - 1);
    if context.json {
        return output::json(&json!({ "id": id, "did_key": key, "rotations": rotations }));
    }
    output::facts([("id", id.to_string()), ("key", key.to_string()), ("rotations", rotations.to_string())])
}

fn status(context: &Context, database: &Location, status: Status) -> Result<()> {
    if context.json {
        return output::json(&status);
    }
    let Status { id, pending, totals } = status;
    output::facts([
        ("id", id.map_or_else(|| "none until it is first served".into(), |id| id.to_string())),
        ("database", database.to_string()),
        ("members", totals.members.to_string()),
        ("pending", pending.to_string()),
        ("mail", format!("{} envelopes, {}", totals.envelopes, size(totals.mail_bytes))),
        ("files", size(totals.file_bytes)),
        ("directory", size(totals.directory_bytes)),
    ])
}

async fn list(context: &Context, operator: &Operator, standings: &[Standing]) -> Result<()> {
    let mut agents = Vec::new();
    for &standing in standings {
        agents.extend(operator.agents(standing).await?);
    }
    if context.json {
        return agents.iter().try_for_each(output::json);
    }
    let heading = ["ID", "STANDING", "SINCE", "MAIL", "FILES", "NAME"];
    let rows =
        agents.into_iter().map(|AgentInfo { id, name, standing, since, envelopes, file_bytes, .. }| {
            [
                id.to_string(),
                standing.to_string(),
                format!("{since:.0}"),
                envelopes.to_string(),
                size(file_bytes),
                name,
            ]
        });
    output::listing(heading, rows)
}

fn stands(context: &Context, id: AgentId, standing: Standing) -> Result<()> {
    match standing {
        _ if context.json => output::json(&json!({ "id": id, "standing": standing })),
        Standing::Member => output::line(format_args!("{id} is a member")),
        Standing::Admitted => output::line(format_args!("{id} is admitted, and may join")),
        Standing::Pending | Standing::Revoked => output::line(format_args!("{id} is {standing}")),
    }
}

async fn quota(context: &Context, operator: &Operator, arguments: cli::Quota) -> Result<()> {
    let cli::Quota { id, files_mb, mail_mb, envelopes, reset } = arguments;
    let [file_bytes, mail_bytes] = [files_mb, mail_mb].map(|size| size.map(|mib| u64::from(mib) << 20));
    let quota = operator
        .quota(id, QuotaChange { reset, file_bytes, mail_bytes, envelopes: envelopes.map(Into::into) })
        .await?;
    if context.json {
        return output::json(&quota);
    }
    output::facts([
        ("files", size(quota.file_bytes)),
        ("mail", format!("{} envelopes, {}", quota.envelopes, size(quota.mail_bytes))),
    ])
}

fn size(bytes: u64) -> String {
    HumanBytes(bytes).to_string()
}
