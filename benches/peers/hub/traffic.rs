//! The load, from the real client: each request is signed, and each envelope is collected and acknowledged.

use std::time::Instant;

use proxenos_proto::hub::MAX_WAIT_SECONDS;
use proxenos_proto::url::Url;
use tokio::task::JoinSet;

use super::agent::{Agent, Mail, envelope};
use super::{ENVELOPE_BYTES, ENVELOPES, IN_FLIGHT};
use crate::Result;

const MAILBOXES: u32 = 16;

pub struct Traffic {
    senders: Vec<Agent>,
    recipients: Vec<Agent>,
    /// So that no two envelopes have one id.
    sent: u32,
}

impl Traffic {
    /// Joins the hub, and leaves `stored` envelopes there for members who never collect them.
    pub async fn to(url: &Url, stored: u32) -> Result<Traffic> {
        let mut senders = Vec::new();
        for number in 0..IN_FLIGHT + 2 * MAILBOXES {
            senders.push(Agent::joined(url, number).await);
        }
        let mut absent = senders.split_off(IN_FLIGHT as usize);
        let mut traffic = Traffic { senders, recipients: absent.split_off(MAILBOXES as usize), sent: 0 };
        finish(traffic.send(&absent, stored)).await.map(|()| traffic)
    }

    /// Envelopes a second, from the first one sent to the last one deleted.
    pub async fn rate(&mut self) -> Result<f64> {
        let (recipients, began) = (self.recipients.clone(), Instant::now());
        let mut tasks = self.send(&recipients, ENVELOPES);
        for recipient in recipients {
            tasks.spawn(receive(recipient, (ENVELOPES / MAILBOXES) as usize));
        }
        finish(tasks).await.map(|()| f64::from(ENVELOPES) / began.elapsed().as_secs_f64())
    }

    fn send(&mut self, recipients: &[Agent], count: u32) -> JoinSet<Result> {
        let mut tasks = JoinSet::new();
        for (sender, recipient) in self.senders.iter().zip(recipients.iter().cycle()) {
            let (hub, pass, to) = (sender.hub.clone(), recipient.pass_for(sender), recipient.id);
            let marks = self.sent..self.sent + count / IN_FLIGHT;
            self.sent = marks.end;
            tasks.spawn(async move {
                for mark in marks {
                    // Real ids are random, and so fall all over an index.
                    let scattered = mark.wrapping_mul(0x9e37_79b1);
                    hub.send(envelope(to, scattered, ENVELOPE_BYTES), Some(&pass)).await?;
                }
                Ok(())
            });
        }
        tasks
    }
}

/// Has `count` agents join, and then ask for mail for as long as the runtime lives.
pub async fn wait_for_mail(url: &Url, count: u32) -> Result {
    let mut tasks = JoinSet::new();
    for first in 0..IN_FLIGHT {
        let url = url.clone();
        tasks.spawn(async move {
            for number in (first..count).step_by(IN_FLIGHT as usize) {
                // The client that joined could keep that connection idle beside a second one that waits.
                drop(Agent::joined(&url, number).await);
                tokio::spawn(receive(Agent::at(&url, number).await, 1));
            }
            Ok(())
        });
    }
    finish(tasks).await
}

async fn receive(agent: Agent, mut expected: usize) -> Result {
    let mut done = Vec::new();
    while expected > 0 {
        done = Mail::of(&agent.collect(&done, MAX_WAIT_SECONDS).await?);
        expected = expected.checked_sub(done.len()).ok_or("mail came twice")?;
    }
    Ok(agent.collect(&done, 0).await.map(drop)?)
}

async fn finish(mut tasks: JoinSet<Result>) -> Result {
    while let Some(outcome) = tasks.join_next().await {
        outcome??;
    }
    Ok(())
}
