//! Request handling as a whole: scripts of requests, played against a real broker in this process.
//!
//! A step of a script names a request and a version. Its [template](templates) makes one that
//! would succeed, from what earlier answers have told its [`Actor`], and the rest of the step
//! [edits](fields) any of its fields. Every answer must decode whole, only a request that waits by
//! design may go unanswered, and after each script the broker must serve another client.

mod actor;
mod broker;
mod connection;
mod fields;
mod janitor;
mod pages;
pub mod seeds;
mod templates;

use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;

use self::actor::Actor;
use self::broker::{Broker, Entrance};
use self::connection::{Connection, PATIENCE};
use self::templates::{Cue, Template};
use super::{Input, Parser, Target};

pub const TARGET: Target = Target {
    name: "requests",
    parsers: &[
        Parser::new(script, seeds::scripts),
        Parser::new(frames, seeds::frames),
        Parser::new(pages::visit, pages::visits),
    ],
};

const STEPS_MAX: usize = 16;

/// How long a request that may wait by design is given, before the script goes on without it.
const GLANCE: Duration = Duration::from_millis(2);

/// The key of the calls between nodes. They could name an address to dial, so none is sent.
const NODE_CALL: i16 = 10_000;

/// Is shown each answer, with its request's key and version.
pub type Observer<'a> = &'a mut dyn FnMut(ApiKey, i16, &dyn Debug);

fn script(input: Input) {
    play(&mut Broker::lock(), input, GLANCE, &mut |_, _, _| {});
}

/// Waits for every answer, so the script must have no request that waits for a later one.
#[cfg_attr(
    not(test),
    expect(dead_code, reason = "only the tests play whole scripts")
)]
pub fn play_patiently(script: &[u8], observer: Observer) {
    play(&mut Broker::lock(), Input(script), PATIENCE, observer);
}

fn play(broker: &mut Broker, script: Input, glance: Duration, observer: Observer) {
    let mut actors = [0, 1].map(|number| Actor::new(number, broker));
    for mut step in script.parts().take(STEPS_MAX) {
        let Some(template) = Template::of(step.byte().into()) else {
            continue;
        };
        let cue = Cue::read(&mut step, &template.versions);
        let actor = &mut actors[cue.actor];
        actor.collect(glance, observer);
        let frame = fields::edited((template.fields)(actor, cue), step);
        if broker.janitor.allows(&frame) {
            let may_wait = template.may_wait || broker.janitor.expects_throttling();
            actor.send(template, cue, &frame);
            if may_wait {
                actor.collect(glance, observer);
            } else {
                let is_settled = actor.collect(PATIENCE, observer);
                assert!(is_settled, "no answer to {frame:?}");
            }
        }
    }
    drop(actors);
    broker.janitor.tidy();
}

/// A listener, and the frames to send it as they are.
fn frames(mut input: Input) {
    let mut broker = Broker::lock();
    let entrance = input.pick(&Entrance::ALL);
    let mut connection = Connection::open(broker.address(entrance));
    for Input(frame) in input.parts().take(STEPS_MAX) {
        if !frame.starts_with(&NODE_CALL.to_be_bytes()) && broker.janitor.allows(frame) {
            connection.send(frame);
            if !matches!(connection.receive(GLANCE), Ok(Some(_))) {
                break;
            }
        }
    }
    drop(connection);
    broker.janitor.tidy();
}

/// What the broker has stored once the stories have been played.
pub struct Remains {
    pub log_dir: PathBuf,
    /// The batches of the offsets topic, and of the transactions topic.
    pub internal_topics: [Bytes; 2],
}

pub fn remains() -> Remains {
    let mut broker = Broker::lock();
    broker.janitor.reset();
    for story in seeds::stories() {
        play(&mut broker, Input(&story), PATIENCE, &mut |_, _, _| {});
    }
    Remains {
        log_dir: broker.log_dir.clone(),
        internal_topics: broker.janitor.read_internal_topics(),
    }
}
