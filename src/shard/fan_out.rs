//! Does something for many partitions, with one message to each shard that owns any.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::StreamExt;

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
        let mut answers = Vec::new();
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for (number, question) in questions.into_iter().enumerate() {
            let filed = question.map(|(place, question)| {
                by_owner
                    .entry(place.shard)
                    .or_default()
                    .push((number, place, question))
            });
            answers.push(filed.err().map(Err));
        }
        let ask = |(owner, questions)| {
            self.call(owner, async move |shard| {
                let answer = async |(number, place, question)| {
                    runtime::yield_if_needed().await;
                    (
                        number,
                        async { work(find(&shard, place)?, question).await }.await,
                    )
                };
                let answers = futures::stream::iter(questions)
                    .map(answer)
                    .buffer_unordered(PARALLEL_PARTITIONS);
                answers.collect::<Vec<_>>().await
            })
        };
        for call in by_owner.into_iter().map(ask).collect::<Vec<_>>() {
            for (number, answer) in call.await {
                answers[number] = Some(answer);
            }
        }
        answers.into_iter().flatten().collect()
    }
}
