//! Frames survive any cutting into sends and receives, and any shortage of memory.

use std::future::poll_fn;
use std::rc::Rc;

use fastrand::Rng;
use futures::future::join_all;
use socket2::{Domain, Type};

use super::*;
use crate::runtime::tests::on_a_shard;
use crate::runtime::{Budget, Pages, Socket};

/// A message of fields and page slices of up to `most` bytes each, and what it should carry.
fn any_message(random: &mut Rng, pages: &Pages, most: usize) -> (Message, Vec<u8>) {
    let (mut message, mut contents) = (Message::with_capacity(0), Vec::new());
    for _ in 0..random.usize(..6) {
        let mut bytes = vec![0; random.usize(..most)];
        random.fill(&mut bytes);
        if random.bool() {
            message.fields.extend_from_slice(&bytes);
        } else {
            let mut page = pages.take(bytes.len());
            page.push(&bytes);
            message.put_slice(page.into_slice());
        }
        contents.append(&mut bytes);
    }
    (message, contents)
}

#[test]
fn partial_sends_keep_the_bytes_in_order_and_return_each_tag_with_its_last_byte() {
    let (mut random, pages, budget) = (Rng::with_seed(1), Pages::default(), Budget::new(0));
    let mut outbox = Outbox::new(&budget);
    let (mut expected, mut ends) = (Vec::new(), Vec::new());
    for tag in 0..200 {
        let (message, contents) = any_message(&mut random, &pages, 1_500);
        outbox.push(message, tag);
        expected.extend((contents.len() as u32).to_be_bytes());
        expected.extend(contents);
        ends.push(expected.len());
    }
    let (mut sent, mut tags) = (Vec::new(), Vec::new());
    while outbox.unsent() > 0 {
        let (room, before) = (random.usize(1..4_000), sent.len());
        for slice in outbox.next_slices(room) {
            sent.extend_from_slice(&slice);
        }
        assert_eq!(sent.len() - before, room.min(outbox.unsent()));
        outbox.advance(sent.len() - before);
        tags.extend(std::iter::from_fn(|| outbox.take_sent()));
        assert_eq!(tags.len(), ends.partition_point(|&end| end <= sent.len()));
        assert_eq!(outbox.unsent(), expected.len() - sent.len());
        assert!(budget.used() >= outbox.unsent());
    }
    assert_eq!(budget.used(), 0);
    assert!(sent == expected);
    assert!(tags.into_iter().eq(0..200));
}

/// Sends frames through a pair of sockets, and checks that they come out the same.
async fn relay(seed: u64, intake: Rc<Intake>) {
    let (near, far) = socket2::Socket::pair(Domain::UNIX, Type::STREAM, None).unwrap();
    let (near, far) = (
        Socket::new(near).unwrap().into(),
        Socket::new(far).unwrap().into(),
    );
    let (mut random, pages) = (Rng::with_seed(seed), Pages::default());
    let (mut outbox, mut inbox) = (Outbox::new(&Budget::new(0)), Inbox::new(intake));
    let mut expected = Vec::new();
    for most in [10, 3_000, 200_000].repeat(5) {
        let (message, contents) = any_message(&mut random, &pages, most);
        outbox.push(message, ());
        expected.push(contents);
    }
    let send = async {
        while outbox.unsent() > 0 {
            let sent = poll_fn(|context| outbox.poll_send(context, &near));
            sent.await.unwrap();
        }
    };
    let receive = async {
        for contents in expected {
            while inbox.peek().is_none() {
                let filled = poll_fn(|context| inbox.poll_fill(context, &far, true));
                assert!(filled.await.unwrap());
            }
            assert!(inbox.take().bytes == contents, "seed {seed}");
        }
    };
    futures::join!(send, receive);
}

#[test]
fn connections_whose_frames_each_exceed_the_budget_all_finish() {
    for limit in [0, 64 << 10, 64 << 20] {
        let charged = on_a_shard(async move || {
            let budget = Budget::new(limit);
            let intake = Rc::new(Intake::new(budget.clone(), 1 << 20));
            join_all((0..6).map(|seed| relay(seed, intake.clone()))).await;
            budget.used()
        });
        assert_eq!(charged, 0);
    }
}
