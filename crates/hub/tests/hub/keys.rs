//! The hub's key: rotation, files without the seed, and files that do not fit the database.

use std::fs;
use std::sync::Arc;

use proxenos_hub::{KeyFile, Settings};
use proxenos_net::{Dialer, HubClient};
use proxenos_proto::Reason;
use proxenos_proto::history::{History, Kind};

use crate::agent::refusal;
use crate::rig::{Rig, Served};

on_both!(
    a_rotation_keeps_the_id_and_any_copy_of_the_seed_follows,
    an_exported_key_ends_with_the_next_rotation
);

async fn history(hub: &Served) -> History {
    let about = HubClient::about(Arc::new(Dialer::new(|_| None)), &hub.url).await.unwrap();
    History::verify(about.history).unwrap()
}

async fn a_rotation_keeps_the_id_and_any_copy_of_the_seed_follows(rig: &Rig) {
    let (hub, seed) = (rig.serve().await, rig.settings().key_file);
    let ([alice], first) = (hub.members().await, history(&hub).await);
    for name in ["stale.key", "forked.key"] {
        fs::copy(&seed, rig.path(name)).unwrap();
    }
    let operator = rig.operator().await;
    operator.rotate(seed.clone(), Kind::Rotation).await.unwrap();
    let third = operator.rotate(rig.path("stale.key"), Kind::Rotation).await.unwrap();
    assert_eq!((third.id(), third.events().len()), (first.id(), 3));
    assert_eq!(third.tenure(first.key()).map(|tenure| tenure.is_stolen), Some(false));
    assert_eq!(history(&hub).await, third);
    alice.send(&alice, 1, None).await.unwrap();
    hub.stop().await;

    KeyFile::rotate_offline(&rig.path("forked.key"), Kind::Recovery).unwrap();
    let forked = Settings { key_file: rig.path("forked.key"), ..rig.settings() };
    assert_eq!(refusal(Served::start(forked).await), Reason::HubKeyMismatch);
    assert_eq!(
        refusal(operator.rotate(rig.path("forked.key"), Kind::Rotation).await),
        Reason::HubKeyMismatch
    );
    assert_eq!(history(&rig.serve().await).await, third);
}

async fn an_exported_key_ends_with_the_next_rotation(rig: &Rig) {
    rig.serve().await.stop().await;
    let seed = rig.settings().key_file;
    let export = |name| KeyFile::read(&seed).unwrap().export(&rig.path(name));
    let with_key = |name| Served::start(Settings { key_file: rig.path(name), ..rig.settings() });
    export("first.key").unwrap();
    assert_eq!(refusal(export("first.key")), Reason::AlreadyExists);
    let secret = fs::read_to_string(&seed).unwrap().split_whitespace().nth(1).unwrap().to_owned();
    assert!(!fs::read_to_string(rig.path("first.key")).unwrap().contains(&secret));
    let attempt = rig.operator().await.rotate(rig.path("first.key"), Kind::Rotation).await;
    assert_eq!(refusal(attempt), Reason::KeyUnusable);

    let rotated = KeyFile::rotate_offline(&seed, Kind::Recovery).unwrap();
    export("second.key").unwrap();
    for (name, events) in [("first.key", 1), ("second.key", 2)] {
        let hub = with_key(name).await.unwrap();
        assert_eq!(history(&hub).await.events(), &rotated.events()[..events]);
        hub.stop().await;
    }
    assert_eq!(refusal(with_key("first.key").await), Reason::HubKeyMismatch);
}
