//! The form that creates a topic, beside the planner's figures and warnings for what it holds.

use std::collections::HashMap;
use std::str::FromStr;

use axum::extract::Query;
use axum::response::{Html, IntoResponse, Response};
use axum::{Extension, Form};
use maud::{Markup, html};
use serde::Deserialize;

use super::address;
use super::page::{Done, Failure, Page, Section};
use crate::admin::sizing::{self, Plan, Proposal, Traffic};
use crate::admin::text::shown;
use crate::admin::{Admin, NewTopic, units};
use crate::config::{BrokerConfig, Overrides, TopicConfig};
use crate::web::access::Visitor;

const POLICY: &str = "cleanup.policy";

/// The settings with a field of their own besides [`POLICY`], each with its hint.
const SETTINGS: [(&str, &str); 5] = [
    (
        "retention.ms",
        "How long records stay, such as 1d; -1 for no limit",
    ),
    (
        "retention.bytes",
        "Counted for each replica of each partition",
    ),
    (
        "segment.bytes",
        "Records are deleted a whole segment at a time",
    ),
    (
        "segment.ms",
        "The age at which a segment is closed, full or not",
    ),
    (
        "delete.retention.ms",
        "How long compaction keeps a tombstone",
    ),
];

/// The form's fields as they were typed. An empty one is left to the broker.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Draft(HashMap<String, String>);

impl Draft {
    fn text(&self, field: &str) -> &str {
        self.0.get(field).map_or("", |text| text.trim())
    }

    fn given(&self, field: &str) -> Option<&str> {
        Some(self.text(field)).filter(|text| !text.is_empty())
    }

    fn number<T: FromStr>(&self, field: &str) -> Result<Option<T>, Failure> {
        let parse = |text: &str| {
            let invalid = |_| Failure::invalid(format!("{text:?} is not a number of {field}"));
            text.replace([',', '_'], "").parse().map_err(invalid)
        };
        self.given(field).map(parse).transpose()
    }

    /// In Kafka's units.
    fn settings(&self) -> Result<Overrides, Failure> {
        let fields = SETTINGS.iter().map(|(name, _)| *name).chain([POLICY]);
        let mut pairs = Vec::from_iter(fields.filter_map(|name| Some((name, self.given(name)?))));
        for line in self
            .text("other")
            .lines()
            .filter(|it| !it.trim().is_empty())
        {
            let unreadable = || Failure::invalid(format!("write {line:?} as name=value"));
            let (name, value) = line.split_once('=').ok_or_else(unreadable)?;
            pairs.push((name.trim(), value.trim()));
        }
        let mut settings = Overrides::new();
        for (name, text) in pairs {
            let invalid = |cause| Failure::invalid(format!("cannot set {name}: {cause}"));
            let value = units::config_value(name, text).map_err(invalid)?;
            if settings.insert(name.to_owned(), value).is_some() {
                return Err(Failure::invalid(format!("{name} is given twice")));
            }
        }
        Ok(settings)
    }

    fn plan(&self, broker: &BrokerConfig) -> Result<Plan, Failure> {
        let size = self.given("size").map(units::parse_size).transpose();
        let traffic = self
            .number("messages")?
            .zip(size.map_err(Failure::invalid)?);
        let [partitions, replicas] = default_counts(broker);
        let proposal = Proposal {
            traffic: traffic.map(|(messages_per_day, message_size)| Traffic {
                messages_per_day,
                message_size,
            }),
            partitions: self.number("partitions")?.unwrap_or(partitions),
            replicas: self.number("replicas")?.unwrap_or(replicas),
            brokers: self.number("brokers")?.unwrap_or(1),
            settings: self.settings()?,
        };
        sizing::plan(&proposal, broker).map_err(|refusal| Failure::invalid(refusal.message))
    }

    fn topic(&self) -> Result<NewTopic, Failure> {
        Ok(NewTopic {
            name: self.text("name").to_owned(),
            partitions: self.number("partitions")?,
            replication_factor: self.number("replicas")?,
            configs: self.settings()?.into_iter().collect(),
            is_dry_run: false,
        })
    }

    fn field(&self, name: &str, label: &str, default: &str, hint: &str) -> Markup {
        html! {
            label {
                (label)
                input name=(name) value=(self.text(name)) placeholder=(default) autocomplete="off";
                small { (hint) }
            }
        }
    }

    fn setting_fields(&self, broker: &BrokerConfig) -> Markup {
        let inherited = TopicConfig::describe(broker, &Overrides::new());
        let default = |name: &str| {
            let described = inherited.iter().find(|it| it.name == name);
            let value = described
                .and_then(|it| it.value.clone())
                .unwrap_or_default();
            units::readable_config(name, &value).unwrap_or(value)
        };
        html! {
            label {
                (POLICY)
                select name=(POLICY) {
                    option value="" { "The broker's (" (default(POLICY)) ")" }
                    @for policy in ["delete", "compact", "compact,delete"] {
                        option selected[self.text(POLICY) == policy] { (policy) }
                    }
                }
                small { "Delete old records, or keep each key's last" }
            }
            @for (name, hint) in SETTINGS { (self.field(name, name, &default(name), hint)) }
            label.wide {
                "Other configs"
                textarea name="other" rows="2" placeholder="name=value, one to a line" { (self.text("other")) }
            }
        }
    }

    async fn page(&self, visitor: &Visitor, failure: Option<Failure>) -> Page {
        let broker = visitor.broker_config().await;
        let (is_assumed, broker) = (broker.is_none(), &*broker.unwrap_or_default());
        let [partitions, replicas] = default_counts(broker).map(|it| it.to_string());
        let brokers = format!("Brokers that are up: {}", self.text("brokers"));
        let body = html! {
            h1 { "New topic" }
            @if let Some(failure) = failure { (failure) }
            @if is_assumed {
                p.notice {
                    "You may not see the broker's configs, so the hints and the estimate assume \
                     Kafka's defaults."
                }
            }
            form.split #new-topic method="post" action="/topics/new" {
                div.card.stack {
                    input type="hidden" name="brokers" value=(self.text("brokers"));
                    div.grid {
                        label.wide {
                            "Name"
                            input name="name" value=(self.text("name")) required autofocus autocomplete="off";
                        }
                        (self.field("partitions", "Partitions", &partitions, "At most this many members of a group can read"))
                        (self.field("replicas", "Replicas", &replicas, &brokers))
                    }
                    fieldset.grid {
                        legend { "Traffic, for the estimate only" }
                        (self.field("messages", "Messages a day", "", "Over all partitions"))
                        (self.field("size", "Message size", "", "After compression, such as 1KB"))
                    }
                    fieldset.grid { legend { "Retention" } (self.setting_fields(broker)) }
                    div.inline {
                        button.primary { "Create the topic" }
                        noscript { button formmethod="get" formnovalidate { "Estimate" } }
                    }
                }
                aside.card { h2 { "Estimate" } div #plan aria-live="polite" { (self.estimate(broker)) } }
            }
        };
        Page::new(Section::Topics, "New topic", body)
    }

    fn estimate(&self, broker: &BrokerConfig) -> Markup {
        let plan = match self.plan(broker) {
            Ok(plan) => plan,
            Err(failure) => return html! { (failure) },
        };
        let suggested = plan.suggested_segment_bytes;
        html! {
            dl.properties { @for (label, figure) in plan.figures() { dt { (label) } dd { (figure) } } }
            @if let Some(bytes) = suggested.filter(|it| *it != plan.segment_bytes) {
                button type="button" data-fills="segment.bytes" value=(units::size(bytes)) {
                    "Use segments of " (units::size(bytes))
                }
            }
            @if plan.bytes_per_day.is_none() {
                p.muted { "Give the traffic to see how much disk it takes, and which segments suit it." }
            }
            @for warning in &plan.warnings { p.notice.warning { (shown(&warning.message)) } }
        }
    }
}

/// Of partitions and of replicas.
fn default_counts(broker: &BrokerConfig) -> [u32; 2] {
    let counts = [
        broker.num_partitions,
        broker.default_replication_factor.into(),
    ];
    counts.map(i32::unsigned_abs)
}

pub async fn show(
    Extension(visitor): Extension<Visitor>,
    admin: Admin,
    Query(mut draft): Query<Draft>,
) -> Result<Page, Failure> {
    let brokers = admin.brokers().await?.len();
    draft.0.insert("brokers".to_owned(), brokers.to_string());
    Ok(draft.page(&visitor, None).await)
}

/// What the script fetches as the form changes.
pub async fn show_plan(
    Extension(visitor): Extension<Visitor>,
    Query(draft): Query<Draft>,
) -> Html<String> {
    let broker = visitor.broker_config().await.unwrap_or_default();
    Html(draft.estimate(&broker).into_string())
}

pub async fn create(
    Extension(visitor): Extension<Visitor>,
    admin: Admin,
    Form(draft): Form<Draft>,
) -> Response {
    let created = async { Ok::<_, Failure>(admin.create_topic(&draft.topic()?).await?) };
    match created.await {
        Ok(topic) => {
            (Done::TopicCreated.then(&address::of_topic("/topic", &topic.name))).into_response()
        }
        Err(failure) => {
            (failure.status(), draft.page(&visitor, Some(failure)).await).into_response()
        }
    }
}
