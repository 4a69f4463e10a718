//! MQTT 3.1.1. A broker's acknowledgement says nothing of the device, so only a state that follows confirms.
//!
//! Only the library's packets are used: its client would connect again, and repeat a command.

use std::collections::HashMap;
use std::time::Duration;

use bytes::BytesMut;
use proxenos_net::{Tap, Unanswered, tls};
use proxenos_policy::device::{MAX_VALUE_BYTES, Mqtt, Writes};
use proxenos_proto::{Because, Reason, Result};
use rumqttc::mqttbytes::v4::{Connect, ConnectReturnCode, Packet, Publish, Subscribe, SubscribeReasonCode};
use rumqttc::mqttbytes::{self, QoS};
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{Outcome, Stop, arguments, as_json, connect, until};

const MAX_PACKET_BYTES: usize = 256 << 10;
const KEEP_ALIVE_SECONDS: u16 = 60;
const PING: Duration = Duration::from_secs(30);
/// One packet at a time waits for its acknowledgement.
const PACKET_ID: u16 = 1;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// A clean session that is subscribed to the state.
struct Session<'a> {
    point: &'a Mqtt,
    stream: Box<dyn Stream>,
    received: BytesMut,
    next_ping: Instant,
    /// The last state that came before the subscription was acknowledged.
    early: Option<State>,
}

struct State {
    value: String,
    /// The broker had kept it from some earlier time.
    is_retained: bool,
}

/// Reads the state, or with `value` sends a command.
pub async fn exchange(
    point: &Mqtt,
    password: Option<&str>,
    value: Option<(String, &Writes)>,
    mut stop: Stop<'_>,
) -> Result<Outcome, Unanswered> {
    let (mut session, tap) =
        until(&mut stop, Session::open(point, password)).await.map_err(Unanswered::unsent)?;
    let outcome = match value {
        Some((value, writes)) => {
            tap.reset();
            match session.set(value, writes, &mut stop).await {
                Err(error) => return Err(Unanswered { error, was_sent: tap.shut() }),
                outcome => outcome,
            }
        }
        None => until(&mut stop, session.read()).await,
    };
    // A courtesy, which is not worth waiting for.
    let _ = timeout(Duration::ZERO, session.send(Packet::Disconnect)).await;
    // A read sends the device nothing.
    outcome.map_err(Unanswered::unsent)
}

impl<'a> Session<'a> {
    async fn open(point: &'a Mqtt, password: Option<&str>) -> Result<(Session<'a>, Tap)> {
        let (stream, tap) = connect(&point.broker.target).await?;
        let stream: Box<dyn Stream> = if point.broker.is_tls {
            let secured = tls::connect(stream, &point.broker.target.host, &[]).await;
            Box::new(secured.because(Reason::SkillUnavailable, "cannot talk to the broker")?)
        } else {
            Box::new(stream)
        };
        let next_ping = Instant::now() + PING;
        let mut session = Session { point, stream, received: BytesMut::new(), next_ping, early: None };
        session.log_in(password).await?;
        session.subscribe().await?;
        Ok((session, tap))
    }

    async fn log_in(&mut self, password: Option<&str>) -> Result<()> {
        // Every broker takes up to 23 letters and digits, and ends another session with the same id.
        let random = getrandom::u64().because(Reason::SkillUnavailable, "getting random bytes")?;
        let mut connect = Connect::new(format!("proxenos{:015x}", random >> 4));
        connect.keep_alive = KEEP_ALIVE_SECONDS;
        if let Some(username) = &self.point.username {
            connect.set_login(username, password.unwrap_or_default());
        }
        self.send(Packet::Connect(connect)).await?;
        let why = match self.receive().await? {
            Packet::ConnAck(answer) => match answer.code {
                ConnectReturnCode::Success => return Ok(()),
                ConnectReturnCode::BadUserNamePassword | ConnectReturnCode::NotAuthorized => {
                    "refused the login"
                }
                ConnectReturnCode::RefusedProtocolVersion => "does not speak MQTT 3.1.1",
                ConnectReturnCode::BadClientId => "refused the client's id",
                ConnectReturnCode::ServiceUnavailable => "is out of service",
            },
            _ => "did not acknowledge the connection",
        };
        Err(Reason::SkillUnavailable.error(format!("the broker {why}")))
    }

    async fn subscribe(&mut self) -> Result<()> {
        let subscribe = Subscribe::new(&self.point.state_topic, QoS::AtMostOnce);
        self.send(Packet::Subscribe(Subscribe { pkid: PACKET_ID, ..subscribe })).await?;
        loop {
            match self.receive().await? {
                Packet::SubAck(answer)
                    if matches!(answer.return_codes[..], [SubscribeReasonCode::Success(_)]) =>
                {
                    return Ok(());
                }
                Packet::SubAck(_) => {
                    return Err(Reason::SkillUnavailable.error("the broker refused the subscription"));
                }
                // Section 3.8.4 lets a broker start before it acknowledges.
                other => self.early = self.state(&other).or(self.early.take()),
            }
        }
    }

    async fn read(&mut self) -> Result<Outcome> {
        let mut state = self.early.take();
        loop {
            if let Some(State { value, is_retained }) = state {
                return Outcome::known(&value, is_retained);
            }
            let packet = self.receive().await?;
            state = self.state(&packet);
        }
    }

    async fn set(&mut self, wanted: String, writes: &Writes, stop: &mut Stop<'_>) -> Result<Outcome> {
        let mut found = None;
        match (until(stop, self.command(&wanted, writes, &mut found)).await, found) {
            (Ok(()), found) => Outcome::known(&found.unwrap_or(wanted), false),
            (Err(error), Some(found))
                if error.reason != Reason::Stopped && !writes.confirms(&wanted, &found) =>
            {
                Ok(Outcome::Differs { wanted, found })
            }
            (Err(error), _) => Err(error),
        }
    }

    /// Returns once the broker has taken the command, and the latest state, kept in `found`, is `wanted`.
    async fn command(&mut self, wanted: &str, writes: &Writes, found: &mut Option<String>) -> Result<()> {
        let topic = self.point.command_topic.as_ref().ok_or(Reason::ValueRefused)?;
        let payload = match &self.point.field {
            Some(field) => serde_json::to_string(&HashMap::from([(field, as_json(wanted)?)]))
                .because(Reason::SkillUnavailable, "writing the command")?,
            None => wanted.into(),
        };
        // Not retained, or the device would get it again whenever it connects.
        let command = Publish { pkid: PACKET_ID, ..Publish::new(topic, QoS::AtLeastOnce, payload) };
        self.send(Packet::Publish(command)).await?;
        let mut is_taken = false;
        while !(is_taken && found.as_deref().is_some_and(|found| writes.confirms(wanted, found))) {
            let packet = self.receive().await?;
            is_taken |= matches!(packet, Packet::PubAck(_));
            // Section 3.3.1.3: only what the broker had kept from before the subscription is marked.
            if let Some(State { value, is_retained: false }) = self.state(&packet) {
                *found = Some(value);
            }
        }
        Ok(())
    }

    /// What `packet` says of the value. A message without one, such as about another field, says nothing.
    fn state(&self, packet: &Packet) -> Option<State> {
        let Packet::Publish(message) = packet else { return None };
        let text = arguments::trimmed(str::from_utf8(&message.payload).ok()?);
        let value = match &self.point.field {
            Some(field) => {
                let object: HashMap<String, &RawValue> = serde_json::from_str(text).ok()?;
                arguments::scalar(object.get(field)?.get())?
            }
            None => text.into(),
        };
        (message.topic == self.point.state_topic && (1..=MAX_VALUE_BYTES).contains(&value.len()))
            .then_some(State { value, is_retained: message.retain })
    }

    async fn send(&mut self, packet: Packet) -> Result<()> {
        let (mut bytes, attempt) = (BytesMut::new(), "cannot write to the broker");
        packet.write(&mut bytes, MAX_PACKET_BYTES).because(Reason::SkillUnanswered, attempt)?;
        self.stream.write_all(&bytes).await.because(Reason::SkillUnanswered, attempt)?;
        self.stream.flush().await.because(Reason::SkillUnanswered, attempt)
    }

    async fn receive(&mut self) -> Result<Packet> {
        loop {
            match Packet::read(&mut self.received, MAX_PACKET_BYTES) {
                Err(mqttbytes::Error::InsufficientBytes(_)) => {}
                packet => {
                    return packet.because(Reason::SkillUnanswered, "the broker sent an unusable packet");
                }
            }
            if Instant::now() >= self.next_ping {
                self.next_ping = Instant::now() + PING;
                self.send(Packet::PingReq).await?;
            }
            if let Ok(read) = timeout_at(self.next_ping, self.stream.read_buf(&mut self.received)).await
                && read.because(Reason::SkillUnanswered, "cannot read from the broker")? == 0
            {
                return Err(Reason::SkillUnanswered.error("the broker closed the connection"));
            }
        }
    }
}
