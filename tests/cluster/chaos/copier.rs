//! A client that reads the input and writes a record for each to the output, in transactions
//! that also change the table and commit its offsets. Some it aborts, and some it walks away from.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{Producer, ThreadedProducer};

use super::hangs::{consume_with, within};
use super::readers::{CONSUMING, POLL_TIMEOUT};
use super::run::{INPUT, OUTPUT, SOCKET_TIMEOUT, TABLE};
use super::scout::Scout;
use super::workload::Shift;
use super::writers::{Receipts, Sender};
use crate::history::{Consumer, GroupId, Outcome, Place, Transaction, TransactionId, Value};

/// For each of librdkafka's calls.
const TIMEOUT: Duration = Duration::from_secs(5);
const STUCK: Duration = Duration::from_secs(8);
/// How long the input of one transaction is gathered.
const GATHERING: Duration = Duration::from_millis(150);
const INPUTS_MAX: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Commit,
    Abort,
    /// The next producer with the same transactional id aborts it.
    Crash,
    /// Nobody ends it, so it has to time out.
    Desertion,
}

struct Copier<'a> {
    shift: Shift,
    consumer: Consumer,
    source: &'a BaseConsumer,
    scout: Scout,
    last: Value,
    transactional_id: String,
}

pub fn copy(mut shift: Shift, group: GroupId) {
    let source = shift.run.config(&CONSUMING).set("group.id", group).create();
    consume_with(source.unwrap(), move |source| {
        let mut copier = Copier {
            consumer: Consumer { group, member: 0 },
            source,
            scout: Scout::new(shift.run.clone(), shift.random.fork()),
            last: shift.no_value(),
            transactional_id: group.to_owned(),
            shift,
        };
        while copier.shift.goes_on() {
            copier.work_with_a_new_producer();
        }
    });
}

/// Repeats a call of librdkafka for as long as it asks for that, and tells whether it succeeded.
///
/// A call that outstays [`STUCK`] is left behind. librdkafka 2.16 ignores the timeout of
/// `send_offsets_to_transaction` while it looks for the group's coordinator, and after a lookup
/// has failed it tries again only if one of its connections changes state.
fn persist(
    sender: &Sender,
    call: impl Fn(&ThreadedProducer<Receipts>) -> KafkaResult<()> + Send + Sync + 'static,
) -> bool {
    let call = Arc::new(call);
    loop {
        let (producer, call) = (sender.0.clone(), call.clone());
        match within(STUCK, move || call(&producer)) {
            // A call that was left behind bars all others.
            Some(Err(KafkaError::Transaction(error)))
                if error.is_retriable() && error.code() != RDKafkaErrorCode::Conflict => {}
            Some(Err(KafkaError::Flush(_))) => {}
            outcome => return matches!(outcome, Some(Ok(()))),
        }
    }
}

impl Copier<'_> {
    fn work_with_a_new_producer(&mut self) {
        let id = format!("transactional.id={}", self.transactional_id);
        let sender = Sender::new(&self.shift.run, &[&id, "transaction.timeout.ms=5000"]);
        if !persist(&sender, |producer| producer.init_transactions(TIMEOUT)) {
            return;
        }
        self.rewind();
        while self.shift.goes_on() {
            let inputs = self.gather();
            if inputs.is_empty() {
                continue;
            }
            match self.transact(&sender, inputs) {
                Ending::Commit => {}
                Ending::Abort => self.rewind(),
                Ending::Crash => return,
                Ending::Desertion => return self.transactional_id.push('+'),
            }
        }
    }

    /// Goes to the group's offsets, as soon as no open transaction can change them.
    fn rewind(&mut self) {
        while self.shift.goes_on() {
            if let Some(mut places) = self.scout.read_offsets(self.consumer.group) {
                places.retain(|place| place.partition.topic == INPUT);
                for place in &places {
                    self.shift.run.note_move(self.consumer, place.partition);
                }
                let list = self.shift.run.partition_list(places);
                return self.source.assign(&list).unwrap();
            }
            sleep(POLL_TIMEOUT);
        }
    }

    fn gather(&self) -> Vec<Place> {
        let (mut inputs, due) = (Vec::new(), Instant::now() + GATHERING);
        while Instant::now() < due && inputs.len() < INPUTS_MAX {
            if let Some(Ok(message)) = self.source.poll(POLL_TIMEOUT) {
                inputs.push(self.shift.run.note_poll(self.consumer, &message));
            }
        }
        inputs
    }

    /// Returns the ending that it came to, which faults may have changed from the one it chose.
    fn transact(&mut self, sender: &Sender, inputs: Vec<Place>) -> Ending {
        let transaction = Transaction {
            group: self.consumer.group,
            inputs,
            commit: None,
            outcome: Outcome::Failed,
        };
        let id = {
            let transactions = &mut self.shift.run.history().transactions;
            transactions.push(transaction.clone());
            transactions.len() - 1
        };
        let chosen = match self.shift.random.u8(..200) {
            0 => Ending::Desertion,
            1..10 => Ending::Crash,
            10..50 => Ending::Abort,
            _ => Ending::Commit,
        };
        let began = Instant::now();
        let is_written = self.write(sender, id, &transaction);
        let ending = match chosen {
            Ending::Commit if is_written => self.commit(sender, id),
            Ending::Commit | Ending::Abort => abort(sender),
            Ending::Crash | Ending::Desertion => return chosen,
        };
        // In librdkafka's flow only a new producer is safe from a request that it gave up on.
        match began.elapsed() < SOCKET_TIMEOUT {
            true => ending,
            false => Ending::Crash,
        }
    }

    fn write(&mut self, sender: &Sender, id: TransactionId, transaction: &Transaction) -> bool {
        let offsets = self.shift.run.partition_list(transaction.offsets());
        let group = self.source.group_metadata().unwrap();
        let mut topics = transaction.inputs.iter().map(|_| OUTPUT).chain([TABLE]);
        let send = |topic| sender.send(&mut self.last, self.shift.any_target(topic), Some(id));
        sender.0.begin_transaction().is_ok()
            && topics.all(send)
            && persist(sender, move |producer| {
                producer.send_offsets_to_transaction(&offsets, &group, TIMEOUT)
            })
    }

    fn commit(&self, sender: &Sender, id: TransactionId) -> Ending {
        let run = &self.shift.run;
        let start = run.now();
        let (ending, outcome) =
            match persist(sender, |producer| producer.commit_transaction(TIMEOUT)) {
                true => (Ending::Commit, Outcome::Ok),
                false if abort(sender) == Ending::Abort => (Ending::Abort, Outcome::Failed),
                false => (Ending::Crash, Outcome::Unknown),
            };
        let mut history = run.history();
        history.transactions[id].commit = Some(start..history.tick());
        history.transactions[id].outcome = outcome;
        let writer = self.last.writer;
        let sends = history
            .sends
            .range(Value { writer, number: 0 }..=self.last)
            .rev();
        for (_, send) in sends.take_while(|(_, send)| send.transaction == Some(id)) {
            if outcome == Outcome::Ok {
                run.note_write(send.partition, send.began);
            }
        }
        ending
    }
}

/// A producer that cannot abort is of no more use.
fn abort(sender: &Sender) -> Ending {
    match persist(sender, |producer| producer.abort_transaction(TIMEOUT)) {
        true => Ending::Abort,
        false => Ending::Crash,
    }
}
