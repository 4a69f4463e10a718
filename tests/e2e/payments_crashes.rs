//! Money is conserved, and follows the work, whoever dies and whenever.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::federation;
use crate::harness::a2a::{Door, at_once, envelope, for_skill};
use crate::harness::clock::{shift, shiftable_world};
use crate::harness::network::{Gate, Hub, Party};
use crate::harness::{Server, World, comes_true, read_head};
use crate::models::units;
use crate::payments::{AUTO, comes_to, id, market, money};

/// How many are sent at once. Two bursts are under way together.
const BURST: usize = 26;
const PRICE: &str = "0.001";
const GRANT: &str = "1000";

/// Xorshift. `PROXENOS_TEST_SEED` chooses another course of events.
pub struct Dice(u64);

/// A payer at the first hub, a provider at the last, and the tasks between them so far.
pub struct Trade<'a> {
    hubs: Vec<Hub<'a>>,
    payer: Party<'a>,
    provider: Party<'a>,
    door: Door,
    pub dice: Dice,
    tasks: Vec<String>,
}

#[test]
fn tasks_at_one_hub_are_each_paid_once_or_not_at_all_while_everyone_is_killed() {
    let world = World::new();
    Trade::between(vec![Hub::open(&world)]).run(250);
}

#[test]
fn so_are_a_thousand_between_two_hubs() {
    let world = World::new();
    let [near, far] = federation::peers(&world);
    far.proxenos(&format!("peer add {} --id {} --credit-limit {GRANT}", near.url, federation::id(&near)))
        .ok();
    Trade::between(vec![near, far]).run(1000);
}

#[test]
fn the_escrow_of_a_provider_that_stays_dead_is_released_when_it_expires() {
    let Some(world) = shiftable_world() else { return };
    let (mut hub, gate) = (Hub::open(&world), Gate::shut(&world));
    let (mut alice, mut bob) = market(&hub);
    bob.serve(&format!("skills: [{}]", gate.skill("id: slow, public: true, price_usd: '0.25'")));
    alice.up();
    let task = alice.post(&bob, "--max-price 1 work");
    gate.reached_by(1);
    bob.kill();
    assert_eq!(money(&alice), "0.75 0.25 0.00 0.25");

    alice.kill();
    hub.kill();
    assert_eq!(hub.proxenos("ledger --json").json()["escrows"][0]["task"], task);
    shift(&world, 1);
    hub.start();
    assert!(comes_true(|| hub.proxenos("ledger --json").json()["escrows"] == json!([])));

    alice.up();
    comes_to(&alice, "1.00 0.00 0.00 0.00");
    assert_eq!(alice.recorded("payment_settled")[0]["state"], "released");
    alice.proxenos("balance --check").ok();
}

impl<'a> Trade<'a> {
    pub fn between(hubs: Vec<Hub<'a>>) -> Trade<'a> {
        let (mut payer, mut provider) = (hubs[0].member("alice"), hubs.last().unwrap().member("bob"));
        hubs[0].proxenos(&format!("grant {} {GRANT}", payer.id)).ok();
        let skill = format!(
            "public: true, price_usd: '{PRICE}', service: 'http://127.0.0.1:{}', allow_tcp: true, \
             quota: {{ max_in_flight: 1000 }}",
            Server::tcp(work).port
        );
        provider.peers("allow", &payer);
        provider
            .serve(&format!("skills: [{{ id: once, {skill} }}, {{ id: again, idempotent: true, {skill} }}]"));
        payer.serve(AUTO);
        let door = Door::open(&payer, &provider);
        Trade { hubs, payer, provider, door, dice: Dice::new(), tasks: Vec::new() }
    }

    /// Sends enough that more than `least` complete.
    fn run(mut self, least: usize) {
        while self.tasks.len() < least * 13 / 10 {
            self.round(true);
        }
        let completed = self.audit();
        assert!(completed > least, "only {completed} completed");
        let sold = tasks_of(&self.provider);
        for reason in ["skill_failed", "task_canceled"] {
            assert!(sold.values().any(|task| task["reason"] == reason), "no task ended with {reason}");
        }
    }

    /// Sends a burst, and waits for the one before it.
    pub fn round(&mut self, is_deadly: bool) {
        let earlier = self.tasks.len();
        self.burst(is_deadly);
        self.tasks[earlier.saturating_sub(BURST)..earlier].iter().for_each(|task| self.await_end(task));
    }

    pub fn processes(&self) -> [(&'static str, u32); 3] {
        [("hub", self.hubs[0].pid()), ("payer", self.payer.pid()), ("provider", self.provider.pid())]
    }

    /// Sends many tasks at once and cancels a few, while those before them are at every stage.
    fn burst(&mut self, is_deadly: bool) {
        let requests = [(); BURST].map(|()| {
            let text = if self.dice.below(16) == 0 { "fail" } else { "work" };
            let mut request = at_once(for_skill(["once", "again"][self.dice.below(2)], text));
            // Two with the same content would rightly become one task, if the first lost its answer.
            request["message"]["metadata"]["order"] = request["message"]["messageId"].clone();
            request
        });
        let send = |door: &Door| {
            requests.each_ref().map(|it| door.begin("POST", "", &[], &envelope("SendMessage", it)))
        };
        let (mut calls, moment) = (send(&self.door), self.dice.below(BURST));
        // It goes on once this one is answered, or once one of the last burst has ended.
        match self.tasks.iter().rev().nth(moment).filter(|_| self.dice.below(2) == 0) {
            Some(task) => self.await_end(task),
            None => drop(calls[moment].peek(&mut [0])),
        }
        if is_deadly && self.dice.below(4) > 0 {
            self.kill_some();
            // An answer may have been lost, and the retry must be the same task.
            calls = send(&self.door);
        }
        let mut cancels = Vec::new();
        for call in calls {
            let task = answer_to(call)["result"]["task"].take();
            self.tasks.push(id(&task).into());
            if self.dice.below(16) == 0 {
                let task = &self.tasks[self.tasks.len().saturating_sub(1 + self.dice.below(BURST))];
                cancels.push(self.door.begin(
                    "POST",
                    "",
                    &[],
                    &envelope("CancelTask", &json!({ "id": task })),
                ));
            }
        }
        // It is too late for some, which is no fault.
        cancels.into_iter().for_each(|call| drop(answer_to(call)));
    }

    fn await_end(&self, task: &str) {
        // The stream ends with the task. It has a line for each update, and one for each 15 s of silence.
        let mut updates = self.door.rpc("SubscribeToTask", &json!({ "id": task }));
        let has_ended = std::iter::from_fn(|| updates.line()).filter(|line| line == ":").nth(7).is_none();
        assert!(
            has_ended,
            "it hangs: {}\nat the provider: {}",
            self.payer.show(task),
            self.provider.show(task)
        );
    }

    /// `kill -9` of one or more of the processes, which then start again.
    fn kill_some(&mut self) {
        let victims = 1 + self.dice.below((4 << self.hubs.len()) - 1);
        let dies = |place: usize| victims >> place & 1 == 1;
        let mut parties: Vec<_> = [&mut self.payer, &mut self.provider].into_iter().zip(0..).collect();
        let mut hubs: Vec<_> = self.hubs.iter_mut().zip(2..).filter(|(_, place)| dies(*place)).collect();
        parties.retain(|(_, place)| dies(*place));
        hubs.iter_mut().for_each(|(hub, _)| drop(hub.kill()));
        parties.iter_mut().for_each(|(party, _)| drop(party.kill()));
        hubs.iter_mut().for_each(|(hub, _)| hub.start());
        parties.iter_mut().for_each(|(party, _)| party.up());
        self.door = Door::open(&self.payer, &self.provider);
    }

    /// Waits for the last tasks, checks everyone's books, and returns how many tasks completed.
    pub fn audit(&self) -> usize {
        self.tasks[self.tasks.len() - BURST..].iter().for_each(|task| self.await_end(task));
        let (payer, provider) = (&self.payer, &self.provider);
        let ledgers = || self.hubs.iter().map(|hub| hub.proxenos("ledger --json").json());
        let is_at_rest = || {
            payer.proxenos("spend --json").json()["held_usd"] == "0.00"
                && ledgers().all(|ledger| ledger["escrows"] == json!([]))
                && tasks_of(provider).values().all(|task| task["effect"].is_string())
        };
        assert!(comes_true(is_at_rest), "{} {:?}", money(payer), Vec::from_iter(ledgers()));
        ledgers().for_each(|ledger| {
            assert_eq!((&ledger["ok"], &ledger["sum_usd"]), (&json!(true), &json!("0.00")))
        });

        let (bought, sold) = (tasks_of(payer), tasks_of(provider));
        assert_eq!(
            (bought.len(), bought.keys().collect()),
            (self.tasks.len(), BTreeSet::from_iter(&self.tasks))
        );
        let with = |tasks: &BTreeMap<String, Value>, key: &str, value: &str| -> Vec<String> {
            tasks.iter().filter(|(_, task)| task[key] == value).map(|(id, _)| id.clone()).collect()
        };
        let completed = with(&sold, "state", "completed");
        for (party, tasks) in [(payer, &bought), (provider, &sold)] {
            for (id, task) in tasks {
                let is_completed = completed.binary_search(id).is_ok();
                assert_eq!(task["state"] == "completed", is_completed, "{task}");
                assert_eq!(task["paid_usd"], if is_completed { PRICE } else { "0.00" }, "{task}");
            }
            let settled = party.recorded("payment_settled");
            assert_eq!(named_in(settled.iter().filter(|record| record["state"] != "released")), completed);
            assert!(named_in(&settled).is_sorted_by(|one, next| one < next), "a task was settled twice");
            party.proxenos("balance --check").ok();
        }
        assert_eq!(
            named_in(&payer.recorded("payment_authorized")),
            named_in(&payer.recorded("payment_settled"))
        );

        let (total, amount) =
            (completed.len() as u64 * units(PRICE), |usd: &Value| units(usd.as_str().unwrap()));
        let available = |party: &Party| amount(&party.proxenos("balance --json").json()["available_usd"]);
        assert_eq!([units(GRANT) - available(payer), available(provider)], [total; 2]);
        assert_eq!(amount(&payer.proxenos("spend --json").json()["agents"][0]["cost_usd"]), total);
        completed.len()
    }
}

impl Dice {
    fn new() -> Dice {
        let seed = std::env::var("PROXENOS_TEST_SEED").map_or(1, |seed| seed.parse::<u64>().unwrap());
        Dice(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 32) as usize % bound
    }
}

/// The skill's service. It fails if it is told to.
fn work(mut stream: TcpStream) -> std::io::Result<()> {
    loop {
        read_head(&mut stream)?;
        let mut body = *br#"{"text":"work"}"#;
        stream.read_exact(&mut body)?;
        let status = if body == *br#"{"text":"fail"}"# { "500 Failed" } else { "200 OK" };
        stream.write_all(format!("HTTP/1.1 {status}\r\nContent-Length: 2\r\n\r\n{{}}").as_bytes())?;
    }
}

fn answer_to(mut call: TcpStream) -> Value {
    read_head(&mut call).unwrap();
    serde_json::from_reader(BufReader::new(call)).unwrap()
}

fn tasks_of(party: &Party) -> BTreeMap<String, Value> {
    let tasks = party.proxenos("task list --all --json").json_lines();
    tasks.into_iter().map(|task| (id(&task).into(), task)).collect()
}

/// The task of each record, sorted.
fn named_in<'a>(records: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let mut tasks: Vec<_> =
        records.into_iter().map(|record| record["task"].as_str().unwrap().to_owned()).collect();
    tasks.sort();
    tasks
}
