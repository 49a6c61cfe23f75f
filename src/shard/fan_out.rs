//! Does something for many partitions, with one message to each shard that owns any.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::StreamExt;
use futures::future::join_all;

use super::{Place, Shard};
use crate::model::ErrorCode;
use crate::partition::Partition;
use crate::runtime;

/// How many partitions of one request a shard works on at once.
const PARALLEL_PARTITIONS: usize = 64;

/// A question for a partition. One that has already failed is its own answer.
type Asked<Question> = Result<(Place, Question), ErrorCode>;

impl Shard {
    /// Runs `work` for each question on the owner of its partition, which this broker must lead.
    /// The questions come topic by topic, and so do the answers.
    pub async fn each_partition<Question, Answer, Task>(
        self: &Rc<Self>,
        topics: impl IntoIterator<Item = impl IntoIterator<Item = Asked<Question>>>,
        work: fn(Rc<Partition>, Question) -> Task,
    ) -> Vec<Vec<Result<Answer, ErrorCode>>>
    where
        Question: Send + 'static,
        Answer: Send + 'static,
        Task: Future<Output = Result<Answer, ErrorCode>> + 'static,
    {
        let topics = Vec::from_iter(topics.into_iter().map(Vec::from_iter));
        let counts = Vec::from_iter(topics.iter().map(Vec::len));
        let questions = topics.into_iter().flatten();
        let mut answers = self
            .fan_out(questions, Self::partition, work)
            .await
            .into_iter();
        let regrouped = counts.into_iter();
        regrouped
            .map(|count| answers.by_ref().take(count).collect())
            .collect()
    }

    /// Runs `work` for each question on whatever `find` gives its owner. The answers are in order.
    pub async fn fan_out<Question, Answer, Task>(
        self: &Rc<Self>,
        questions: impl IntoIterator<Item = Asked<Question>>,
        find: fn(&Self, Place) -> Result<Rc<Partition>, ErrorCode>,
        work: fn(Rc<Partition>, Question) -> Task,
    ) -> Vec<Result<Answer, ErrorCode>>
    where
        Question: Send + 'static,
        Answer: Send + 'static,
        Task: Future<Output = Result<Answer, ErrorCode>> + 'static,
    {
        let by_owner = (questions.into_iter()).map(|asked| asked.map(|it| (it.0.shard, it)));
        let answers = in_shares(by_owner, |owner, questions: Vec<(Place, Question)>| {
            self.call(owner, async move |shard| {
                let answer = async |(number, (place, question))| {
                    runtime::yield_if_needed().await;
                    let answer = async { work(find(&shard, place)?, question).await };
                    (number, answer.await)
                };
                let answers = futures::stream::iter(questions.into_iter().enumerate())
                    .map(answer)
                    .buffer_unordered(PARALLEL_PARTITIONS);
                let mut answers: Vec<(usize, _)> = answers.collect().await;
                answers.sort_by_key(|(number, _)| *number);
                Ok(answers.into_iter().map(|(_, answer)| answer).collect())
            })
        });
        answers.await
    }
}

/// Has `ask` answer all the items of each key together, and gives the answers in the items' order.
///
/// An item that has already failed is its own answer. A share that fails does so for each item.
pub async fn in_shares<Key: Ord, Item, Answer, Asking>(
    items: impl IntoIterator<Item = Result<(Key, Item), ErrorCode>>,
    ask: impl Fn(Key, Vec<Item>) -> Asking,
) -> Vec<Result<Answer, ErrorCode>>
where
    Asking: Future<Output = Result<Vec<Result<Answer, ErrorCode>>, ErrorCode>>,
{
    let mut answers = Vec::new();
    let mut shares = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (number, item) in items.into_iter().enumerate() {
        let filed = item.map(|(key, item)| shares.entry(key).or_default().extend([(number, item)]));
        answers.push(filed.err().map(Err));
    }
    let asking = (shares.into_iter()).map(|(key, (numbers, items))| (numbers, ask(key, items)));
    let (numbers, asking): (Vec<_>, Vec<_>) = asking.unzip();
    for (numbers, share) in numbers.into_iter().zip(join_all(asking).await) {
        let mut share = share.map(Vec::into_iter);
        for number in numbers {
            answers[number] = share
                .as_mut()
                .map_or_else(|code| Some(Err(*code)), Iterator::next);
        }
    }
    let answered = |answer: Option<_>| answer.expect("a share has an answer for each item");
    answers.into_iter().map(answered).collect()
}
