//! The configs of a topic or a broker, and the form that changes one.

use axum::Form;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde::Deserialize;

use super::listing::Listing;
use super::page::{Done, Failure, Page, Section};
use super::topic::{self, Tab};
use super::{address, text};
use crate::admin::text::shown;
use crate::admin::{Admin, Config, ConfigOwner, ConfigSource, units};
use crate::model::NodeId;

/// Names a topic or a broker, and for the form one of its configs.
#[derive(Deserialize)]
pub struct Target {
    #[serde(default)]
    topic: String,
    broker: Option<NodeId>,
    #[serde(default)]
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Change {
    name: String,
    value: String,
    is_for_every_broker: bool,
    is_removal: bool,
}

impl Target {
    fn owner(&self) -> ConfigOwner {
        let topic = || ConfigOwner::Topic(self.topic.clone());
        self.broker.map_or_else(topic, ConfigOwner::Broker)
    }

    fn address(&self, path: &str) -> String {
        match self.broker {
            Some(id) => address::with(path, [("broker", id)]),
            None => address::of_topic(path, &self.topic),
        }
    }

    fn page(&self, body: Markup) -> Page {
        let Some(id) = self.broker else {
            return topic::page(&self.topic, Tab::Configs, body);
        };
        let title = format!("Configs of broker {id}");
        Page::new(Section::Cluster, &title, html! { h1 { (title) } (body) })
    }

    fn row(&self, config: &Config) -> Markup {
        let href = address::with(&self.address("/config"), [("name", &config.name)]);
        html! {
            tr {
                td title=[&config.documentation] { (text::name(&config.name)) }
                td { (value(config)) }
                td.whole {
                    @if config.source == ConfigSource::Default { span.muted { "default" } }
                    @else { span.badge { (config.source.name()) } }
                }
                td.number {
                    @if config.is_read_only { span.muted { "read-only" } }
                    @else { a href=(href) aria-label={ "Change " (config.name) } { "Change" } }
                }
            }
        }
    }

    fn form(&self, config: Option<&Config>, change: &Change) -> Markup {
        let is_secret = config.is_some_and(|it| it.is_sensitive);
        html! {
            form.card.stack.narrow method="post" action=(self.address("/config")) {
                @if let Some(config) = config {
                    h2 { (text::name(&config.name)) }
                    @if let Some(documentation) = &config.documentation { p { (shown(documentation)) } }
                    p { "Now " (value(config)) span.muted { " (" (config.source.name()) ")" } }
                    input type="hidden" name="name" value=(config.name);
                } @else {
                    label { "Name" input name="name" value=(change.name) required autofocus; }
                }
                label {
                    "Value"
                    input type=(if is_secret { "password" } else { "text" }) name="value"
                        value=[(!is_secret).then_some(&change.value)]
                        autofocus[config.is_some()] autocomplete="off";
                    small { "Sizes and times may have a unit, as in 100MiB and 7d" }
                }
                @if self.broker.is_some() {
                    label.choice {
                        input type="checkbox" name="is_for_every_broker" value="true"
                            checked[change.is_for_every_broker];
                        "For every broker that has no value of its own"
                    }
                }
                div.inline {
                    button.primary { "Save" }
                    button name="is_removal" value="true" { "Unset" }
                    a href=(self.address("/configs")) { "Cancel" }
                }
            }
        }
    }
}

fn value(config: &Config) -> Markup {
    html! {
        @if config.is_sensitive {
            (text::remark("secret"))
        } @else if let Some(value) = &config.value {
            span.data { (text::name(value)) }
            @if let Some(readable) = units::readable_config(&config.name, value).filter(|_| value != "0") {
                " " span.muted.whole { "(" (readable) ")" }
            }
        } @else {
            (text::remark("unset"))
        }
    }
}

pub async fn list(
    admin: Admin,
    Query(target): Query<Target>,
    listing: Listing,
) -> Result<Page, Failure> {
    let mut configs = admin.configs(&target.owner()).await?;
    configs.retain(|config| listing.matches(&config.name));
    configs.sort_by_key(|it| (it.source == ConfigSource::Default, it.is_read_only));
    let (rows, pager) = listing.page("page", &configs);
    Ok(target.page(html! {
        div.heading {
            (listing.filter_form("Config name"))
            @if target.broker.is_some() {
                div.actions { a.button href=(target.address("/config")) { "Set another" } }
            }
        }
        div.card.table {
            table #configs {
                thead { tr { th { "Name" } th { "Value" } th { "Source" } td {} } }
                tbody { @for config in rows { (target.row(config)) } }
            }
            @if rows.is_empty() { (listing.nothing("There are no configs to show.")) }
        }
        (pager)
    }))
}

pub async fn show(admin: Admin, Query(target): Query<Target>) -> Result<Page, Failure> {
    let configs = admin.configs(&target.owner()).await?;
    let config = configs.iter().find(|it| it.name == target.name);
    let change = Change {
        name: target.name.clone(),
        value: config.and_then(|it| it.value.clone()).unwrap_or_default(),
        is_for_every_broker: config.is_some_and(|it| it.source == ConfigSource::EveryBroker),
        is_removal: false,
    };
    Ok(target.page(target.form(config, &change)))
}

pub async fn change(
    admin: Admin,
    Query(target): Query<Target>,
    Form(change): Form<Change>,
) -> Response {
    let owner = match target.broker {
        Some(_) if change.is_for_every_broker => ConfigOwner::EveryBroker,
        _ => target.owner(),
    };
    let name = change.name.trim().to_owned();
    let value = (!change.is_removal).then(|| change.value.clone());
    let Err(error) = admin.alter_configs(&owner, &[(name, value)]).await else {
        return (Done::ConfigChanged.then(&target.address("/configs"))).into_response();
    };
    let configs = admin.configs(&target.owner()).await.unwrap_or_default();
    let config = configs.iter().find(|it| it.name == change.name);
    let failure = Failure::from(error);
    let page = target.page(html! { (failure) (target.form(config, &change)) });
    (failure.status(), page).into_response()
}
